package compactor_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/longhaul/longhaul/internal/llm/llmtest"
	"github.com/longhaul/longhaul/internal/transcript"
	compactorv1 "github.com/longhaul/longhaul/proto/longhaul/compactor/v1"
	pb "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

func TestFilesComeFromTheFileToolsCalls(t *testing.T) {
	s, _ := start(t, 32_000, nil)
	s.prompt("Build it.")
	s.call("read_file", `{"path":"/workspace/a.go"}`, "package a")
	s.call("edit_file", `{"file_path":"./src/../a.go","old_string":"a","new_string":"b"}`, "edited")
	s.call("read_file", `{"path":"a.go"}`, "package a")
	s.call("read_file", `{"filePath":"two\nlines.txt"}`, "text")
	s.call("write_file", `{"path":"gone.go"}`, "written")
	s.call("apply_patch", fmt.Sprintf(`{"input":%q}`, "*** Begin Patch\n*** Add File: new.go\n+x\n*** Delete File: gone.go\n"+
		"*** Update File: from.go\n*** Move to: to.go\n*** Delete File: back.go\n*** End Patch"), "patched")
	s.call("read_file", `{"path":"back.go"}`, "a command has made it again")
	s.call("bash", `{"command":"python -c 'import os.path' cmd/main.go"}`, "ok")
	failed := s.newCall("write_file", `{"path":"denied.go"}`)
	s.add(&pb.Message{Role: pb.Role_ROLE_ASSISTANT, ToolCalls: []*pb.ToolCall{failed}})
	s.add(transcript.Result(failed, pb.ToolStatus_TOOL_STATUS_ERROR, "read-only"))
	s.age()
	s.shows("# Files changed\na.go\nnew.go\ngone.go (deleted)\nfrom.go (deleted)\nto.go\nback.go\n\n# Files read\n\"two\\nlines.txt\"\n")
	s.hides("denied.go", "os.path", "cmd/main.go")
}

func TestSnapshotsOverruleTheCalls(t *testing.T) {
	s, _ := start(t, 128_000, nil)
	s.prompt("Build it.")
	for _, path := range []string{"undone.go", "removed.go", "/tmp/outside.go", "a.go"} {
		s.call("write_file", fmt.Sprintf(`{"path":%q}`, path), "written")
	}
	s.call("read_file", `{"path":"b.go"}`, "package b")
	changed := func(path string) *pb.FileUse {
		return &pb.FileUse{Path: path, Access: pb.FileAccess_FILE_ACCESS_CHANGED}
	}
	s.changes = &compactorv1.WorkspaceChanges{Files: []*pb.FileUse{
		changed("a.go"), changed("by-sed.go"), {Path: "removed.go", Access: pb.FileAccess_FILE_ACCESS_DELETED},
	}}
	s.age()
	s.shows("# Files changed\nby-sed.go\nremoved.go (deleted)\n/tmp/outside.go\na.go\n\n# Files read\nb.go\n")

	for i := range 1000 {
		s.changes.Files = append(s.changes.Files, changed(fmt.Sprintf("gen/%d.go", i)))
	}
	s.changes.Omitted = 46
	s.age()
	s.shows("/tmp/outside.go\na.go\n", "(900 more are not shown.)\n\n# Files read\nb.go\n")
}

func TestTodosSkillsTheCheckAndTheEnvironmentAreCarried(t *testing.T) {
	s, _ := start(t, 32_000, nil)
	environment := func(text string) {
		s.add(&pb.Message{Role: pb.Role_ROLE_USER, Origin: pb.Origin_ORIGIN_NOTICE, Environment: true, Text: text})
	}
	environment("It is Monday.")
	s.prompt("Build it.")
	s.call("todo", `{"items":[{"text":"an old item"}]}`, "ok")
	s.call("todo", `{"items":[{"text":"parse","status":"done"},{"text":"emit","status":"active"}]}`, "ok")
	s.call("skill", `{"name":"deploy"}`, "The old way.")
	s.call("skill", `{"name":"deploy"}`, "Deploy on Fridays.")
	environment("It is Tuesday.")
	s.check = &pb.Check{Command: "make test", Output: "FAIL: TestPump", AfterRecord: 9}
	s.age()
	s.check = nil
	s.age()
	s.shows("- [done] parse\n- [active] emit", "<skill name=\"deploy\">\nDeploy on Fridays.\n</skill>", "history_search",
		"It failed when it last ran, after message 9: make test\nFAIL: TestPump", "It is Tuesday.")
	s.hides("an old item", "The old way.", "Monday")
	if todos := transcript.Todos(s.Context); len(todos) != 2 {
		t.Errorf("the list is %v", todos)
	}

	s.check = &pb.Check{Command: "make test", Passed: true, AfterRecord: 99}
	s.fill(12_000)
	environment("It is Wednesday.")
	s.compact(manual, summary)
	s.shows("It passed when it last ran, after message 99: make test", "Wednesday")
	s.hides("TestPump", "Tuesday")
}

func png(name, data string) *pb.Image {
	return &pb.Image{Name: name, MediaType: "image/png", Data: []byte(data)}
}

func TestImagesWithoutDataAreNeitherSentNorStored(t *testing.T) {
	s, model := start(t, 64_000, nil)
	s.prompt("Look.", png("whole", "png"), png("empty", ""))
	s.fill(20_000)
	s.prompt("And at this. "+prose(40_000), png("empty", ""))
	images := s.compact(overflow, summary).GetRendered().GetImages()
	if first := model.Requests()[0].Messages[0]; first.Images != 1 || !strings.Contains(first.Text, "left out") || len(images) != 1 {
		t.Errorf("%d images were sent with %q, and %d stored", first.Images, first.Text, len(images))
	}
}

func TestAProviderThatRefusesTheImagesStillSummarizes(t *testing.T) {
	model := llmtest.Serve(t, llmtest.Options{Window: 64_000}, func(r llmtest.Request) llmtest.Reply {
		if r.Messages[0].Images > 0 {
			return llmtest.Reply{Status: http.StatusBadRequest, Error: "could not process the attachment"}
		}
		return summaryOf("a summary")
	})
	s := newSession(t, ours, model.Model(pb.Api_API_CHAT), nil)
	s.prompt("Look.", png("shot", "png"))
	s.fill(10_000)
	s.compact(manual, pb.Strategy_STRATEGY_SUMMARY)
}

func TestTheNewestFourImagesAreCarried(t *testing.T) {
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
