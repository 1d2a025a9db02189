package transcript

import (
	"cmp"
	"strings"

	"google.golang.org/protobuf/proto"

	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// A log without turn records shows only by these notices that a reply was not
// final. They are part of that format, so they never change.
const (
	cutOffNotice      = "The output limit cut off your reply. Go on from there, in smaller pieces."
	cutOffCallPrefix  = "The output limit cut off your call of "
	failedCheckPrefix = "The task is not done until this command succeeds"
)

// TurnState follows a log's latest turn. A turn record states the turn outright. Between
// such records, and in a log that has none, the turn is derived from the messages.
type TurnState struct {
	// Turn is nil before the first prompt.
	Turn *transcriptv1.Turn
	// CutOff is the start of an answer that the output limit cut off, in a log without Message.earlier_parts.
	CutOff string
	// Tentative is an answer that a notice has followed. It counts if no more work does.
	Tentative string
}

// RecordedTurn is the turn that a record describes; nil if it is no turn record.
func RecordedTurn(record *transcriptv1.Record) *transcriptv1.Turn {
	return cmp.Or(record.GetTurnStart(), record.GetTurnUpdate(), record.GetTurnEnd())
}

// Apply advances by the log's next record. If that begins a turn, it returns the turn before, if any.
// A prompt begins one unless Message.steers is set, or steers is and the turn has not ended.
func (s *TurnState) Apply(record *transcriptv1.Record, steers bool) (previous *transcriptv1.Turn) {
	message := record.GetMessage()
	switch recorded := RecordedTurn(record); {
	case recorded != nil && recorded.GetPrompt() > s.Turn.GetPrompt():
		return s.begin(proto.CloneOf(recorded))
	case recorded != nil:
		// A resume may come between the parts of an answer.
		s.Turn, s.Tentative = proto.CloneOf(recorded), ""
	case AsksForWork(message):
		if s.Turn == nil || message.GetSteers() == 0 && (!steers || s.ended()) {
			return s.begin(&transcriptv1.Turn{Prompt: record.GetNumber(), Derived: true})
		}
		s.Turn.Answer, s.Tentative = "", ""
	case s.Turn == nil:
	case message.GetRole() == transcriptv1.Role_ROLE_ASSISTANT:
		s.applyReply(message)
	case message.GetOrigin() == transcriptv1.Origin_ORIGIN_NOTICE && !message.GetEnvironment() && !s.ended():
		s.applyNotice(message.GetText())
	}
	return nil
}

// SetOutcome ends the turn or, with no outcome, reopens it.
func (s *TurnState) SetOutcome(outcome transcriptv1.Outcome, reason string) {
	if s.Turn == nil {
		return
	}
	s.Turn.Outcome, s.Turn.Reason = outcome, reason
	if outcome == transcriptv1.Outcome_OUTCOME_DONE {
		s.Turn.Answer, s.Tentative = cmp.Or(s.Turn.GetAnswer(), s.Tentative), ""
	}
}

func (s *TurnState) ended() bool {
	return s.Turn.GetOutcome() != transcriptv1.Outcome_OUTCOME_UNSPECIFIED
}

func (s *TurnState) begin(next *transcriptv1.Turn) (previous *transcriptv1.Turn) {
	// A log without turn records keeps only its last outcome, so an earlier turn that was answered is taken as done.
	if s.Turn.GetDerived() && !s.ended() && cmp.Or(s.Turn.GetAnswer(), s.Tentative) != "" {
		s.SetOutcome(transcriptv1.Outcome_OUTCOME_DONE, "")
	}
	previous, *s = s.Turn, TurnState{Turn: next}
	return previous
}

func (s *TurnState) applyReply(reply *transcriptv1.Message) {
	s.SetOutcome(transcriptv1.Outcome_OUTCOME_UNSPECIFIED, "")
	s.Turn.Steps++
	s.Turn.Answer = ""
	if IsAnswer(reply) && !reply.GetCutOff() {
		s.Turn.Answer = cmp.Or(reply.GetEarlierParts(), s.CutOff) + reply.GetText()
	}
	s.CutOff, s.Tentative = "", ""
}

func (s *TurnState) applyNotice(text string) {
	switch answer := s.Turn.GetAnswer(); {
	case text == cutOffNotice:
		s.CutOff += answer
	case strings.HasPrefix(text, cutOffCallPrefix), strings.HasPrefix(text, failedCheckPrefix):
		s.Tentative = ""
	case answer != "":
		s.Tentative = answer
	}
	s.Turn.Answer = ""
}

// AsksForWork reports whether a message is a prompt that is no pin.
func AsksForWork(message *transcriptv1.Message) bool {
	return IsPrompt(message) && message.GetOrigin() != transcriptv1.Origin_ORIGIN_PIN
}

// LastTurn derives the latest turn from a context and its session's outcome, for a store that
// keeps no turns. It counts only the steps that the context still holds, and is nil if there is no prompt.
func LastTurn(context *transcriptv1.Context, outcome transcriptv1.Outcome, reason string) *transcriptv1.Turn {
	var prompt int32
	for _, words := range context.GetCompaction().GetCheckpoint().GetUserWords() {
		if !words.GetPinned() && words.GetQuestion() == "" {
			prompt = max(prompt, words.GetNumber())
		}
	}
	for _, message := range context.GetMessages() {
		if AsksForWork(message) && message.GetNumber() >= prompt {
			prompt = cmp.Or(message.GetSteers(), message.GetNumber())
		}
	}
	if prompt == 0 {
		return nil
	}
	state := TurnState{Turn: &transcriptv1.Turn{Prompt: prompt, Derived: true}}
	for _, message := range context.GetMessages() {
		if message.GetNumber() > prompt {
			state.Apply(&transcriptv1.Record{Number: message.GetNumber(), Kind: &transcriptv1.Record_Message{Message: message}}, false)
		}
	}
	state.SetOutcome(outcome, reason)
	return state.Turn
}
