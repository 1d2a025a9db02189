package deletion

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/longhaul/longhaul/internal/transcript"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/compactor/internal/compact"
)

// plan is a copy of a context with deletions marked. It is valid after every change.
type plan struct {
	entries []entry
	// freed is about how many estimated tokens the deletions free.
	freed int32
}

// target is an entry, or some of its blocks, which count from 1.
type target struct {
	Entry  int32 `json:"entry"`
	Blocks []int `json:"blocks"`
}

// newPlan protects the messages from tail on. It links each call and its result in
// one pass, so that no deletion has to search for the other half of a pair.
func newPlan(messages []*transcriptv1.Message, tail int) *plan {
	p := &plan{entries: make([]entry, len(messages))}
	var reply *entry
	open := map[string]*block{}
	for i, message := range messages {
		e := &p.entries[i]
		*e = newEntry(message)
		e.answer = transcript.IsAnswer(message) && i+1 < len(messages) && messages[i+1].GetRole() == transcriptv1.Role_ROLE_USER
		switch {
		case message.GetOrigin() == transcriptv1.Origin_ORIGIN_PIN:
			e.protection = "a pin"
		case transcript.IsPrompt(message), compact.IsUsersReply(message):
			e.protection = "the user's words"
		case compact.IsSkill(message):
			e.protection = "a skill"
		case i >= tail:
			e.protection = "recent"
		}
		for j, b := range e.blocks {
			if b.kind == kindCall {
				reply, open[b.toolCall.GetId()] = e, &e.blocks[j]
			}
		}
		if call := open[message.GetToolCallId()]; call != nil && message.GetRole() == transcriptv1.Role_ROLE_TOOL {
			e.caller, e.call, call.result = reply, call, e
			delete(open, message.GetToolCallId())
		}
	}
	return p
}

func (p *plan) find(number int32) (*entry, error) {
	i, found := slices.BinarySearchFunc(p.entries, number, func(e entry, number int32) int { return cmp.Compare(e.number(), number) })
	if !found {
		return nil, fmt.Errorf("there is no entry %d; take numbers from the manifest or from a search", number)
	}
	return &p.entries[i], nil
}

// check says why a target cannot be deleted.
func (p *plan) check(t target) error {
	e, err := p.find(t.Entry)
	if err != nil {
		return err
	}
	if e.protection != "" {
		return fmt.Errorf("entry %d is protected (%s); leave it out", t.Entry, e.protection)
	}
	for _, n := range t.blocksOf(e) {
		if n < 1 || n > len(e.blocks) {
			return fmt.Errorf("entry %d has no block %d; its blocks are 1 to %d", t.Entry, n, len(e.blocks))
		}
		if result := e.blocks[n-1].result; result != nil && result.protection != "" {
			return fmt.Errorf("block %d of entry %d is the call of entry %d, which is protected (%s); name only other blocks",
				n, t.Entry, result.number(), result.protection)
		}
	}
	return nil
}

func (t target) blocksOf(e *entry) []int {
	if len(t.Blocks) > 0 {
		return t.Blocks
	}
	all := make([]int, len(e.blocks))
	for i := range all {
		all[i] = i + 1
	}
	return all
}

// delete adds all of the targets to the plan or, with an error, none.
func (p *plan) delete(targets []target) error {
	for _, t := range targets {
		if err := p.check(t); err != nil {
			return err
		}
	}
	for _, t := range targets {
		e, _ := p.find(t.Entry) // Checked above.
		for _, n := range t.blocksOf(e) {
			p.drop(e, &e.blocks[n-1])
		}
		if e.call != nil && e.gone() {
			p.drop(e.caller, e.call)
		}
	}
	return nil
}

// drop deletes a block, the reasoning of the reply that it changes, and the result of a call.
func (p *plan) drop(e *entry, b *block) {
	if b.deleted {
		return
	}
	b.deleted = true
	p.freed += b.tokens
	if first := &e.blocks[0]; first.kind == kindReasoning {
		p.drop(e, first)
	}
	if b.result != nil {
		for i := range b.result.blocks {
			p.drop(b.result, &b.result.blocks[i])
		}
	}
}

// deletable is about the most that any plan could free.
func (p *plan) deletable() (total int32) {
	for i := range p.entries {
		if e := &p.entries[i]; e.protection == "" {
			total += e.tokens()
		}
	}
	return total
}

// kept lists what stays in view.
func (p *plan) kept() []*transcriptv1.Message {
	var kept []*transcriptv1.Message
	for i := range p.entries {
		if message := p.entries[i].remainder(); message != nil {
			kept = append(kept, message)
		}
	}
	return kept
}
