package compactor_test

import (
	"fmt"
	"os"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/longhaul/longhaul/internal/llm/llmtest"
	"github.com/longhaul/longhaul/internal/rpc"
	"github.com/longhaul/longhaul/internal/transcript"
	compactorv1 "github.com/longhaul/longhaul/proto/longhaul/compactor/v1"
	pb "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// TestContract holds what any compactor must do, and nothing of how ours does it. It tests the one
// at LONGHAUL_COMPACTOR_ADDR, which must be able to reach this machine's loopback ports, or else ours.
func TestContract(t *testing.T) {
	client := ours
	if address := os.Getenv("LONGHAUL_COMPACTOR_ADDR"); address != "" {
		client = dial(t, address)
	}
	runContract(t, client)
}

func dial(t *testing.T, address string) compactorv1.CompactorServiceClient {
	conn, err := rpc.AccessFromEnv().Dial(address)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { check(conn.Close()) })
	return compactorv1.NewCompactorServiceClient(conn)
}

func runContract(t *testing.T, client compactorv1.CompactorServiceClient) {
	c := contract{client}
	t.Run("measures all that is sent", c.measures)
	t.Run("budgets leave room", c.budgets)
	t.Run("refuses a window without room", c.refusesASmallWindow)
	t.Run("a long session goes on", func(t *testing.T) { c.longSession(t, llmtest.Reply{Text: inForm("Some files.")}) })
	t.Run("a failing model is no error", func(t *testing.T) { c.longSession(t, refusal) })
	t.Run("can do without a model", c.withoutModel)
	t.Run("a context that must shrink is never skipped", c.neverSkips)
	t.Run("images without data go nowhere", c.emptyImages)
}

type contract struct {
	client compactorv1.CompactorServiceClient
}

func (c contract) start(t *testing.T, reply llmtest.Reply) (*session, *llmtest.Server) {
	model := llmtest.Serve(t, llmtest.Options{Window: 16_000}, llmtest.InOrder(reply))
	return newSession(t, c.client, model.Model(pb.Api_API_CHAT), nil), model
}

// mustCompact stores a compaction. session.ask has put it through the orchestrator's own check.
func mustCompact(s *session, request *compactorv1.CompactRequest) outcome {
	s.t.Helper()
	got := s.ask(s.t.Context(), request)
	if got.Compaction == nil {
		s.t.Fatalf("the last message was no compaction: skipped %q, error %v", got.skipped, got.err)
	}
	s.swapIn(got.Compaction)
	s.checkResumes()
	return got
}

func (c contract) measures(t *testing.T) {
	text := prose(1000)
	response := must(c.client.Measure(t.Context(), &compactorv1.MeasureRequest{
		Settings: &pb.Settings{SystemPrompt: prose(500), Tools: []*pb.Tool{{Description: prose(500)}}},
		Messages: []*pb.Message{
			{}, {Images: []*pb.Image{png("shot", "png")}},
			{Text: text}, {ToolCalls: []*pb.ToolCall{{Arguments: text}}}, {Reasoning: []*pb.Reasoning{{Text: text}}},
		},
	}))
	sizes := response.GetTokens()
	if len(sizes) != 5 || sizes[0] <= 0 || sizes[1] <= sizes[0] {
		t.Fatalf("an empty message, an image and three texts have the sizes %v", sizes)
	}
	for i, size := range append(sizes[2:], response.GetPrefixTokens()) {
		if size < 500 || size > 2000 {
			t.Errorf("text %d has 1,000 tokens, and is measured as %d", i, size)
		}
	}
}

func (c contract) budget(t *testing.T, window, prefix int32) (*pb.Budget, error) {
	response, err := c.client.GetBudget(t.Context(), &compactorv1.GetBudgetRequest{
		Settings: &pb.Settings{Model: &pb.Model{ContextWindow: window}, PrefixTokens: prefix},
	})
	return response.GetBudget(), err
}

func (c contract) budgets(t *testing.T) {
	for window := int32(8000); window <= 2_000_000; window *= 2 {
		const prefix = 2000
		b := must(c.budget(t, window, prefix))
		ordered := prefix+b.Retained < b.Start && b.Start <= b.Threshold && b.Threshold <= b.Limit && b.Limit < window && b.Window == window
		stepFits := prefix+b.Retained+max(b.StepResults, b.UserMessage) <= b.Limit
		if !ordered || !stepFits || b.Result > b.StepResults || min(b.Retained, b.Result, b.UserMessage) <= 0 {
			t.Errorf("a window of %d has the budget %v", window, b)
		}
	}
}

func (c contract) refusesASmallWindow(t *testing.T) {
	_, err := c.budget(t, 8000, 9000)
	if status.Code(err) != codes.FailedPrecondition {
		t.Fatalf("got %v", err)
	}
	mentions(t, err.Error(), "8000", "9000")
}

func (c contract) longSession(t *testing.T, reply llmtest.Reply) {
	s, model := c.start(t, reply)
	charges := 0
	for turn := range 2 {
		request := s.prompt(fmt.Sprintf("Build part %d.", turn))
		for round := range 3 {
			s.fill(s.budget.GetThreshold())
			correction := s.steer(request, fmt.Sprintf("Correction %d.%d.", turn, round))
			s.fill(s.budget.GetLimit() + 1)
			charges += len(mustCompact(s, s.request(threshold)).charges)
			s.shows(request.GetText(), correction.GetText())
		}
		s.answer("Built.")
	}
	if answered := len(model.Requests()); reply.Status == 0 && charges != answered {
		t.Errorf("%d of %d model requests were charged", charges, answered)
	}
}

func (c contract) withoutModel(t *testing.T) {
	s, model := c.start(t, refusal)
	s.prompt("Build it.")
	s.fill(s.budget.GetLimit() + 1)
	request := s.request(threshold)
	request.WithoutModel = "the model was silent"
	if mustCompact(s, request); len(model.Requests()) > 0 {
		t.Error("the model was asked")
	}
}

func (c contract) neverSkips(t *testing.T) {
	for name, build := range map[string]func(*session) pb.Trigger{
		"one huge prompt": func(s *session) pb.Trigger { s.prompt("The start. " + prose(40_000)); return threshold },
		"one huge result": func(s *session) pb.Trigger { s.call("bash", "{}", prose(40_000)); return threshold },
		"refused":         func(s *session) pb.Trigger { s.fill(6000); return overflow },
		"a wide step": func(s *session) pb.Trigger {
			reply := &pb.Message{Role: pb.Role_ROLE_ASSISTANT}
			for range 16 {
				reply.ToolCalls = append(reply.ToolCalls, s.newCall("bash", "{}"))
			}
			for _, call := range s.add(reply).GetToolCalls() {
				s.add(transcript.Result(call, pb.ToolStatus_TOOL_STATUS_OK, prose(1000)))
			}
			return threshold
		},
	} {
		t.Run(name, func(t *testing.T) {
			s, _ := c.start(t, llmtest.Reply{Text: inForm("Some files.")})
			s.prompt("Build it.")
			trigger := build(s)
			before := s.size()
			if mustCompact(s, s.request(trigger)); s.size() >= before {
				t.Errorf("the context went from %d to %d tokens", before, s.size())
			}
		})
	}
}

func (c contract) emptyImages(t *testing.T) {
	s, model := c.start(t, llmtest.Reply{Text: inForm("Some files.")})
	s.prompt("Look.", png("shot", ""))
	s.fill(s.budget.GetLimit() + 1)
	mustCompact(s, s.request(threshold))
	for _, request := range model.Requests() {
		for _, message := range request.Messages {
			if message.Images > 0 {
				t.Error("the model was sent the image")
			}
		}
	}
}
