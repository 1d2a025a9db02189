package analysis

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/longhaul/longhaul/internal/llm"
	"github.com/longhaul/longhaul/internal/rpc"
	"github.com/longhaul/longhaul/internal/transcript"
	analysisv1 "github.com/longhaul/longhaul/proto/longhaul/analysis/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/orchestrator/internal/analysis/repl"
	"github.com/longhaul/longhaul/services/orchestrator/internal/history"
	"github.com/longhaul/longhaul/services/orchestrator/internal/outcome"
)

const (
	// Only the start of a sub-prompt is kept: the rest is mostly the workspace again.
	keptPromptBytes = 500
	shownBytes      = 200
	maxTraceBytes   = 4 << 20
)

// serve answers a cell's sub-call. It runs beside others of the same cell.
func (s *solver) serve(ctx context.Context, call repl.Call) (reply string, err error) {
	a := s.analysis
	if s.concluding != nil {
		return "", s.concluding
	}
	if err := a.limits.admit(); err != nil {
		return "", err
	}
	prompt := transcript.Clean(call.Prompt)
	switch {
	case call.Recursive && s.level < a.settings.GetDepth():
		reply, err = s.recurse(ctx, prompt, call.Context)
	case call.Context != "":
		reply, err = a.query(ctx, prompt+"\n\n<context>\n"+transcript.Clean(call.Context)+"\n</context>")
	default:
		reply, err = a.query(ctx, prompt)
	}
	a.limits.observe(err)
	a.storeCharges(ctx)

	event := &analysisv1.SubCall{Prompt: transcript.Head(prompt, shownBytes), Reply: transcript.Head(reply, shownBytes), Totals: a.caller.Bill.Totals()}
	if err != nil {
		err = errors.New(transcript.Clean(rpc.Message(err)))
		event.Error = err.Error()
	}
	a.trace.add(fmt.Sprintf("sub-call %d, of %d bytes", a.subCalls.Add(1), len(prompt)),
		transcript.Head(prompt, keptPromptBytes)+"\n→ "+cmp.Or(reply, "Error: "+event.GetError()))
	a.publish(&Event{Repl: s.name, Event: &analysisv1.AnalyzeResponse_SubCall{SubCall: event}})
	return reply, err
}

// query is one plain request to the worker model.
func (a *analysis) query(ctx context.Context, prompt string) (string, error) {
	if chars, most := utf8.RuneCountInString(prompt), int(a.settings.GetSubpromptChars()); chars > most {
		return "", fmt.Errorf("the prompt has %d characters, and the limit is %d; split it", chars, most)
	}
	request, worker := a.request(false), a.settings.GetWorkerModel()
	request.Messages = []*transcriptv1.Message{{Role: transcriptv1.Role_ROLE_USER, Text: prompt}}
	a.root.history.Measure(ctx, request.Messages...)
	size, window := transcript.Size(&transcriptv1.Context{Settings: &transcriptv1.Settings{Model: worker}, Messages: request.Messages}), worker.GetContextWindow()
	if most := window - window/8; size > most {
		return "", fmt.Errorf("the prompt has %d tokens, and the worker model takes %d; split it", size, most)
	}
	request.MaxOutput = min(request.MaxOutput, transcript.OutputRoom(window, size))
	reply, err := a.caller.Ask(ctx, worker, request, nil, nil)
	if counted := reply.Message.GetUsage().GetInputTokens(); counted > 0 && counted < size/2 {
		a.caller.Events.Warn("the server counts far fewer tokens than the sub-calls have; if it cuts prompts, the answer misses material: raise its context length, or lower the window")
	}
	switch text := reply.Message.GetText(); {
	case err != nil:
		return "", err
	case reply.Finish == llm.FinishOther:
		return "", fmt.Errorf("the reply ended with %s", reply.Reason)
	case strings.TrimSpace(text) == "":
		return "", errors.New("the reply was empty")
	case reply.Finish == llm.FinishLength:
		return text + "\n[cut off by the output limit]", nil
	default:
		return text, nil
	}
}

// recurse has a child with a REPL of its own answer a question.
func (s *solver) recurse(ctx context.Context, question, given string) (string, error) {
	name := strings.TrimPrefix(fmt.Sprintf("%s.%d", s.name, s.children.Add(1)), ".")
	child := s.analysis.newSolver(history.InMemory(), name, s.level+1, given)
	defer child.close()
	if _, err := child.open(ctx, question); err != nil {
		return "", err
	}
	err := child.solve(ctx, 0)
	answer := written(&analysisv1.Result{Answer: child.best(), Diff: child.answer.Diff})
	if outcome.IsLimit(err) && answer != "" {
		return fmt.Sprintf("[incomplete: %v]\n%s", err, answer), nil
	} else if err != nil {
		return "", err
	}
	return answer, nil
}

// trace gathers what happens during one of the root's cells: its sub-calls, and the cells of children.
type trace struct {
	mu      sync.Mutex
	text    strings.Builder
	omitted int
}

func (t *trace) add(heading, body string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.text.Len()+len(body) > maxTraceBytes {
		t.omitted++
		return
	}
	fmt.Fprintf(&t.text, "\n\n── %s\n%s", heading, transcript.Clean(body))
}

// take empties the trace.
func (t *trace) take() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.omitted > 0 {
		fmt.Fprintf(&t.text, "\n\n── %d more entries were not kept", t.omitted)
	}
	text := t.text.String()
	t.text, t.omitted = strings.Builder{}, 0
	return text
}
