package display

import (
	"fmt"
	"slices"

	"github.com/longhaul/longhaul/cmd/agentctl/internal/plain"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// ChildName is a child's kind and ID.
func ChildName(child *transcriptv1.Session) string {
	if child.GetParent().GetKind() == transcriptv1.ChildKind_CHILD_KIND_REVIEWER {
		return "reviewer " + plain.Line(child.GetId())
	}
	return "sub-agent " + plain.Line(child.GetId())
}

// Child tells how far a child has come, and what it has cost.
func Child(child *transcriptv1.Session) string {
	steps := Count(child.GetLastTurn().GetSteps(), "step")
	if hasEnded(child) {
		steps = Enum(child.GetOutcome()) + " after " + steps
	}
	if child.GetTotals().GetUnpricedRequests() > 0 {
		return fmt.Sprintf("%s: %s, cost %s", ChildName(child), steps, Cost(child.GetTotals()))
	}
	return fmt.Sprintf("%s: %s, %s", ChildName(child), steps, Cost(child.GetTotals()))
}

func hasEnded(child *transcriptv1.Session) bool {
	return child.GetOutcome() != transcriptv1.Outcome_OUTCOME_UNSPECIFIED
}

// Children follows the children of one session. Its zero value is ready.
type Children struct {
	// Running are in the order in which they began, each with its latest call.
	Running []*orchestratorv1.ChildProgress
	// ended holds the IDs of those whose end has been told: an event tells of it, and then a message does.
	ended map[string]bool
}

// Update gives a line if a child has begun, makes a call or has ended, and else "".
func (c *Children) Update(progress *orchestratorv1.ChildProgress, width int) string {
	child := progress.GetSession()
	i := slices.IndexFunc(c.Running, func(other *orchestratorv1.ChildProgress) bool { return other.GetSession().GetId() == child.GetId() })
	switch {
	case child == nil, hasEnded(child) && c.ended[child.GetId()]:
		return ""
	case hasEnded(child):
		if i >= 0 {
			c.Running = slices.Delete(c.Running, i, i+1)
		}
		if c.ended == nil {
			c.ended = map[string]bool{}
		}
		if c.ended[child.GetId()] = true; child.GetOutcomeReason() != "" {
			return Child(child) + " · " + Short(child.GetOutcomeReason(), width)
		}
		return Child(child)
	case i < 0:
		// One that was stopped may be resumed, and end again.
		delete(c.ended, child.GetId())
		if c.Running = append(c.Running, progress); progress.GetToolCall() == nil {
			return Short(ChildName(child)+" begins: "+child.GetTitle(), width)
		}
	case progress.GetToolCall() == nil:
		c.Running[i] = &orchestratorv1.ChildProgress{Session: child, ToolCall: c.Running[i].GetToolCall()}
		return ""
	default:
		c.Running[i] = progress
	}
	return ChildAtWork(progress, width)
}

// ChildAtWork is Child with the call that it runs, or else with its task.
func ChildAtWork(progress *orchestratorv1.ChildProgress, width int) string {
	if call := progress.GetToolCall(); call != nil {
		return Short(Child(progress.GetSession())+" → "+Call(call, width), width)
	}
	return Short(Child(progress.GetSession())+" · "+progress.GetSession().GetTitle(), width)
}
