package analysis

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/bluekeyes/go-gitdiff/gitdiff"

	"github.com/longhaul/longhaul/internal/transcript"
	analysisv1 "github.com/longhaul/longhaul/proto/longhaul/analysis/v1"
	"github.com/longhaul/longhaul/services/orchestrator/internal/analysis/repl"
	"github.com/longhaul/longhaul/services/orchestrator/internal/tools"
)

const (
	// Output of more than maxOutputChars is cut to previewChars.
	maxOutputChars, previewChars = 800, 200
	maxTracebackBytes            = 1500
)

type server = func(context.Context, repl.Call) (string, error)

// python is a solver's REPL, as a tool.
type python struct {
	solver *solver
	// given is the JSON of a child's context; empty for the workspace.
	given string
	// running is nil after the REPL was lost.
	running   interpreter
	cells     int32
	variables []string
}

func (p *python) tool() tools.Tool {
	type arguments struct {
		Code string `json:"code"`
	}
	return tools.Define("python", "Run a cell in the persistent Python REPL.",
		`{"type":"object","properties":{"code":{"type":"string"}},"required":["code"]}`,
		func(ctx context.Context, _ tools.Call, args arguments) (tools.Result, error) {
			return p.run(ctx, transcript.Clean(args.Code))
		})
}

func (p *python) start(ctx context.Context) (ready repl.Ready, err error) {
	p.running, ready, err = p.solver.analysis.start(ctx, p.given)
	return ready, err
}

func (p *python) close() {
	if p.running != nil {
		p.running.Close()
	}
}

func (p *python) run(ctx context.Context, code string) (tools.Result, error) {
	s, a := p.solver, p.solver.analysis
	if p.running == nil {
		if _, err := p.start(ctx); err != nil {
			return tools.Result{}, err
		}
	}
	p.cells++
	a.cells.Add(1)
	a.publish(&Event{Repl: s.name, Event: &analysisv1.AnalyzeResponse_Cell{Cell: &analysisv1.Cell{Number: p.cells, Code: code}}})
	var calls tally
	timeout := a.settings.GetCellTimeout().AsDuration()
	done := p.running.Run(ctx, repl.Cell{Code: code, Timeout: timeout, Serve: calls.counting(s.serve)})
	if done.Lost != nil {
		p.running = nil
	}

	result := tools.Result{Text: transcript.Clean(p.report(done, &calls, timeout)), Failed: done.Error != "" || done.TimedOut || done.Lost != nil}
	p.variables = done.Variables
	// A new REPL's empty answer does not replace that of a lost one.
	if answer := done.Answer; answer != nil && answer.Content+answer.Diff != "" {
		s.answer = repl.Answer{Content: transcript.Clean(answer.Content), Diff: transcript.Clean(answer.Diff), Ready: answer.Ready}
	}
	if err := checkDiff(s.answer.Diff); err != nil && s.answer.Ready {
		s.answer.Ready, result.Failed, result.Text = false, true, tools.WithLine(result.Text, fmt.Sprintf(badDiff, err))
	}
	if !s.isRoot() {
		a.trace.add(fmt.Sprintf("cell %d of child %s", p.cells, s.name), code+"\n→ "+result.Text)
	} else {
		if isLong(done.Output) {
			a.trace.add("the whole output", done.Output)
		}
		result.Details = a.trace.take()
	}
	a.publish(&Event{Repl: s.name, Event: &analysisv1.AnalyzeResponse_CellResult{CellResult: &analysisv1.CellResult{Text: result.Text, Failed: result.Failed}}})
	return result, nil
}

// checkDiff lets an empty diff pass. The parser skips all that it does not know, such as a patch in another format.
func checkDiff(diff string) error {
	files, _, err := gitdiff.Parse(strings.NewReader(diff + "\n"))
	if err == nil && len(files) == 0 && strings.TrimSpace(diff) != "" {
		return errors.New("it is no unified diff, with ---, +++ and @@ lines")
	}
	return err
}

func isLong(output string) bool {
	// The line end that print adds does not count.
	return utf8.RuneCountInString(strings.TrimSuffix(output, "\n")) > maxOutputChars
}

// report is what the model is told of a cell.
func (p *python) report(done repl.Done, calls *tally, timeout time.Duration) string {
	var lines []string
	switch {
	case isLong(done.Output):
		lines = append(lines, fmt.Sprintf("%.*s", previewChars, done.Output),
			fmt.Sprintf("[… %d characters in all. Print less, or have llm_query read it. %s]",
				int64(utf8.RuneCountInString(done.Output))+done.Dropped, variableList(done.Variables)))
	case done.Output != "":
		lines = append(lines, strings.TrimSuffix(done.Output, "\n"))
	}
	if calls.failed > 0 {
		lines = append(lines, fmt.Sprintf("[%d of %d sub-calls failed; the last: %s]", calls.failed, calls.made, transcript.Line(calls.last.Error(), 300)))
	}
	if traceback := strings.TrimSpace(done.Error); len(traceback) > maxTracebackBytes {
		lines = append(lines, transcript.Head(traceback, maxTracebackBytes/2), "[…]", transcript.Tail(traceback, maxTracebackBytes/2))
	} else if traceback != "" {
		lines = append(lines, traceback)
	}
	why := ""
	if done.TimedOut {
		why = fmt.Sprintf("The cell was stopped after %v. ", timeout)
	}
	switch {
	case done.Lost != nil:
		lost := strings.Join(append([]string{"answer"}, p.variables...), ", ")
		lines = append(lines, fmt.Sprintf("[%sThe REPL ended: %v. The next cell gets a new one, with context and the helpers. Lost: all imports, and %s.]", why, done.Lost, lost))
	case done.TimedOut:
		lines = append(lines, "["+why+"Nothing was lost: the variables are as it left them.]")
	case len(lines) == 0:
		return "[no output]"
	}
	return strings.Join(lines, "\n")
}

func variableList(names []string) string {
	if len(names) == 0 {
		return "There are no variables yet."
	}
	return "Variables: " + transcript.Line(strings.Join(names, ", "), 1000)
}

// tally counts a cell's sub-calls, since its code may swallow their failures.
type tally struct {
	mu           sync.Mutex
	made, failed int
	last         error
}

func (t *tally) counting(serve server) server {
	return func(ctx context.Context, call repl.Call) (string, error) {
		reply, err := serve(ctx, call)
		if err != nil && ctx.Err() != nil {
			err = errors.New("the cell was stopped")
		}
		t.mu.Lock()
		defer t.mu.Unlock()
		if t.made++; err != nil {
			t.failed, t.last = t.failed+1, err
		}
		return reply, err
	}
}
