package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/longhaul/longhaul/cmd/agentctl/internal/flagnames"
	"github.com/longhaul/longhaul/cmd/agentctl/internal/sessionclient"
	"github.com/longhaul/longhaul/internal/llm"
	"github.com/longhaul/longhaul/internal/rpc"
	"github.com/longhaul/longhaul/internal/stack"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
)

// reconnectFor is how long a turn's client tries to get back to the orchestrator at --addr.
const reconnectFor = time.Minute

type (
	orchestrator = sessionclient.Client
	event        = sessionclient.Event
)

// connected makes a command's RunE of a function that needs the orchestrator.
func (a *app) connected(do func(ctx context.Context, client orchestrator, args []string) error) func(*cobra.Command, []string) error {
	return a.action(func(ctx context.Context, args []string) error {
		return a.connect(func(client orchestrator) error { return do(ctx, client, args) })
	})
}

func (a *app) connect(use func(orchestrator) error) error {
	return a.dial(func(conn grpc.ClientConnInterface) error { return use(a.client(conn)) })
}

func (a *app) client(conn grpc.ClientConnInterface) orchestrator {
	client := orchestrator{OrchestratorServiceClient: orchestratorv1.NewOrchestratorServiceClient(conn), Branches: a.branches(conn)}
	client.Upload = func(ctx context.Context, spec *sandboxv1.Spec) ([]string, error) { return a.upload(ctx, client, spec) }
	if a.settings.Addr != "" {
		client.ReconnectFor = reconnectFor
	}
	return client
}

// dial lends use a connection to the orchestrator at --addr, or else to one in this process.
func (a *app) dial(use func(grpc.ClientConnInterface) error) error {
	services, err := a.services()
	if err != nil {
		return err
	}
	if a.settings.Addr == "" {
		services.Webhooks.All = true
		return embed(services, use)
	}
	for _, name := range []string{"sandbox-addr", "compactor-addr", "store-addr"} {
		if a.flags.Changed(name) {
			return usagef("the orchestrator at --addr has its own services; leave out --addr or --%s", name)
		}
	}
	conn, err := services.Access.Dial(a.settings.Addr)
	if err != nil {
		return usagef("--addr: %v", err)
	}
	defer conn.Close()
	err = use(flagnames.Conn{ClientConnInterface: conn})
	if status.Code(err) == codes.Unavailable && rpc.IsDown(conn) {
		return fmt.Errorf("the orchestrator at %s is unavailable; check that it runs, or leave out --addr: %s", a.settings.Addr, rpc.Message(err))
	}
	return err
}

func (a *app) services() (stack.Config, error) {
	access, err := a.settings.Access()
	return stack.Config{
		DataDir: a.settings.DataDir, Credentials: llm.CredentialsFromEnv(a.settings.BaseURL), Access: access,
		SandboxAddr: a.settings.SandboxAddr, CompactorAddr: a.settings.CompactorAddr, StoreAddr: a.settings.StoreAddr,
	}, asUsage(err)
}

func embed(config stack.Config, use func(grpc.ClientConnInterface) error) error {
	services, err := stack.Start(config)
	if err != nil {
		return asUsage(err)
	}
	err = use(flagnames.Conn{ClientConnInterface: services.Conn})
	if closeErr := services.Close(); err == nil && !errors.Is(closeErr, context.Canceled) {
		return closeErr
	}
	return err
}
