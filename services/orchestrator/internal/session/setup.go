package session

import (
	"context"
	"errors"

	"google.golang.org/protobuf/proto"

	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/orchestrator/internal/events"
	"github.com/longhaul/longhaul/services/orchestrator/internal/sandbox"
)

// setUp runs the set-up of an opening that has these settings.
func (s *Session) setUp(ctx context.Context, settings *transcriptv1.Settings, send func(*events.Event)) error {
	if s.environment == nil || len(sandbox.SetupCommands(s.environment.spec, s.environment.prepared)) == 0 {
		return nil
	}
	// An imported session has messages and no settings. A fork has its parent's, and its parent's files.
	first := s.history.Settings().GetSandbox() == nil
	if s.created {
		// If the set-up is killed, the session that is left must still have its limits.
		if err := s.history.Configure(ctx, proto.CloneOf(settings)); err != nil {
			return err
		}
	}
	if !first && settings.GetSandbox().GetBranch() == nil {
		// It may run what the model wrote, so what it does in a folder must not pass for the user's work.
		last := &transcriptv1.Turn{Prompt: s.lastTurn.GetPrompt()}
		_, err := s.workspace.BeginTurn(ctx, last, "")
		if err = errors.Join(err, s.workspace.Ready(ctx)); err != nil {
			return err
		}
		defer func() {
			notices, _ := s.workspace.EndTurn(ctx, last)
			for _, notice := range notices {
				send(events.Notice(notice))
			}
		}()
	}
	err := s.tools.box.SetUp(ctx, first, send)
	if failed, isCommand := errors.AsType[*sandbox.SetupError](err); isCommand && s.options.GetSetupMayFail() {
		send(events.Notice(failed.Error()))
		s.environment.setupFailure = failed
		return nil
	}
	return err
}
