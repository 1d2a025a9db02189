// Package cli holds agentctl's commands. They only talk to the orchestrator, and show what it says.
package cli

import (
	"context"
	"fmt"
	"os"
	"runtime/debug"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/longhaul/longhaul/cmd/agentctl/internal/config"
	"github.com/longhaul/longhaul/cmd/agentctl/internal/plain"
	"github.com/longhaul/longhaul/internal/rpc"
	"github.com/longhaul/longhaul/internal/telemetry"
)

// app is what the commands share.
type app struct {
	stdin          *os.File
	stdout, stderr *output
	// settings is nil until the command line has been accepted.
	settings *config.Settings
	// flags are those of the command that runs.
	flags *pflag.FlagSet
	// resumed is the ID that --session gives.
	resumed string
}

// Run carries out a command line, and returns the exit status. Cancelling ctx asks for a clean stop.
func Run(ctx context.Context, args []string, stdin, stdout, stderr *os.File) int {
	a := &app{stdin: stdin, stdout: newOutput(stdout), stderr: newOutput(stderr)}
	root := a.rootCommand()
	root.SetArgs(args)
	root.SetOut(a.stdout)
	root.SetErr(a.stderr)

	command, err := root.ExecuteContextC(ctx)
	if err == nil {
		err = a.stdout.failure()
	} else if _, known := statusOf(err); !known && a.settings == nil {
		err = usagef("%s; see '%s --help'", err, command.CommandPath())
	}
	if err == nil {
		return exitDone
	}
	status, known := statusOf(err)
	if !known && ctx.Err() != nil {
		status, err = ExitInterrupted, errInterrupted
	}
	if message := plain.Text(rpc.Message(err)); message != "" {
		fmt.Fprintln(a.stderr, "agentctl:", message)
	}
	return status
}

func (a *app) rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "agentctl",
		Short: "A coding agent for tasks that outlast the context window",
		Long: `agentctl runs Longhaul, a coding agent for tasks that outlast the model's
context window. Every command that the agent runs, runs in a container.

Set OPENAI_API_KEY or ANTHROPIC_API_KEY, or give --base-url for a local server.
A flag beats AGENTCTL_FLAG_NAME, which beats ` + config.File() + `.
There, a table [project."/path"] holds the settings of one folder.`,
		Example: `  agentctl demo                          watch a scripted run; needs no key
  agentctl doctor                        check the set-up, and list the settings
  agentctl run "Fix the failing tests"   work in the current folder
  agentctl run --continue "Add docs"     go on with the folder's latest session
  agentctl status                        see how every task stands`,
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	config.AddFlags(root.PersistentFlags(), config.Global)
	root.AddCommand(
		a.runCommand(),
		a.statusCommand(),
		a.attachCommand(),
		a.sendCommand(),
		a.stopCommand(),
		a.shellCommand(),
		a.analyzeCommand(),
		a.sessionsCommand(),
		a.contextCommand(),
		a.compactCommand(),
		a.diffCommand(),
		a.undoCommand(),
		a.landCommand(),
		a.pullCommand(),
		a.backupCommand(),
		a.serveCommand(),
		a.acpCommand(),
		a.doctorCommand(),
		a.modelsCommand(),
		a.demoCommand(),
	)
	a.addChat(root)
	root.InitDefaultCompletionCmd()
	for _, command := range root.Commands() {
		if !command.Runnable() {
			// Cobra would answer a mistyped subcommand with the help and a status of 0.
			command.Args = cobra.NoArgs
			command.RunE = func(command *cobra.Command, _ []string) error { return command.Help() }
		}
	}
	return root
}

// action makes a command's RunE of a function that needs the settings.
func (a *app) action(do func(ctx context.Context, args []string) error) func(*cobra.Command, []string) error {
	return func(command *cobra.Command, args []string) error {
		if err := a.load(command); err != nil {
			return err
		}
		flush, err := telemetry.StartTraces(command.Context(), "agentctl")
		a.warn(err)
		defer func() { a.warn(flush()) }()
		// A session moves to a workspace that is named, and that has chosen the settings already.
		if a.resumed != "" && a.settings.Workspace == "" {
			if err := a.adopt(command.Context(), a.resumed); err != nil {
				return err
			}
		}
		return do(command.Context(), args)
	}
}

func (a *app) warn(err error) {
	if err != nil {
		a.stderr.say("! " + err.Error())
	}
}

func (a *app) notify(notices []string) {
	for _, notice := range notices {
		a.stderr.say("! " + notice)
	}
}

func (a *app) load(command *cobra.Command) (err error) {
	a.flags = command.Flags()
	a.settings, err = config.Load(config.File(), a.flags)
	return asUsage(err)
}

func (a *app) wantsJSON() bool {
	return a.settings.JSON != nil && *a.settings.JSON
}

// releaseVersion is set by the linker, as .goreleaser.yaml says.
var releaseVersion string

func version() string {
	if releaseVersion != "" {
		return releaseVersion
	}
	if build, ok := debug.ReadBuildInfo(); ok && build.Main.Version != "" {
		return build.Main.Version
	}
	return "(devel)"
}
