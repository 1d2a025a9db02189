package remote_test

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/longhaul/longhaul/cmd/agentctl/internal/remote"
	"github.com/longhaul/longhaul/internal/rpc"
	"github.com/longhaul/longhaul/internal/stack"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	storev1 "github.com/longhaul/longhaul/proto/longhaul/store/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/store"
)

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(rpc.Message(err), text) || strings.Contains(rpc.Message(err), "rpc error") {
		t.Fatalf("got %v, want an error with %q", err, text)
	}
}

// server is the four services. No sandbox is started, so it needs no engine.
type server struct {
	orchestratorv1.OrchestratorServiceClient
	store storev1.StoreServiceClient
	data  string
}

func start(t *testing.T) server {
	data := t.TempDir()
	services := must(stack.Start(stack.Config{DataDir: data}))
	listener, conn, err := rpc.InMemory()
	check(err)
	var served sync.WaitGroup
	served.Go(func() { check(store.Serve(t.Context(), listener, store.Config{DataDir: data})) })
	t.Cleanup(func() {
		conn.Close()
		served.Wait()
		check(services.Close())
	})
	return server{orchestratorv1.NewOrchestratorServiceClient(services.Conn), storev1.NewStoreServiceClient(conn), data}
}

func (s server) session(spec *sandboxv1.Spec) string {
	stream := must(s.store.CreateSession(context.Background()))
	settings := &transcriptv1.Record_Settings{Settings: &transcriptv1.Settings{Sandbox: spec}}
	check(stream.Send(&storev1.CreateSessionRequest{Records: []*transcriptv1.Record{{Number: 1, Kind: settings}}}))
	return must(stream.CloseAndRecv()).GetSession().GetId()
}

func write(folder, name, content string) {
	check(os.WriteFile(filepath.Join(folder, name), []byte(content), 0o600))
}

func read(folder, name string) string {
	return string(must(os.ReadFile(filepath.Join(folder, name))))
}

func TestChangesComeBackToTheFolderThatWasUploaded(t *testing.T) {
	s, data, folder, elsewhere := start(t), t.TempDir(), t.TempDir(), t.TempDir()
	long := strings.Repeat("more than one message\n", 50_000)
	write(folder, "a", long)
	spec := &sandboxv1.Spec{Workspace: folder}
	must(remote.Upload(t.Context(), s, data, spec))
	uploaded := filepath.Join(s.data, "uploads", spec.GetUpload())
	write(uploaded, "a", read(uploaded, "a")+"changed")
	// What the server says of the folder must not count.
	spec.Workspace = elsewhere
	id := s.session(spec)

	pulled := must(remote.Pull(t.Context(), s, data, id[:6], "", nil))
	if !slices.Equal(pulled.Changed, []string{"a"}) || read(folder, "a") != long+"changed" || len(must(os.ReadDir(elsewhere))) > 0 {
		t.Fatalf("got %+v", pulled)
	}

	otherData := t.TempDir()
	_, err := remote.Pull(t.Context(), s, otherData, id, "", nil)
	wantError(t, err, "--workspace")
	must(remote.Pull(t.Context(), s, otherData, id, elsewhere, nil))
	if read(elsewhere, "a") != long+"changed" {
		t.Fatal("another client got another file")
	}

	check(os.RemoveAll(uploaded))
	_, err = remote.Pull(t.Context(), s, data, id, "", nil)
	wantError(t, err, "does not hold the upload")
}

func TestASessionWithoutAnUploadHasNothingToPull(t *testing.T) {
	s := start(t)
	_, err := remote.Pull(t.Context(), s, t.TempDir(), s.session(&sandboxv1.Spec{Workspace: t.TempDir()}), "", nil)
	wantError(t, err, "nothing to pull")
}

func TestARefusedUploadGivesTheServersReason(t *testing.T) {
	s, folder := start(t), t.TempDir()
	write(s.data, "uploads", "a file in the way")
	write(folder, "a", strings.Repeat("x", 8<<20))
	_, err := remote.Upload(t.Context(), s, t.TempDir(), &sandboxv1.Spec{Workspace: folder})
	wantError(t, err, "not a directory")
}
