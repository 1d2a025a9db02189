package session

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/longhaul/longhaul/internal/llm"
	"github.com/longhaul/longhaul/internal/retry"
	"github.com/longhaul/longhaul/internal/telemetry"
	"github.com/longhaul/longhaul/internal/transcript"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	storev1 "github.com/longhaul/longhaul/proto/longhaul/store/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/orchestrator/internal/agent"
	"github.com/longhaul/longhaul/services/orchestrator/internal/events"
	"github.com/longhaul/longhaul/services/orchestrator/internal/history"
	"github.com/longhaul/longhaul/services/orchestrator/internal/outcome"
	"github.com/longhaul/longhaul/services/orchestrator/internal/tools"
)

const (
	reader   = transcriptv1.ChildKind_CHILD_KIND_READER
	writer   = transcriptv1.ChildKind_CHILD_KIND_WRITER
	reviewer = transcriptv1.ChildKind_CHILD_KIND_REVIEWER
)

// child is a loop with a fresh context and a log of its own, within a turn's limits. As a task, it ends with its first answer.
// Several may run at once: they only read their parent's history, which is not written to meanwhile.
type child struct {
	turn   *turn
	parent *transcriptv1.Parent
	title  string
	// role follows the system prompt, and extra the tools that every child of its kind has.
	role  string
	extra tools.Set

	history *history.History
	loop    *agent.Loop
	toolbox *toolbox
	tools   tools.Set
	state   *transcriptv1.Turn
	repeats agent.RepeatDetector
}

// run gives the child as it has ended. One that was begun before a kill goes on, and one that had finished is only read.
// Its first messages come after the user's pins. The child's own failure is its outcome, and no error.
func (c *child) run(ctx context.Context, task agent.Task, first ...*transcriptv1.Message) (*transcriptv1.Session, error) {
	s := c.turn.session
	policy := history.WhileStoreIsDown
	// A dead orchestrator's lease on the child may outlast the one on its parent.
	policy.Retryable = func(err error) bool {
		return status.Code(err) == codes.Unavailable || c.turn.takenOver && status.Code(err) == codes.FailedPrecondition
	}
	log, err := retry.Do(ctx, policy, func() (*history.Log, error) {
		return history.OpenChild(ctx, s.services.Store, s.history.Session.GetWorkspace(), c.parent)
	})
	if err != nil {
		return nil, err
	}
	defer log.Close()
	caller := s.caller.ForChild(c.publish)
	c.history, c.state = s.services.NewHistory(log, caller), log.Session.GetLastTurn()
	c.loop = &agent.Loop{History: c.history, Caller: caller, Request: llm.Request{Purpose: llm.PurposeDelegate}}
	if c.parent.GetKind() == reviewer {
		c.loop.Request.Purpose = llm.PurposeReview
	}
	// A reviewer that failed is tried again, as the turn cannot end without it.
	ended := c.state.GetOutcome()
	if ended != transcriptv1.Outcome_OUTCOME_DONE && (ended != transcriptv1.Outcome_OUTCOME_FAILED || c.parent.GetKind() == reviewer) {
		err = c.work(telemetry.WithSession(ctx, log.Session.GetId()), task, first)
	}
	c.showProgress(nil)
	return c.describe(), err
}

func (c *child) work(ctx context.Context, task agent.Task, first []*transcriptv1.Message) error {
	h, parent := c.history, c.turn.session.tools
	if c.parent.GetKind() == writer {
		c.toolbox = newToolbox(parent.box, parent.jobs, parent.store, h)
	} else {
		c.toolbox = newToolbox(parent.readOnlyBox, tools.NewJobs(h.Context), parent.store, h)
		defer c.toolbox.jobs.Close()
	}
	if err := c.start(ctx, first); err != nil {
		return err
	}
	h.Bill.StartTurn(c.state.GetPrompt(), nil)
	c.showProgress(nil)
	var err error
	if c.state.GetAnswer() == "" {
		err = c.loop.Run(ctx, task)
	}
	c.state.Outcome, c.state.Reason = outcome.Of(ctx, err)
	c.state.Steps, c.loop.Steps = c.state.GetSteps()+c.loop.Steps, 0
	if ctx.Err() == nil && c.turn.handsOver(ctx, err) {
		// A child that has failed would not be resumed.
		c.state.Outcome = transcriptv1.Outcome_OUTCOME_INTERRUPTED
	} else {
		err = nil
	}
	return cmp.Or(h.EndTurn(ctx, c.state), h.Flush(ctx), err)
}

func (c *child) start(ctx context.Context, first []*transcriptv1.Message) error {
	s, h, env := c.turn.session, c.history, *c.turn.session.environment
	settings := proto.CloneOf(s.history.Settings())
	c.tools = slices.Concat(s.tools.forChild(c.parent.GetKind(), settings.GetModel()), c.extra)
	if c.parent.GetKind() != writer {
		env.spec, env.forReader = readOnly(env.spec), true
		settings.SystemPrompt = systemPrompt(env.spec, env.prepared, s.options.GetInstructions())
		if env.spec.GetReadOnly() {
			c.role += " You can change no file in /workspace, and make no commit."
		} else {
			c.role += " Change no file, and make no commit."
		}
	}
	settings.SystemPrompt, settings.Tools = settings.GetSystemPrompt()+"\n\n"+c.role, c.tools.Definitions()
	if err := h.Configure(ctx, settings); err != nil {
		return err
	}
	if env.restarted = c.state != nil; env.restarted {
		if err := h.AnswerOpenCalls(ctx); err != nil {
			return err
		}
		c.state = reopened(c.state, h.Session)
		return h.StartTurn(ctx, c.state, "", env.notices(h.Context, nil)...)
	}

	// Without a title, the store would take the first pin for one.
	h.Session.Title = c.title
	_, _ = s.services.Store.SetTitle(ctx, &storev1.SetTitleRequest{SessionId: h.Session.GetId(), Title: c.title})
	messages := slices.Concat(env.notices(h.Context, nil), pinsOf(s.history.Context))
	c.state = &transcriptv1.Turn{Prompt: h.Next() + int32(len(messages))}
	for _, message := range first {
		h.Fit(ctx, message, h.Next()+int32(len(messages)), h.Budget.GetUserMessage())
		messages = append(messages, message)
	}
	return h.StartTurn(ctx, c.state, "", messages...)
}

// publish passes on what the parent's clients should see of the child's events. Its charges reach them through the parent's bill.
func (c *child) publish(event *events.Event) {
	name, warn := "a sub-agent", c.turn.session.history.Events.Warn
	if c.parent.GetKind() == reviewer {
		name = "the reviewer"
	}
	switch {
	case event.GetToolCall() != nil, event.GetUsage() != nil:
		c.showProgress(event.GetToolCall())
	case event.GetNotice() != "":
		warn(name + ": " + event.GetNotice())
	case event.GetRetry().GetWait().AsDuration() > 0:
		warn(fmt.Sprintf("%s: %s; trying again", name, event.GetRetry().GetReason()))
	}
}

func (c *child) showProgress(call *transcriptv1.ToolCall) {
	progress := &orchestratorv1.ChildProgress{Session: history.WithoutAnswer(c.describe()), ToolCall: call}
	c.turn.session.hub.Publish(&events.Event{Event: &orchestratorv1.SessionResponse_Child{Child: progress}})
}

func (c *child) describe() *transcriptv1.Session {
	described := proto.CloneOf(c.history.Session)
	described.Model, described.InUse = c.history.Model().GetName(), described.GetOutcome() == transcriptv1.Outcome_OUTCOME_UNSPECIFIED
	if described.LastTurn = proto.CloneOf(c.state); c.state != nil {
		described.LastTurn.Steps += c.loop.Steps
	}
	return described
}

// BeforeStep implements agent.Task.
func (c *child) BeforeStep(ctx context.Context, _ int32) error {
	if parent := c.turn.session.tools; c.toolbox.box != parent.box && len(parent.jobs.Running()) > 0 {
		parent.box.Touch(ctx)
	}
	c.toolbox.box.Warm()
	return c.turn.steps.take()
}

// RunTool implements agent.Task.
func (c *child) RunTool(ctx context.Context, call tools.Call) (tools.Result, error) {
	return c.toolbox.use(ctx, call, c.tools.Run)
}

// AfterCalls implements agent.Task.
func (c *child) AfterCalls(ctx context.Context, calls []*transcriptv1.ToolCall, results []*transcriptv1.Message) (bool, error) {
	return false, c.repeats.Observe(ctx, c.history, calls, results)
}

// Answer implements agent.Task.
func (c *child) Answer(ctx context.Context, reply *transcriptv1.Message) (bool, error) {
	c.state.Answer = agent.Answer(reply)
	return true, c.history.Add(ctx, reply)
}

func userMessage(text string) *transcriptv1.Message {
	return &transcriptv1.Message{Role: transcriptv1.Role_ROLE_USER, Text: transcript.Clean(text)}
}
