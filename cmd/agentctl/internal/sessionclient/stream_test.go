package sessionclient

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
	"google.golang.org/protobuf/encoding/prototext"

	"github.com/longhaul/longhaul/internal/rpc"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
)

// A script plays the orchestrator for one connection. Each step is an event in text format, or a word:
// "recv" takes a request, "eof" waits for the client to close its side, and "break" and "deny" fail.
// In an event, $ID is the latest request's ID, $KIND its kind, and $OPEN what the `open` asked for.
type script []string

const (
	opened = `opened {session {id: "abc" last_record: 4}}`
	stored = `record: 5 prompt {}`
)

// player plays each script once, and then repeats the last.
type player struct {
	orchestratorv1.UnimplementedOrchestratorServiceServer
	scripts     []script
	connections atomic.Int32
}

func (p *player) Session(stream orchestratorv1.OrchestratorService_SessionServer) error {
	request, err := stream.Recv()
	open := request.GetOpen()
	for _, step := range p.scripts[min(int(p.connections.Add(1)), len(p.scripts))-1] {
		if err != nil {
			return err
		}
		switch step {
		case "recv":
			request, err = stream.Recv()
		case "eof":
			for range rpc.Each(stream) {
			}
		case "break":
			return status.Error(codes.Unavailable, "broken")
		case "deny":
			return status.Errorf(codes.PermissionDenied, "denied %q", open.GetOptions().GetSandbox().GetUpload())
		default:
			message := request.ProtoReflect()
			err = stream.Send(parse(strings.NewReplacer(
				"$ID", request.GetId(), "$KIND", string(message.WhichOneof(message.Descriptor().Oneofs().Get(0)).Name()),
				"$OPEN", fmt.Sprint(open.GetAttach().GetSessionId(), open.GetAttach().GetAfterRecord()),
			).Replace(step)))
		}
	}
	return err
}

func parse(text string) *Event {
	event := &Event{}
	if err := prototext.Unmarshal([]byte(text), event); err != nil {
		panic(err)
	}
	return event
}

func serve(t *testing.T, scripts ...script) Client {
	t.Helper()
	listener, conn, err := rpc.InMemory()
	if err != nil {
		t.Fatal(err)
	}
	server := grpc.NewServer()
	t.Cleanup(func() { conn.Close(); server.Stop() })
	orchestratorv1.RegisterOrchestratorServiceServer(server, &player{scripts: scripts})
	go func() { _ = server.Serve(listener) }()
	return Client{OrchestratorServiceClient: orchestratorv1.NewOrchestratorServiceClient(conn)}
}

func newSession() *orchestratorv1.Open {
	return &orchestratorv1.Open{Options: &orchestratorv1.Options{Sandbox: &sandboxv1.Spec{Workspace: "/app"}}}
}

func describe(last *Event, err error) string {
	if err != nil {
		return "error: " + rpc.Message(err)
	}
	return last.GetTurnEnd().GetAnswer() + last.GetCompactionSkipped() + last.GetPrompt().GetText()
}

var prompt = Prompt(&orchestratorv1.Prompt{})

func TestDoWaitsForItsOwnAnswer(t *testing.T) {
	for name, test := range map[string]struct {
		request *Request
		script  script
		want    string
	}{
		"a turn":                         {prompt, script{`request_id: "$ID" ` + stored, `turn_end {answer: "a"}`, "eof"}, "a"},
		"a turn, with no IDs":            {prompt, script{stored, `turn_end {answer: "a"}`, "eof"}, "a"},
		"a turn that fails at once":      {prompt, script{`turn_end {answer: "a"}`, "eof"}, "a"},
		"a rejection":                    {prompt, script{`request_id: "$ID" rejected: "no"`, "eof"}, "error: no"},
		"a rejection, with no IDs":       {prompt, script{`rejected: "no"`, "eof"}, "error: no"},
		"another's rejection":            {prompt, script{`request_id: "x" rejected: "no"`, stored, `turn_end {answer: "a"}`}, "a"},
		"another's rejection, no IDs":    {prompt, script{stored, `rejected: "no"`, `turn_end {answer: "a"}`}, "a"},
		"another's turn comes first":     {prompt, script{`request_id: "x" ` + stored, `turn_end {answer: "b"}`, `request_id: "$ID" prompt {}`, `turn_end {answer: "a"}`}, "a"},
		"a resume, another's rejection":  {Resume(), script{`text: "a"`, `rejected: "no"`, `turn_end {answer: "a"}`}, "a"},
		"a resume with nothing to do":    {Resume(), script{`turn_end {answer: "a"}`, "eof"}, "a"},
		"a resume that is rejected late": {Resume(), script{`progress {}`, `request_id: "$ID" rejected: "no"`}, "error: no"},
		"another's compaction":           {Compact(""), script{`request_id: "x" compaction {trigger: TRIGGER_MANUAL}`, `compaction {}`, `compaction_skipped: "a"`, "eof"}, "a"},
		"no answer":                      {prompt, script{stored}, "error: " + ErrNoAnswer.Error()},
	} {
		t.Run(name, func(t *testing.T) {
			client := serve(t, append(script{opened, "recv"}, test.script...))
			if got := describe(client.Do(t.Context(), newSession(), test.request, func(*Event) {})); got != test.want {
				t.Errorf("got %q, want %q", got, test.want)
			}
		})
	}
}

func TestAWatcherIsNotToldOfOthersRejections(t *testing.T) {
	client := serve(t, script{opened, `rejected: "no"`, `request_id: "x" rejected: "no"`, `turn_end {answer: "a"}`, "eof"})
	got := describe(client.Watch(t.Context(), "abc", 0, func(event *Event) {
		if event.GetRejected() != "" {
			t.Errorf("it was shown %v", event)
		}
	}))
	if got != "a" {
		t.Errorf("got %q", got)
	}
}

func TestAnInterruptIsRejectedWhileOthersKeepTheSessionOpen(t *testing.T) {
	client := serve(t, script{opened, "recv", `record: 5 reply {}`, `rejected: "watch only"`, `turn_end {}`})
	if got := describe(client.Do(t.Context(), Attach("abc", NoReplay), Interrupt(), func(*Event) {})); got != "error: watch only" {
		t.Errorf("got %q", got)
	}
}

func TestSubmitIsNotAnsweredByAReplay(t *testing.T) {
	client := serve(t, script{opened, `record: 1 prompt {text: "old"}`, `turn_end {answer: "old"}`, "recv", `record: 5 prompt {text: "new"}`, "eof"})
	if got := describe(client.Submit(t.Context(), Attach("abc", 0), prompt, func(*Event) error { return nil })); got != "new" {
		t.Errorf("got %q", got)
	}
}

func TestCancellingInterruptsAndWaits(t *testing.T) {
	client := serve(t, script{opened, "recv", stored, "recv", "eof", `turn_end {answer: "$KIND"}`})
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	got := describe(client.Do(ctx, newSession(), prompt, func(event *Event) {
		if event.GetPrompt() != nil {
			cancel()
		}
	}))
	if got != "interrupt" {
		t.Errorf("got %q", got)
	}
}

// converse sends a prompt, and lists what comes back. If it is to interrupt, it does so at the first event of the turn.
func converse(t *testing.T, client Client, interrupt bool) string {
	t.Helper()
	stream := client.NewStream(t.Context(), newSession())
	stream.Send(prompt)
	var seen []string
	err := stream.Run(func(event *Event) error {
		switch {
		case event.GetOpened() != nil:
			seen = append(seen, "opened")
		case event.GetNotice() != "":
			seen = append(seen, strings.Fields(event.GetNotice())[0])
		case event.GetRejected() != "":
			seen = append(seen, "rejected")
		case event.GetTurnEnd() != nil:
			seen = append(seen, "end: "+event.GetTurnEnd().GetAnswer())
		default:
			if seen = append(seen, fmt.Sprint(event.GetRecord())); interrupt {
				stream.Send(Interrupt())
			}
		}
		return nil
	})
	if err != nil {
		seen = append(seen, "error: "+rpc.Message(err))
	}
	return strings.Join(seen, ", ")
}

func TestBrokenConnections(t *testing.T) {
	broken, prompted := script{"break"}, script{opened, "recv", stored, "break"}
	for name, test := range map[string]struct {
		scripts      []script
		reconnectFor time.Duration
		interrupt    bool
		want         string
	}{
		"it attaches after the last record seen": {
			scripts:      []script{prompted, broken, {opened, `record: 6 reply {}`, "break"}, {opened, `turn_end {answer: "$OPEN"}`}},
			reconnectFor: time.Minute, want: "opened, 5, lost, reached, 6, lost, reached, end: abc6",
		},
		"an interrupt is sent again": {
			scripts:      []script{{opened, "recv", stored, "recv", "break"}, {opened, "recv", `turn_end {answer: "$KIND"}`}},
			reconnectFor: time.Minute, interrupt: true, want: "opened, 5, lost, reached, end: interrupt",
		},
		"a prompt that was stored meanwhile": {
			scripts:      []script{{opened, "recv", "break"}, {opened, stored, `turn_end {answer: "a"}`}},
			reconnectFor: time.Minute, want: "opened, lost, reached, 5, end: a",
		},
		"a prompt that was lost": {
			scripts:      []script{{opened, "recv", "break"}, {opened, `turn_end {answer: "earlier"}`}},
			reconnectFor: time.Minute, want: "opened, lost, reached, rejected, end: earlier",
		},
		"it gives up":                 {scripts: []script{prompted, broken}, reconnectFor: time.Nanosecond, want: "opened, 5, lost, error: broken"},
		"it is told not to try":       {scripts: []script{prompted}, want: "opened, 5, error: broken"},
		"between turns":               {scripts: []script{{opened, "recv", stored, `turn_end {}`, "break"}}, reconnectFor: time.Minute, want: "opened, 5, end: , error: broken"},
		"before the session was open": {scripts: []script{broken}, reconnectFor: time.Minute, want: "error: broken"},
	} {
		t.Run(name, func(t *testing.T) {
			client := serve(t, test.scripts...)
			client.ReconnectFor = test.reconnectFor
			if got := converse(t, client, test.interrupt); got != test.want {
				t.Errorf("got  %s\nwant %s", got, test.want)
			}
		})
	}
}

func TestAWorkspaceIsUploadedOnce(t *testing.T) {
	client := serve(t, script{"deny"})
	client.Upload = func(_ context.Context, spec *sandboxv1.Spec) ([]string, error) {
		spec.Upload = "copy"
		return []string{"skipped a socket"}, nil
	}
	if got, want := converse(t, client, false), `the, skipped, error: denied "copy"`; got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}
