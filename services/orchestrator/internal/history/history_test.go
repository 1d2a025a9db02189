package history

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/longhaul/longhaul/internal/llm/llmtest"
	"github.com/longhaul/longhaul/internal/rpc/rpctest"
	"github.com/longhaul/longhaul/internal/transcript"
	compactorv1 "github.com/longhaul/longhaul/proto/longhaul/compactor/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/compactor"
	"github.com/longhaul/longhaul/services/orchestrator/internal/billing"
	"github.com/longhaul/longhaul/services/orchestrator/internal/events"
)

const summary = "## Goal\nPort the parser.\n\n## Progress\nThe first parts are ported, and their tests pass.\n\n## Next steps\nPort the remaining parts."

func newHistory(t *testing.T, summaries ...llmtest.Reply) *History {
	t.Helper()
	t.Parallel()
	model := llmtest.Serve(t, llmtest.Options{Window: 16000}, llmtest.InOrder(summaries...))
	conn := rpctest.Serve(t, func(ctx context.Context, listener net.Listener) error {
		return compactor.Serve(ctx, listener, compactor.Config{})
	})
	h := New(InMemory(), Config{
		Compactor: compactorv1.NewCompactorServiceClient(conn), SummaryPatience: time.Minute, Bill: &billing.Bill{}, Events: &events.Sink{Publish: func(*events.Event) {}},
	})
	t.Cleanup(h.cancelPending)
	settings := &transcriptv1.Settings{Model: model.Model(transcriptv1.Api_API_CHAT)}
	if err := errors.Join(h.Configure(t.Context(), settings), h.Add(t.Context(), &transcriptv1.Message{Role: transcriptv1.Role_ROLE_USER, Text: "Port the parser."})); err != nil {
		t.Fatal(err)
	}
	return h
}

// growTo adds small steps, and then makes room.
func growTo(t *testing.T, h *History, size int32) {
	t.Helper()
	for h.Size() < size {
		call := &transcriptv1.ToolCall{Id: fmt.Sprint("c", h.Next()), Name: "bash", Arguments: "{}"}
		reply := &transcriptv1.Message{Role: transcriptv1.Role_ROLE_ASSISTANT, ToolCalls: []*transcriptv1.ToolCall{call}}
		if err := h.Add(t.Context(), reply, transcript.Result(call, transcriptv1.ToolStatus_TOOL_STATUS_OK, strings.Repeat("and so it goes ", 40))); err != nil {
			t.Fatal(err)
		}
	}
	if err := h.MakeRoom(t.Context()); err != nil {
		t.Fatal(err)
	}
}

func TestASummaryStartsEarlyAndIsSwappedInAtTheThreshold(t *testing.T) {
	h := newHistory(t, llmtest.Reply{Text: summary})
	if growTo(t, h, h.Budget.GetStart()-500); h.pending != nil {
		t.Fatal("a summary was begun before the start")
	}
	if growTo(t, h, h.Budget.GetStart()); h.pending == nil {
		t.Fatal("no summary was begun at the start")
	}
	<-h.pending.done
	if growTo(t, h, 0); h.Context.GetCompaction() != nil {
		t.Fatal("the summary was swapped in before the threshold")
	}
	if growTo(t, h, h.Budget.GetThreshold()); h.Context.GetCompaction().GetStrategy() != transcriptv1.Strategy_STRATEGY_SUMMARY {
		t.Fatalf("at the threshold, the compaction is %v", h.Context.GetCompaction())
	}
}

func TestASummaryThatNeverComesCostsLessEachTime(t *testing.T) {
	h := newHistory(t, llmtest.Reply{Hang: true})
	h.SummaryPatience, h.seen.slowest = 800*time.Millisecond, time.Nanosecond
	h.patience = newPatience(h.SummaryPatience)
	for _, waited := range []time.Duration{800 * time.Millisecond, 200 * time.Millisecond} {
		if h.patience.silent != waited {
			t.Fatalf("work would wait for %v, want %v", h.patience.silent, waited)
		}
		if growTo(t, h, h.Budget.GetLimit()+1); h.Size() > h.Budget.GetLimit() {
			t.Fatalf("the context has %d tokens", h.Size())
		}
	}
}

func TestImagesPastTheLimitOfARequestAreLeftOut(t *testing.T) {
	data := make([]byte, 3<<20)
	var messages []*transcriptv1.Message
	for range 30 {
		messages = append(messages, &transcriptv1.Message{Images: []*transcriptv1.Image{{Data: data}}})
	}
	sent := &transcriptv1.Context{Messages: messages}
	if dropOldImages(sent); proto.Size(sent) > maxImageBytes+1000 || sent.GetMessages()[29].GetImages()[0].GetData() == nil {
		t.Errorf("the request has %d bytes, or lacks the newest image", proto.Size(sent))
	}
	if messages[0].GetImages()[0].GetData() == nil {
		t.Error("the history's own image was changed")
	}
}

func TestASlowModelIsAskedAgainForItsSummary(t *testing.T) {
	const summary = "## Goal\nPort the parser.\n\n## Progress\nThe first parts are ported, and their tests pass.\n\n## Next steps\nPort the remaining parts."
	h := newHistory(t, llmtest.Reply{Text: "OK.", Delay: 50 * time.Millisecond}, llmtest.Reply{Text: summary, Delay: 200 * time.Millisecond})
	h.patience.failing = time.Nanosecond
	growTo(t, h, h.Budget.GetLimit()+1)
	if stored := h.Context.GetCompaction(); stored.GetCheckpoint().GetSummary() != summary {
		t.Errorf("the summary was given up: %q", stored.GetFallbacks())
	}
}
