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
)

const (
	// Only the start of a sub-prompt is kept: the rest is mostly the workspace again.
	keptPromptBytes = 500
	shownBytes      = 200
	maxTraceBytes   = 4 << 20
)

// serve answers a cell's sub-call. It runs beside others of the same cell.
func (s *solver) serve(ctx context.Context, call repl.Call) (reply string, err error) {
	if err := s.ledger.admit(); err != nil {
		return "", err
	}
	prompt := transcript.Clean(call.Prompt)
	if call.Recursive && s.level < s.settings.GetDepth() {
		reply, err = s.recurse(ctx, prompt, call.Context)
	} else if call.Context != "" {
		reply, err = s.query(ctx, prompt+"\n\n<context>\n"+transcript.Clean(call.Context)+"\n</context>")
	} else {
		reply, err = s.query(ctx, prompt)
	}

	event := &analysisv1.SubCall{Prompt: transcript.Head(prompt, shownBytes), Reply: transcript.Head(reply, shownBytes), Totals: s.bill()}
	if err != nil {
		err = errors.New(transcript.Clean(rpc.Message(err)))
		event.Error = err.Error()
	}
	s.trace.add(fmt.Sprintf("sub-call %d, of %d bytes", s.subCalls.Add(1), len(prompt)),
		transcript.Head(prompt, keptPromptBytes)+"\n→ "+cmp.Or(reply, "Error: "+event.GetError()))
	s.publish(&Event{Repl: s.name, Event: &analysisv1.AnalyzeResponse_SubCall{SubCall: event}})
	return reply, err
}

// query is one plain request to the worker model.
func (s *solver) query(ctx context.Context, prompt string) (string, error) {
	if chars, most := utf8.RuneCountInString(prompt), int(s.settings.GetSubpromptChars()); chars > most {
		return "", fmt.Errorf("the prompt has %d characters, and the limit is %d; split it", chars, most)
	}
	messages := []*transcriptv1.Message{{Role: transcriptv1.Role_ROLE_USER, Text: prompt}}
	s.measure(ctx, messages...)
	size := transcript.Size(&transcriptv1.Context{Settings: &transcriptv1.Settings{Model: s.worker.Model}, Messages: messages})
	window := s.worker.GetContextWindow()
	if most := window - window/8; size > most {
		return "", fmt.Errorf("the prompt has %d tokens, and the worker model takes %d; split it", size, most)
	}
	reply, err := s.worker.ask(ctx, llm.Request{Messages: messages, MaxOutput: transcript.OutputRoom(window, size)}, size, false)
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
	child := &solver{run: s.run, model: s.worker, name: name, level: s.level + 1, given: given}
	defer child.close()
	if err := child.open(ctx, question); err != nil {
		return "", err
	}
	err := child.solve(ctx, ctx)
	answer := written(&analysisv1.Result{Answer: child.best(), Diff: child.answer.Diff})
	if _, limited := errors.AsType[limit](err); limited && answer != "" {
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

// attachTo moves the trace into the full text of the cell's result, which is stored but not sent.
func (t *trace) attachTo(result *transcriptv1.Message) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.omitted > 0 {
		fmt.Fprintf(&t.text, "\n\n── %d more entries were not kept", t.omitted)
	}
	if t.text.Len() > 0 {
		result.FullText = transcript.Readable(result) + t.text.String()
	}
	t.text.Reset()
	t.omitted = 0
}
