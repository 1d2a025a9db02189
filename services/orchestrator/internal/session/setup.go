package session

import (
	"cmp"
	"context"
	"errors"

	"google.golang.org/protobuf/proto"

	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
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
	run := func() error { return s.tools.box.SetUp(ctx, first, send) }
	var err error
	if folder, isFolder := s.workspace.(*snapshots); isFolder {
		err = folder.watchSetup(ctx, first, s.lastTurn.GetPrompt(), send, run)
	} else {
		err = run()
	}
	if failed, isCommand := errors.AsType[*sandbox.SetupError](err); isCommand && s.options.GetSetupMayFail() {
		send(events.Notice(failed.Error()))
		s.environment.setupFailure = failed
		return nil
	}
	return err
}

// watchSetup reports what a set-up leaves for the host to run. A later one may run what the model wrote,
// so its changes count as those of the last turn. The first one's are no part of any.
func (s *snapshots) watchSetup(ctx context.Context, first bool, lastTurn int32, send func(*events.Event), run func() error) error {
	if first && s.spec.GetUpload() != "" {
		// A pull reports on it, and Forget would drop the upload.
		return run()
	}
	turn := &transcriptv1.Turn{Prompt: max(lastTurn, 1)}
	_, err := s.BeginTurn(ctx, turn, "")
	if err = cmp.Or(err, s.Ready(ctx)); err == nil {
		err = run()
	}
	notices, _ := s.EndTurn(ctx, turn)
	for _, notice := range notices {
		send(events.Notice(notice))
	}
	if first && s.waitedFor {
		// If this fails, the session's diff has the set-up's changes too.
		_, _ = s.client.Forget(context.WithoutCancel(ctx), &sandboxv1.ForgetRequest{SessionId: s.sessionID, DeferCollection: true})
	}
	return err
}
