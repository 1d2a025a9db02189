package chatlog_test

import (
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/longhaul/longhaul/internal/chatlog"
)

const clean = `{"role":"system","content":"Be brief."}
{"role":"user","content":[{"type":"text","text":"What is <this> é?"},{"type":"image_url","image_url":{"url":"data:image/gif;base64,R0lGODlh"}}]}
{"role":"user","name":"pin","content":"No new files."}
{"role":"assistant","content":"","tool_calls":[{"id":"a","type":"function","function":{"name":"bash","arguments":"{\"command\": \"ls\"}"}},{"id":"b","type":"function","function":{"name":"list_dir","arguments":"{}"}}]}
{"role":"tool","content":"","tool_call_id":"b"}
{"role":"tool","content":"one\r\ntwo","tool_call_id":"a"}
{"role":"assistant","content":"A picture."}
`

func rewrite(t *testing.T, file string) (string, []string) {
	t.Helper()
	messages, notices, err := chatlog.Read([]byte(file))
	if err != nil {
		t.Fatal(err)
	}
	var out strings.Builder
	for _, message := range messages {
		line, err := chatlog.Line(message)
		if err != nil {
			t.Fatal(err)
		}
		out.WriteString(line + "\n")
	}
	return out.String(), notices
}

func TestAFileReadsTheSameHoweverItWasSaved(t *testing.T) {
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	if err != nil {
		t.Fatal(err)
	}
	for name, file := range map[string]string{
		"clean": clean, "BOM": "\uFEFF" + clean, "UTF-16": utf16, "no last line end": strings.TrimSpace(clean),
		"CRLF": strings.ReplaceAll(clean, "\n", "\r\n"), "blank lines": "\n" + strings.ReplaceAll(clean, "\n", " \n\t\n"),
	} {
		if got, notices := rewrite(t, file); got != clean || len(notices) > 0 {
			t.Errorf("%s: got %s with %q", name, got, notices)
		}
	}
}

func TestWhatIsMendedIsTold(t *testing.T) {
	const calling = `{"role":"assistant","content":null,"tool_calls":[{"id":"a","function":{"name":"sh","arguments":"ls -l"}}]}` + "\n"
	got, notices := rewrite(t, `{"role":"user","content":[{"type":"image_url","image_url":{"url":"https://example.com/a.png"}}]}
{"role":"assistant","content":""}
`+calling+`{"role":"tool","tool_call_id":"a","content":"x"}
`+calling)
	for _, want := range []string{"not imported", `{\"input\":\"ls -l\"}`, `"id":"a_5"`, `interrupted: this call may or may not have taken effect; check before you repeat it]","tool_call_id":"a_5"`} {
		if !strings.Contains(got, want) {
			t.Errorf("%q is not in %s", want, got)
		}
	}
	if len(notices) != 5 || !slices.Contains(notices, "empty messages, left out: 1") {
		t.Errorf("the notices are %q", notices)
	}
}

func TestABrokenLineIsRefusedByItsNumber(t *testing.T) {
	const calling = `{"role":"assistant","tool_calls":[{"id":"a","function":{"name":"sh"}}]}` + "\n"
	for file, want := range map[string]string{
		"":                                              "no messages",
		clean + "\n" + `{"role":"user","content`:        "line 9: unexpected end",
		`[{"role":"user","content":"x"}]`:               "line 1: it is no JSON object",
		`{"role":"robot","content":"x"}`:                `line 1: the role is "robot"`,
		`{"role":"user","content":7}`:                   `line 1: "content" must be`,
		`{"role":"assistant","tool_calls":"x"}`:         `line 1: "tool_calls" cannot be a JSON string`,
		"{\"role\":\"user\",\"content\":\"\xe9\"}":      "line 1: it is not UTF-8",
		`{"role":"assistant","tool_calls":[{}]}`:        "line 1: call 1 needs",
		calling + `{"role":"tool","tool_call_id":"b"}`:  `line 2: its "tool_call_id" "b"`,
		calling + `{"role":"user","content":"and now"}`: `line 2: the call "a" on line 1 has no result`,
		strings.Repeat(" ", chatlog.MaxBytes+1):         "48 MiB",
	} {
		if _, _, err := chatlog.Read([]byte(file)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.60q: got %v, want %s", file, err, want)
		}
	}
}
