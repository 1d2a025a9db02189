package analysis

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"unicode/utf8"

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

func (s *solver) python() tools.Tool { return s.pythonWith(s.serve) }

func (s *solver) pythonWith(serve server) tools.Tool {
	type arguments struct {
		Code string `json:"code"`
	}
	return tools.Define("python", "Run a cell in the persistent Python REPL.",
		`{"type":"object","properties":{"code":{"type":"string"}},"required":["code"]}`,
		func(ctx context.Context, _ tools.Call, args arguments) (tools.Result, error) {
			return s.runCell(ctx, transcript.Clean(args.Code), serve)
		})
}

func (s *solver) startREPL(ctx context.Context) (err error) {
	setup := repl.Setup{Concurrency: s.settings.GetConcurrency(), PromptChars: s.settings.GetSubpromptChars(), Context: s.given}
	s.repl, err = repl.Start(ctx, s.box, setup)
	return err
}

func (s *solver) close() {
	if s.repl != nil {
		s.repl.Close()
	}
}

func (s *solver) runCell(ctx context.Context, code string, serve server) (tools.Result, error) {
	if s.repl == nil {
		if err := s.startREPL(ctx); err != nil {
			return tools.Result{}, err
		}
	}
	s.cell++
	s.cells.Add(1)
	s.publish(&Event{Repl: s.name, Event: &analysisv1.AnalyzeResponse_Cell{Cell: &analysisv1.Cell{Number: s.cell, Code: code}}})
	var calls tally
	done := s.repl.Run(ctx, repl.Cell{Code: code, Timeout: s.settings.GetCellTimeout().AsDuration(), Stop: s.stop, Serve: calls.counting(serve)})
	if done.Lost != nil {
		s.repl = nil
	}
	if ctx.Err() != nil && done.Lost != nil {
		return tools.Result{}, ctx.Err()
	}

	result := tools.Result{Text: transcript.Clean(s.report(done, &calls)), Failed: done.Error != "" || done.TimedOut || done.Lost != nil}
	s.variables = done.Variables
	// A new REPL's empty answer does not replace that of a lost one.
	if answer := done.Answer; answer != nil && answer.Content+answer.Diff != "" {
		s.answer = repl.Answer{Content: transcript.Clean(answer.Content), Diff: transcript.Clean(answer.Diff), Ready: answer.Ready}
	}
	if !s.isRoot() {
		s.trace.add(fmt.Sprintf("cell %d of child %s", s.cell, s.name), code+"\n→ "+result.Text)
	} else if isLong(done.Output) {
		s.trace.add("the whole output", done.Output)
	}
	s.publish(&Event{Repl: s.name, Event: &analysisv1.AnalyzeResponse_CellResult{CellResult: &analysisv1.CellResult{Text: result.Text, Failed: result.Failed}}})
	return result, nil
}

func isLong(output string) bool {
	// The line end that print adds does not count.
	return utf8.RuneCountInString(strings.TrimSuffix(output, "\n")) > maxOutputChars
}

// report is what the model is told of a cell.
func (s *solver) report(done repl.Done, calls *tally) string {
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
		why = fmt.Sprintf("The cell was stopped after %v. ", s.settings.GetCellTimeout().AsDuration())
	}
	switch {
	case done.Lost != nil:
		lost := strings.Join(append([]string{"answer"}, s.variables...), ", ")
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
