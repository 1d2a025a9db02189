package compactor_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/longhaul/longhaul/internal/llm"
	"github.com/longhaul/longhaul/internal/llm/llmtest"
	"github.com/longhaul/longhaul/internal/transcript"
	pb "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

const (
	summary = pb.Strategy_STRATEGY_SUMMARY
	chained = pb.Strategy_STRATEGY_CHAINED
	prune   = pb.Strategy_STRATEGY_PRUNE
	digest  = pb.Strategy_STRATEGY_DIGEST
	deleted = pb.Strategy_STRATEGY_DELETE
)

var (
	refusal   = llmtest.Reply{Status: http.StatusForbidden, Error: "no credit"}
	callsBash = llmtest.Reply{Text: "NOT A SUMMARY", Calls: []llmtest.Call{{Name: "bash", Arguments: "{}"}}}
)

// step sends the context to the model as the orchestrator would, and stores the reply and its results.
func (s *session) step(output string) {
	s.t.Helper()
	reply, err := must(llm.New(llm.Credentials{}, s.Settings.GetModel())).Stream(s.t.Context(), llm.Request{
		Purpose: llm.PurposeStep, System: s.Settings.GetSystemPrompt(), Tools: s.Settings.GetTools(), CacheKey: "s1",
		Messages: transcript.Sent(s.Context), RebasedAt: transcript.RebasedAt(s.Context), MaxOutput: transcript.OutputRoom(s.budget.GetWindow(), s.size()),
	}, nil)
	if err != nil {
		s.t.Fatalf("%v", err)
	}
	reply.Message.EstimatedInputTokens = transcript.Estimate(s.Context)
	for _, call := range s.add(reply.Message).GetToolCalls() {
		s.add(transcript.Result(call, pb.ToolStatus_TOOL_STATUS_OK, output))
	}
}

// thinkingAgent reasons and makes two calls in every step, and leaves other requests to `other`.
func thinkingAgent(other func(llmtest.Request) llmtest.Reply) func(llmtest.Request) llmtest.Reply {
	return func(r llmtest.Request) llmtest.Reply {
		if r.Purpose != "step" {
			return other(r)
		}
		call := llmtest.Call{Name: "bash", Arguments: `{"command":"make"}`}
		return llmtest.Reply{Reasoning: "I should build.", Text: "Building.", Calls: []llmtest.Call{call, call}}
	}
}

func TestSummariesComeFromTheCacheAndChain(t *testing.T) {
	for _, api := range llmtest.APIs {
		t.Run(api.String(), func(t *testing.T) {
			written := 0
			model := llmtest.Serve(t, llmtest.Options{Window: 32_000, Prices: &pb.Prices{Input: 1, Output: 5}}, thinkingAgent(func(llmtest.Request) llmtest.Reply {
				written++
				return summaryOf(fmt.Sprintf("SUMMARY-%d", written))
			}))
			s := newSession(t, ours, model.Model(api), nil)
			s.prompt("Build it.")
			for round := 1; round <= 3; round++ {
				for s.size() < s.budget.GetStart() {
					s.step(prose(900))
				}
				previous, before := s.Compaction.GetNumber(), s.size()
				got := s.compact(threshold, summary)
				asked := model.Requests("summary")[round-1]
				if float64(asked.Cached) < 0.95*float64(asked.Tokens) {
					t.Errorf("round %d: only %d of %d tokens were cached", round, asked.Cached, asked.Tokens)
				}
				if round > 1 && !asked.Contains(fmt.Sprint("SUMMARY-", round-1)) {
					t.Errorf("summary %d was not shown the one before it", round)
				}
				if got.streamed != fmt.Sprint("## Goal\nSUMMARY-", round) || strings.Count(s.view(), "SUMMARY-") != 1 {
					t.Errorf("streamed %q; the checkpoint is %q", got.streamed, got.GetRendered().GetText())
				}
				if got.GetFollows() != previous || got.GetTokensBefore() != before || got.GetTokensAfter() > s.Settings.GetPrefixTokens()+s.budget.GetRetained() {
					t.Errorf("follows %d, from %d to %d tokens", got.GetFollows(), got.GetTokensBefore(), got.GetTokensAfter())
				}
				if len(got.charges) != 1 || got.charges[0].GetPurpose() != "summary" || got.GetTotals().GetCostUsd() <= 0 {
					t.Errorf("charged %v, in all %v", got.charges, got.GetTotals())
				}
			}
			s.step("ok")
			s.checkResumes()
		})
	}
}

func TestSummaryTellsOnlyOfWhatItReplaces(t *testing.T) {
	s, model := start(t, 16_000, nil)
	s.prompt("Build it.")
	results := s.fill(s.budget.GetThreshold())
	all := len(s.Messages)
	got := s.compact(threshold, summary)
	for _, result := range results {
		mark, covered := fmt.Sprintf("output %d:", result.GetNumber()), slices.Contains(got.GetCovered(), result.GetNumber())
		if model.Requests()[0].Contains(mark) != covered || strings.Contains(s.view(), mark) == covered {
			t.Errorf("message %d: covered is %v, which does not match what was summarized and what is in view", result.GetNumber(), covered)
		}
	}
	through := slices.Max(got.GetCovered())
	if got.GetCheckpoint().GetSummaryThrough() != through {
		t.Errorf("the summary is said to go up to %d, want %d", got.GetCheckpoint().GetSummaryThrough(), through)
	}
	mentions(t, model.Requests()[0].Last().Text, fmt.Sprintf("up to message %d. Later steps", through), "withdrawn")
	s.shows(fmt.Sprintf("# Summary of the work up to message %d\nSteps that follow it are newer", through))
	if len(got.GetCovered())+len(s.Messages) != all || len(s.Messages) < 6 || transcript.Tokens(s.Messages) < s.budget.GetKeepTokens() {
		t.Errorf("of %d messages, %d are covered and %d kept", all, len(got.GetCovered()), len(s.Messages))
	}
}

func TestLittleToGainIsSkipped(t *testing.T) {
	s, model := start(t, 16_000, nil)
	for _, trigger := range []pb.Trigger{manual, threshold} {
		if got := s.ask(t.Context(), s.request(trigger)); got.skipped == "" {
			t.Errorf("%v of %d messages gave %v, %v", trigger, len(s.Messages), got.Compaction, got.err)
		}
		s.prompt("hello")
		s.fill(3500)
	}
	if len(model.Requests()) > 0 {
		t.Error("the model was asked")
	}
}

func TestUsageFromBeforeACompactionIsNotUsed(t *testing.T) {
	s, model := start(t, 16_000, nil)
	s.prompt("Build it.")
	s.fill(13_000)
	s.add(&pb.Message{Role: pb.Role_ROLE_ASSISTANT, Text: "Done.", Model: llmtest.ModelName, Usage: &pb.Usage{InputTokens: s.size()}, EstimatedInputTokens: s.size()})
	s.compact(manual, summary)
	s.prompt("thanks")
	if got := s.ask(t.Context(), s.request(threshold)); s.size() > 3000 || got.skipped == "" || len(model.Requests()) != 1 {
		t.Errorf("the context has %d tokens after %d summaries", s.size(), len(model.Requests()))
	}
}

func TestPairsStayWholeAtEveryCut(t *testing.T) {
	for keep := range int32(20) {
		s, _ := start(t, 64_000, &pb.Policy{KeepMessages: &keep})
		s.prompt("Build it.")
		for width := 5; width > 0; width-- {
			reply := &pb.Message{Role: pb.Role_ROLE_ASSISTANT}
			for range width {
				reply.ToolCalls = append(reply.ToolCalls, s.newCall("bash", "{}"))
			}
			for _, call := range s.add(reply).GetToolCalls() {
				s.add(transcript.Result(call, pb.ToolStatus_TOOL_STATUS_OK, prose(200)))
			}
		}
		if keep > 14 { // Only the prompt would be left to summarize.
			if got := s.ask(t.Context(), s.request(manual)); got.skipped == "" {
				t.Errorf("keeping %d was not skipped", keep)
			}
		} else if s.compact(manual, summary); len(s.Messages) < int(keep) {
			t.Errorf("kept %d messages, want %d", len(s.Messages), keep)
		}
	}
}

func TestATailCannotReachBehindTheLastCheckpoint(t *testing.T) {
	s, _ := start(t, 16_000, &pb.Policy{KeepMessages: new(int32(1000))}, summaryOf("FIRST"), summaryOf("SECOND"))
	s.prompt("Build it.")
	for range 2 {
		s.fill(s.budget.GetThreshold())
		if got := s.compact(threshold, summary); got.GetTokensAfter() > s.Settings.GetPrefixTokens()+s.budget.GetRetained() {
			t.Errorf("%d tokens are left", got.GetTokensAfter())
		}
	}
	s.shows("SECOND", "Build it.")
	s.hides("FIRST")
	s.checkResumes()
}

func TestLongHistoryIsSummarizedInPieces(t *testing.T) {
	var replies []llmtest.Reply
	for i := range 20 {
		replies = append(replies, summaryOf(fmt.Sprintf("<piece %d>", i)))
	}
	s, model := start(t, 16_000, nil, replies...)
	s.prompt("Build it.")
	results := s.fill(48_000)
	s.compact(threshold, chained)
	asked := model.Requests()
	for i, request := range asked {
		if request.Overflowed || i > 0 && !request.Contains(fmt.Sprintf("<piece %d>", i-1)) {
			t.Errorf("piece %d has %d tokens, or lacks the summary before it", i, request.Tokens)
		}
	}
	for _, result := range results {
		read := slices.ContainsFunc(asked, func(r llmtest.Request) bool { return r.Contains(result.GetText()) })
		if read == (s.inView(result.GetNumber()) != nil) {
			t.Errorf("message %d must be either summarized or kept", result.GetNumber())
		}
	}
	s.shows(fmt.Sprintf("<piece %d>", len(asked)-1), "Build it.")
}

func TestARefusedSummaryRequestIsSplit(t *testing.T) {
	model := llmtest.Serve(t, llmtest.Options{Window: 8000}, llmtest.InOrder(summaryOf("a summary")))
	told := model.Model(pb.Api_API_CHAT)
	told.ContextWindow = 16_000
	s := newSession(t, ours, told, nil)
	s.prompt("Build it.")
	s.fill(s.budget.GetThreshold())
	s.compact(threshold, chained)
	if slices.ContainsFunc(model.Requests()[1:], func(r llmtest.Request) bool { return r.Overflowed }) {
		t.Error("a piece overflowed too")
	}
}

func TestFocusAndInstructionsReachTheSummaryModel(t *testing.T) {
	writer := llmtest.Serve(t, llmtest.Options{Model: "small", Window: 32_000}, llmtest.InOrder(summaryOf("by the small one")))
	s, main := start(t, 16_000, &pb.Policy{SummaryInstructions: "Keep ticket names.", SummaryModel: writer.Model(pb.Api_API_CHAT)})
	s.prompt("Build it.")
	s.fill(6000)
	request := s.request(manual)
	request.Focus = "the linker error"
	got := s.ask(t.Context(), request)
	if got.GetStrategy() != summary || got.GetFocus() != request.GetFocus() || got.charges[0].GetModel() != "small" || len(main.Requests()) > 0 {
		t.Fatalf("got %v, charged %v", got.GetStrategy(), got.charges)
	}
	mentions(t, writer.Requests()[0].Last().Text, "Keep ticket names.", "the linker error", "## Errors to avoid", "output 4:")
}
