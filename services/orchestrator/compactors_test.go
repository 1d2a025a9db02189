package orchestrator_test

import (
	"context"
	"net"
	"testing"

	"google.golang.org/grpc"

	"github.com/longhaul/longhaul/internal/llm/llmtest"
	"github.com/longhaul/longhaul/internal/rpc"
	"github.com/longhaul/longhaul/internal/rpc/rpctest"
	compactorv1 "github.com/longhaul/longhaul/proto/longhaul/compactor/v1"
	storev1 "github.com/longhaul/longhaul/proto/longhaul/store/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/compactor"
	"github.com/longhaul/longhaul/services/orchestrator/internal/billing"
	"github.com/longhaul/longhaul/services/orchestrator/internal/events"
	"github.com/longhaul/longhaul/services/orchestrator/internal/history"
	"github.com/longhaul/longhaul/services/store"
)

// spoiler is the real compactor, except that its answers are changed on their way back.
type spoiler struct {
	compactorv1.UnimplementedCompactorServiceServer
	real  compactorv1.CompactorServiceClient
	spoil func(*transcriptv1.Compaction)
}

func (s spoiler) Measure(ctx context.Context, request *compactorv1.MeasureRequest) (*compactorv1.MeasureResponse, error) {
	return s.real.Measure(ctx, request)
}

func (s spoiler) GetBudget(ctx context.Context, request *compactorv1.GetBudgetRequest) (*compactorv1.GetBudgetResponse, error) {
	return s.real.GetBudget(ctx, request)
}

func (s spoiler) Compact(request *compactorv1.CompactRequest, out compactorv1.CompactorService_CompactServer) error {
	in, err := s.real.Compact(out.Context(), request)
	if err != nil {
		return err
	}
	for response, err := range rpc.Each(in) {
		if result := response.GetCompaction(); result != nil {
			s.spoil(result)
		}
		if err == nil {
			err = out.Send(response)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (w *world) spoilCompactions(spoil func(*transcriptv1.Compaction)) {
	conn := rpctest.Serve(w.t, func(ctx context.Context, listener net.Listener) error {
		return compactor.Serve(ctx, listener, compactor.Config{})
	})
	w.config.CompactorAddr = rpctest.Listen(w.t, func(ctx context.Context, listener net.Listener) error {
		return rpc.Serve(ctx, listener, func(registrar grpc.ServiceRegistrar) {
			compactorv1.RegisterCompactorServiceServer(registrar, spoiler{real: compactorv1.NewCompactorServiceClient(conn), spoil: spoil})
		})
	})
	w.restart()
}

func TestABadCompactionIsNeverStored(t *testing.T) {
	t.Parallel()
	for problem, spoil := range map[string]func(*transcriptv1.Compaction){
		"no open call": func(c *transcriptv1.Compaction) { c.Kept = c.GetKept()[len(c.GetKept())-1:] },
		"open request": func(c *transcriptv1.Compaction) { c.Rendered.Text = "Nothing happened." },
		"limit":        func(c *transcriptv1.Compaction) { c.Rendered.Tokens = 1 << 30 },
	} {
		t.Run(problem, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, llmtest.Options{Window: 16000}, working(25, 800, summarizing()))
			w.spoilCompactions(spoil)
			c := w.open()
			contains(t, c.turn(task, failed).GetReason(), "refused", problem)
			equal(t, "compactions", len(c.all("compaction")), 0)
			c.leave()

			w.config.CompactorAddr = ""
			w.restart()
			equal(t, "answer with a sound compactor", w.open(c.id).resume().ends(done).GetAnswer(), "finished")
		})
	}
}

func TestASessionRecoversFromAStoredBadCompaction(t *testing.T) {
	t.Parallel()
	w := newWorld(t, llmtest.Options{}, working(3, 10, nil))
	folder := t.TempDir()
	w.config.StoreAddr = rpctest.Listen(t, func(ctx context.Context, listener net.Listener) error {
		return store.Serve(ctx, listener, store.Config{DataDir: folder})
	})
	w.restart()
	w.options.MaxSteps = new(int32(2))
	c := w.open()
	c.turn(task, incomplete)
	c.leave()

	conn, err := rpc.Access{}.Dial(w.config.StoreAddr)
	check(t, err)
	defer conn.Close()
	log, err := history.Open(t.Context(), storev1.NewStoreServiceClient(conn), c.id, "")
	check(t, err)
	lastResult := c.all("tool_result")[1].GetRecord()
	bad := &transcriptv1.Compaction{SeenThrough: lastResult, Kept: []*transcriptv1.Kept{{Number: lastResult}}}
	h := history.New(log, history.Config{Bill: &billing.Bill{}, Events: &events.Sink{Publish: func(*event) {}}})
	check(t, h.Append(t.Context(), &storev1.AppendRequest{Records: []*transcriptv1.Record{{Kind: &transcriptv1.Record_Compaction{Compaction: bad}}}}, ""))
	log.Close()
	eventually(t, "the lease to end", func() bool { return !w.session(c.id).GetSession().GetInUse() })

	c = w.open(c.id)
	contains(t, c.notices(), "unsound")
	equal(t, "answer", c.resume().ends(done).GetAnswer(), "finished")
	equal(t, "the task is in view", w.lastStep().Contains(task), true)
}
