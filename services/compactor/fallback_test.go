package compactor_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/longhaul/longhaul/internal/llm/llmtest"
	"github.com/longhaul/longhaul/internal/transcript"
	pb "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

func TestFailingSummariesAreTriedLessEachTime(t *testing.T) {
	s, model := start(t, 16_000, nil, llmtest.Reply{Status: 500})
	s.prompt("Build it.")
	s.Compaction = &pb.Compaction{FailedSummaries: 2}
	s.fill(s.budget.GetThreshold())
	if got := s.compact(threshold, prune); len(model.Requests()) != 1 || got.GetFailedSummaries() != 3 {
		t.Errorf("%d requests, %d failed summaries", len(model.Requests()), got.GetFailedSummaries())
	}
}

func TestAHungSummaryCanBeGivenUp(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	model := llmtest.Serve(t, llmtest.Options{Window: 16_000}, func(llmtest.Request) llmtest.Reply {
		cancel()
		return llmtest.Reply{Hang: true}
	})
	s := newSession(t, ours, model.Model(pb.Api_API_CHAT), nil)
	s.prompt("Build it.")
	s.fill(s.budget.GetThreshold())
	request := s.request(threshold)
	if got := s.ask(ctx, request); status.Code(got.err) != codes.Canceled || got.Compaction != nil {
		t.Fatalf("got %v, %v", got.Compaction, got.err)
	}
	request.WithoutModel = "the model was silent"
	got := s.ask(t.Context(), request)
	if got.GetStrategy() != prune || !slices.Equal(got.GetFallbacks(), []string{"summary: the model was silent"}) || len(model.Requests()) != 1 {
		t.Errorf("got %v, %q after %d requests", got.GetStrategy(), got.GetFallbacks(), len(model.Requests()))
	}
}

func TestDigestIsTheLastResort(t *testing.T) {
	s, _ := start(t, 16_000, nil, summaryOf("THE LAST GOOD SUMMARY"), refusal)
	s.prompt("Build it.")
	s.fill(s.budget.GetThreshold())
	through := s.compact(threshold, summary).GetCheckpoint().GetSummaryThrough()
	for s.size() < s.budget.GetThreshold() { // Too small to be worth a stub.
		s.call("bash", fmt.Sprintf(`{"command":"make part%d"}`, s.calls), "ok")
	}
	got := s.compact(threshold, digest)
	mentions(t, strings.Join(got.GetFallbacks(), "\n"), "summary: ", "prune: ")
	s.shows("THE LAST GOOD SUMMARY", fmt.Sprintf("up to message %d\n", through), "Build it.", fmt.Sprintf("bash make part%d → ok", s.calls-len(s.Messages)/2-1))
}

func TestManualCompactionDoesNotSettleForLess(t *testing.T) {
	s, _ := start(t, 16_000, nil, refusal)
	s.prompt("Build it.")
	s.fill(6000)
	if got := s.ask(t.Context(), s.request(manual)); status.Code(got.err) != codes.Aborted || !strings.Contains(got.err.Error(), "no credit") {
		t.Errorf("got %v", got.err)
	}
	s.fill(s.budget.GetThreshold())
	s.compact(manual, prune)
}

func TestOverflowCapsTheNewestStepAnew(t *testing.T) {
	s, _ := start(t, 16_000, nil)
	s.prompt("Build it.")
	result := s.call("bash", "{}", "THE START\n"+prose(20_000)+"THE END")
	s.compact(overflow, summary)
	s.shows("Build it.", "THE START", "THE END", fmt.Sprintf(`history_read {"message":%d,`, result.GetNumber()))
	if s.size() > s.Settings.GetPrefixTokens()+s.budget.GetRetained() {
		t.Errorf("%d tokens are left", s.size())
	}
}

func TestAWideStepDoesNotCutTheUsersNewestWords(t *testing.T) {
	s, _ := start(t, 16_000, nil)
	s.prompt("Build it.")
	reply := &pb.Message{Role: pb.Role_ROLE_ASSISTANT}
	for range 16 {
		reply.ToolCalls = append(reply.ToolCalls, s.newCall("bash", "{}"))
	}
	for _, call := range s.add(reply).GetToolCalls() {
		s.add(transcript.Result(call, pb.ToolStatus_TOOL_STATUS_OK, prose(1000)+"the end of "+call.GetId()))
	}
	steering := s.prompt("Stop. " + prose(1500))
	s.compact(overflow, summary)
	s.shows(steering.GetText(), "the end of c1\n", "the end of c16\n")
}

func TestAPromptLargerThanTheWindowIsCut(t *testing.T) {
	s, model := start(t, 8000, nil)
	s.prompt("THE START\n" + prose(20_000) + "THE END")
	s.compact(threshold, digest)
	s.shows("THE START", "THE END", `history_read {"message":2,`)
	if len(model.Requests()) > 0 {
		t.Error("the model was asked to summarize nothing")
	}
}

func TestPruningClearsTheOldestAndSparesTheRest(t *testing.T) {
	s, model := start(t, 200_000, &pb.Policy{Strategy: prune})
	s.prompt("Build it.")
	skill := s.call("skill", `{"name":"deploy"}`, "Deploy on Fridays. "+prose(300))
	reply := s.call("ask_user", `{"question":"Which port?"}`, "Use 8123. "+prose(100))
	write := s.call("write_file", fmt.Sprintf(`{"path":"main.go","content":%q}`, prose(500)), "written")
	old := s.fill(100_000)
	s.answer("Built.")
	s.prompt("Now test it.")
	spared := s.fill(130_000)
	s.answer("Tested.")
	s.prompt("Now ship it.")
	spared = append(spared, s.fill(s.budget.GetThreshold())...)

	s.compact(threshold, prune)
	for _, message := range append(spared, skill, reply) {
		if !proto.Equal(s.inView(message.GetNumber()), message) {
			t.Fatalf("message %d was changed", message.GetNumber())
		}
	}
	for _, message := range old {
		mentions(t, s.inView(message.GetNumber()).GetText(), fmt.Sprint("history_read message ", message.GetNumber()))
	}
	mentions(t, s.inView(write.GetNumber() - 1).GetToolCalls()[0].GetArguments(), `"path":"main.go"`, `"content":"[cleared`)
	if len(model.Requests()) > 0 {
		t.Error("the model was asked")
	}
	s.checkResumes()
}

func TestPruningGivesWayToASummaryBeforeItTouchesTheTail(t *testing.T) {
	s, _ := start(t, 16_000, &pb.Policy{Strategy: prune})
	s.prompt("Build it.")
	for round := 0; ; round++ {
		results := s.fill(s.budget.GetThreshold())
		got := s.ask(t.Context(), s.request(threshold))
		s.swapIn(got.Compaction)
		for _, result := range results[len(results)-3:] {
			s.shows(result.GetText())
		}
		if got.GetStrategy() == summary && round > 0 {
			break
		}
		if got.GetStrategy() != prune || round == 20 {
			t.Fatalf("round %d ran %v", round, got.GetStrategy())
		}
	}
}
