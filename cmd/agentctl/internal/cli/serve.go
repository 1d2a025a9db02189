package cli

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"

	"github.com/longhaul/longhaul/cmd/agentctl/internal/config"
	"github.com/longhaul/longhaul/cmd/agentctl/internal/sessionclient"
	"github.com/longhaul/longhaul/internal/stack"
	"github.com/longhaul/longhaul/internal/telemetry"
)

// listening begins the line that says that `serve` is ready.
const listening = "listening on "

// serveFlags are those that only `serve` has.
type serveFlags struct {
	address, project          string
	oneSession                bool
	roots, networks, webhooks []string
}

func (a *app) serveCommand() *cobra.Command {
	var given serveFlags
	command := &cobra.Command{
		Use:   "serve",
		Short: "Run the services for other agentctl commands and programs",
		Long: `Run the four services until interrupted, for clients that give --addr. They
spend this process's keys. On a Unix socket they can mount any folder.

TCP needs a token, and TLS or --private-network. There, a workspace outside every
--root is uploaded, and a sandbox has no network but those of --allow-network.`,
		Example: `  agentctl serve
  agentctl serve --listen 127.0.0.1:7401 --token-file token --private-network`,
		Args: arguments(0, 0),
		RunE: a.action(func(ctx context.Context, _ []string) error { return a.serve(ctx, given) }),
	}
	command.Flags().StringVar(&given.address, "listen", "", "the `ADDRESS` to serve on, HOST:PORT or unix:PATH (default: agent.sock in the data folder)")
	command.Flags().StringArrayVar(&given.roots, "root", nil, "on TCP, let clients mount what is under this `FOLDER` (repeatable)")
	command.Flags().StringArrayVar(&given.networks, "allow-network", nil, "on TCP, let sandboxes join this `NETWORK`; the first is the default (repeatable)")
	command.Flags().StringArrayVar(&given.webhooks, "allow-notify", nil, "let clients give --notify this `URL`, or with a final slash any under it (repeatable; default: $LONGHAUL_ALLOW_NOTIFY)")
	command.Flags().BoolVar(&given.oneSession, "one-session", false, "exit when the session that standard input names is free")
	command.Flags().StringVar(&given.project, "project", "", "take the project tables of this `FOLDER`")
	config.AddFlags(command.Flags(), config.Server, config.Provider, config.Workspace)
	// They are how `run --detach` starts its server.
	for _, name := range []string{"one-session", "project", "workspace"} {
		command.Flags().Lookup(name).Hidden = true
	}
	command.Flags().Lookup("base-url").Usage = "`URL` of a model server that may be sent the keys"
	command.Flags().Lookup("api").Hidden = true
	return command
}

func (a *app) serve(ctx context.Context, given serveFlags) error {
	if a.flags.Changed("addr") {
		return usagef("--addr is for clients; give serve --listen")
	}
	if given.project != "" {
		a.settings = a.settings.For(given.project)
	}
	config, err := a.services()
	if err != nil {
		return err
	}
	config.Roots, config.Networks = given.roots, given.networks
	if given.oneSession {
		// It serves only the user who detached the run.
		config.Webhooks.All = true
	} else if err := config.AllowWebhooks(given.webhooks); err != nil {
		return asUsage(err)
	}
	address := given.address
	if address == "" {
		address = "unix:" + filepath.Join(a.settings.DataDir, "agent.sock")
		if err := os.MkdirAll(a.settings.DataDir, 0o700); err != nil {
			return err
		}
	}
	socket := strings.TrimPrefix(address, "unix:")
	if given.oneSession {
		short, release, err := shortPath(socket)
		if err != nil {
			return err
		}
		defer release()
		// The client that made a link may be killed, or lose its terminal.
		defer removeLinks(socket)
		address = "unix:" + short
	}
	if config.Listener, err = config.Access.Listen(address); err != nil {
		return err
	}
	defer config.Listener.Close()
	if config.Listener.Addr().Network() == "tcp" {
		address = config.Listener.Addr().String()
	} else if len(given.roots)+len(given.networks) > 0 {
		return usagef("--root and --allow-network are for TCP; the clients of a Unix socket may name any")
	}
	if !given.oneSession {
		telemetry.StartLogs(a.stderr.file, "agentctl", slog.LevelInfo)
	}
	services, err := stack.Start(config)
	if err != nil {
		return asUsage(err)
	}
	a.stderr.say(listening + address)
	if given.oneSession {
		err = a.outlastSession(ctx, socket)
	} else {
		<-ctx.Done()
	}
	return errors.Join(err, services.Close())
}

// outlastSession waits for the end of standard input, and then for the turn of the session that it named, if any.
func (a *app) outlastSession(ctx context.Context, socket string) error {
	id, err := unlessInterrupted(ctx, func() ([]byte, error) { return io.ReadAll(a.stdin) })
	if len(id) == 0 {
		return err
	}
	return dialSocket(socket, func(conn grpc.ClientConnInterface) error {
		client := a.client(conn)
		stream := client.NewStream(ctx, sessionclient.Attach(string(id), sessionclient.NoReplay))
		stream.CloseSend()
		err := stream.Run(func(*event) error { return nil })
		// The turn may have ended before this client came.
		_, fetchErr := client.Branches.Fetch(ctx, string(id))
		return errors.Join(err, fetchErr)
	})
}
