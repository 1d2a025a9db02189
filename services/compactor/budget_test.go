package compactor_test

import (
	"math"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	compactorv1 "github.com/longhaul/longhaul/proto/longhaul/compactor/v1"
	pb "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

func budgetOf(t *testing.T, window, prefix int32, policy *pb.Policy) (*pb.Budget, error) {
	response, err := ours.GetBudget(t.Context(), &compactorv1.GetBudgetRequest{
		Settings: &pb.Settings{Model: &pb.Model{ContextWindow: window}, PrefixTokens: prefix, Policy: policy},
	})
	return response.GetBudget(), err
}

func share(at float64) *pb.Policy {
	return &pb.Policy{CompactAt: &pb.Policy_CompactAtShare{CompactAtShare: at}}
}

func atTokens(at int32) *pb.Policy {
	return &pb.Policy{CompactAt: &pb.Policy_CompactAtTokens{CompactAtTokens: at}}
}

func TestDefaultBudgets(t *testing.T) {
	for _, want := range []*pb.Budget{
		{Window: 8000, Limit: 7000, Threshold: 6400, Start: 5600, Retained: 2200, KeepTokens: 800, Result: 1000, StepResults: 2500, UserMessage: 2500, Summary: 440, MinSaving: 1100},
		{Window: 16_000, Limit: 14_000, Threshold: 12_800, Start: 11_200, Retained: 5400, KeepTokens: 1600, Result: 2000, StepResults: 5333, UserMessage: 6000, Summary: 1080, MinSaving: 2700},
		{Window: 128_000, Limit: 112_000, Threshold: 102_400, Start: 89_600, Retained: 50_200, KeepTokens: 12_800, Result: 8000, StepResults: 42_666, UserMessage: 55_000, Summary: 8000, MinSaving: 25_100},
		{Window: 1_000_000, Limit: 984_000, Threshold: 256_000, Start: 240_000, Retained: 127_000, KeepTokens: 16_000, Result: 8000, StepResults: 333_333, UserMessage: 491_000, Summary: 8000, MinSaving: 63_500},
	} {
		want.KeepMessages = 6
		if got := must(budgetOf(t, want.GetWindow(), 2000, nil)); !proto.Equal(got, want) {
			t.Errorf("got  %v\nwant %v", got, want)
		}
	}
}

func TestEveryBudgetLeavesRoom(t *testing.T) {
	for window := int32(8000); window <= 2_000_000; window += window / 7 {
		for _, prefix := range []int32{0, 2000, window / 2} {
			for _, policy := range []*pb.Policy{share(0.8), share(1), atTokens(math.MaxInt32), atTokens(prefix + 1500)} {
				b := must(budgetOf(t, window, prefix, policy))
				ordered := prefix+b.Retained < b.Start && b.Start <= b.Threshold && b.Threshold <= b.Limit && b.Limit < window
				stepFits := prefix+b.Retained+max(b.StepResults, b.UserMessage) <= b.Limit
				if !ordered || !stepFits || b.Result > b.StepResults || b.Summary <= 0 {
					t.Errorf("prefix %d, policy %v: %v", prefix, policy, b)
				}
			}
		}
	}
}

func TestPolicyMovesTheBudget(t *testing.T) {
	policy := atTokens(30_000)
	policy.KeepMessages, policy.KeepTokens = new(int32(0)), new(int32(500))
	if b := must(budgetOf(t, 128_000, 2000, policy)); b.Threshold != 30_000 || b.Start != 29_500 || b.KeepMessages != 0 {
		t.Errorf("got %v", b)
	}
	if b := must(budgetOf(t, 1_000_000, 2000, share(0.5))); b.Threshold != 500_000 {
		t.Errorf("got %v", b)
	}
}

func TestPrefixLargerThanTheWindow(t *testing.T) {
	_, err := budgetOf(t, 8000, 9000, nil)
	if status.Code(err) != codes.FailedPrecondition {
		t.Fatal(err)
	}
	mentions(t, err.Error(), "8000", "9000", "a window of 13127")
	must(budgetOf(t, 13_127, 9000, nil))

	s, model := start(t, 16_000, nil)
	s.prompt("hello")
	s.fill(9000)
	s.Settings.PrefixTokens = 20_000
	if got := s.ask(t.Context(), s.request(threshold)); status.Code(got.err) != codes.FailedPrecondition || len(model.Requests()) > 0 {
		t.Errorf("got %v after %d requests", got.err, len(model.Requests()))
	}
}

func TestBadPoliciesAreNamed(t *testing.T) {
	for want, policies := range map[string][]*pb.Policy{
		"Policy.compact_at":    {share(0), share(1.5), share(math.NaN()), share(0.001), atTokens(2100), atTokens(math.MinInt32)},
		"Policy.keep_":         {{KeepMessages: new(int32(-1))}, {KeepTokens: new(int32(-1))}},
		"Policy.planner_turns": {{PlannerTurns: new(int32(0))}, {PlannerTurns: new(int32(101))}},
		"Policy.strategy":      {{Strategy: pb.Strategy_STRATEGY_DIGEST}, {Strategy: 99}},
	} {
		for _, policy := range policies {
			if _, err := budgetOf(t, 128_000, 2000, policy); status.Code(err) != codes.InvalidArgument || !strings.Contains(err.Error(), want) {
				t.Errorf("%v: got %v", policy, err)
			}
		}
	}
}

func TestMeasureCountsAllThatIsSent(t *testing.T) {
	text := prose(1000)
	for name, c := range map[string]struct {
		message *pb.Message
		want    int32
	}{
		"text":      {&pb.Message{Text: text}, 1000},
		"arguments": {&pb.Message{ToolCalls: []*pb.ToolCall{{Name: "bash", Arguments: text}}}, 1000},
		"reasoning": {&pb.Message{Reasoning: []*pb.Reasoning{{Text: text}}}, 1000},
		"encrypted": {&pb.Message{Reasoning: []*pb.Reasoning{{ProviderData: "x"}}, Usage: &pb.Usage{ReasoningTokens: 700}}, 700},
		"image":     {&pb.Message{Images: []*pb.Image{{}}}, 1600},
		"unsent":    {&pb.Message{FullText: text, Diff: text}, 1},
		"special":   {&pb.Message{Text: "<|endoftext|>"}, 7},
	} {
		got := must(ours.Measure(t.Context(), &compactorv1.MeasureRequest{Messages: []*pb.Message{c.message}})).GetTokens()[0]
		if got < c.want || got > c.want+30 {
			t.Errorf("%s: got %d tokens, want %d and a frame", name, got, c.want)
		}
	}
	settings := &pb.Settings{SystemPrompt: text, Tools: []*pb.Tool{{Description: text, Parameters: text}}}
	if got := must(ours.Measure(t.Context(), &compactorv1.MeasureRequest{Settings: settings})).GetPrefixTokens(); got < 3000 || got > 3040 {
		t.Errorf("the prefix has %d tokens, want 3000 and a frame", got)
	}
}

func TestBrokenContextsAreRefused(t *testing.T) {
	for want, breakIt := range map[string]func(m []*pb.Message) []*pb.Message{
		"rising numbers":      func(m []*pb.Message) []*pb.Message { m[2].Number = 1; return m },
		"has no size":         func(m []*pb.Message) []*pb.Message { m[1].Tokens = 0; return m },
		"the limit":           func(m []*pb.Message) []*pb.Message { m[1].Tokens = math.MaxInt32; return m },
		"no open call":        func(m []*pb.Message) []*pb.Message { return m[2:] },
		"before message 5":    func(m []*pb.Message) []*pb.Message { return append(m[:2], m[3:]...) },
		"no result after mes": func(m []*pb.Message) []*pb.Message { return m[:len(m)-1] },
	} {
		s, _ := start(t, 16_000, nil)
		s.prompt("hello")
		s.fill(1000)
		s.Messages = breakIt(s.Messages)
		if got := s.ask(t.Context(), s.request(manual)); status.Code(got.err) != codes.InvalidArgument || !strings.Contains(got.err.Error(), want) {
			t.Errorf("got %v, want %q", got.err, want)
		}
	}
	if got := (&session{client: ours}).ask(t.Context(), &compactorv1.CompactRequest{}); status.Code(got.err) != codes.FailedPrecondition {
		t.Errorf("an empty request gave %v", got.err)
	}
}
