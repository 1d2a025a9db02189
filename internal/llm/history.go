package llm

import (
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// These stand between messages where a provider's rules want one.
var (
	fillerReply  = &transcriptv1.Message{Role: transcriptv1.Role_ROLE_ASSISTANT, Text: "I have the results."}
	fillerPrompt = &transcriptv1.Message{Role: transcriptv1.Role_ROLE_USER, Text: "Go on."}
)

// variant names one way in which a message is changed before it is sent, whatever the API.
type variant struct {
	message     *transcriptv1.Message
	noReasoning bool
	// omissions has one byte for each image.
	omissions string
	// imagesAlone is a user's message with the images of this result.
	imagesAlone bool
}

// history is the request's messages as the server can take them.
func (e *encoder) history() []*transcriptv1.Message {
	omissions, roundEnd := e.chooseImages(), e.endOfStaleRound()
	messages := make([]*transcriptv1.Message, 0, len(e.Messages)+2)
	for i, message := range e.Messages {
		key := variant{message: message, noReasoning: e.isStale(message) && len(message.GetReasoning()) > 0, omissions: omissions[i]}
		if key != (variant{message: message}) || slices.ContainsFunc(message.GetToolCalls(), e.offered.changes) {
			message = e.memos.variants.get(key, e.vary)
		}
		if messages = append(messages, message); i == roundEnd {
			messages = append(messages, fillerReply, fillerPrompt)
		}
	}
	return messages
}

func (e *encoder) vary(key variant) *transcriptv1.Message {
	message := proto.CloneOf(key.message)
	if key.noReasoning {
		message.Reasoning = nil
	}
	for _, call := range message.GetToolCalls() {
		e.offered.toWire(call)
	}
	message.Images = nil
	for i, original := range key.message.GetImages() {
		if reason := omission(key.omissions[i]); reason != notOmitted {
			message.Text = strings.TrimLeft(message.GetText()+"\n"+reason.note(original), "\n")
		} else {
			message.Images = append(message.Images, e.memos.images.get(original, fitImage).image)
		}
	}
	return message
}

// isStale reports whether a reply's reasoning would be refused. Only the model that wrote it can read
// it, and a signature can bind it to all that came before, which a compaction changes.
func (e *encoder) isStale(message *transcriptv1.Message) bool {
	number := message.GetNumber()
	return message.GetRole() == transcriptv1.Role_ROLE_ASSISTANT &&
		(e.wasRefused(message) || !e.isOwn(message) || e.bindsReasoning && number > 0 && number < e.RebasedAt)
}

func (e *encoder) wasRefused(message *transcriptv1.Message) bool {
	return e.staleKey == e.CacheKey && message.GetNumber() < e.staleBelow
}

// endOfStaleRound is the index of the last result of the last stale reply, or -1. Claude's thinking may not be
// missing from a round of calls that is still open, so fillers close that one. Later requests keep them, for the cache.
func (e *encoder) endOfStaleRound() int {
	if apiOf(e.model) != transcriptv1.Api_API_ANTHROPIC && !isClaude(e.model.GetName()) && e.staleBelow == 0 {
		return -1
	}
	last, lacksThinking := -1, false
	for i, message := range e.Messages {
		// A reply that had only reasoning is not sent, and so closes no round.
		if e.isStale(message) && (len(message.GetToolCalls()) > 0 || strings.TrimSpace(message.GetText()) != "") {
			last, lacksThinking = i, lacksThinking || len(message.GetReasoning()) > 0 || e.wasRefused(message)
		}
	}
	if !lacksThinking || len(e.Messages[last].GetToolCalls()) == 0 {
		return -1
	}
	return last + len(e.Messages[last].GetToolCalls())
}
