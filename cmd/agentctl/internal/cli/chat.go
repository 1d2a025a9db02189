package cli

import (
	"cmp"
	"context"
	"io"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"
	"google.golang.org/grpc"

	"github.com/longhaul/longhaul/cmd/agentctl/internal/attachment"
	"github.com/longhaul/longhaul/cmd/agentctl/internal/chat"
	"github.com/longhaul/longhaul/cmd/agentctl/internal/config"
	"github.com/longhaul/longhaul/cmd/agentctl/internal/guidance"
	"github.com/longhaul/longhaul/cmd/agentctl/internal/sessionclient"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
)

// addChat makes the chat what agentctl does when it is given no command.
func (a *app) addChat(root *cobra.Command) {
	var to target
	var attachments []string
	root.Use += " [PROMPT]"
	root.Args, root.SuggestionsMinimumDistance = promptOrMistake, 2
	root.ValidArgsFunction = cobra.NoFileCompletions
	root.RunE = a.action(func(ctx context.Context, args []string) error {
		if a.flags.Changed("json") {
			return usagef("the chat has no --json; use 'agentctl run --json'")
		}
		if _, err := a.prompt("", attachments); err != nil {
			return asUsage(err)
		}
		return a.chat(ctx, to, chat.Config{Prompt: strings.Join(args, " "), Attachments: attachments})
	})
	a.addTargetFlags(root, &to)
	addAttachFlag(root, &attachments)
	config.AddFlags(root.Flags(), sessionFlags...)
	config.AddFlags(root.Flags(), config.Chat)
}

// promptOrMistake keeps a mistyped command from being paid for as a prompt.
func promptOrMistake(root *cobra.Command, args []string) error {
	if len(args) > 0 && args[0] != "" && root.ArgsLenAtDash() != 0 {
		if args[0] == "-" {
			return usagef("to take one prompt from standard input, use 'agentctl run -'")
		}
		if meant := root.SuggestionsFor(args[0]); len(meant) > 0 {
			return usagef("unknown command %q; did you mean '%s'? To send it as a prompt, put -- before it", args[0], meant[0])
		}
	}
	return arguments(0, 1)(root, args)
}

func (a *app) chat(ctx context.Context, to target, setup chat.Config) error {
	setup.Interactive = term.IsTerminal(int(a.stdin.Fd()))
	setup.Breakdown = breakdown
	setup.NoAlerts = a.settings.Alerts != nil && !*a.settings.Alerts
	setup.HistoryFile = filepath.Join(a.settings.DataDir, "history.jsonl")
	input, err := a.chatInput(ctx, &setup)
	if err != nil {
		return err
	}
	if a.settings.Addr == "" {
		// Only a turn that runs in another process can outlast the chat.
		server, err := a.startServer()
		if setup.CannotDetach = err; err == nil {
			setup.Opened = server.link
			return server.use(func(conn grpc.ClientConnInterface) error {
				result, err := a.runChat(ctx, conn, to, setup, input)
				if result.LeftRunning && result.SessionID == server.linked {
					return cmp.Or(server.outlast(result.SessionID), err)
				}
				return err
			})
		}
	}
	return a.dial(func(conn grpc.ClientConnInterface) error {
		_, err := a.runChat(ctx, conn, to, setup, input)
		return err
	})
}

func (a *app) runChat(ctx context.Context, conn grpc.ClientConnInterface, to target, setup chat.Config, input io.Reader) (result chat.Result, err error) {
	// An interrupt ends the search for the session, but not the connection to it: the chat leaves in good order.
	connected, disconnect := context.WithCancel(context.WithoutCancel(ctx))
	defer disconnect()
	keepConnected := context.AfterFunc(ctx, disconnect)
	onScreen := setup.Interactive && a.stdout.isTerminal
	setup.First, err = a.chatTarget(connected, conn, to)
	if running := setup.First.Running; running != nil && setup.Prompt != "" && !onScreen {
		// A script expects a turn of its own, and would not see that it has only steered another's.
		err = a.cannotJoin(running, "so the prompt was not sent")
	}
	if keepConnected(); err != nil {
		return result, err
	}
	setup.Client = a.client(conn)
	setup.Find = func(ctx context.Context, id string) (chat.Target, error) {
		found, err := a.chatTarget(ctx, conn, target{id: id})
		if spec := found.Open.GetOptions().GetSandbox(); spec != nil && id != "" {
			// --branch is for new sessions. A stored one has its own, or none.
			spec.Branch = nil
		}
		return found, err
	}
	if onScreen {
		result, err = chat.Screen(ctx, setup, a.stdin, a.stdout.file)
	} else {
		result, err = chat.Lines(ctx, setup, input, a.stdout)
	}
	a.sayHowToReturn(result)
	switch {
	case err != nil:
	case ctx.Err() != nil:
		err = errInterrupted
	case result.Stopped != nil:
		err = outcomeError(result.Stopped)
	}
	return result, err
}

func (a *app) sayHowToReturn(result chat.Result) {
	if result.SessionID == "" {
		return
	}
	command := a.commandFor("--session", result.SessionID) + a.turnFlags()
	if result.LeftRunning {
		a.stderr.sayf("\nThe turn goes on.\nto come back: %s\nto stop it: %s", command, a.commandFor("stop", result.SessionID))
	} else {
		a.stderr.say("\nto resume: " + command)
		a.mentionNotify()
	}
}

// chatTarget joins a session whose turn is running within reach, and opens any other. A connection that it makes ends with ctx.
func (a *app) chatTarget(ctx context.Context, conn grpc.ClientConnInterface, to target) (chat.Target, error) {
	there, err := a.forTarget(ctx, a.client(conn), to)
	if err != nil {
		return chat.Target{}, err
	}
	client, id := there.client(conn), to.id
	if to.latest {
		// Whatever is wrong here or below, the opening says it best.
		id, _ = a.idOrLatest(ctx, client, nil)
	}
	if id != "" {
		found, _ := client.GetSession(ctx, &orchestratorv1.GetSessionRequest{SessionId: id})
		if session := found.GetSession(); session.GetInUse() && session.GetParent() == nil {
			runner, disconnect := there.runnerOf(client, session)
			context.AfterFunc(ctx, disconnect)
			inReach := a.settings.Addr != "" || runner.OrchestratorServiceClient != client.OrchestratorServiceClient
			if found, _ := runner.GetTask(ctx, &orchestratorv1.GetTaskRequest{SessionId: id}); inReach && isRunning(found.GetTask()) {
				task := found.GetTask()
				if err := there.checkJoin(ctx, runner, task); err != nil {
					return chat.Target{}, err
				}
				// The warnings come when the chat opens the session itself, after this turn.
				places := placesOf(session.GetWorkspace())
				commands, _ := guidance.Commands(places, guidance.Read(places).Skills)
				return chat.Target{Client: runner, Open: sessionclient.Attach(session.GetId(), task.GetSession().GetLastRecord()), Commands: commands, Running: task}, nil
			}
		}
	}
	if err := a.checkSameServices(there.settings, to); err != nil {
		return chat.Target{}, err
	}
	open, warnings, err := there.fullOpen(ctx, client, to)
	if err != nil {
		return chat.Target{}, err
	}
	commands, more := guidance.Commands(placesOf(open.GetOptions().GetSandbox().GetWorkspace()), open.GetOptions().GetSkills())
	_, leftOut := there.settings.MCPServers()
	return chat.Target{Client: client, Open: open, Warnings: append(warnings, more...), Commands: commands, MCPLeftOut: leftOut}, nil
}

// chatInput gives the lines to chat by. With a prompt, a pipe holds material for
// it instead: `git diff | agentctl "Review this"` must not be a turn for each line.
func (a *app) chatInput(ctx context.Context, setup *chat.Config) (io.Reader, error) {
	switch {
	case setup.Interactive:
		return a.stdin, nil
	case setup.Prompt == "":
		a.stderr.say("each line of standard input is a prompt or a /command; 'agentctl run -' takes it all as one prompt")
		return config.Decoded(a.stdin), nil
	}
	material, err := unlessInterrupted(ctx, func() (string, error) {
		text, err := config.ReadText(a.stdin, attachment.MaxTextBytes)
		if err != nil {
			return "", usagef("standard input: %v", err)
		}
		return text, nil
	})
	if material != "" {
		setup.Prompt, setup.Piped = setup.Prompt+"\n\n"+material, material
	}
	return strings.NewReader(""), err
}
