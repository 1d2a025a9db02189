// Package chat is agentctl's interactive client. A conversation turns what the
// user types into requests and the orchestrator's events into lines. Screen
// shows it on a terminal, and Lines anywhere else.
package chat

import (
	"context"

	"github.com/longhaul/longhaul/cmd/agentctl/internal/sessionclient"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
)

type (
	event   = sessionclient.Event
	request = sessionclient.Request
)

// Config is what a chat needs from the command line.
type Config struct {
	Client sessionclient.Client
	// Open is the session to begin with, and Warnings what the user should know of its options.
	Open     *orchestratorv1.Open
	Warnings []string
	// Reopen gives the same for another session, or for a new one if the ID is empty.
	Reopen func(ctx context.Context, id string) (*orchestratorv1.Open, []string, error)
	// Interactive lets the model ask questions.
	Interactive bool
	// Prompt is sent first, unless it is empty. Attachments are files that go with the first prompt.
	Prompt      string
	Attachments []string
	// Breakdown formats what fills a window.
	Breakdown func(response *orchestratorv1.GetContextResponse, width int) string
	// HistoryFile keeps what was typed on a terminal.
	HistoryFile string
}

// Result is how a chat ended.
type Result struct {
	// SessionID is empty if there is nothing to resume.
	SessionID string
	// Stopped is why piped input was not read to its end: a turn that was not done. A refused line counts as a failed turn.
	Stopped *orchestratorv1.TurnEnd
}
