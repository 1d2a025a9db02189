// Package sandboxtest holds what the tests of the sandbox service share.
package sandboxtest

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/longhaul/longhaul/internal/rpc"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
)

// patience bounds every wait. It is long because a busy engine is slow.
const patience = time.Minute

// Client calls a sandbox service.
type Client struct {
	sandboxv1.SandboxServiceClient
	// Conn, where it is set, reaches the workspace and clone services too.
	Conn grpc.ClientConnInterface
}

// Prepare returns the image, and the progress that came before it.
func (c Client) Prepare(t testing.TB, spec *sandboxv1.Spec) (image string, progress []*sandboxv1.Progress, err error) {
	stream, err := c.SandboxServiceClient.Prepare(t.Context(), &sandboxv1.PrepareRequest{Spec: spec})
	if err != nil {
		return "", nil, err
	}
	for message, err := range rpc.Each(stream) {
		if err != nil {
			return "", progress, err
		}
		if image = message.GetImage(); image == "" {
			progress = append(progress, message.GetProgress())
		}
	}
	return image, progress, nil
}

// Upload uploads a workspace with these files, by their paths, and returns its ID.
func (c Client) Upload(t testing.TB, files map[string]string) string {
	t.Helper()
	var archive bytes.Buffer
	writer := tar.NewWriter(&archive)
	for name, text := range files {
		_ = writer.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: int64(len(text))})
		_, _ = writer.Write([]byte(text))
	}
	_ = writer.Close()
	stream, err := sandboxv1.NewWorkspaceServiceClient(c.Conn).Upload(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	_ = stream.Send(&sandboxv1.UploadRequest{Chunk: archive.Bytes()})
	uploaded, err := stream.CloseAndRecv()
	if err != nil {
		t.Fatal(err)
	}
	return uploaded.GetUpload()
}

// Sandbox is a started sandbox. It is stopped when its test ends.
type Sandbox struct {
	Client
	ID string
	// Cancel drops the stream that keeps it alive.
	Cancel context.CancelFunc
	stream rpc.Receiver[sandboxv1.StartResponse]
}

// TryStart starts a sandbox for a new session.
func (c Client) TryStart(t testing.TB, spec *sandboxv1.Spec) (*Sandbox, error) {
	return c.TryRequest(t, &sandboxv1.StartRequest{SessionId: rand.Text(), Spec: spec})
}

// TryRequest starts any sandbox.
func (c Client) TryRequest(t testing.TB, request *sandboxv1.StartRequest) (*Sandbox, error) {
	ctx, cancel := context.WithCancel(context.Background())
	t.Cleanup(cancel)
	stream, err := c.SandboxServiceClient.Start(ctx, request)
	if err != nil {
		return nil, err
	}
	ready, err := stream.Recv()
	if err != nil {
		return nil, err
	}
	t.Cleanup(func() { _, _ = c.Stop(ctx, &sandboxv1.StopRequest{SandboxId: ready.GetSandboxId()}) })
	return &Sandbox{Client: c, ID: ready.GetSandboxId(), Cancel: cancel, stream: stream}, nil
}

// Start is TryStart for a spec that must work.
func (c Client) Start(t testing.TB, spec *sandboxv1.Spec) *Sandbox {
	t.Helper()
	sandbox, err := c.TryStart(t, spec)
	if err != nil {
		t.Fatalf("Start: %v", err)
	}
	return sandbox
}

// Wait returns how the sandbox's stream ended.
func (s *Sandbox) Wait() error {
	defer time.AfterFunc(patience, s.Cancel).Stop()
	for _, err := range rpc.Each(s.stream) {
		if err != nil {
			return err
		}
	}
	return nil
}

// ExpectRefused waits for the next hosts that the sandbox's stream names.
func (s *Sandbox) ExpectRefused(t testing.TB, hosts ...string) {
	t.Helper()
	defer time.AfterFunc(patience, s.Cancel).Stop()
	for _, want := range hosts {
		if message, err := s.stream.Recv(); message.GetRefusedHost() != want {
			t.Fatalf("the next refused host is %q (%v), want %q", message.GetRefusedHost(), err, want)
		}
	}
}

// Result is all that Exec sent.
type Result struct {
	Output   string
	Skipped  int64
	Code     int32
	TimedOut bool
}

// Try runs a command.
func (s *Sandbox) Try(ctx context.Context, command string, timeout time.Duration) (Result, error) {
	stream, err := s.Exec(ctx, &sandboxv1.ExecRequest{SandboxId: s.ID, Command: command, Timeout: durationpb.New(timeout)})
	if err != nil {
		return Result{}, err
	}
	var result Result
	var output strings.Builder
	var exit *sandboxv1.Exit
	for message, err := range rpc.Each(stream) {
		if err != nil {
			return Result{Output: output.String()}, err
		}
		output.Write(message.GetOutput())
		result.Skipped += message.GetSkippedBytes()
		exit = message.GetExit()
	}
	if exit == nil {
		return result, errors.New("the last message was no exit")
	}
	result.Output, result.Code, result.TimedOut = output.String(), exit.GetCode(), exit.GetTimedOut()
	return result, nil
}

// Run runs a command, which may fail.
func (s *Sandbox) Run(t testing.TB, command string) Result {
	t.Helper()
	result, err := s.Try(t.Context(), command, patience)
	if err != nil {
		t.Fatalf("%.200q: %v", command, err)
	}
	return result
}

// Output runs a command that must succeed, and returns its trimmed output.
func (s *Sandbox) Output(t testing.TB, command string) string {
	t.Helper()
	result := s.Run(t, command)
	if result.Code != 0 {
		t.Fatalf("%.200q: exit %d: %.500s", command, result.Code, result.Output)
	}
	return strings.TrimSpace(result.Output)
}

// Expect checks the trimmed output of a command that must succeed.
func (s *Sandbox) Expect(t testing.TB, command, want string) {
	t.Helper()
	if got := s.Output(t, command); got != want {
		t.Errorf("%.200q printed %.500q, want %.500q", command, got, want)
	}
}

// Write calls WriteFile.
func (s *Sandbox) Write(t testing.TB, path, content string) error {
	_, err := s.WriteFile(t.Context(), &sandboxv1.WriteFileRequest{SandboxId: s.ID, Path: path, Content: []byte(content)})
	return err
}

// Read calls ReadFile for a whole file.
func (s *Sandbox) Read(t testing.TB, path string) (string, error) {
	response, err := s.ReadFile(t.Context(), &sandboxv1.ReadFileRequest{SandboxId: s.ID, Path: path})
	return string(response.GetContent()), err
}

// WantError checks an error's code, and that its message is one line with these words in it.
func WantError(t testing.TB, err error, code codes.Code, words ...string) {
	t.Helper()
	if status.Code(err) != code || strings.Contains(rpc.Message(err), "\n") {
		t.Errorf("got %v, want one line with the code %s", err, code)
		return
	}
	for _, word := range words {
		if !strings.Contains(rpc.Message(err), word) {
			t.Errorf("got %v, want it to say %q", err, word)
		}
	}
}

// Eventually waits for something to hold.
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("still waiting until %s", what)
		}
	}
}
