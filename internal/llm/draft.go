package llm

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"strings"

	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// draft is a reply while it streams.
type draft struct {
	onDelta  func(Delta)
	text     inlineThinking
	thoughts []*draftThought
	calls    []*draftCall
	counts   counts
	// phase is what Responses wants back with the text.
	phase string

	ended  bool
	finish Finish
	reason string
}

func newDraft(sent *encoder, onDelta func(Delta)) *draft {
	return &draft{
		onDelta: onDelta, text: inlineThinking{onDelta: onDelta, expected: sent.thinksFirst},
		counts: counts{forHour: sent.cacheLife() == cacheForHour && isClaude(sent.model.GetName())},
	}
}

type draftThought struct {
	thought
	text    strings.Builder
	details []*draftDetail
}

func (t *draftThought) providerData() ([]byte, error) {
	data := t.thought
	for _, detail := range t.details {
		whole, err := detail.joined()
		if err != nil {
			return nil, err
		}
		data.Details = append(data.Details, whole)
	}
	return json.Marshal(data)
}

type draftCall struct {
	// index is the call's place in the stream, by which its pieces name it.
	index                  int
	id, name, providerData string
	arguments              strings.Builder
}

func (d *draft) isEmpty() bool {
	return d.text.size() == 0 && len(d.thoughts) == 0 && len(d.calls) == 0
}

// size is how many bytes the model has written.
func (d *draft) size() int {
	size := d.text.size()
	for _, block := range d.thoughts {
		size += block.text.Len()
	}
	for _, call := range d.calls {
		size += call.arguments.Len()
	}
	return size
}

func (d *draft) addText(text string) {
	if text != "" {
		d.text.add(text)
	}
}

func (d *draft) startThought() *draftThought {
	started := &draftThought{thought: thought{AfterText: d.text.size() > 0, AfterCalls: len(d.calls)}}
	d.thoughts = append(d.thoughts, started)
	return started
}

func (d *draft) currentThought() *draftThought {
	if len(d.thoughts) == 0 {
		return d.startThought()
	}
	return d.thoughts[len(d.thoughts)-1]
}

func (d *draft) addReasoning(text string) {
	if text != "" {
		d.currentThought().text.WriteString(text)
		d.onDelta(Delta{Reasoning: text})
	}
}

func (d *draft) startCall(index int, id, name string) *draftCall {
	call := &draftCall{index: index, id: id, name: name}
	d.calls = append(d.calls, call)
	d.onDelta(Delta{})
	return call
}

// callAt is the newest call with an index, or nil.
func (d *draft) callAt(index int) *draftCall {
	for i := len(d.calls) - 1; i >= 0; i-- {
		if d.calls[i].index == index {
			return d.calls[i]
		}
	}
	return nil
}

func (d *draft) addArguments(call *draftCall, piece string) {
	if call != nil && piece != "" {
		call.arguments.WriteString(piece)
		d.onDelta(Delta{})
	}
}

// end records why the reply ended. A second finish reason does not undo a cut.
func (d *draft) end(finish Finish, reason string) {
	if d.ended = true; d.finish == FinishDone && finish != FinishDone {
		d.finish, d.reason = finish, oneLine(reason)
	}
}

// finished turns a whole draft into a reply that is safe to store and to send back.
func (d *draft) finished(sent *encoder) (Reply, error) {
	model := sent.model
	if d.finish == FinishLength && d.isEmpty() && d.counts.output == 0 {
		return d.unfinished(sent), &Error{Kind: Overflow, Sent: d.counts.input, Message: "the request filled the model's window and left no room for a reply"}
	}
	thinking, answer := d.text.finish(d.finish == FinishLength, len(d.thoughts) > 0)
	message := &transcriptv1.Message{
		Role: transcriptv1.Role_ROLE_ASSISTANT, Text: valid(answer), ProviderData: valid(d.phase),
		Model: model.GetName(), Api: apiOf(model), Usage: d.counts.priced(model.GetPrices()),
	}
	for _, block := range d.thoughts {
		data, err := block.providerData()
		if err != nil {
			return d.unfinished(sent), &Error{Kind: Transient, Message: "the reply's reasoning is malformed: " + err.Error()}
		}
		message.Reasoning = append(message.Reasoning, &transcriptv1.Reasoning{Text: valid(block.text.String()), ProviderData: valid(string(data))})
	}
	if thinking != "" {
		// With no provider data it is never sent back.
		message.Reasoning = append(message.Reasoning, &transcriptv1.Reasoning{Text: valid(thinking)})
	}
	reply := Reply{Message: message, Finish: d.finish}
	if d.finish == FinishOther {
		reply.Reason = d.reason
	}
	d.addCalls(&reply, sent.Messages)
	for _, call := range message.GetToolCalls() {
		sent.offered.fromWire(call)
	}
	sent.thinksFirst = d.text.unopened
	return reply, nil
}

func (d *draft) addCalls(reply *Reply, earlier []*transcriptv1.Message) {
	taken := map[string]bool{"": true}
	for _, message := range earlier {
		for _, call := range message.GetToolCalls() {
			taken[call.GetId()] = true
		}
	}
	for i, call := range d.calls {
		id, name, arguments := valid(call.id), cmp.Or(valid(call.name), "unnamed"), valid(call.arguments.String())
		if i == len(d.calls)-1 && d.finish != FinishDone {
			// Some servers close the JSON of a call that was cut, so even a whole one is not trusted.
			if d.finish == FinishLength {
				reply.CutOffCall = name
			}
			return
		}
		if taken[id] {
			id = "call_" + rand.Text()
		}
		taken[id] = true
		if !isObject(arguments) {
			if trimmed := strings.TrimSpace(arguments); trimmed != "" && trimmed != "null" {
				if reply.BrokenArguments == nil {
					reply.BrokenArguments = map[string]string{}
				}
				reply.BrokenArguments[id] = arguments
			}
			arguments = "{}"
		}
		reply.Message.ToolCalls = append(reply.Message.ToolCalls,
			&transcriptv1.ToolCall{Id: id, Name: name, Arguments: arguments, ProviderData: valid(call.providerData)})
	}
}

func valid(text string) string { return strings.ToValidUTF8(text, "\uFFFD") }
