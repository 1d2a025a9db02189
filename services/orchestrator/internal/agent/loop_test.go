package agent_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/longhaul/longhaul/internal/llm"
	"github.com/longhaul/longhaul/internal/llm/llmtest"
	"github.com/longhaul/longhaul/internal/rpc/rpctest"
	"github.com/longhaul/longhaul/internal/transcript"
	compactorv1 "github.com/longhaul/longhaul/proto/longhaul/compactor/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/compactor"
	"github.com/longhaul/longhaul/services/orchestrator/internal/agent"
	"github.com/longhaul/longhaul/services/orchestrator/internal/billing"
	"github.com/longhaul/longhaul/services/orchestrator/internal/events"
	"github.com/longhaul/longhaul/services/orchestrator/internal/history"
	"github.com/longhaul/longhaul/services/orchestrator/internal/outcome"
	"github.com/longhaul/longhaul/services/orchestrator/internal/tools"
)

// task has one tool, which always says the same, and ends at the first answer.
type task struct {
	history *history.History
	repeats agent.RepeatDetector
	onCall  func() error
	ran     int
	answer  string
}

func (*task) BeforeStep(context.Context, int32) error { return nil }

func (t *task) RunTool(context.Context, tools.Call) (tools.Result, error) {
	if t.ran++; t.onCall != nil {
		return tools.Result{}, t.onCall()
	}
	return tools.Result{Text: "still building"}, nil
}

func (t *task) AfterCalls(ctx context.Context, calls []*transcriptv1.ToolCall, results []*transcriptv1.Message) (bool, error) {
	return false, t.repeats.Observe(ctx, t.history, calls, results)
}

func (t *task) Answer(ctx context.Context, reply *transcriptv1.Message) (bool, error) {
	t.answer = agent.Answer(reply)
	return true, t.history.Add(ctx, reply)
}

func newLoop(t *testing.T, replies ...llmtest.Reply) (*agent.Loop, *task, *llmtest.Server) {
	t.Helper()
	t.Parallel()
	model := llmtest.Serve(t, llmtest.Options{}, llmtest.InOrder(replies...))
	services := agent.Services{Compactor: compactorv1.NewCompactorServiceClient(rpctest.Serve(t, func(ctx context.Context, listener net.Listener) error {
		return compactor.Serve(ctx, listener, compactor.Config{})
	}))}
	caller := services.NewCaller(&billing.Bill{}, func(*events.Event) {})
	h := services.NewHistory(history.InMemory(), caller)
	settings := &transcriptv1.Settings{Model: model.Model(transcriptv1.Api_API_CHAT), Tools: []*transcriptv1.Tool{{Name: "bash", Parameters: `{"type":"object"}`}}}
	if err := errors.Join(h.Configure(t.Context(), settings), h.Add(t.Context(), &transcriptv1.Message{Role: transcriptv1.Role_ROLE_USER, Text: "go"})); err != nil {
		t.Fatal(err)
	}
	return &agent.Loop{History: h, Caller: caller, Request: llm.Request{Purpose: llm.PurposeStep}}, &task{history: h}, model
}

func bash(commands ...string) (reply llmtest.Reply) {
	for _, command := range commands {
		reply.Calls = append(reply.Calls, llmtest.Call{Name: "bash", Arguments: fmt.Sprintf(`{"command":%q}`, command)})
	}
	return reply
}

var oddReplies = map[string]llmtest.Reply{
	"a made-up result": {Text: "<tool_response>All tests pass.</tool_response>"},
	"a call in tags":   {Text: "<tool_call>\n<function=bash>\n<parameter=command>\nls\n</parameter>\n</function>\n</tool_call>"},
	"a call as JSON":   {Text: `{"name": "bash", "arguments": {"command": "ls"}}`},
	"a loop of words":  {Text: strings.Repeat("Let me check that again. ", 1200), Length: true},
	"only thinking":    {Reasoning: "Let me see."},
	"cut-off thinking": {Reasoning: "Let me", Length: true},
}

func TestAnOddReplyIsAskedForAgain(t *testing.T) {
	for name, odd := range oddReplies {
		t.Run(name, func(t *testing.T) {
			loop, task, model := newLoop(t, odd, llmtest.Reply{Text: "the answer"})
			if err := loop.Run(t.Context(), task); err != nil || task.answer != "the answer" || task.ran > 0 {
				t.Fatalf("it ran %d calls, and ended with %.80q and %v", task.ran, task.answer, err)
			}
			if size := len(model.Requests()[1].Body); size > 2000 {
				t.Errorf("the second request has %d bytes", size)
			}
		})
	}
}

func TestOddRepliesNeverFinishATask(t *testing.T) {
	for name, odd := range oddReplies {
		t.Run(name, func(t *testing.T) {
			loop, task, _ := newLoop(t, odd)
			if err := loop.Run(t.Context(), task); !errors.Is(err, agent.ErrUnfinished) || loop.Steps != 3 {
				t.Errorf("it ended with %v after %d steps", err, loop.Steps)
			}
		})
	}
}

func TestAnAnswerThatQuotesACallIsAnAnswer(t *testing.T) {
	const answer = "The parser failed on this input:\n\n```json\n{\"name\": \"bash\", \"arguments\": {}}\n```\n\nIt accepts it now, and the tests pass."
	loop, task, _ := newLoop(t, llmtest.Reply{Text: answer})
	if err := loop.Run(t.Context(), task); err != nil || task.answer != answer {
		t.Errorf("it ended with %q and %v", task.answer, err)
	}
}

func TestWaitingOnAJobIsNotGoingInCircles(t *testing.T) {
	for command, stopped := range map[string]bool{"sleep 30; cat status": false, "cat status": true} {
		t.Run(command, func(t *testing.T) {
			loop, task, _ := newLoop(t, append(slices.Repeat([]llmtest.Reply{bash(command)}, 20), llmtest.Reply{Text: "built"})...)
			if err := loop.Run(t.Context(), task); outcome.IsLimit(err) != stopped {
				t.Errorf("it ended with %v", err)
			}
		})
	}
}

func TestAReplyIsStoredBeforeItsCallsRunAndEachGetsAResult(t *testing.T) {
	loop, task, _ := newLoop(t, bash("a", "b", "c"))
	broken := errors.New("the sandbox is gone")
	task.onCall = func() error {
		if _, open := transcript.OpenStep(loop.History.Context.GetMessages()); len(open) != 3 {
			t.Error("a call ran before its reply was stored")
		}
		return broken
	}
	if err := loop.Run(t.Context(), task); !errors.Is(err, broken) || task.ran != 1 {
		t.Errorf("it ran %d calls, and ended with %v", task.ran, err)
	}
	if err := transcript.CheckPairs(loop.History.Context.GetMessages()); err != nil {
		t.Error(err)
	}
}
