package transcript

import (
	"fmt"
	"strings"
	"testing"

	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

func TestCallAsText(t *testing.T) {
	tools := []*transcriptv1.Tool{{Name: "bash"}}
	for text, want := range map[string]string{
		"<tool_call>\n<function=bash>\n<parameter=command>\nls\n</parameter>\n</function>\n</tool_call>": "bash",
		`Next I look. <tool_call>{"name": "bash", "arguments": {"command": "ls"}}</tool_call>`:           "bash",
		`<tool_call>{"name": "shell", "arguments": {}}</tool_call>`:                                      "shell",
		`{"name": "bash", "parameters": {"command": "ls"}}`:                                              "bash",
		`[{"arguments": {"command": "ls"}, "name": "bash"}]`:                                             "bash",
		"I will list it:\n```json\n{\"name\": \"bash\", \"arguments\": {}}\n```":                         "bash",
		`[TOOL_CALLS]bash[ARGS]{"command": "ls"}`:                                                        "bash",
		`<invoke name="bash"><parameter name="command">ls</parameter></invoke>`:                          "bash",
		"The parser now accepts `<function=bash>` too.":                                                  "",
		"It parses this:\n```\n<function=bash>\n```\nThe tests pass.":                                    "",
		`The manifest has {"name": "deploy", "arguments": ["-v"]}.`:                                      "",
		"I ran bash, and the tests pass.":                                                                "",
	} {
		if got := CallAsText(text, tools); got != want {
			t.Errorf("%q calls %q, want %q", text, got, want)
		}
	}
}

func TestRepetition(t *testing.T) {
	var list strings.Builder
	for i := range 200 {
		fmt.Fprintf(&list, "- item %d is done, like all of the other items in this rather long list of them\n", i)
	}
	paragraph := list.String()[:900]
	for _, test := range []struct{ text, kept string }{
		{"Hm:" + strings.Repeat("Let me check. ", 100) + "Let me", "Hm:Let me check. "},
		{strings.Repeat("é", 1000), "é"},
		{strings.Repeat(paragraph, 6), paragraph},
		{strings.Repeat(paragraph, 2), strings.Repeat(paragraph, 2)},
		{list.String(), list.String()},
		{"Done.\n" + strings.Repeat("-", 80), "Done.\n" + strings.Repeat("-", 80)},
	} {
		if got := test.text[:Repetition(test.text)]; got != test.kept {
			t.Errorf("of %.40q, %d bytes are kept, want %d", test.text, len(got), len(test.kept))
		}
	}
}
