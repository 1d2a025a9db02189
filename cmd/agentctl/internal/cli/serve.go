package cli

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"math"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"

	"github.com/longhaul/longhaul/cmd/agentctl/internal/config"
	"github.com/longhaul/longhaul/internal/rpc"
	"github.com/longhaul/longhaul/internal/stack"
	"github.com/longhaul/longhaul/internal/telemetry"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
)

// listening begins the line that says that `serve` is ready.
const listening = "listening on "

func (a *app) serveCommand() *cobra.Command {
	var address string
	var oneSession bool
	command := &cobra.Command{
		Use:   "serve",
		Short: "Run the services for other agentctl commands and programs",
		Long: `Run the four services until interrupted, for clients that give --addr. They
spend this process's keys, and can mount any folder that it can read.
TCP needs a token, and TLS or --private-network.`,
		Example: `  agentctl serve
  agentctl serve --listen 127.0.0.1:7401 --token-file token --private-network`,
		Args: arguments(0, 0),
		RunE: a.action(func(ctx context.Context, _ []string) error { return a.serve(ctx, address, oneSession) }),
	}
	command.Flags().StringVar(&address, "listen", "", "the `ADDRESS` to serve on, HOST:PORT or unix:PATH (default: agent.sock in the data folder)")
	command.Flags().BoolVar(&oneSession, "one-session", false, "exit when the session that standard input names is free")
	// It is how `run --detach` starts its server.
	command.Flags().Lookup("one-session").Hidden = true
	config.AddFlags(command.Flags(), config.Server, config.Provider)
	command.Flags().Lookup("base-url").Usage = "`URL` of a model server that may be sent the keys"
	command.Flags().Lookup("api").Hidden = true
	return command
}

func (a *app) serve(ctx context.Context, address string, oneSession bool) error {
	if a.flags.Changed("addr") {
		return usagef("--addr is for clients; give serve --listen")
	}
	config, err := a.services()
	if err != nil {
		return err
	}
	if address == "" {
		address = "unix:" + filepath.Join(a.settings.DataDir, "agent.sock")
		if err := os.MkdirAll(a.settings.DataDir, 0o700); err != nil {
			return err
		}
	}
	if config.Listener, err = config.Access.Listen(address); err != nil {
		return err
	}
	defer config.Listener.Close()
	if config.Listener.Addr().Network() == "tcp" {
		address = config.Listener.Addr().String()
	}
	if !oneSession {
		telemetry.StartLogs(a.stderr.file, "agentctl", slog.LevelInfo)
	}
	services, err := stack.Start(config)
	if err != nil {
		return asUsage(err)
	}
	a.stderr.say(listening + address)
	if oneSession {
		err = a.outlastSession(ctx, address)
	} else {
		<-ctx.Done()
	}
	return errors.Join(err, services.Close())
}

// outlastSession waits for the end of standard input, and then for the turn of the session that it named, if any.
func (a *app) outlastSession(ctx context.Context, address string) error {
	id, err := unlessInterrupted(ctx, func() ([]byte, error) { return io.ReadAll(a.stdin) })
	if len(id) == 0 {
		return err
	}
	defer a.unlinkDetached(string(id), address)
	return dialSocket(address, func(conn grpc.ClientConnInterface) error {
		stream, err := orchestratorv1.NewOrchestratorServiceClient(conn).Session(ctx)
		if err != nil {
			return err
		}
		err = errors.Join(stream.Send(openRequest(attaching(string(id), math.MaxInt32))), stream.CloseSend())
		for _, err = range rpc.Each(stream) {
		}
		return err
	})
}
