package transcript

import (
	"regexp"
	"slices"
	"strings"
	"sync"

	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// callSyntax matches the ways in which models write a call, and captures the tool's name.
var callSyntax = sync.OnceValue(func() *regexp.Regexp {
	const name = `([\w.-]+)`
	return regexp.MustCompile(`<function=` + name + `|<invoke name="` + name + `|<tool_call>\s*` + name + `\s*(?:<arg_key>|\(|\{)` +
		`|\[TOOL_CALLS\]\s*` + name + `|to=functions\.` + name + `|<｜tool▁sep｜>` + name + `|<\|tool_call_begin\|>\s*(?:functions\.)?` + name +
		`|\{\s*"(?:name|tool|function)"\s*:\s*"` + name + `"\s*,\s*"(?:arguments|parameters|args|input)"\s*:` +
		`|\{\s*"(?:arguments|parameters)"\s*:\s*\{(?s:.*?)\}\s*,\s*"name"\s*:\s*"` + name)
})

// quoted matches code in Markdown: a fenced block or an inline span.
var quoted = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile("(?s)```.*?```|`[^`\n]+`") })

// CallAsText names the tool that text calls, as a model does whose server did not parse
// the call. It is empty for prose, also for prose that quotes such a call as code.
func CallAsText(text string, tools []*transcriptv1.Tool) string {
	text = strings.TrimSpace(text)
	prose := quoted().ReplaceAllString(text, "")
	// A block that ends the reply, after one line at most, is a call and no example.
	if !strings.HasSuffix(text, "```") || strings.Contains(strings.TrimSpace(prose), "\n") {
		text = prose
	}
	for _, match := range callSyntax().FindAllStringSubmatch(text, -1) {
		name := strings.Join(match[1:], "")
		if slices.ContainsFunc(tools, func(tool *transcriptv1.Tool) bool { return tool.GetName() == name }) {
			return name
		}
		// Outside of JSON, the markup alone shows that a call was meant.
		if !strings.HasPrefix(match[0], "{") || strings.Contains(text, "<tool_call>") {
			return name
		}
	}
	return ""
}

// Repetition gives the length of the part of text that is left when an ending that
// repeats itself is cut back to its first occurrence. It is len(text) if there is none.
func Repetition(text string) int {
	// An ending repeats if it has at least minRepeats occurrences, and minBytes in all.
	const probeBytes, minRepeats, minBytes = 64, 5, 400
	if len(text) < minBytes {
		return len(text)
	}
	probe := text[len(text)-probeBytes:]
	// The probe may also occur within one period, so several of its occurrences are tried.
	for at, tries := len(text)-probeBytes, 0; tries < 8; tries++ {
		if at = strings.LastIndex(text[:at+probeBytes-1], probe); at < 0 {
			break
		}
		period := len(text) - probeBytes - at
		start := at
		for start > 0 && text[start-1] == text[start-1+period] {
			start--
		}
		if len(text)-start >= max(minRepeats*period, minBytes) {
			return len(Head(text, start+period))
		}
	}
	return len(text)
}
