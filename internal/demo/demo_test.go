package demo

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"testing"
)

func mustLoad(t *testing.T) *script {
	t.Helper()
	s, err := loadScript()
	if err != nil {
		t.Fatal(err)
	}
	return s
}

// played is the messages of the steps from first to last, with the results that the script expects.
func played(t *testing.T, s *script, first, last int) (messages []message) {
	t.Helper()
	for number := first; number <= last; number++ {
		reply, err := s.reply(number)
		if err != nil {
			t.Fatal(err)
		}
		messages = append(messages, reply)
		for i, c := range s.Steps[number-1].Calls {
			result := strings.Join(c.Expect, "\n")
			if c.Fails {
				result += "\n[exit code 1]"
			}
			messages = append(messages, message{Role: "tool", ToolCallID: reply.ToolCalls[i].ID, Content: content(result)})
		}
	}
	return messages
}

func checkpoint(summary message) message {
	return message{Role: "user", Content: "# Summary of the work\n" + content(strings.TrimSpace(string(summary.Content))) + "\n\n# Files changed\nsrc/db.ts"}
}

func TestChainedSummariesEqualOneSummaryOfEverything(t *testing.T) {
	s := mustLoad(t)
	last := len(s.Steps) - 1
	whole := s.summarize(played(t, s, 1, last))
	if !strings.Contains(string(whole.Content), "All 21 tests pass.") {
		t.Fatalf("the summary lacks the last step:\n%s", whole.Content)
	}
	for cut := 1; cut < last; cut++ {
		earlier := checkpoint(s.summarize(played(t, s, 1, cut)))
		if chained := s.summarize(append([]message{earlier}, played(t, s, cut+1, last)...)); chained.Content != whole.Content {
			t.Fatalf("cut after step %d:\n%s\nwant:\n%s", cut, chained.Content, whole.Content)
		}
		next, err := s.next([]message{earlier})
		if want, _ := s.reply(cut + 1); err != nil || next.ToolCalls[0].ID != want.ToolCalls[0].ID {
			t.Fatalf("after a summary of %d steps: %+v, %v", cut, next, err)
		}
	}
}

func TestASummaryKnowsOnlyWhatItIsShown(t *testing.T) {
	s := mustLoad(t)
	if text := string(s.summarize(played(t, s, 11, 15)).Content); strings.Contains(text, "src/sm2.ts") || !strings.Contains(text, "src/db.ts") {
		t.Errorf("summary of the storage steps alone:\n%s", text)
	}
}

func TestAnUnexpectedResultStopsTheScript(t *testing.T) {
	s := mustLoad(t)
	for _, c := range []struct {
		step         int
		result, want string
	}{
		{1, "sh: bun: not found\n[exit code 127]", "to succeed"},
		{1, "[killed after 5m0s; raise timeout_seconds]", "to succeed"},
		{4, "Error: read-only file system", "to succeed"},
		{7, " 8 pass\n 0 fail", "to fail"},
		{10, " 0 pass\n 0 fail", `to print " 8 pass"`},
	} {
		messages := played(t, s, 1, c.step)
		messages[len(messages)-1].Content = content(c.result)
		if _, err := s.next(messages); err == nil || !strings.Contains(err.Error(), c.want) || !strings.Contains(err.Error(), c.result) {
			t.Errorf("step %d with %q: %v", c.step, c.result, err)
		}
	}
}

func TestOnlyALostCallIsMadeAgain(t *testing.T) {
	s := mustLoad(t)
	const edits = 9
	messages := played(t, s, 1, edits)
	for _, lost := range []content{
		"[the sandbox was lost during this call, which may or may not have taken effect]",
		"[not run: the turn was stopped first]",
	} {
		messages[len(messages)-1].Content = lost
		if summary := s.summarize(messages).Content; !strings.Contains(string(summary), "Step 8 of") {
			t.Errorf("a summary counts the lost step:\n%s", summary)
		}
		again, err := s.next(messages)
		if err != nil || len(again.ToolCalls) != 1 || !strings.Contains(again.ToolCalls[0].Function.Arguments, "Math.max") ||
			again.ToolCalls[0].ID == messages[len(messages)-1].ToolCallID {
			t.Fatalf("after %q: %+v, %v", lost, again, err)
		}
		messages = append(messages, again, message{Role: "tool", ToolCallID: again.ToolCalls[0].ID, Content: "Error: no match"})
	}
	if next, err := s.next(messages); err != nil || next.ToolCalls[0].ID != "demo_10_0" {
		t.Errorf("after the repeated edit: %+v, %v", next, err)
	}
}

func TestANoteDoesNotHideAFailure(t *testing.T) {
	s := mustLoad(t)
	messages := played(t, s, 1, 7)
	messages[len(messages)-1].Content += "\n[this is a new sandbox]"
	if _, err := s.next(messages); err != nil {
		t.Error(err)
	}
}

func TestServeStreamsAndEnforcesItsWindow(t *testing.T) {
	baseURL, err := Serve(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		purpose, prompt, want string
		status                int
	}{
		{"step", Task, `"name":"list_dir"`, http.StatusOK},
		{"step", Task, `"prompt_tokens":`, http.StatusOK},
		{"summary", Task, `Goal`, http.StatusOK},
		{"step", strings.Repeat("word ", Window), "context_length_exceeded", http.StatusBadRequest},
		{"summary", strings.Repeat("word ", Window), "context_length_exceeded", http.StatusBadRequest},
	} {
		body, _ := json.Marshal(request{Messages: []message{{Role: "user", Content: content(c.prompt)}}})
		post, _ := http.NewRequest(http.MethodPost, baseURL+"/chat/completions", bytes.NewReader(body))
		post.Header.Set("X-Request-Purpose", c.purpose)
		response, err := http.DefaultClient.Do(post)
		if err != nil {
			t.Fatal(err)
		}
		text, _ := io.ReadAll(response.Body)
		response.Body.Close()
		if response.StatusCode != c.status || !strings.Contains(string(text), c.want) {
			t.Errorf("%s of %d bytes: %d %s", c.purpose, len(c.prompt), response.StatusCode, text)
		}
	}
}
