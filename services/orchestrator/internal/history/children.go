package history

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/longhaul/longhaul/internal/transcript"
	storev1 "github.com/longhaul/longhaul/proto/longhaul/store/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// What a stopped child had so far is its latest summary, and the newest of the steps after it.
const partialSummaryBytes, partialStepsBytes = 4000, 6000

// Children lists the session's children. A store that keeps none would list every session instead.
func (l *Log) Children(ctx context.Context) ([]*transcriptv1.Session, error) {
	if !l.KeepsChildren {
		return nil, nil
	}
	listed, err := l.store.ListSessions(ctx, &storev1.ListSessionsRequest{ParentId: l.Session.GetId()})
	return listed.GetSessions(), err
}

// AwaitsChild reports whether the session was killed while it waited for a sub-agent. The calls after
// that one have not begun, unless they are sub-agents too, so the step can be finished and nothing runs twice.
func (l *Log) AwaitsChild() bool {
	reply, calls := transcript.OpenStep(l.Context.GetMessages())
	// A fork's source has the children.
	return len(calls) > 0 && calls[0].GetName() == transcript.ToolDelegate && reply.GetNumber() > l.Session.GetForkedAt()
}

// RunningCalls are those that were under way when the session's writer stopped: its own, or else its unfinished children's.
func (l *Log) RunningCalls(ctx context.Context) (running []*transcriptv1.ToolCall, _ error) {
	if _, calls := transcript.OpenStep(l.Context.GetMessages()); len(calls) > 0 && !l.AwaitsChild() {
		return calls[:1], nil
	}
	children, err := l.Children(ctx)
	for _, child := range children {
		if child.GetOutcome() != transcriptv1.Outcome_OUTCOME_UNSPECIFIED {
			continue
		}
		loaded, _, err := Load(ctx, l.store, child.GetId())
		if err != nil {
			return nil, err
		}
		if _, calls := transcript.OpenStep(loaded.GetMessages()); len(calls) > 0 {
			running = append(running, calls[0])
		}
	}
	return running, err
}

// AnswerOpenCalls closes a step that a killed writer, or a store that was down, left open.
// No call is run, but one that started a child gets what the child has stored.
func (h *History) AnswerOpenCalls(ctx context.Context) (err error) {
	var children []*transcriptv1.Session
	if h.AwaitsChild() {
		if children, err = h.Children(ctx); err != nil {
			return err
		}
	}
	var results []*transcriptv1.Message
	reply, calls := transcript.OpenStep(h.Context.GetMessages())
	for _, call := range calls {
		result := transcript.Interrupted(call)
		if i := slices.IndexFunc(children, func(child *transcriptv1.Session) bool {
			return child.GetParent().GetReply() == reply.GetNumber() && child.GetParent().GetToolCallId() == call.GetId()
		}); i >= 0 {
			if err := h.readChild(ctx, children[i].GetId(), result); err != nil {
				return err
			}
			// There is no budget yet.
			h.Fit(ctx, result, h.Next()+int32(len(results)), h.Model().GetContextWindow()/int32(5*len(calls)))
		}
		results = append(results, result)
	}
	return h.Add(ctx, results...)
}

func (h *History) readChild(ctx context.Context, id string, result *transcriptv1.Message) error {
	found, err := h.store.GetSession(ctx, &storev1.GetSessionRequest{SessionId: id})
	if err != nil {
		return err
	}
	loaded, _, err := Load(ctx, h.store, id)
	result.Text, result.Child = Report(found.GetSession(), loaded), WithoutAnswer(found.GetSession())
	if found.GetSession().GetOutcome() == transcriptv1.Outcome_OUTCOME_DONE {
		result.ToolStatus = transcriptv1.ToolStatus_TOOL_STATUS_OK
	}
	return err
}

// WithoutAnswer is a child as its parent's log and events have it.
func WithoutAnswer(child *transcriptv1.Session) *transcriptv1.Session {
	if child = proto.CloneOf(child); child.GetLastTurn() != nil {
		child.LastTurn.Answer = ""
	}
	return child
}

// Report is what a parent is told of a sub-agent: its answer, or else why it stopped and what it had so far.
func Report(child *transcriptv1.Session, context *transcriptv1.Context) string {
	if answer := child.GetLastTurn().GetAnswer(); answer != "" {
		return answer
	}
	var steps []string
	for _, message := range context.GetMessages() {
		switch message.GetRole() {
		case transcriptv1.Role_ROLE_ASSISTANT:
			if message.GetText() != "" {
				steps = append(steps, "It wrote: "+transcript.Line(message.GetText(), 1500))
			}
			for _, call := range message.GetToolCalls() {
				steps = append(steps, "It called "+transcript.Line(call.GetName()+" "+call.GetArguments(), 200))
			}
		case transcriptv1.Role_ROLE_TOOL:
			steps = append(steps, "  → "+transcript.Line(message.GetText(), 300))
		}
	}
	soFar := strings.TrimSpace(transcript.Head(context.GetCompaction().GetCheckpoint().GetSummary(), partialSummaryBytes) + "\n" +
		transcript.Tail(strings.Join(steps, "\n"), partialStepsBytes))
	return fmt.Sprintf("[sub-agent %s did not finish: %s. history_search covers its messages. What it had so far:]\n%s",
		child.GetId(), cmp.Or(child.GetOutcomeReason(), "it was killed"), cmp.Or(soFar, "Nothing."))
}
