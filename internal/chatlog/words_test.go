package chatlog_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/longhaul/longhaul/internal/chatlog"
	"github.com/longhaul/longhaul/internal/transcript"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

func quoted(text string) string {
	data, _ := json.Marshal(text)
	return string(data)
}

func claudeRow(marks, content string) string {
	return `{"type":"user","uuid":"u","parentUuid":"lost",` + marks + `"message":{"content":` + content + `}}`
}

func piRow(text string) string {
	return `{"type":"message","parentId":null,"message":{"role":"user","content":` + quoted(text) + `}}`
}

func request(text string) string { return `[{"role":"user","content":` + quoted(text) + `}]` }

// byAuthor gives an import's prompts, and all its other text.
func byAuthor(t *testing.T, file string) (words []string, other string) {
	t.Helper()
	messages, _, err := chatlog.Import([]byte(file), "/w")
	if err != nil {
		t.Errorf("%s: %v", file, err)
	}
	for _, message := range messages {
		if transcript.IsPrompt(message) {
			words = append(words, message.GetText())
		} else {
			other += message.GetText()
		}
	}
	return words, other
}

func TestTextInDoubtIsKeptButIsNotTheUsers(t *testing.T) {
	const (
		steer   = "<system-reminder>\nThe user sent a new message while you were working:\nDOUBT\n\nIMPORTANT: After this.\n</system-reminder>"
		calling = `{"type":"assistant","uuid":"a","parentUuid":null,"message":{"content":[{"type":"tool_use","id":"c","name":"x"}]}}` + "\n"
	)
	result := func(text string) string {
		return `[{"type":"tool_result","tool_use_id":"c","is_error":true,"content":` + quoted(text) + `}]`
	}
	for file, want := range map[string]string{
		piRow("<file name=\"a\">\n<file>b</file>\nDOUBT\n</file>\nWhat is <file>b</file> for?"):                                             "What is <file>b</file> for?",
		piRow("<file name=\"a\">\n</file>\nDOUBT\n</file>\n<file name=\"b\"></file>\nmine"):                                                 "mine",
		request("<bash-stdout></bash-stdout><bash-stderr></bash-stdout>DOUBT</bash-stderr>"):                                                "",
		request("<user_instructions>DOUBT</user_instructions>\nmine"):                                                                       "mine",
		request("<system-reminder>a</system-reminder>DOUBT<system-reminder>b</system-reminder>"):                                            "",
		request("mine\n<system-reminder>DOUBT\n<system-reminder></system-reminder>"):                                                        "mine",
		calling + claudeRow("", result("The user doesn't want to x; the user said:\nDOUBT")):                                                "",
		calling + claudeRow("", result("built\n\n"+steer)):                                                                                  "",
		claudeRow(`"isMeta":true,`, quoted(steer)):                                                                                          "",
		claudeRow(`"promptSource":"sdk",`, `[{"type":"text","text":"<ide_selection>DOUBT</ide_selection>"},{"type":"text","text":"mine"}]`): "mine",
		`{"type":"response_item","payload":{"role":"user","content":[{"type":"text","text":"DOUBT"},{"type":"text","text":"mine"}],` +
			`"internal_chat_message_metadata_passthrough":{"content_item_kinds":["hook.context","user.text"]}}}`: "mine",
	} {
		if words, other := byAuthor(t, file); strings.Join(words, "|") != want || !strings.Contains(other, "DOUBT") {
			t.Errorf("%s: the user's words are %q, and the rest is %q", file, words, other)
		}
	}
}

func TestTypedWordsAreKeptAsTheyAre(t *testing.T) {
	const codexTag, claudeStart = "<user_instructions>Never touch prod.</user_instructions>\nFix it", "Stop hook feedback: is all it prints."
	check := func(file, want string) {
		if words, _ := byAuthor(t, file); !slices.Equal(words, []string{want}) {
			t.Errorf("%s: the user's words are %q", file, words)
		}
	}
	for _, text := range []string{
		codexTag, claudeStart, "This session is being continued from a previous conversation, so go on.", "<system-reminder>a</system-reminder>",
		"<environment_context>Debian</environment_context>", "Why?\n<system-reminder>a</system-reminder>", "<file name=\"a\">x</file>\nkeep", "</image>",
	} {
		check(claudeRow(`"promptSource":"typed",`, quoted(text)), text)
		check(`{"type":"attachment","uuid":"u","parentUuid":null,"attachment":{"type":"queued_command","rowSource":"local","prompt":`+quoted(text)+`}}`, text)
		check(`{"type":"response_item","payload":{"role":"user","content":`+quoted(text)+`,"internal_chat_message_metadata_passthrough":{"content_item_kinds":["user.text"]}}}`, text)
		check(`{"schema_version":"ATIF-v1.7","agent":{"name":"longhaul"},"steps":[{"source":"user","message":`+quoted(text)+`}]}`, text)
	}
	// Without a mark, another agent's tags are still the user's.
	check(claudeRow("", quoted(codexTag)), codexTag)
	check(piRow(codexTag), codexTag)
	check(piRow(claudeStart), claudeStart)
	check(`{"type":"response_item","payload":{"role":"user","content":`+quoted(claudeStart)+`}}`, claudeStart)
}

func TestOurOwnTrajectoryIsTakenAsMarked(t *testing.T) {
	const output = "Error: none\n<system-reminder>x</system-reminder>"
	messages, _, err := chatlog.Import([]byte(`{"schema_version":"ATIF-v1.7","agent":{"name":"longhaul"},"steps":[
{"source":"user","message":"a","extra":{"longhaul":{"kind":"pin"}}},{"source":"system","message":"b","extra":{"longhaul":{"kind":"notice"}}},
{"source":"agent","message":"","tool_calls":[{"tool_call_id":"a","function_name":"bash"},{"tool_call_id":"b","function_name":"Bash"}],"observation":{"results":[
{"source_call_id":"a","content":"fine","extra":{"longhaul":{"status":"error"}}},{"source_call_id":"b","content":`+quoted(output)+`}]}}]}`), "/w")
	if err != nil {
		t.Fatal(err)
	}
	got := fmt.Sprintln(messages[0].GetOrigin(), messages[1].GetOrigin(), messages[3].GetToolStatus(), messages[4].GetToolStatus(), messages[4].GetToolName(), messages[4].GetText())
	want := fmt.Sprintln(transcriptv1.Origin_ORIGIN_PIN, transcriptv1.Origin_ORIGIN_NOTICE, transcriptv1.ToolStatus_TOOL_STATUS_ERROR, transcriptv1.ToolStatus_TOOL_STATUS_OK, "Bash", output)
	if got != want {
		t.Errorf("got %s", got)
	}
}
