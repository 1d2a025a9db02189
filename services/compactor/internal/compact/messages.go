package compact

import (
	"cmp"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/longhaul/longhaul/internal/transcript"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/compactor/internal/tokens"
)

const (
	maxQuestionBytes = 300
	// A prompt of up to this many tokens may mean little without the reply before it.
	// The bound is higher for the request in progress, where a lost proposal does most harm.
	shortReply, shortOpenReply = 50, 200
)

// userMessage is something that the user wrote, as whole as the request has it.
type userMessage struct {
	*transcriptv1.UserWords
	size int32
	// quote is the reply that it answered, if it is too short to be understood alone.
	quote *transcriptv1.Quote
}

// isRequest reports whether the message asked for work.
func (m userMessage) isRequest() bool { return !m.GetPinned() && m.GetQuestion() == "" }

// userMessages lists all that the user wrote, in view or not, oldest first. Each is taken
// from the source that has most of it: the log, else the context, else the last checkpoint.
func userMessages(context *transcriptv1.Context, earlier []*transcriptv1.Message, lastAnswer int32) []userMessage {
	checkpoint := context.GetCompaction().GetCheckpoint()
	found, quotes := map[int32]*transcriptv1.UserWords{}, map[int32]*transcriptv1.Quote{}
	for _, messages := range [][]*transcriptv1.Message{context.GetMessages(), earlier} {
		for _, entry := range writtenByUser(messages) {
			found[entry.GetNumber()] = entry
		}
	}
	for _, entry := range checkpoint.GetUserWords() {
		found[entry.GetNumber()] = cmp.Or(found[entry.GetNumber()], proto.CloneOf(entry))
	}
	for _, quote := range slices.Concat(answersBeforePrompts(context), checkpoint.GetQuotes(), answersBeforePrompts(&transcriptv1.Context{Messages: earlier})) {
		quotes[quote.GetAnsweredBy()] = quote
	}

	var messages []userMessage
	for _, number := range slices.Sorted(maps.Keys(found)) {
		message := userMessage{UserWords: found[number], size: tokens.Count(found[number].GetText())}
		message.Answered = number < lastAnswer
		if message.size <= shortReply || message.size <= shortOpenReply && !message.GetAnswered() {
			message.quote = quotes[number]
		}
		messages = append(messages, message)
	}
	return transcript.WithoutOldPlans(messages)
}

func writtenByUser(messages []*transcriptv1.Message) (entries []*transcriptv1.UserWords) {
	for _, message := range messages {
		if transcript.IsPrompt(message) {
			entries = append(entries, &transcriptv1.UserWords{
				Number: message.GetNumber(), Text: message.GetText(), Pinned: isPin(message), Plan: message.GetPlan(), Steers: message.GetSteers(),
			})
		}
	}
	for call, result := range calls(messages) {
		if IsUsersReply(result) {
			question := transcript.Line(argument(call, "question"), maxQuestionBytes)
			entries = append(entries, &transcriptv1.UserWords{Number: result.GetNumber(), Text: result.GetText(), Question: cmp.Or(question, "?")})
		}
	}
	return entries
}

// answersBeforePrompts pairs each prompt that follows a final answer with that answer.
func answersBeforePrompts(context *transcriptv1.Context) (quotes []*transcriptv1.Quote) {
	isAnswer := answers(context.GetCompaction())
	var reply *transcriptv1.Message
	for _, message := range context.GetMessages() {
		switch {
		case message.GetRole() == transcriptv1.Role_ROLE_ASSISTANT:
			reply = message
		case transcript.IsPrompt(message) && !isPin(message):
			if isAnswer(reply) && reply.GetText() != "" && message.GetSteers() == 0 {
				quotes = append(quotes, &transcriptv1.Quote{
					Number: reply.GetNumber(), Text: reply.GetEarlierParts() + reply.GetText(), AnsweredBy: message.GetNumber(),
				})
			}
			reply = nil
		}
	}
	return quotes
}

// answers gives a test for a reply that is whole and calls no tool. One that a
// compaction changed may only look like that, having lost its calls.
func answers(previous *transcriptv1.Compaction) func(*transcriptv1.Message) bool {
	replaced := replacedBy(previous)
	return func(message *transcriptv1.Message) bool {
		return transcript.IsAnswer(message) && !message.GetCutOff() && !replaced[message.GetNumber()]
	}
}

// lastAnswer is the number of the newest reply that ended a turn. A reply did not end
// one if work went on without a new request, as after a failed check or a late correction.
func lastAnswer(context *transcriptv1.Context) int32 {
	isAnswer, known := answers(context.GetCompaction()), context.GetCompaction().GetCheckpoint().GetLastAnswer()
	turnEnded := true
	for _, message := range slices.Backward(context.GetMessages()) {
		switch {
		case isPin(message) || message.GetEnvironment() || message.GetCommand() != "":
		case transcript.IsPrompt(message):
			turnEnded = message.GetSteers() == 0
		case isAnswer(message) && turnEnded:
			return max(known, message.GetNumber())
		case message.GetRole() != transcriptv1.Role_ROLE_USER, message == context.GetMessages()[len(context.GetMessages())-1]:
			// A notice that ends the context has still to be acted on.
			turnEnded = false
		}
	}
	return known
}

func isPin(message *transcriptv1.Message) bool {
	return message.GetOrigin() == transcriptv1.Origin_ORIGIN_PIN
}

// keyRequests are the numbers of the requests that are never left out of a checkpoint.
type keyRequests struct {
	first int32
	// turn began the latest turn, and newest is that request or the last that steered it.
	turn, newest int32
	// unanswered is the oldest that has no answer. In a log whose prompts lack `steers`, it began the turn.
	unanswered int32
}

func findKeyRequests(messages []userMessage) (key keyRequests) {
	for _, message := range messages {
		if number := message.GetNumber(); message.isRequest() {
			key.first, key.turn, key.newest = cmp.Or(key.first, number), cmp.Or(message.GetSteers(), number), number
			if !message.GetAnswered() {
				key.unanswered = cmp.Or(key.unanswered, number)
			}
		}
	}
	return key
}

func (k keyRequests) has(number int32) bool {
	return number == k.first || number == k.turn || number == k.newest || number == k.unanswered
}
