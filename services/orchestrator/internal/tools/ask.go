package tools

import (
	"context"
	"sync"

	"github.com/longhaul/longhaul/internal/transcript"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	"github.com/longhaul/longhaul/services/orchestrator/internal/events"
)

// Questions passes the user's answers to the ask_user tool. It is safe for concurrent use.
type Questions struct {
	mu sync.Mutex
	// attended ends when no one is left to answer.
	attended context.Context
	abandon  context.CancelFunc
	// asking is the call that waits for answer, if one does.
	asking string
	answer chan string
}

// NewQuestions has no question open.
func NewQuestions() *Questions {
	q := &Questions{}
	q.attended, q.abandon = context.WithCancel(context.Background())
	return q
}

// Abandon says that no one is left to answer.
func (q *Questions) Abandon() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.abandon()
}

// Attend says that someone new will answer. A question that is open is given up, since they have not seen it.
func (q *Questions) Attend() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.abandon()
	q.attended, q.abandon = context.WithCancel(context.Background())
}

// Answer reports whether a call was waiting for the answer.
func (q *Questions) Answer(answer *orchestratorv1.Answer) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.asking == "" || q.asking != answer.GetToolCallId() {
		return false
	}
	q.asking = ""
	q.answer <- answer.GetText()
	return true
}

func (q *Questions) expect(callID string) (answer <-chan string, abandoned <-chan struct{}) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.asking, q.answer = callID, make(chan string, 1)
	return q.answer, q.attended.Done()
}

// Tool is ask_user.
func (q *Questions) Tool() Tool {
	type arguments struct {
		Question string   `json:"question"`
		Choices  []string `json:"choices"`
	}
	return Define(transcript.ToolAskUser,
		"Ask the user something that only they can decide, and wait for the answer.",
		`{"type":"object","properties":{"question":{"type":"string"},"choices":{"type":"array","items":{"type":"string"}}},"required":["question"]}`,
		func(ctx context.Context, call Call, args arguments) (Result, error) {
			answer, abandoned := q.expect(call.GetId())
			defer q.expect("")
			call.Publish(&events.Event{Event: &orchestratorv1.SessionResponse_Question{
				Question: &orchestratorv1.Question{ToolCallId: call.GetId(), Text: args.Question, Choices: args.Choices},
			}})
			select {
			case text := <-answer:
				return Result{Text: text}, nil
			case <-abandoned:
				return Failure("the user has left; decide for yourself, and say what you assumed"), nil
			case <-ctx.Done():
				return Result{}, ctx.Err()
			}
		})
}
