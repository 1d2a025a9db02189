package cli

import (
	"context"
	"errors"

	"google.golang.org/grpc"

	"github.com/longhaul/longhaul/cmd/agentctl/internal/sessionclient"
)

// detach starts a turn, and leaves it to the orchestrator.
func (a *app) detach(ctx context.Context, to target, request *sessionclient.Request) error {
	if a.settings.Addr != "" {
		return a.connect(func(client orchestrator) error {
			return a.handOver(ctx, client, to, request, func(string) error { return nil })
		})
	}
	server, err := a.startServer()
	if err != nil {
		return err
	}
	return server.use(func(conn grpc.ClientConnInterface) error {
		return a.handOver(ctx, a.client(conn), to, request, func(id string) error { return errors.Join(server.link(id), server.outlast(id)) })
	})
}

// handOver returns once the orchestrator has shown that it has the request.
func (a *app) handOver(ctx context.Context, client orchestrator, to target, request *sessionclient.Request, opened func(id string) error) error {
	open, warnings, err := a.fullOpen(ctx, client, to)
	if err != nil {
		return err
	}
	a.notify(warnings)
	shown := &progress{out: a.stderr}
	accepted, err := client.Submit(ctx, open, request, func(next *event) error {
		if shown.session == nil || next.GetNotice() != "" {
			shown.show(next)
		}
		if next.GetOpened() != nil {
			return opened(shown.session.GetId())
		}
		return nil
	})
	if err != nil {
		return err
	}
	if end := accepted.GetTurnEnd(); end.GetReason() != "" {
		return outcomeError(end)
	}
	shown.line("to follow it: " + a.commandFor("attach", shown.session.GetId()))
	shown.line("if it stops short, to resume: " + a.resumeCommand(shown.session.GetId(), a.turnFlags()))
	a.mentionNotify()
	return a.printNewSession(shown.session)
}
