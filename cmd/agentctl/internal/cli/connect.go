package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/longhaul/longhaul/internal/llm"
	"github.com/longhaul/longhaul/internal/rpc"
	"github.com/longhaul/longhaul/internal/stack"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
)

type orchestrator = orchestratorv1.OrchestratorServiceClient

// connected makes a command's RunE of a function that needs the orchestrator.
func (a *app) connected(do func(ctx context.Context, client orchestrator, args []string) error) func(*cobra.Command, []string) error {
	return a.action(func(ctx context.Context, args []string) error {
		return a.connect(func(client orchestrator) error { return do(ctx, client, args) })
	})
}

func (a *app) connect(use func(orchestrator) error) error {
	return a.dial(func(conn grpc.ClientConnInterface) error {
		return use(orchestratorv1.NewOrchestratorServiceClient(conn))
	})
}

// dial lends use a connection to the orchestrator at --addr, or else to one in this process.
func (a *app) dial(use func(grpc.ClientConnInterface) error) error {
	if a.settings.Addr == "" {
		return a.embed(llm.CredentialsFromEnv(a.settings.BaseURL), use)
	}
	conn, err := rpc.Dial(a.settings.Addr)
	if err != nil {
		return usagef("--addr: %v", err)
	}
	defer conn.Close()
	err = use(conn)
	if status.Code(err) == codes.Unavailable {
		return fmt.Errorf("the orchestrator at %s is unavailable; check that it runs, or leave out --addr: %s", a.settings.Addr, rpc.Message(err))
	}
	return err
}

func (a *app) embed(credentials llm.Credentials, use func(grpc.ClientConnInterface) error) error {
	services, err := stack.Start(stack.Config{DataDir: a.settings.DataDir, Credentials: credentials})
	if err != nil {
		return err
	}
	err = use(services.Conn)
	if closeErr := services.Close(); err == nil && !errors.Is(closeErr, context.Canceled) {
		return closeErr
	}
	return err
}
