package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/longhaul/longhaul/cmd/agentctl/internal/config"
	"github.com/longhaul/longhaul/cmd/agentctl/internal/display"
	"github.com/longhaul/longhaul/internal/rpc"
	"github.com/longhaul/longhaul/internal/transcript"
	analysisv1 "github.com/longhaul/longhaul/proto/longhaul/analysis/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

const maxQuestionBytes = 1 << 20

func (a *app) analyzeCommand() *cobra.Command {
	var apply bool
	command := &cobra.Command{
		Use:   "analyze (QUESTION | -)",
		Short: "Answer a question over a repository too large for the window",
		Long: `Answer a question over the whole workspace. The model does not read it: it writes
Python that works on the files and asks a model about pieces of them, in a
container that has no network and cannot change the workspace.

The answer goes to standard output, and progress to standard error. The table
[analyze] in the config file sets the worker model, the depth and the budgets.

Exit status: 0 done, 1 failed, 2 usage, 3 a limit was reached, 130 interrupted.`,
		Example: `  agentctl analyze "Which packages retry without a backoff?"
  agentctl analyze --max-cost 2 --apply "Correct the comments that name a flag which is gone"`,
		Args:              arguments(1, 1),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: a.action(func(ctx context.Context, args []string) error {
			request, err := a.analysisRequest(ctx, args[0])
			if err != nil {
				return err
			}
			return a.dial(func(conn grpc.ClientConnInterface) error {
				result, err := a.followAnalysis(ctx, conn, request)
				if status.Code(err) == codes.PermissionDenied {
					result, err = a.analyzeCopy(ctx, conn, request)
				}
				if err != nil {
					return err
				}
				return a.endAnalysis(ctx, result, request.GetSandbox().GetWorkspace(), apply)
			})
		}),
	}
	command.Flags().BoolVar(&apply, "apply", false, "apply the diff that a complete answer proposes, whole or not at all; 'agentctl undo' takes it back")
	// The settings read these two as they do for other commands, but they mean something else here.
	command.Flags().String("max-cost", "", "spend at most this many US `DOLLARS`")
	command.Flags().String("image", "", "the REPL's `IMAGE`, which needs python3 (default python:3-slim)")
	config.AddFlags(command.Flags(), config.Provider, config.Model, config.Compaction, config.Workspace)
	return command
}

func (a *app) analysisRequest(ctx context.Context, question string) (*analysisv1.AnalyzeRequest, error) {
	open, err := a.baseOpen(target{})
	if err != nil {
		return nil, err
	}
	settings, err := a.settings.Analysis()
	if err != nil {
		return nil, asUsage(err)
	}
	options := open.GetOptions()
	if general := options.GetMaxCostUsd(); a.flags.Changed("max-cost") {
		settings.MaxCostUsd = general
	} else if general > 0 {
		settings.MaxCostUsd = min(cmp.Or(settings.GetMaxCostUsd(), general), general)
	}
	if a.flags.Changed("image") {
		settings.Image = a.settings.Image
	}
	if question == "-" {
		question, err = unlessInterrupted(ctx, func() (string, error) {
			text, err := config.ReadText(a.stdin, maxQuestionBytes)
			if err != nil {
				return "", usagef("standard input: %v; put the material in the workspace, and name it in the question", err)
			}
			return text, nil
		})
		if err != nil {
			return nil, err
		}
	}
	spec := options.GetSandbox()
	spec.Env = nil
	return &analysisv1.AnalyzeRequest{
		Question: transcript.Clean(question), Model: options.GetModel(), Policy: options.GetPolicy(),
		Sandbox: spec, WorkspaceNamed: options.GetWorkspaceNamed(), Settings: settings, Prices: options.GetPrices(),
	}, nil
}

// analyzeCopy is for a sandbox service that cannot reach the workspace.
func (a *app) analyzeCopy(ctx context.Context, conn grpc.ClientConnInterface, request *analysisv1.AnalyzeRequest) (*analysisv1.Result, error) {
	a.stderr.say("uploading the workspace")
	notices, err := a.upload(ctx, a.client(conn), request.GetSandbox())
	if err != nil {
		return nil, err
	}
	a.notify(notices)
	return a.followAnalysis(ctx, conn, request)
}

// followAnalysis shows the events of an analysis, and returns its result.
func (a *app) followAnalysis(ctx context.Context, conn grpc.ClientConnInterface, request *analysisv1.AnalyzeRequest) (*analysisv1.Result, error) {
	stream, err := analysisv1.NewAnalysisServiceClient(conn).Analyze(ctx, request)
	if err != nil {
		return nil, err
	}
	shown := &analysisProgress{progress: progress{out: a.stderr}}
	defer shown.endLine()
	for next, err := range rpc.Each(stream) {
		if err != nil {
			return nil, err
		}
		if a.wantsJSON() {
			a.stdout.writeEvent(next)
		} else {
			shown.show(next)
		}
		if next.GetResult() != nil {
			return next.GetResult(), nil
		}
	}
	return nil, errors.New("the orchestrator ended the analysis without a result")
}

func (a *app) endAnalysis(ctx context.Context, result *analysisv1.Result, folder string, apply bool) error {
	done := result.GetOutcome() == transcriptv1.Outcome_OUTCOME_DONE
	if !a.wantsJSON() {
		text := strings.TrimSpace(result.GetAnswer())
		if !done && text != "" {
			text = "[incomplete: " + result.GetReason() + "]\n" + text
		}
		if text = strings.TrimLeft(text+"\n\n"+result.GetDiff(), "\n"); text != "" {
			a.stdout.say(text)
		}
		a.stderr.sayf("%s after %s and %s: %s", display.Enum(result.GetOutcome()),
			display.Count(result.GetCells(), "cell"), display.Count(result.GetSubCalls(), "sub-call"), display.Bill(result.GetTotals()))
	}
	switch {
	case result.GetDiff() != "" && apply && done:
		return a.applyProposal(ctx, result.GetSessionId(), folder, result.GetDiff())
	case result.GetDiff() != "" && apply:
		a.stderr.say("the diff was not applied, because the analysis did not finish")
	case result.GetDiff() != "":
		a.stderr.say("the diff was not applied; that takes --apply")
	case apply && done:
		a.stderr.say("the answer proposes no diff, so nothing was changed")
	}
	return outcomeError(result)
}

// analysisProgress shows a line for each cell and its result, and counts sub-calls in place.
type analysisProgress struct {
	progress
	subCalls int
	// countedAt is when the count was last written to a log.
	countedAt time.Time
}

func (p *analysisProgress) show(next *analysisv1.AnalyzeResponse) {
	indent := ""
	if next.GetRepl() != "" {
		indent = "  [" + next.GetRepl() + "] "
	}
	width := max(p.out.width()-len(indent)-16, 20)
	switch {
	case next.GetProgress() != nil:
		p.bar(next.GetProgress())
	case next.GetNotice() != "":
		p.line("! " + next.GetNotice())
	case next.GetStarted() != nil:
		p.started(next.GetStarted())
	case next.GetCell() != nil:
		p.line(fmt.Sprintf("%s→ cell %d: %s", indent, next.GetCell().GetNumber(), display.Short(next.GetCell().GetCode(), width)))
	case next.GetCellResult().GetFailed():
		text := next.GetCellResult().GetText()
		p.line(indent + "  ✗ " + display.Short(text[strings.LastIndex(text, "\n")+1:], width))
	case next.GetCellResult() != nil:
		p.line(indent + "  " + display.Short(next.GetCellResult().GetText(), width))
	case next.GetSubCall() != nil:
		p.count(next.GetSubCall())
	case next.GetCompaction() != nil:
		p.line(indent + "◆ " + display.Compaction(next.GetCompaction()))
	}
}

func (p *analysisProgress) started(started *analysisv1.Started) {
	facts := []string{"session " + started.GetSessionId(), started.GetModel().GetName()}
	if worker := started.GetWorkerModel().GetName(); worker != started.GetModel().GetName() {
		facts = append(facts, "worker "+worker)
	}
	p.line(strings.Join(append(facts, started.GetImage()), " · "))
	pack := started.GetPack()
	p.line(fmt.Sprintf("packed %s, about %s tokens, in %v (%s read anew)", display.Count(pack.GetFiles(), "file"),
		display.Number(pack.GetTokens()), pack.GetTook().AsDuration().Round(10*time.Millisecond), display.Number(pack.GetRefreshed())))
	if pack.GetSkippedBinary()+pack.GetSkippedLarge()+pack.GetSkippedOther() > 0 {
		p.line(fmt.Sprintf("skipped %d binary, %d over 1 MiB, %d linked or unreadable", pack.GetSkippedBinary(), pack.GetSkippedLarge(), pack.GetSkippedOther()))
	}
}

func (p *analysisProgress) count(call *analysisv1.SubCall) {
	const logEvery = 2 * time.Second
	p.subCalls++
	text := fmt.Sprintf("  %s; so far %s", display.Count(p.subCalls, "sub-call"), display.Bill(call.GetTotals()))
	if p.out.isTerminal {
		fmt.Fprintf(p.out, "\r%-*.*s", p.out.width()-1, p.out.width()-1, text)
		p.midLine = true
	} else if time.Since(p.countedAt) >= logEvery {
		p.countedAt = time.Now()
		p.line(text)
	}
}
