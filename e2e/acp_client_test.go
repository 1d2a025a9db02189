package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	sdk "github.com/coder/acp-go-sdk"
	"github.com/google/jsonschema-go/jsonschema"
	"github.com/tidwall/gjson"
)

// acpTypes are the schema's names for what the agent may send: a method's parameters, or its response.
// The editor's methods for files and terminals are not among them.
var acpTypes = map[string]string{
	"session/update": "SessionNotification", "elicitation/create": "CreateElicitationRequest", "$/cancel_request": "CancelRequestNotification",
	"initialize": "InitializeResponse", "session/new": "NewSessionResponse", "session/load": "LoadSessionResponse",
	"session/list": "ListSessionsResponse", "session/prompt": "PromptResponse", "session/close": "CloseSessionResponse",
	"error": "Error",
}

// acpSchemas are from the stable schema that the SDK ships.
var acpSchemas = sync.OnceValues(func() (map[string]*jsonschema.Resolved, error) {
	folder, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "github.com/coder/acp-go-sdk").Output()
	if err != nil {
		return nil, err
	}
	text, err := os.ReadFile(filepath.Join(strings.TrimSpace(string(folder)), "schema", "schema.json"))
	if err != nil {
		return nil, err
	}
	var whole jsonschema.Schema
	if err := json.Unmarshal(text, &whole); err != nil {
		return nil, err
	}
	schemas := map[string]*jsonschema.Resolved{}
	for method, name := range acpTypes {
		if schemas[method], err = (&jsonschema.Schema{Ref: "#/$defs/" + name, Defs: whole.Defs}).Resolve(nil); err != nil {
			return nil, err
		}
	}
	return schemas, nil
})

// checkACP holds every line that the agent wrote against the protocol's schema.
func checkACP(t *testing.T, fromEditor, fromAgent string) {
	t.Helper()
	schemas, err := acpSchemas()
	if err != nil {
		t.Fatal(err)
	}
	asked := map[string]string{}
	for line := range strings.Lines(fromEditor) {
		if method := gjson.Get(line, "method"); method.Exists() {
			asked[gjson.Get(line, "id").Raw] = method.Str
		}
	}
	for line := range strings.Lines(fromAgent) {
		message := gjson.Parse(line)
		kind, body := message.Get("method").Str, message.Get("params")
		if message.Get("error").Exists() {
			kind, body = "error", message.Get("error")
		} else if kind == "" {
			kind, body = asked[message.Get("id").Raw], message.Get("result")
		}
		if !gjson.Valid(line) || message.Get("jsonrpc").Str != "2.0" || schemas[kind] == nil {
			t.Errorf("the agent must not write this: %.500s", line)
		} else if err := schemas[kind].Validate(body.Value()); err != nil {
			t.Errorf("%.500s breaks the schema: %.500v", line, err)
		}
	}
}

// thread is what an editor would show of the updates among some lines: an entry for each message, call or other update.
func thread(lines string, id sdk.SessionId) string {
	var shown strings.Builder
	var message string
	for line := range strings.Lines(lines) {
		update := gjson.Get(line, "params.update")
		if !update.Exists() || id != "" && gjson.Get(line, "params.sessionId").Str != string(id) {
			continue
		}
		kind, next := update.Get("sessionUpdate").Str, update.Get("messageId").Str
		if next == "" || next != message {
			shown.WriteString("\n" + kind + ": ")
		}
		if message = next; update.Get("content.text").Exists() {
			shown.WriteString(strings.TrimLeft(update.Get("content.text").Str, "\n"))
		} else {
			shown.WriteString(strings.NewReplacer(`\u003c`, "<", `\u003e`, ">").Replace(update.Get(`@pretty:{"sortKeys":true}|@ugly`).Raw))
		}
	}
	return shown.String()
}

type sharedText struct {
	mu   sync.Mutex
	text strings.Builder
}

func (s *sharedText) Write(data []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.Write(data)
}

func (s *sharedText) String() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.String()
}

// editor is the SDK's client, with `agentctl acp` at the other end.
type editor struct {
	// Client is nil: checkACP allows none of the methods that editor lacks.
	sdk.Client
	t                    *testing.T
	agent                *sdk.ClientSideConnection
	process              *exec.Cmd
	stdin                io.WriteCloser
	sent, stdout, stderr sharedText
	questions            chan *sdk.CreateElicitationForm
	answers              chan sdk.CreateElicitationResponse
}

// everything is a client with all that the agent could use, and more.
var everything = sdk.ClientCapabilities{
	Fs: sdk.FileSystemCapabilities{ReadTextFile: true, WriteTextFile: true}, Terminal: true,
	Elicitation: &sdk.ElicitationCapabilities{Form: &sdk.ElicitationFormCapabilities{}},
	Session:     &sdk.ClientSessionCapabilities{Compaction: &sdk.CompactionCapabilities{}, Notices: &sdk.NoticeCapabilities{}},
}

// openEditor starts the agent in a folder that is no session's.
func (u *user) openEditor(capabilities sdk.ClientCapabilities, flags ...string) *editor {
	u.t.Helper()
	e := &editor{t: u.t, process: u.command(append([]string{"acp"}, flags...)...)}
	e.questions, e.answers = make(chan *sdk.CreateElicitationForm, 1), make(chan sdk.CreateElicitationResponse, 1)
	output, stdout := io.Pipe()
	e.process.Dir, e.process.Stdout, e.process.Stderr = u.t.TempDir(), io.MultiWriter(&e.stdout, stdout), &e.stderr
	var err error
	if e.stdin, err = e.process.StdinPipe(); err == nil {
		err = e.process.Start()
	}
	e.must(err)
	e.agent = sdk.NewClientSideConnection(e, io.MultiWriter(&e.sent, e.stdin), output)
	e.agent.SetLogger(slog.New(slog.DiscardHandler))
	go func() {
		// A client that has given up reads no more, which must not block the agent.
		<-e.agent.Done()
		_, _ = io.Copy(io.Discard, output)
	}()
	u.t.Cleanup(func() {
		_ = e.process.Wait()
		stdout.Close()
		checkACP(u.t, e.sent.String(), e.stdout.String())
	})
	_, err = e.agent.Initialize(e.ctx(), sdk.InitializeRequest{ProtocolVersion: 1, ClientCapabilities: capabilities})
	e.must(err)
	return e
}

func (e *editor) SessionUpdate(context.Context, sdk.SessionNotification) error { return nil }

func (e *editor) CreateElicitation(ctx context.Context, request sdk.CreateElicitationRequest) (sdk.CreateElicitationResponse, error) {
	e.questions <- request.Form
	select {
	case answer := <-e.answers:
		return answer, nil
	case <-ctx.Done():
		return sdk.CreateElicitationResponse{}, ctx.Err()
	}
}

func (e *editor) ctx() context.Context {
	ctx, cancel := context.WithTimeout(e.t.Context(), patience)
	e.t.Cleanup(cancel)
	return ctx
}

func (e *editor) must(err error) {
	e.t.Helper()
	if err != nil {
		e.t.Fatalf("%v\n%s", err, &e.stderr)
	}
}

// refused requires an error whose message, which is what editors show, has a text.
func (e *editor) refused(err error, code int, text string) {
	e.t.Helper()
	if failure, ok := errors.AsType[*sdk.RequestError](err); !ok || failure.Code != code || !strings.Contains(failure.Message, text) {
		e.t.Errorf("got %v, want the code %d and %q", err, code, text)
	}
}

func (e *editor) tryNew(folder string, servers ...sdk.McpServer) (sdk.SessionId, error) {
	response, err := e.agent.NewSession(e.ctx(), sdk.NewSessionRequest{Cwd: folder, McpServers: append([]sdk.McpServer{}, servers...)})
	return response.SessionId, err
}

func (e *editor) newSession(folder string, servers ...sdk.McpServer) sdk.SessionId {
	e.t.Helper()
	id, err := e.tryNew(folder, servers...)
	e.must(err)
	return id
}

func (e *editor) load(id sdk.SessionId, folder string) error {
	_, err := e.agent.LoadSession(e.ctx(), sdk.LoadSessionRequest{SessionId: id, Cwd: folder, McpServers: []sdk.McpServer{}})
	return err
}

func (e *editor) try(id sdk.SessionId, blocks ...sdk.ContentBlock) (sdk.StopReason, error) {
	response, err := e.agent.Prompt(e.ctx(), sdk.PromptRequest{SessionId: id, Prompt: blocks})
	return response.StopReason, err
}

// say runs a turn that must be done, and returns its part of the thread.
func (e *editor) say(id sdk.SessionId, text string, more ...sdk.ContentBlock) string {
	e.t.Helper()
	before := len(e.stdout.String())
	reason, err := e.try(id, append([]sdk.ContentBlock{sdk.TextBlock(text)}, more...)...)
	if e.must(err); reason != sdk.StopReasonEndTurn {
		e.t.Fatalf("%q stopped with %s\n%s", text, reason, e.thread(id))
	}
	return thread(e.stdout.String()[before:], id)
}

// begin starts a turn. The function that it returns requires that to be cancelled.
func (e *editor) begin(id sdk.SessionId, text string) (requireCancelled func()) {
	ended := make(chan string, 1)
	go func() {
		reason, err := e.try(id, sdk.TextBlock(text))
		if err != nil {
			reason = sdk.StopReason(err.Error())
		}
		ended <- string(reason)
	}()
	return func() {
		e.t.Helper()
		if reason := <-ended; reason != "cancelled" {
			e.t.Errorf("%q stopped with %s", text, reason)
		}
	}
}

func (e *editor) thread(id sdk.SessionId) string { return thread(e.stdout.String(), id) }

// exit waits for the agent's end.
func (e *editor) exit(want int) {
	e.t.Helper()
	if _ = e.process.Wait(); e.process.ProcessState.ExitCode() != want {
		e.t.Errorf("%v, want the status %d\n%s", e.process.ProcessState, want, &e.stderr)
	}
}

func (e *editor) leave() {
	e.t.Helper()
	e.stdin.Close()
	e.exit(0)
}
