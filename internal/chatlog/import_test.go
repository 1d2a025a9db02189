package chatlog_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/longhaul/longhaul/internal/chatlog"
	"github.com/longhaul/longhaul/internal/patch"
	"github.com/longhaul/longhaul/internal/toolargs"
	"github.com/longhaul/longhaul/internal/transcript"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// The e2e tests import what the real programs write. These files have what those cannot be made to write.

// outline is a line for each message but the closing notice.
func outline(t *testing.T, file, workspace string) (string, []string) {
	t.Helper()
	messages, notices, err := chatlog.Import([]byte(file), workspace)
	if err != nil {
		t.Fatal(err)
	}
	if err := transcript.CheckPairs(messages); err != nil {
		t.Error(err)
	}
	var lines []string
	for _, m := range messages[:len(messages)-1] {
		line := "notice"
		switch {
		case transcript.IsPrompt(m):
			line = "user " + m.GetText()
		case m.GetRole() == transcriptv1.Role_ROLE_TOOL:
			line = strings.TrimPrefix(m.GetToolStatus().String(), "TOOL_STATUS_")
		case m.GetRole() == transcriptv1.Role_ROLE_ASSISTANT:
			line = strings.TrimSpace("reply " + m.GetText())
		}
		for _, call := range m.GetToolCalls() {
			line += " " + call.GetName() + call.GetArguments()
			if _, err := patch.Parse(toolargs.Lookup(call.GetArguments(), "patch")); err != nil && call.GetName() == transcript.ToolApplyPatch {
				t.Error(err)
			}
		}
		lines = append(lines, line)
	}
	return strings.Join(lines, "\n"), notices
}

const (
	claudeFile = `{"type":"summary","summary":"A title"}
{"type":"user","uuid":"1","parentUuid":null,"cwd":"/p","message":{"content":"one é\n\n<system-reminder>x</system-reminder>"}}
{"type":"assistant","uuid":"2","parentUuid":"1","message":{"id":"m","content":[{"type":"tool_use","id":"a","name":"TodoWrite","input":{"todos":[{"content":"A","status":"in_progress","activeForm":"B"}]}}]}}
{"type":"assistant","uuid":"3","parentUuid":"2","message":{"id":"m","content":[{"type":"tool_use","id":"b","name":"MultiEdit","input":{"file_path":"/p/a","edits":[{"old_string":"1","new_string":""},{"old_string":"3","new_string":"4"}]}}]}}
{"type":"user","uuid":"s","parentUuid":null,"isSidechain":true,"message":{"content":"a child's task"}}
{"type":"user","uuid":"4","parentUuid":"3","message":{"content":[{"type":"tool_result","tool_use_id":"b","content":"ok"}]}}
{"type":"user","uuid":"5","parentUuid":"2","message":{"content":[{"type":"tool_result","tool_use_id":"a"}]}}
{"type":"hologram","uuid":"6","parentUuid":"5","message":7,"cwd":[]}
{"type":"assistant","uuid":"7","parentUuid":"6","message":{"id":"n","content":[{"type":"tool_use","id":"c","name":"mcp.x/y","input":{}}]}}
{"type":"user","uuid":"8","parentUuid":"7","toolDenialKind":"user-rejected","message":{"content":[{"type":"tool_result","tool_use_id":"c","is_error":true,"content":"The user doesn't want to. Then the user said:\ntwo"}]}}
{"type":"user","uuid":"9","parentUuid":"8","origin":{"kind":"task-notification"},"message":{"content":"A job ended."}}
{"type":"user","uuid":"10","parentUuid":"9","message":{"content":"rewound"}}
{"type":"last-prompt","leafUuid":"9","explicit":true}
`
	codexFile = `{"type":"session_meta","payload":{"cwd":"C:\\p"}}
{"type":"response_item","payload":{"type":"message","role":"user","content":[{"type":"input_text","text":"<user_instructions>x</user_instructions>"},{"type":"input_text","text":"one"}]}}
{"type":"response_item","payload":{"type":"function_call","call_id":"a","name":"shell","arguments":"{\"command\":[\"grep\",\"a b\"],\"workdir\":\"C:\\\\p\\\\sub\"}"}}
{"type":"response_item","payload":{"type":"function_call_output","call_id":"a","output":"Exit code: 1\nWall time: 0"}}
{"type":"response_item","payload":{"type":"custom_tool_call","call_id":"b","name":"exec","input":"await tools.apply_patch(p); await tools.update_plan({plan:[{step:'It\\'s',status:\"completed\"}]})"}}
{"type":"event_msg","payload":{"type":"patch_apply_end","call_id":"x","success":true,"changes":{"C:\\p\\a":{"type":"update","unified_diff":"","move_path":"C:\\p\\b"}}}}
{"type":"response_item","payload":{"type":"custom_tool_call_output","call_id":"b","output":"Script completed"}}
{"type":"response_item","payload":{"type":"message","role":"user","content":"rewound"}}
{"type":"response_item","payload":{"type":"message","role":"assistant","content":"rewound too"}}
{"type":"event_msg","payload":{"type":"thread_rolled_back","num_turns":1}}
`
	piFile = `{"type":"session","cwd":"/p"}
{"type":"message","message":{"role":"user","content":"<skill name=\"s\">x</skill>\n\none"}}
{"type":"message","message":{"role":"bashExecution","command":"env","excludeFromContext":true}}
{"type":"message","message":{"role":"bashExecution","command":"ls"}}
{"type":"message","message":{"role":"toolResult","toolCallId":"lost","content":"x"}}
{"type":"message","message":{"role":"user","content":"<file>mine</file> <b>too</b>"}}
`
	atifFile = `{"schema_version":"ATIF-v1.2","agent":{"name":"x"},"steps":[{"source":"system","message":"x"},{"source":"user","message":"one"},
{"source":"agent","message":"","tool_calls":[{"tool_call_id":"a","function_name":"keys","arguments":{ "k": "a b" }}],"observation":{"results":[{"content":"x"}]}},
{"source":"agent","message":"ls","observation":{"results":[{"content":"x"}]}}]}`
)

func TestImportReadsEachKind(t *testing.T) {
	for file, want := range map[string]string{
		claudeFile: `notice
user one é
reply todo{"items":[{"text":"A","status":"active"}]} edit_file{"path":"a","old_text":"1","new_text":""} edit_file{"path":"a","old_text":"3","new_text":"4"}
OK
OK
OK
reply mcp_x_y{}
ERROR
user two
notice`,
		codexFile: `user one
reply bash{"command":"grep 'a b'","cwd":"sub"}
ERROR
reply exec{"input":"await tools.apply_patch(p); await tools.update_plan({plan:[{step:'It\\'s',status:\"completed\"}]})"} todo{"items":[{"text":"It's","status":"done"}]} ` +
			`apply_patch{"patch":"*** Begin Patch\n*** Update File: a\n*** Move to: b\n@@\n \n*** End Patch"}
OK
OK
OK`,
		piFile:                       "notice\nuser one\nnotice\nuser <file>mine</file> <b>too</b>",
		atifFile:                     "user one\nreply keys{\"k\":\"a b\"}\nOK\nreply ls\nnotice",
		`{"model":"m","input":"hi"}`: "user hi",
		`[{"role":"assistant","content":"Hello."},{"role":"user","content":"hi"}]`: "notice\nreply Hello.\nuser hi",
	} {
		for name, saved := range map[string]string{"clean": file, "from Windows": "\uFEFF\r\n" + strings.ReplaceAll(file, "\n", "\r\n\r\n")} {
			if got, _ := outline(t, saved, "/w"); got != want {
				t.Errorf("%s: got\n%s\nwant\n%s", name, got, want)
			}
		}
	}
}

func TestAnAnswerToCodexIsTheUsers(t *testing.T) {
	messages, _, err := chatlog.Import([]byte(`[{"role":"user","content":"x"},
{"type":"function_call","call_id":"a","name":"request_user_input","arguments":{"questions":[{"id":"q","question":"Which?"},{"id":"r","question":"Why?"}]}},
{"type":"function_call_output","call_id":"a","output":{"answers":{"q":{"answers":["Blue"]},"r":{"answers":["Calm"]}}}}]`), "/w")
	if err != nil || messages[2].GetToolName() != transcript.ToolAskUser || messages[2].GetText() != "Blue\nCalm" {
		t.Errorf("got %v, %v", messages, err)
	}
}

func TestImportLeavesOurOwnFormatToRead(t *testing.T) {
	want, _, _ := chatlog.Read([]byte(clean))
	got, notices, err := chatlog.Import([]byte(clean), "/w")
	if fmt.Sprint(got) != fmt.Sprint(want) || len(notices) > 0 || err != nil {
		t.Errorf("got %v, %q, %v", got, notices, err)
	}
}

func TestATranscriptsFieldsAreReadInAnyCase(t *testing.T) {
	if got, _, err := chatlog.Import([]byte(`{"Role":"user","Content":"hi"}`), "/w"); err != nil || got[0].GetText() != "hi" {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestTheTaskListIsWrittenOnce(t *testing.T) {
	step := func(name, input, result string) string {
		return `,{"type":"function_call","call_id":"a","name":"` + name + `","arguments":` + input + `},{"type":"function_call_output","call_id":"a","output":"` + result + `"}`
	}
	got, _ := outline(t, `[{"role":"user","content":"x"}`+step("TaskCreate", `{"subject":"A"}`, "Task #1")+step("TaskCreate", `{"subject":"B"}`, "Task #2")+
		strings.Repeat(step("TaskUpdate", `{"taskId":"1","status":"in_progress"}`, "Updated"), 5)+step("TaskUpdate", `{"taskId":"2","status":"completed"}`, "Updated")+`]`, "/w")
	if strings.Count(got, "todo{") != 1 || !strings.HasSuffix(got, `todo{"items":[{"text":"A","status":"active"},{"text":"B","status":"done"}]}`+"\nOK") {
		t.Errorf("got %s", got)
	}
}

func TestASmallFileCannotMakeAHugeSession(t *testing.T) {
	empties := func(n int) string { return "[" + strings.Repeat("{},", n-1) + "{}]" }
	if got, _ := outline(t, `[{"role":"user","content":`+empties(10_000)+`}]`, "/w"); got != "user [an attachment that was not imported]" {
		t.Errorf("got %.200s", got)
	}
	long := strings.Repeat("x", 1<<20)
	calling := func(name, arguments string) string {
		return `[{"role":"user","content":"x"},{"type":"function_call","call_id":"a","name":"` + name + `","arguments":` + arguments + `},{"type":"function_call_output","call_id":"a","output":"Success"}]`
	}
	for file, want := range map[string]string{
		`{"messages":[{"role":"user","content":` + empties(10_001) + `}]}`:                                                                                "message 1: it has more than 10000 parts",
		`{"schema_version":"ATIF-v1.2","steps":[{"source":"user","message":` + empties(10_001) + `}]}`:                                                    "step 1: it has more than 10000 parts",
		calling("MultiEdit", `{"file_path":"`+long+`","edits":`+empties(100)+`}`):                                                                         "would be larger than 48 MiB",
		calling("shell", `{"workdir":"/`+long+`","command":"apply_patch *** Begin Patch`+strings.Repeat(`\n*** Delete File: a`, 100)+`\n*** End Patch"}`): "would be larger than 48 MiB",
	} {
		if _, _, err := chatlog.Import([]byte(file), "/w"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.120q: got %v, want %s", file, err, want)
		}
	}
}

func TestPathsAreRelativeToTheWorkspace(t *testing.T) {
	for _, c := range []struct{ workspace, path, want string }{
		{"/p/sub", "/p/sub/a", "a"}, {"/moved", "/p/sub/a", "a"}, {"/p", "a", "sub/a"}, {"/p", "../a", "a"},
		{"/p/sub/deep", "deep/a", "a"}, {"/moved", "/p/subway/a", "/p/subway/a"}, {"/moved", "../a", "/p/a"}, {"", "a", "a"},
	} {
		got, _ := outline(t, `{"type":"session","cwd":"/p/sub"}
{"type":"message","message":{"role":"assistant","content":[{"type":"toolCall","id":"a","name":"read","arguments":{"path":"`+c.path+`"}}]}}`, c.workspace)
		if !strings.Contains(got, `read_file{"path":"`+c.want+`"}`) {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}

func TestATornLineLosesOnlyItself(t *testing.T) {
	torn := strings.Replace(claudeFile, `"message":7,"cwd":[]}`, "\"message\":\"\xc3", 1) + `{"type":"user","uuid":"11","par`
	want, _ := outline(t, claudeFile, "/p")
	if got, notices := outline(t, torn, "/p"); got != want || !slices.Contains(notices, "lines that are no whole JSON object, from line 8 on, left out: 2") {
		t.Errorf("got %s with %q", got, notices)
	}
}

func TestALongTodoListKeepsWhatIsOpen(t *testing.T) {
	items := strings.Repeat(`{"step":"old","status":"completed"},`, 60) + `{"step":"` + strings.Repeat("é", 400) + `","status":"pending"}`
	messages, _, err := chatlog.Import([]byte(`[{"role":"user","content":"x"},{"type":"function_call","call_id":"a","name":"update_plan","arguments":{"plan":[`+items+`]}},
{"type":"function_call_output","call_id":"a","output":"Plan updated"}]`), "/w")
	if err != nil {
		t.Fatal(err)
	}
	todos, err := transcript.ParseTodos(messages[1].GetToolCalls()[0].GetArguments())
	if err != nil || todos[len(todos)-1].GetStatus() != transcriptv1.TodoStatus_TODO_STATUS_PENDING {
		t.Errorf("got %v, %v", todos, err)
	}
}

func TestImportRefusesWithTheCause(t *testing.T) {
	for file, want := range map[string]string{
		"":                                "no messages",
		"User: hello":                     "a session file of Claude Code, Codex or pi",
		`[{"role":"User","content":"x"}]`: `message 1: the role is "User"`,
		`{"content":"hi"}`:                `line 1: the role is ""`,
		`{"content":"hi","ro`:             "line 1: unexpected end",
		`{"type":"user","content":"hi"}`:  "no known kind",
		"{\n\"event\": 1\n}":              "no known kind",
		`[1,2]`:                           "no known kind",
		`{"role":"robot"}`:                `line 1: the role is "robot"`,
		"# A title\n" + clean:             "line 1: it is no JSON object",
		atifFile[:len(atifFile)-9]:        "reading an ATIF trajectory: byte",
		`{"type":"session","cwd":""}`:     "has no messages",
		strings.Replace(atifFile, "v1.2", "v2.0", 1):                      "only ATIF-v1.x",
		strings.Replace(claudeFile, "é", "\xe9", 1):                       "line 2: it is not UTF-8",
		`{"messages":[{"role":"assistant","tool_calls":7}]}`:              `message 1: "tool_calls" cannot be a JSON number`,
		`{"type":"user","uuid":"1","parentUuid":null,"isSidechain":true}`: "a sub-agent's file",
	} {
		if _, _, err := chatlog.Import([]byte(file), "/w"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.60q: got %v, want %s", file, err, want)
		}
	}
}

func TestCodexGoesOnFromEarlierFiles(t *testing.T) {
	const id = "01234567-0123-0123-0123-0123456789ab"
	prompt := func(text string) string {
		return `{"type":"response_item","payload":{"role":"user","content":"` + text + `"}}` + "\n"
	}
	home, kept := t.TempDir(), `{"type":"session_meta","payload":{}}`+"\n"+prompt("one")
	later := filepath.Join(home, "sessions", "2026", "01", "02", "rollout-later.jsonl")
	data := fmt.Sprintf(`{"type":"session_meta","payload":{"history_base":{"thread_id":%q,"end_byte_offset":%d}}}`+"\n", id, len(kept)) + prompt("three")
	if _, notices := outline(t, data, "/w"); !strings.Contains(strings.Join(notices, ""), "not found") {
		t.Errorf("the notices are %q", notices)
	}
	earlier := filepath.Join(home, "sessions", "2025", "12", "31", "rollout-x-"+id+".jsonl")
	if err := os.MkdirAll(filepath.Dir(earlier), 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(earlier, []byte(kept+prompt("two")), 0o600); err != nil {
		t.Fatal(err)
	}
	whole, err := chatlog.WithEarlierFiles(later, []byte(data))
	if got, notices := outline(t, string(whole), "/w"); err != nil || got != "user one\nuser three" || len(notices) != 1 {
		t.Errorf("got %q, %q, %v", got, notices, err)
	}
}

func TestLinesInAnyOrderGiveAValidSession(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 600 {
		lines := strings.Split([]string{claudeFile, codexFile, piFile}[random.IntN(3)], "\n")
		var picked []string
		for range 20 {
			picked = append(picked, lines[random.IntN(len(lines))])
		}
		file := strings.Join(picked, "\n")
		messages, _, err := chatlog.Import([]byte(file), "/w")
		if err != nil {
			continue
		}
		var ids []string
		for _, message := range messages {
			for _, call := range message.GetToolCalls() {
				ids = append(ids, call.GetId())
			}
		}
		slices.Sort(ids)
		if err := transcript.CheckPairs(messages); err != nil || len(slices.Compact(slices.Clone(ids))) != len(ids) {
			t.Fatalf("%v, with the IDs %q, from\n%s", err, ids, file)
		}
	}
}
