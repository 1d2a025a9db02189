package compactor_test

import (
	"context"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/longhaul/longhaul/internal/llm/llmtest"
	pb "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

func plans(tool, arguments string) llmtest.Reply {
	return llmtest.Reply{Calls: []llmtest.Call{{Name: tool, Arguments: arguments}}}
}

var (
	deletesOutput = plans("context_grep_delete", `{"pattern":"output \\d+:","regex":true,"max_matches":500}`)
	searches      = plans("context_search_transcript", `{"query":"build"}`)
)

func TestDeletionLeavesTheRestWordForWord(t *testing.T) {
	s, model := start(t, 16_000, &pb.Policy{Strategy: deleted},
		plans("context_delete", `{"deletions":[{"entry":2}]}`), plans("context_delete", `not json`), deletesOutput)
	prompt, needed := s.prompt("Build it."), s.call("bash", "{}", "error: undefined symbol")
	results := s.fill(s.budget.GetThreshold())
	got := s.compact(threshold, deleted)

	for _, message := range []*pb.Message{prompt, needed, results[len(results)-1]} {
		if !proto.Equal(s.inView(message.GetNumber()), message) {
			t.Errorf("message %d was changed", message.GetNumber())
		}
	}
	s.hides(results[0].GetText())
	asked := model.Requests("plan")
	if len(asked) != 3 || len(model.Requests()) != 3 || got.GetTotals().GetRequests() != 3 || got.charges[0].GetPurpose() != "plan" || len(got.GetFallbacks()) > 0 {
		t.Fatalf("%d plan requests, charges %v, fallbacks %q", len(asked), got.charges, got.GetFallbacks())
	}
	if asked[0].Effort != "low" || len(asked[0].Tools) != 4 {
		t.Errorf("effort %q, tools %v", asked[0].Effort, asked[0].Tools)
	}
	mentions(t, asked[1].Last().Text, "entry 2 is protected")
	mentions(t, asked[2].Last().Text, "no JSON object")
}

func TestTheManifestIsBounded(t *testing.T) {
	for _, window := range []int{8000, 128_000} {
		s, model := start(t, window, &pb.Policy{Strategy: deleted}, deletesOutput)
		s.prompt("Build it.")
		largest := s.call("bash", "{}", "output 0:"+prose(900))
		s.fill(s.budget.GetThreshold())
		s.compact(threshold, deleted)
		prompt := model.Requests()[0].Last().Text
		if listed := strings.Count(prompt, "\nentry "); listed > 80 || window > 100_000 && listed < 80 {
			t.Errorf("window %d: %d entries are listed", window, listed)
		}
		mentions(t, prompt, "entry 2, protected (the user's words) | user | Build it.", fmt.Sprintf("entry %d, ", largest.GetNumber()), "protected (recent)")
		if !regexp.MustCompile(`Free \d{4,} tokens`).MatchString(prompt) {
			t.Errorf("no goal in %q", prompt)
		}
	}
}

func TestThePlanSoFarIsUsedAtTheTurnCapOrAFault(t *testing.T) {
	// These eight results are more than a quarter of the room, and less than the goal.
	partial := plans("context_grep_delete", `{"pattern":"output (4|6|8|10|12|14|16|18):","regex":true,"expected_match_count":8}`)
	for _, c := range []struct {
		turns    *int32
		then     llmtest.Reply
		requests int
	}{{nil, plans("context_read_entry", `{"entry":2}`), 8}, {new(int32(2)), searches, 2}, {nil, refusal, 2}, {nil, llmtest.Reply{Text: "That is all."}, 2}} {
		s, model := start(t, 16_000, &pb.Policy{Strategy: deleted, PlannerTurns: c.turns}, partial, c.then)
		s.prompt("Build it.")
		s.fill(s.budget.GetThreshold())
		s.compact(threshold, deleted)
		s.hides("output 18:")
		s.shows("output 20:")
		if len(model.Requests()) != c.requests {
			t.Errorf("got %d requests, want %d", len(model.Requests()), c.requests)
		}
	}
}

func TestAPoorPlanFallsToTheSummary(t *testing.T) {
	for want, plan := range map[string]llmtest.Reply{
		`^delete: the plan was empty$`: {Text: "Nothing."},
		`^delete: the plan was empty; the planner's last error: context_delete: .*no entry 9999`: plans("context_delete", `{"deletions":[{"entry":9999}]}`),
		`^delete: the plan frees \d+ tokens, and \d+ must go`:                                    plans("context_delete", `{"deletions":[{"entry":4}]}`),
		`last error: .*no credit`:  refusal,
		`last error: .*own window`: {Text: prose(7000), Calls: searches.Calls},
	} {
		model := llmtest.Serve(t, llmtest.Options{Window: 16_000}, func(r llmtest.Request) llmtest.Reply {
			if r.Purpose == "plan" {
				return plan
			}
			return summaryOf("a summary")
		})
		s := newSession(t, ours, model.Model(pb.Api_API_CHAT), &pb.Policy{Strategy: deleted})
		s.prompt("Build it.")
		s.fill(s.budget.GetThreshold())
		got := s.compact(threshold, summary)
		if len(got.GetFallbacks()) != 1 || !regexp.MustCompile(want).MatchString(got.GetFallbacks()[0]) {
			t.Errorf("got %q, want %s", got.GetFallbacks(), want)
		}
		if !model.Requests("summary")[0].Contains("output 4:") {
			t.Error("the rejected plan was applied before the summary")
		}
	}
}

func TestNoPlannerIsPaidWhenTooMuchIsProtected(t *testing.T) {
	s, model := start(t, 16_000, &pb.Policy{Strategy: deleted})
	for s.size() < s.budget.GetThreshold() {
		s.prompt(prose(500))
		s.answer("Noted.")
	}
	s.prompt("Go on.")
	mentions(t, s.compact(threshold, summary).GetFallbacks()[0], "not protected")
	if len(model.Requests("plan")) > 0 {
		t.Error("the planner was asked")
	}
}

func TestCancellingAPlanAppliesNothing(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	model := llmtest.Serve(t, llmtest.Options{Window: 16_000}, func(r llmtest.Request) llmtest.Reply {
		if len(r.Messages) == 1 {
			return plans("context_grep_delete", `{"pattern":"output 1?.:","regex":true}`)
		}
		cancel()
		return llmtest.Reply{Hang: true}
	})
	s := newSession(t, ours, model.Model(pb.Api_API_CHAT), &pb.Policy{Strategy: deleted})
	s.prompt("Build it.")
	s.fill(s.budget.GetThreshold())
	if got := s.ask(ctx, s.request(threshold)); status.Code(got.err) != codes.Canceled || got.Compaction != nil {
		t.Errorf("got %v, %v", got.GetStrategy(), got.err)
	}
}

func TestDeletionsHoldThroughLaterCompactions(t *testing.T) {
	s, model := start(t, 16_000, &pb.Policy{Strategy: deleted},
		plans("context_delete", `{"deletions":[{"entry":4,"blocks":[1]}]}`), deletesOutput, deletesOutput, summaryOf("a summary"))
	s.prompt("Build it.")
	s.call("bash", "{}", "STALE\n"+prose(600)+"NEEDED")
	for range 2 {
		s.fill(s.budget.GetThreshold())
		s.compact(threshold, deleted)
		s.shows("NEEDED", "history_read message 4")
		s.hides("STALE", "output 6:")
		s.checkResumes()
	}
	s.fill(s.budget.GetThreshold())
	s.compact(threshold, summary)
	if asked := model.Requests("summary")[0]; asked.Contains("STALE") || !asked.Contains("NEEDED") {
		t.Error("the summary was not written from what the deletions left")
	}
	// Replies that lost their calls look like answers.
	s.shows("in progress at this checkpoint\">\nBuild it.")
}

func TestEveryAPITakesWhatPruningAndDeletionLeave(t *testing.T) {
	for _, api := range llmtest.APIs {
		for _, strategy := range []pb.Strategy{prune, deleted} {
			t.Run(fmt.Sprint(api, strategy), func(t *testing.T) {
				// Entry 4 is one of two results of a signed reply.
				model := llmtest.Serve(t, llmtest.Options{Window: 16_000}, thinkingAgent(llmtest.InOrder(
					plans("context_delete", `{"deletions":[{"entry":4}]}`), deletesOutput)))
				s := newSession(t, ours, model.Model(api), &pb.Policy{Strategy: strategy})
				s.prompt("Build it.")
				s.step("ok")
				for range 2 {
					for s.size() < s.budget.GetStart() {
						s.step("output 1:" + prose(400))
					}
					s.compact(threshold, strategy)
				}
				s.step("ok")
				s.step("ok")
			})
		}
	}
}
