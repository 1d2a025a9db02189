// Package chat is agentctl's interactive client. A conversation turns what the
// user types into requests and the orchestrator's events into lines. Screen
// shows it on a terminal, and Lines anywhere else.
package chat

import (
	"context"

	"github.com/longhaul/longhaul/cmd/agentctl/internal/guidance"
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
	// First is the session to begin with. Find gives another, or a new one if the ID is empty.
	First Target
	Find  func(ctx context.Context, id string) (Target, error)
	// Opened is told of each session that the chat opens with Client.
	Opened func(id string) error
	// CannotDetach says why the turns that Client runs would end with this process, if they would.
	CannotDetach error
	// Interactive lets the model ask questions.
	Interactive bool
	// Prompt is sent first, unless it is empty. Attachments are files that go with the first prompt.
	Prompt      string
	Attachments []string
	// Piped is the end of Prompt that came from standard input.
	Piped string
	// NoAlerts keeps the chat from ringing the bell and from desktop notifications.
	NoAlerts bool
	// Breakdown formats what fills a window.
	Breakdown func(response *orchestratorv1.GetContextResponse, width int) string
	// HistoryFile keeps what was typed on a terminal.
	HistoryFile string
}

// Target is a session to open or, if a turn is running in it, to join.
type Target struct {
	// Client may differ from the chat's own only for a running turn.
	Client sessionclient.Client
	Open   *orchestratorv1.Open
	// Warnings are what the user should know of its options.
	Warnings []string
	// Commands are the skills and the prompt files of its workspace.
	Commands []guidance.Command
	// MCPLeftOut are the servers of the config file that Open does not name.
	MCPLeftOut []*orchestratorv1.McpStatus
	// Running is set if Open attaches, after the last record of its session.
	Running *orchestratorv1.Task
}

// Result is how a chat ended.
type Result struct {
	// SessionID is empty if there is nothing to resume.
	SessionID string
	// LeftRunning is set if work goes on in it.
	LeftRunning bool
	// Stopped is why piped input was not read to its end: a turn that was not done. A refused line counts as a failed turn.
	Stopped *orchestratorv1.TurnEnd
}
