package orchestrator_test

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/longhaul/longhaul/internal/llm/llmtest"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
)

// forgetWatcher is a sandbox service without clones, which notes what it is asked to free.
type forgetWatcher struct {
	sandboxv1.UnimplementedWorkspaceServiceServer
	world *world

	mu    sync.Mutex
	calls []string
}

func (f *forgetWatcher) note(call string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.calls = append(f.calls, call)
}

func (f *forgetWatcher) take() string {
	f.mu.Lock()
	defer f.mu.Unlock()
	calls := strings.Join(f.calls, "; ")
	f.calls = nil
	return calls
}

func (f *forgetWatcher) Forget(ctx context.Context, request *sandboxv1.ForgetRequest) (*sandboxv1.ForgetResponse, error) {
	found, _ := f.world.GetSession(ctx, &orchestratorv1.GetSessionRequest{SessionId: request.GetSessionId()})
	f.note(fmt.Sprintf("forget stored=%t held=%t deferred=%t", found != nil, found.GetSession().GetInUse(), request.GetDeferCollection()))
	return &sandboxv1.ForgetResponse{}, nil
}

func (f *forgetWatcher) CollectGarbage(context.Context, *sandboxv1.CollectGarbageRequest) (*sandboxv1.CollectGarbageResponse, error) {
	f.note("collect")
	return &sandboxv1.CollectGarbageResponse{}, nil
}

func TestPruneFreesFilesBeforeLogsAndCollectsOnce(t *testing.T) {
	t.Parallel()
	w := newWorld(t, llmtest.Options{}, func(llmtest.Request) reply { return reply{Text: "ok"} })
	// A socket's name must be short, which the test's own folder is not.
	folder, err := os.MkdirTemp("", "longhaul-")
	check(t, err)
	t.Cleanup(func() { os.RemoveAll(folder) })
	listener, err := net.Listen("unix", filepath.Join(folder, "sock"))
	check(t, err)
	watcher, server := &forgetWatcher{world: w}, grpc.NewServer()
	sandboxv1.RegisterWorkspaceServiceServer(server, watcher)
	w.config.SandboxAddr = "unix:" + listener.Addr().String()
	w.restart()
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	for range 2 {
		c := w.open()
		c.turn("go", done)
		c.leave()
	}

	const forget = "forget stored=true held=true deferred=true; "
	for _, want := range []string{forget + forget + "collect", "collect"} {
		_, err := w.PruneSessions(t.Context(), &orchestratorv1.PruneSessionsRequest{OlderThan: durationpb.New(0)})
		check(t, err)
		equal(t, "calls", watcher.take(), want)
	}
}
