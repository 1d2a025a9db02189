package orchestrator_test

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/longhaul/longhaul/internal/dockertest"
	"github.com/longhaul/longhaul/internal/llm/llmtest"
	"github.com/longhaul/longhaul/internal/rpc"
	"github.com/longhaul/longhaul/internal/stack"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

type (
	event   = orchestratorv1.SessionResponse
	request = orchestratorv1.SessionRequest
	reply   = llmtest.Reply
	script  = func(llmtest.Request) llmtest.Reply
)

const (
	done        = transcriptv1.Outcome_OUTCOME_DONE
	failed      = transcriptv1.Outcome_OUTCOME_FAILED
	incomplete  = transcriptv1.Outcome_OUTCOME_INCOMPLETE
	interrupted = transcriptv1.Outcome_OUTCOME_INTERRUPTED
)

// world is the four services, a scripted model, and the options that sessions open with.
type world struct {
	orchestratorv1.OrchestratorServiceClient
	t       *testing.T
	config  stack.Config
	stack   *stack.Stack
	model   *llmtest.Server
	options *orchestratorv1.Options
	docker  bool
}

func newWorld(t *testing.T, server llmtest.Options, play script) *world {
	t.Helper()
	w := &world{t: t, model: llmtest.Serve(t, server, play), config: stack.Config{DataDir: t.TempDir()}}
	w.options = &orchestratorv1.Options{
		Model:   &transcriptv1.Model{Name: llmtest.ModelName, BaseUrl: w.model.URL},
		Sandbox: &sandboxv1.Spec{Workspace: t.TempDir(), Image: dockertest.Debian},
	}
	if server.Window == 0 {
		w.options.Model.ContextWindow = 128_000
	}
	w.restart()
	return w
}

func (w *world) withDocker() *world {
	dockertest.Require(w.t)
	w.docker, w.options.Sandbox.Workspace = true, dockertest.Workspace(w.t)
	w.t.Cleanup(func() { _ = w.stack.Close() })
	return w
}

func (w *world) restart() {
	if w.stack != nil {
		check(w.t, w.stack.Close())
	}
	started, err := stack.Start(w.config)
	check(w.t, err)
	w.t.Cleanup(func() { _ = started.Close() })
	w.stack, w.OrchestratorServiceClient = started, orchestratorv1.NewOrchestratorServiceClient(started.Conn)
}

// client is one Session stream, with every event that it has read.
type client struct {
	t      *testing.T
	stream orchestratorv1.OrchestratorService_SessionClient
	drop   func()
	id     string
	seen   []*event
}

// open makes a session, or takes over the one that is named.
func (w *world) open(id ...string) *client {
	w.t.Helper()
	c, err := w.tryOpen(id...)
	check(w.t, err)
	return c
}

func (w *world) tryOpen(id ...string) (*client, error) {
	open := &orchestratorv1.Open{Options: proto.CloneOf(w.options), WithoutSandbox: !w.docker}
	if len(id) > 0 {
		open.Target = &orchestratorv1.Open_SessionId{SessionId: id[0]}
	}
	return w.dial(open)
}

func (w *world) attach(id string, after int32) *client {
	w.t.Helper()
	c, err := w.dial(&orchestratorv1.Open{Target: &orchestratorv1.Open_Attach{Attach: &orchestratorv1.Attach{SessionId: id, AfterRecord: after}}})
	check(w.t, err)
	return c
}

func (w *world) dial(open *orchestratorv1.Open) (*client, error) {
	// The deadline only turns a hang into a failure.
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Minute)
	w.t.Cleanup(cancel)
	stream, err := w.Session(ctx)
	check(w.t, err)
	c := &client{t: w.t, stream: stream, drop: cancel}
	c.send(&request{Request: &orchestratorv1.SessionRequest_Open{Open: open}})
	for c.id == "" {
		next, err := stream.Recv()
		if err != nil {
			return nil, err
		}
		c.seen, c.id = append(c.seen, next), next.GetOpened().GetSession().GetId()
	}
	return c, nil
}

func (c *client) send(r *request) {
	c.t.Helper()
	check(c.t, c.stream.Send(r))
}

func (c *client) say(text string) {
	c.send(&request{Request: &orchestratorv1.SessionRequest_Prompt{Prompt: &orchestratorv1.Prompt{Text: text}}})
}

func (c *client) interrupt() {
	c.send(&request{Request: &orchestratorv1.SessionRequest_Interrupt{Interrupt: &orchestratorv1.Interrupt{}}})
}

func (c *client) resume() *client {
	c.send(&request{Request: &orchestratorv1.SessionRequest_Resume{Resume: &orchestratorv1.Resume{}}})
	return c
}

func (c *client) compact(focus string) {
	c.send(&request{Request: &orchestratorv1.SessionRequest_Compact{Compact: &orchestratorv1.Compact{Focus: focus}}})
}

// await reads up to the next event of a kind, named as in the proto.
func (c *client) await(kind string) *event {
	c.t.Helper()
	for {
		next, err := c.stream.Recv()
		if err != nil {
			c.t.Fatalf("waiting for %s: %v; the notices were %q", kind, err, c.notices())
		}
		if c.seen = append(c.seen, next); kindOf(next) == kind {
			return next
		}
	}
}

func kindOf(e *event) string {
	message := e.ProtoReflect()
	return string(message.WhichOneof(message.Descriptor().Oneofs().ByName("event")).Name())
}

func (c *client) ends(want transcriptv1.Outcome) *orchestratorv1.TurnEnd {
	c.t.Helper()
	end := c.await("turn_end").GetTurnEnd()
	if end.GetOutcome() != want {
		c.t.Fatalf("the turn ended as %v, want %v; the notices were %q", end, want, c.notices())
	}
	return end
}

func (c *client) turn(prompt string, want transcriptv1.Outcome) *orchestratorv1.TurnEnd {
	c.t.Helper()
	c.say(prompt)
	return c.ends(want)
}

// leave returns when the session is free.
func (c *client) leave() {
	c.t.Helper()
	check(c.t, c.stream.CloseSend())
	for next, err := range rpc.Each(c.stream) {
		check(c.t, err)
		c.seen = append(c.seen, next)
	}
}

func (c *client) all(kind string) (found []*event) {
	for _, e := range c.seen {
		if kindOf(e) == kind {
			found = append(found, e)
		}
	}
	return found
}

func (c *client) notices() (text string) {
	for _, e := range c.seen {
		text += e.GetNotice() + e.GetRejected()
	}
	return text
}

func (c *client) results() (texts []string) {
	for _, e := range c.all("tool_result") {
		texts = append(texts, e.GetToolResult().GetText())
	}
	return texts
}

func (w *world) log(id string) (records []*transcriptv1.Record) {
	w.t.Helper()
	stream, err := w.ReadLog(w.t.Context(), &orchestratorv1.ReadLogRequest{SessionId: id, WithFullText: true})
	check(w.t, err)
	for response, err := range rpc.Each(stream) {
		check(w.t, err)
		records = append(records, response.GetRecord())
	}
	return records
}

func (w *world) lastStep() llmtest.Request {
	steps := w.model.Requests("step")
	return steps[len(steps)-1]
}

func (w *world) overflows() (n int) {
	for _, sent := range w.model.Requests() {
		if sent.Overflowed {
			n++
		}
	}
	return n
}

// call is a reply that calls a tool with pairs of a name and a value.
func call(tool string, pairs ...any) reply {
	arguments := map[string]any{}
	for i := 0; i < len(pairs); i += 2 {
		arguments[pairs[i].(string)] = pairs[i+1]
	}
	encoded, _ := json.Marshal(arguments)
	return reply{Calls: []llmtest.Call{{Name: tool, Arguments: string(encoded)}}}
}

// filler has about so many tokens.
func filler(tokens int) string {
	return strings.Repeat("and so it goes ", tokens/4)
}

// bulky is a step that fills the window and needs no sandbox.
func bulky(number, tokens int) reply {
	step := call("todo", "items", []map[string]string{{"text": fmt.Sprint("part ", number), "status": "active"}})
	step.Text = fmt.Sprintf("step %d: %s", number, filler(tokens))
	return step
}

// working takes so many bulky steps and then answers. Summaries go to their own script.
func working(steps, tokens int, summarize script) script {
	var taken atomic.Int32
	return func(sent llmtest.Request) reply {
		if sent.Purpose != "step" {
			return summarize(sent)
		}
		if n := int(taken.Add(1)); n <= steps {
			return bulky(n, tokens)
		}
		return reply{Text: "finished"}
	}
}

// summary is a reply that passes for one, and has a mark to find it by.
func summary(mark string) reply {
	return reply{Text: "## Goal\nPort the parser, as the user asked; " + mark + "\n\n## Progress\nThe first parts are ported, and their tests pass.\n\n## Next steps\nPort the remaining parts."}
}

func summarizing() script {
	var written atomic.Int32
	return func(llmtest.Request) reply { return summary(fmt.Sprintf("summary-%d.", written.Add(1))) }
}

func (c *client) budget() *transcriptv1.Budget {
	return c.all("opened")[0].GetOpened().GetBudget()
}

func (w *world) session(id string) *orchestratorv1.GetSessionResponse {
	w.t.Helper()
	found, err := w.GetSession(w.t.Context(), &orchestratorv1.GetSessionRequest{SessionId: id})
	check(w.t, err)
	return found
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is not in %.600q", part, text)
		}
	}
}

func (w *world) awaitRequests(purpose string, n int) {
	w.t.Helper()
	eventually(w.t, "a "+purpose+" request", func() bool { return len(w.model.Requests(purpose)) >= n })
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(2 * time.Minute); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

// sync returns when the orchestrator has taken all that was sent: an empty request is refused at once.
func (c *client) sync() {
	c.t.Helper()
	c.send(&request{})
	c.await("rejected")
}
