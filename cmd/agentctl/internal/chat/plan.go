package chat

import (
	"cmp"
)

// planState is whether the model may change files.
type planState struct {
	// on is set while each prompt only plans. It outlasts a change of session, as only the user may end it.
	on bool
	// lastTurn is set if the running or latest turn only plans, and hasPlan once that is done.
	lastTurn, hasPlan bool
	// heeded is unset for an orchestrator that would let such a turn write.
	heeded bool
}

func (c *conversation) plan(task string) {
	switch {
	case task == "off":
		c.planning.on = false
		c.note("planning is off: the model may change files")
	case !c.planning.heeded:
		c.refuse("the orchestrator is too old for /plan; upgrade it")
	case c.planning.on && task == "":
		c.note("planning already: /approve carries the plan out, and /plan off ends planning")
	case !c.planning.on:
		c.planning.on = true
		c.note("planning: the model can change no file until you approve its plan; /plan off ends that")
		fallthrough
	default:
		if task != "" {
			c.prompt(task)
		}
	}
}

// awaitsApproval reports whether a yes would approve a plan.
func (c *conversation) awaitsApproval() bool {
	return c.planning.on && c.planning.hasPlan && !c.working()
}

func (c *conversation) askToApprove() {
	c.add(textBlock, c.paragraph("? ", strong, "Carry out this plan? Type y, or say what to change.")...)
}

// answerPlan reports whether the text was just an answer. The model's reply to one would take the plan's place.
func (c *conversation) answerPlan(text string) bool {
	yes, isAnswer := yesOrNo(text)
	if yes {
		c.approve("")
	} else if isAnswer {
		c.note("still planning: say what to change, or /plan off")
	}
	return isAnswer
}

// approve leaves planning on until the orchestrator has stored the plan, which it may refuse.
func (c *conversation) approve(words string) {
	if !c.planning.heeded {
		c.refuse("the orchestrator is too old for /approve; upgrade it")
		return
	}
	c.sendPrompt("/approve "+words, cmp.Or(words, "Carry out the plan."), true)
}
