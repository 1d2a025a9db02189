package cli

import (
	"context"
	"io"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/longhaul/longhaul/cmd/agentctl/internal/attachment"
	"github.com/longhaul/longhaul/cmd/agentctl/internal/chat"
	"github.com/longhaul/longhaul/cmd/agentctl/internal/config"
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
	setup.HistoryFile = filepath.Join(a.settings.DataDir, "history.jsonl")
	input, err := a.chatInput(ctx, &setup)
	if err != nil {
		return err
	}
	return a.connect(func(client orchestrator) (err error) {
		setup.Client = client
		if setup.Open, setup.Warnings, err = a.fullOpen(ctx, client, to); err != nil {
			return err
		}
		setup.Reopen = func(ctx context.Context, id string) (*orchestratorv1.Open, []string, error) {
			open, warnings, err := a.fullOpen(ctx, client, target{id: id})
			if err == nil && id != "" {
				// --branch is for new sessions. A stored one has its own, or none.
				open.Options.Sandbox.Branch = nil
			}
			return open, warnings, err
		}
		var result chat.Result
		if setup.Interactive && a.stdout.isTerminal {
			result, err = chat.Screen(ctx, setup, a.stdin, a.stdout.file)
		} else {
			result, err = chat.Lines(ctx, setup, input, a.stdout)
		}
		if result.SessionID != "" {
			a.stderr.say("\nto resume: agentctl" + strings.TrimPrefix(a.resumeCommand(result.SessionID, a.turnFlags()), "agentctl run"))
		}
		switch {
		case err != nil:
			return err
		case ctx.Err() != nil:
			return errInterrupted
		case result.Stopped != nil:
			return outcomeError(result.Stopped)
		}
		return nil
	})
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
		setup.Prompt += "\n\n" + material
	}
	return strings.NewReader(""), err
}
