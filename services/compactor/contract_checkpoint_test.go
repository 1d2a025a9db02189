package compactor_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/longhaul/longhaul/internal/transcript"
	pb "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// age compacts a session until nothing that it has now is among the kept messages.
func (s *session) age() {
	s.t.Helper()
	for range 2 {
		s.fill(s.size() + s.budget.GetKeepTokens() + 3000)
		s.compact(manual, summary)
	}
}

func TestContractTheUsersWordsOutliveAForgetfulSummary(t *testing.T) {
	s, _ := start(t, 16_000, nil)
	s.prompt("Port the parser.\n\nNever touch vendor/.")
	s.answer("Ported.")
	s.prompt("Drop the old tables.")
	s.answer("Dropped.")
	s.pin("Tabs, not spaces.")
	s.prompt("Now write the docs.")
	s.call("ask_user", `{"question":"Which language?"}`, "Dutch")
	s.age()
	s.shows(
		"state=\"earlier, answered\">\nPort the parser.\n\nNever touch vendor/.\n",
		"state=\"earlier, answered\">\nDrop the old tables.\n",
		"state=\"pinned, always applies\">\nTabs, not spaces.\n",
		"state=\"not yet answered at this point\">\nNow write the docs.\n",
		"state=\"reply to your question: Which language?\">\nDutch\n",
	)
	s.answer("Written.")
	s.prompt("Publish them.")
	s.age()
	s.shows("state=\"earlier, answered\">\nNow write the docs.\n")
}

func TestContractAnAnswerThatWasSentBackLeavesTheRequestOpen(t *testing.T) {
	s, _ := start(t, 16_000, nil)
	s.prompt("Make the tests pass.")
	s.answer("They pass.")
	s.add(transcript.Notice("The check failed."))
	s.age()
	s.shows("not yet answered at this point\">\nMake the tests pass.")
}

func TestContractLongRequestsDoNotCutAPin(t *testing.T) {
	s, _ := start(t, 16_000, nil)
	s.prompt("FIRST " + prose(4000))
	pin := s.pin("PIN " + prose(int(s.budget.GetRetained()/4-40)))
	s.answer("Done.")
	s.prompt("SECOND " + prose(4000))
	s.age()
	s.shows(pin.GetText(), "FIRST", "SECOND", `history_read {"message":2,`)
}

func TestContractEarlierMessagesStayNewestFirst(t *testing.T) {
	s, _ := start(t, 16_000, nil)
	for i := range 60 {
		s.prompt(fmt.Sprintf("Request %d. %s", i, prose(50)))
		s.answer("Done.")
	}
	s.prompt("The open request.")
	s.age()
	s.shows("Request 0. "+prose(50), "Request 59. "+prose(50), "Request 50. "+prose(50), "The open request.", "more are in the history")
	s.hides("Request 1.")
	if checkpoint := s.Compaction.GetCheckpoint(); len(checkpoint.GetUserWords())+int(checkpoint.GetOmittedUserMessages()) != 61 {
		t.Errorf("%d are shown and %d omitted", len(checkpoint.GetUserWords()), checkpoint.GetOmittedUserMessages())
	}
}

func TestContractFilesTodosAndSkillsAreCarried(t *testing.T) {
	s, _ := start(t, 32_000, nil)
	s.prompt("Build it.")
	s.call("read_file", `{"path":"/workspace/a.go"}`, "package a")
	s.call("edit_file", `{"path":"./a.go"}`, "edited")
	s.call("read_file", `{"path":"a.go"}`, "package a")
	s.call("read_file", `{"path":"two\nlines.txt"}`, "text")
	s.call("bash", `{"command":"go run cmd/main.go -v; cat <<EOF\nprose.txt\nEOF"}`, "ok")
	failed := s.newCall("write_file", `{"path":"denied.go"}`)
	s.add(&pb.Message{Role: pb.Role_ROLE_ASSISTANT, ToolCalls: []*pb.ToolCall{failed}})
	s.add(transcript.Result(failed, pb.ToolStatus_TOOL_STATUS_ERROR, "read-only"))
	s.call("todo", `{"items":[{"text":"an old item"}]}`, "ok")
	s.call("todo", `{"items":[{"text":"parse","status":"done"},{"text":"emit","status":"active"}]}`, "ok")
	s.call("skill", `{"name":"deploy"}`, "The old way.")
	s.call("skill", `{"name":"deploy"}`, "Deploy on Fridays.")
	s.age()
	s.shows("# Files changed\na.go\n\n# Files read\n\"two\\nlines.txt\"\n\n# Files named in commands\ncmd/main.go\n\n",
		"- [done] parse\n- [active] emit", "<skill name=\"deploy\">\nDeploy on Fridays.\n</skill>", "history_search")
	s.hides("an old item", "The old way.", "denied.go", "prose.txt")
	if todos := transcript.Todos(s.Context); len(todos) != 2 {
		t.Errorf("the list is %v", todos)
	}
}

func TestContractTheNewestFourImagesAreCarried(t *testing.T) {
	s, _ := start(t, 64_000, nil)
	for round := range 2 {
		for i := range 3 {
			s.prompt("Look.", &pb.Image{Name: fmt.Sprint(3*round + i), MediaType: "image/png", Data: []byte("png")})
			s.answer("Seen.")
		}
		s.age()
	}
	var names []string
	for _, image := range s.Compaction.GetRendered().GetImages() {
		names = append(names, image.GetName())
	}
	if !slices.Equal(names, []string{"2", "3", "4", "5"}) {
		t.Errorf("got images %v", names)
	}
}
