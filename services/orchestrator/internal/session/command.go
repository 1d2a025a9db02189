package session

import (
	"context"
	"errors"
	"time"

	"github.com/longhaul/longhaul/internal/transcript"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/orchestrator/internal/branch"
	"github.com/longhaul/longhaul/services/orchestrator/internal/tools"
)

const commandTimeout = 30 * time.Minute

// runCommand runs a command of the user's, and tells the model of it. Its output is a notice, so it never passes for the user's words.
func (s *Session) runCommand(ctx context.Context, command, requestID string) error {
	if ctx.Err() != nil {
		return errors.New("the command was not run, as an interrupt came first")
	}
	h := s.history
	var result tools.Result
	var failure error
	err := s.asUsersChange(ctx, func() {
		call := tools.Call{ToolCall: &transcriptv1.ToolCall{Id: requestID}, Publish: h.Events.Publish}
		result, failure = s.tools.use(ctx, call, func(ctx context.Context, call tools.Call) (tools.Result, error) {
			return tools.Shell(ctx, call, command, commandTimeout)
		})
	})
	if err != nil {
		return err
	}
	status := transcriptv1.ToolStatus_TOOL_STATUS_OK
	switch {
	case failure != nil && ctx.Err() != nil:
		status, result.Text = transcriptv1.ToolStatus_TOOL_STATUS_INTERRUPTED, tools.WithLine(result.Text, "[interrupted]")
	case failure != nil:
		return failure
	case result.Failed:
		status = transcriptv1.ToolStatus_TOOL_STATUS_ERROR
	}
	message := transcript.CommandNotice(command, result.Text)
	message.ToolStatus = status
	h.Fit(ctx, message, h.Next(), h.Budget.GetResult())
	return h.AddAside(ctx, message, requestID)
}

// asUsersChange runs work that may change files. During a turn, what it changes cannot be told from the turn's.
func (s *Session) asUsersChange(ctx context.Context, work func()) error {
	clone, isClone := s.workspace.(*branch.Clone)
	switch {
	case s.inbox.isWorking():
		if err := s.workspace.Ready(ctx); err != nil {
			return err
		}
	case isClone:
		if err := clone.BeginEdits(ctx); err != nil {
			return err
		}
		defer func() {
			for _, notice := range clone.EndShell(ctx) {
				s.history.Events.Notify(notice)
			}
		}()
	}
	work()
	return nil
}
