package chat

import (
	"cmp"
)

// planState is whether the model may change files.
type planState struct {
	// on is set while each prompt only plans, and lastTurn if the running or latest turn does.
	on, lastTurn bool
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
		c.note("planning already: /approve carries the plan out, and /plan off drops it")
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

func (c *conversation) askToApprove() {
	c.confirm("Carry out this plan? Type y, or say what to change.", confirmation{
		hint: "Type y to approve the plan, or say what to change",
		yes:  func() { c.approve("") },
	})
}

// approve leaves planning on until the orchestrator has stored the plan, which it may refuse.
func (c *conversation) approve(words string) {
	if !c.planning.heeded {
		c.refuse("the orchestrator is too old for /approve; upgrade it")
		return
	}
	c.sendPrompt("/approve "+words, cmp.Or(words, "Carry out the plan."), true)
}
