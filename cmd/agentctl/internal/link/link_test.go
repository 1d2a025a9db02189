package link

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/longhaul/longhaul/internal/rpc"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

type (
	served = orchestratorv1.OrchestratorService_SessionServer
	// act plays the orchestrator for one stream.
	act func(stream served, open *orchestratorv1.Open) error
)

var errBroken = status.Error(codes.Unavailable, "broken")

// player plays each act once, and then repeats the last.
type player struct {
	orchestratorv1.UnimplementedOrchestratorServiceServer
	acts    []act
	streams atomic.Int32
}

func (p *player) Session(stream served) error {
	first, err := stream.Recv()
	if err != nil {
		return err
	}
	return p.acts[min(int(p.streams.Add(1)), len(p.acts))-1](stream, first.GetOpen())
}

func opened(stream served) {
	session := &transcriptv1.Session{Id: "abc", LastRecord: 4}
	_ = stream.Send(&event{Event: &orchestratorv1.SessionResponse_Opened{Opened: &orchestratorv1.Opened{Session: session}}})
}

// prompted takes the client's prompt, and stores it as record 5.
func prompted(stream served, _ *orchestratorv1.Open) error {
	opened(stream)
	_, _ = stream.Recv()
	_ = stream.Send(&event{Record: 5, Event: &orchestratorv1.SessionResponse_Prompt{Prompt: &transcriptv1.Message{}}})
	return errBroken
}

func end(stream served, answer string) error {
	return stream.Send(&event{Event: &orchestratorv1.SessionResponse_TurnEnd{TurnEnd: &orchestratorv1.TurnEnd{Answer: answer}}})
}

func broken(served, *orchestratorv1.Open) error { return errBroken }

// converse sends a prompt, and lists what comes back. If it is to interrupt, it does so while the stream is broken.
func converse(t *testing.T, client Client, interrupt bool, acts ...act) string {
	t.Helper()
	listener, conn, err := rpc.InMemory()
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	server := grpc.NewServer()
	defer server.Stop()
	orchestratorv1.RegisterOrchestratorServiceServer(server, &player{acts: acts})
	go func() { _ = server.Serve(listener) }()

	client.OrchestratorServiceClient = orchestratorv1.NewOrchestratorServiceClient(conn)
	stream, err := client.Session(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	open := &orchestratorv1.Open{Options: &orchestratorv1.Options{Sandbox: &sandboxv1.Spec{Workspace: "/app"}}}
	_ = stream.Send(&request{Request: &orchestratorv1.SessionRequest_Open{Open: open}})
	var seen []string
	for next, err := range rpc.Each(stream) {
		switch {
		case err != nil:
			seen = append(seen, "error: "+rpc.Message(err))
		case next.GetOpened() != nil:
			seen = append(seen, "opened")
			_ = stream.Send(&request{Request: &orchestratorv1.SessionRequest_Prompt{Prompt: &orchestratorv1.Prompt{}}})
		case next.GetNotice() != "":
			seen = append(seen, strings.Fields(next.GetNotice())[0])
			if interrupt && strings.HasPrefix(next.GetNotice(), "lost") {
				_ = stream.Send(&request{Request: &orchestratorv1.SessionRequest_Interrupt{Interrupt: &orchestratorv1.Interrupt{}}})
			}
		case next.GetTurnEnd() != nil:
			seen = append(seen, "end: "+next.GetTurnEnd().GetAnswer())
		default:
			seen = append(seen, fmt.Sprint(next.GetRecord()))
		}
	}
	return strings.Join(seen, ", ")
}

func TestBrokenStreams(t *testing.T) {
	for name, test := range map[string]struct {
		acts      []act
		patience  time.Duration
		interrupt bool
		want      string
	}{
		"it attaches after the last record seen": {
			acts: []act{prompted, broken, func(stream served, open *orchestratorv1.Open) error {
				opened(stream)
				return end(stream, fmt.Sprint(open.GetAttach().GetSessionId(), open.GetAttach().GetAfterRecord()))
			}},
			patience: time.Minute, want: "opened, 5, lost, reached, end: abc5",
		},
		"an interrupt is not lost": {
			acts: []act{prompted, func(stream served, _ *orchestratorv1.Open) error {
				opened(stream)
				next, _ := stream.Recv()
				return end(stream, fmt.Sprint(next.GetInterrupt() != nil))
			}},
			patience: time.Minute, interrupt: true, want: "opened, 5, lost, reached, end: true",
		},
		"an earlier answer does not pass for that of a lost prompt": {
			acts: []act{
				func(stream served, _ *orchestratorv1.Open) error { opened(stream); return errBroken },
				func(stream served, _ *orchestratorv1.Open) error { opened(stream); return end(stream, "earlier") },
			},
			patience: time.Minute, want: "opened, lost, reached, error: the connection broke before the prompt was stored; send it again",
		},
		"patience ends":                 {acts: []act{prompted, broken}, patience: time.Nanosecond, want: "opened, 5, lost, error: broken"},
		"no patience":                   {acts: []act{prompted}, want: "opened, 5, error: broken"},
		"an opening is not tried again": {acts: []act{broken}, patience: time.Minute, want: "error: broken"},
	} {
		t.Run(name, func(t *testing.T) {
			if got := converse(t, Client{Patience: test.patience}, test.interrupt, test.acts...); got != test.want {
				t.Errorf("got  %s\nwant %s", got, test.want)
			}
		})
	}
}

func TestAWorkspaceIsUploadedOnce(t *testing.T) {
	client := Client{Upload: func(_ context.Context, spec *sandboxv1.Spec) ([]string, error) {
		spec.Upload = "copy"
		return []string{"skipped a socket"}, nil
	}}
	got := converse(t, client, false, func(_ served, open *orchestratorv1.Open) error {
		return status.Errorf(codes.PermissionDenied, "denied %q", open.GetOptions().GetSandbox().GetUpload())
	})
	if want := `the, skipped, error: denied "copy"`; got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}
