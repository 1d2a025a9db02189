package e2e

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"image"
	"image/png"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	sdk "github.com/coder/acp-go-sdk"
	"github.com/tidwall/gjson"

	"github.com/longhaul/longhaul/internal/dockertest"
	"github.com/longhaul/longhaul/internal/llm/llmtest"
	"github.com/longhaul/longhaul/internal/programtest"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// inSteps is a script that gives the replies in order to the main loop, and a few words to any other request.
func inSteps(replies ...llmtest.Reply) func(llmtest.Request) llmtest.Reply {
	next := llmtest.InOrder(replies...)
	return func(request llmtest.Request) llmtest.Reply {
		if request.Purpose != "step" {
			return llmtest.Reply{Text: "A small chore"}
		}
		return next(request)
	}
}

// acpx runs the real client, and returns the messages of both sides.
func (u *user) acpx(home string, args ...string) string {
	u.t.Helper()
	command := programtest.Command(u.t, "acpx", "acpx", append([]string{"--agent", u.binary("agentctl") + " acp", "--format", "json", "--timeout", "170"}, args...)...)
	command.Dir, command.Env = u.workspace, append(u.env, "HOME="+home, "PATH="+programtest.Path(u.t, "acpx"))
	result := finish(u.t, command)
	if result.status != 0 {
		u.t.Fatalf("acpx %q: exit status %d\n%s%s", args, result.status, result.stdout, result.stderr)
	}
	return result.stdout
}

func TestACPFromAcpx(t *testing.T) {
	t.Parallel()
	u, home := newUser(t), t.TempDir()
	u.sh(`seq 20 >numbers`)
	edit := chatCall("Now the edit.", "edit_file", map[string]any{"path": "/workspace/numbers", "old_text": "10\n", "new_text": "ten\n"})
	edit.Reasoning = "Ten should be a word."
	model := u.serveModel(llmtest.Options{Window: 128_000, Prices: &transcriptv1.Prices{Input: 1, Output: 2}}, inSteps(
		chatCall("", "todo", map[string]any{"items": []map[string]string{{"text": "Spell it", "status": "active"}}}),
		edit,
		chatCall("", "write_file", map[string]any{"path": "new file.txt", "content": "fresh"}),
		chatCall("", "bash", map[string]any{"command": "echo in $PWD; exit 3"}),
		llmtest.Reply{Text: "It is spelled."},
	))
	both := u.acpx(home, "exec", "Spell ten")
	var fromAgent string
	for line := range strings.Lines(both) {
		if !slices.Contains([]string{"initialize", "session/new", "session/prompt", "session/close"}, gjson.Get(line, "method").Str) {
			fromAgent += line
		}
	}
	checkACP(t, both, fromAgent)
	folder := regexp.QuoteMeta(u.workspace)
	requireInOrder(t, thread(both, ""),
		`usage_update: {"cost":{"amount":0\.\d+,"currency":"USD"},.*"size":128000,"used":[1-9]`,
		`plan: {"entries":\[{"content":"Spell it","priority":"medium","status":"in_progress"}`,
		`agent_thought_chunk: Ten should be a word\.`, `agent_message_chunk: Now the edit\.\n`,
		`tool_call: {"kind":"edit","locations":\[{"path":"`+folder+`/numbers"}\]`, `"status":"in_progress"`,
		`{"newText":"7\\n8\\n9\\nten\\n11\\n12\\n13\\n","oldText":"7\\n8\\n9\\n10\\n11\\n12\\n13\\n","path":"`+folder+`/numbers","type":"diff"}`,
		`"locations":\[{"line":10,.*"status":"completed"`,
		`{"newText":"fresh","path":"`+folder+`/new file\.txt","type":"diff"}`,
		`tool_call: {"kind":"execute".*"title":"bash echo in \$PWD; exit 3"`, `in /workspace.*"status":"failed"`,
		`agent_message_chunk: It is spelled\.`, `session_info_update`)
	requireText(t, both, `"stopReason":"end_turn"`)
	u.expectSh("sed -n 10p numbers", "ten")
	u.requireNoContainer()

	// Each of these starts another agent, which must load the session.
	id := u.latestID()
	requireText(t, u.acpx(home, "sessions", "list"), id)
	u.acpx(home, "sessions", "new", "--resume-session", id)
	requireText(t, u.acpx(home, "--ttl", "1", "prompt", "And again"), `"session/load"`, `"stopReason":"end_turn"`)
	if last := lastChatStep(model); last.Last().Text != "And again" || !last.Contains("Spell ten") {
		t.Errorf("the loaded session went on with %+v", last.Messages)
	}
	u.acpx(home, "sessions", "close")
	u.requireNoContainer()
	u.checkLog()
}

func TestACPSessionsInTwoFolders(t *testing.T) {
	own, other := twoProjects(t)
	own.sh("echo 'Own rule.' >AGENTS.md")
	other.sh("echo 'Other rule.' >AGENTS.md")
	link := filepath.Join(t.TempDir(), "link")
	own.sh("ln -s " + other.workspace + " " + link)
	e := own.openEditor(sdk.ClientCapabilities{})
	first, second := e.newSession(own.workspace), e.newSession(link)

	requireCancelled := e.begin(first, "run: echo own=$OWN,$OTHER; touch started; sleep 600")
	own.awaitFile("started")
	requireText(t, e.say(second, "run: echo other=$OWN,$OTHER"), "Output: other=,other")
	if step := lastChatStep(own.model); !step.Contains("Other rule.") || step.Contains("Own rule.") || slices.Contains(step.Tools, "ask_user") {
		t.Errorf("the second folder's model was sent %q, with %q", step.System, step.Tools)
	}
	eventually(t, "the running command's output is shown", func() bool { return strings.Contains(e.thread(first), `own=own,\n`) })
	e.must(e.agent.Cancel(e.ctx(), sdk.CancelNotification{SessionId: first}))
	requireCancelled()
	requireText(t, e.thread(first), `"status":"failed"`)

	// A second prompt cancels the first.
	requireCancelled = e.begin(first, "run: touch again; sleep 600")
	own.awaitFile("again")
	requireText(t, e.say(first, "run: echo instead"), "Output: instead")
	requireCancelled()

	listed, err := e.agent.ListSessions(e.ctx(), sdk.ListSessionsRequest{Cwd: &link})
	if e.must(err); len(listed.Sessions) != 1 || listed.Sessions[0].SessionId != second || listed.Sessions[0].Cwd != link {
		t.Errorf("the second folder lists %+v", listed.Sessions)
	}

	later := own.openEditor(sdk.ClientCapabilities{})
	later.refused(later.load(second, link), -32603, "in use")
	later.refused(later.load(second, own.workspace), -32602, "open that folder")
	later.refused(later.load("ffffffff", link), -32002, "ffffffff")
	_, err = e.agent.CloseSession(e.ctx(), sdk.CloseSessionRequest{SessionId: second})
	e.must(err)
	other.requireNoContainer()
	later.must(later.load(second, link))
	requireInOrder(t, later.thread(second), `^\nuser_message_chunk: run: echo other`, `tool_call: {"kind":"execute"`,
		`other=,other.*"status":"completed"`, `agent_message_chunk: Output: other=,other`, `usage_update`)
	later.leave()

	// The editor leaves in the middle of a turn.
	e.begin(first, "run: touch last; sleep 600")
	own.awaitFile("last")
	e.leave()
	own.requireNoContainer()
	own.requireStates("INTERRUPTED DONE")
}

func TestACPPrompts(t *testing.T) {
	t.Parallel()
	u, outside := newUser(t), filepath.Join(t.TempDir(), "a note.txt")
	u.sh(`mkdir src; echo 'inside text' >src/a.go; echo 'outside text' >'` + outside + `'; ln -s '` + outside + `' planted`)
	model := u.serveModel(llmtest.Options{}, chatScript(map[string]llmtest.Reply{
		"ask":  chatCall("", "ask_user", map[string]any{"question": "Which one?", "choices": []string{"red", "blue"}}),
		"fail": {Status: 400, Error: "the model is not well"},
	}))
	var picture bytes.Buffer
	if err := png.Encode(&picture, image.NewGray(image.Rect(0, 0, 8, 8))); err != nil {
		t.Fatal(err)
	}
	pictureBlock := sdk.ImageBlock(base64.StdEncoding.EncodeToString(picture.Bytes()), "image/png")
	link := func(path string) sdk.ContentBlock {
		return sdk.ResourceLinkBlock("name", (&url.URL{Scheme: "file", Path: path}).String())
	}
	e := u.openEditor(everything)
	id := e.newSession(u.workspace)

	e.say(id, "See", link(u.workspace+"/src/a.go"), link(outside), link(u.workspace+"/src"), sdk.ResourceLinkBlock("page", "https://example.com/page"),
		sdk.ResourceBlock(sdk.EmbeddedResourceResource{TextResourceContents: &sdk.TextResourceContents{Uri: "file://" + u.workspace + "/b.go#L2:3", Text: "unsaved text"}}))
	requireText(t, lastChatStep(model).Last().Text, "See `src/a.go` `"+outside+"` `src` `https://example.com/page` `b.go#L2:3`", "inside text", "outside text", "unsaved text")
	if e.say(id, "", pictureBlock); lastChatStep(model).Last().Images != 1 {
		t.Error("the model was not sent the image")
	}
	if e.say(id, "See", link(u.workspace+"/planted")); strings.Contains(lastChatStep(model).Last().Text, "outside text") {
		t.Error("a link in the workspace was followed out of it")
	}
	for text, block := range map[string]sdk.ContentBlock{
		"no such file": link(outside + ".missing"), "not a file": link(filepath.Dir(outside)), "no PNG": sdk.ImageBlock("AAAA", "image/png"),
		"8 MiB": sdk.TextBlock(strings.Repeat("x", 9<<20)), "10 MiB": sdk.TextBlock(strings.Repeat("x", 11<<20)), "empty": sdk.TextBlock(" "),
	} {
		_, err := e.try(id, block)
		e.refused(err, -32602, text)
	}
	_, err := e.try(id, sdk.TextBlock("fail"))
	e.refused(err, -32603, "the model is not well")

	e.answers <- sdk.CreateElicitationResponse{Accept: &sdk.CreateElicitationAccept{
		Action: "accept", Content: map[string]sdk.ElicitationContentValue{"choice": sdk.NewElicitationContentValueString("blue")},
	}}
	requireText(t, e.say(id, "ask"), "Heard: blue")
	if form := <-e.questions; form.Message != "Which one?" || !slices.Equal(form.RequestedSchema.Properties["choice"].String.Enum, []string{"red", "blue"}) {
		t.Errorf("the form is %+v", form)
	}
	e.answers <- sdk.CreateElicitationResponse{Decline: &sdk.CreateElicitationDecline{Action: "decline"}}
	requireText(t, e.say(id, "ask"), "Heard: (No answer.")
	<-e.questions

	e.refused(e.load(id, "."), -32602, "absolute")
	requireText(t, e.say(id, "still open"), "Heard: still open")
	e.must(e.load(id, u.workspace))
	requireInOrder(t, e.thread(id), `user_message_chunk: See .*\n\n\(attached: a\.go, a note\.txt, b\.go#L2:3\)\n`, `user_message_chunk: \(an image\).*image/png`)

	// A signal comes while a question waits.
	requireCancelled := e.begin(id, "ask")
	<-e.questions
	e.must(e.process.Process.Signal(syscall.SIGTERM))
	requireCancelled()
	e.exit(130)
	u.requireNoContainer()
	u.requireStates("INTERRUPTED")
	u.checkLog("an unfinished session")
}

func TestACPLongTurn(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	script := []llmtest.Reply{{Text: "Half a thou", Cut: true}, {Text: "A whole thought.", Calls: []llmtest.Call{delegation(1)}}}
	for i := range 12 {
		script = append(script, chatCall("", "bash", map[string]any{"command": fmt.Sprintf("seq %d000 %[1]d900", i+1)}))
	}
	u.serveModel(llmtest.Options{Window: 32_000}, inSteps(script...))
	e := u.openEditor(everything, "--max-steps", "14", "--compact-at", "14000")
	id := e.newSession(u.workspace)
	if reason, err := e.try(id, sdk.TextBlock("Count")); reason != sdk.StopReasonMaxTurnRequests {
		t.Errorf("the turn stopped with %q, %v", reason, err)
	}
	requireInOrder(t, e.thread(id), `agent_message_chunk: Half a thou\n`, `> the reply above was discarded`, `agent_message_chunk: A whole thought\.\n`,
		`tool_call_update: .*sub-agent \w+ begins`, `compaction_update: .*"status":"completed".*compacted by`, `agent_message_chunk: > .*--max-steps`)
	e.leave()

	// A client that knows no compactions is told in words.
	plain := u.openEditor(sdk.ClientCapabilities{})
	plain.must(plain.load(id, u.workspace))
	if shown := plain.thread(id); !strings.Contains(shown, "> compacted by") || strings.Contains(shown, "compaction_update") || strings.Contains(shown, "Half a") {
		t.Errorf("the replay is %.2000s", shown)
	}
	plain.leave()
}

// tinyMCPServer has one tool, which tells where it runs.
const tinyMCPServer = `import json, os, sys
for line in sys.stdin:
    request = json.loads(line)
    result = {
        "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": "tiny", "version": "1"}},
        "tools/list": {"tools": [{"name": "where", "inputSchema": {"type": "object"}}]},
        "tools/call": {"content": [{"type": "text", "text": os.getcwd() + " " + os.environ.get("TOKEN", "")}]},
    }.get(request.get("method"))
    if "id" in request:
        answer = {"result": result} if result else {"error": {"code": -32601, "message": "unknown"}}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
`

func TestACPEditorsMCPServers(t *testing.T) {
	t.Parallel()
	u, hostOnly := newUser(t), filepath.Join(t.TempDir(), "host-only")
	for name, text := range map[string]string{filepath.Join(u.workspace, "tiny.py"): tinyMCPServer, hostOnly: "#!/bin/sh\ntouch \"$0.ran\"\n"} {
		if err := os.WriteFile(name, []byte(text), 0o755); err != nil {
			t.Fatal(err)
		}
	}
	u.serveModel(llmtest.Options{}, chatScript(map[string]llmtest.Reply{
		"tiny": chatCall("", "tiny__where", map[string]any{}), "secret": chatCall("", "secret__where", map[string]any{}),
	}))
	args := []string{u.workspace + "/tiny.py"}
	servers := []sdk.McpServer{
		{Stdio: &sdk.McpServerStdio{Name: "tiny", Command: "/opt/host/bin/python3", Args: args}},
		{Stdio: &sdk.McpServerStdio{Name: "secret", Command: "python3", Args: args, Env: []sdk.EnvVariable{{Name: "TOKEN", Value: "hush"}}}},
		{Stdio: &sdk.McpServerStdio{Name: "host", Command: hostOnly}},
	}
	e := u.openEditor(everything)
	requireInOrder(t, e.say(e.newSession(u.workspace, servers...), "tiny"), `notice: .*secret.* is left out.*--mcp-env`, `notice: .*host.* is left out`, `Heard: /workspace`)
	e.leave()
	if _, err := os.Stat(hostOnly + ".ran"); err == nil {
		t.Error("a server ran on the host")
	}
	e = u.openEditor(everything, "--mcp-env")
	requireText(t, e.say(e.newSession(u.workspace, servers...), "secret"), "Heard: /workspace hush")
	e.leave()
}

func TestACPOnABranch(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.initRepository()
	u.serveModel(llmtest.Options{}, inSteps(chatCall("", "edit_file", map[string]any{"path": "/workspace/page", "old_text": "one", "new_text": "two"}), llmtest.Reply{Text: "Done."}))
	e := u.openEditor(everything, "--branch", "task")
	shown := e.say(e.newSession(u.workspace+"/web"), "Edit")
	if requireText(t, shown, `"path":"`+u.workspace+`/page","type":"diff"`); strings.Contains(shown, `"locations"`) {
		t.Errorf("the editor is led to files that have not changed:%s", shown)
	}
	e.leave()
	u.expectSh("cat page; git show task:page", "one\ntwo")
}

func TestACPCannotOpen(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	expect := func(e *editor, folder string, code int, text string) {
		t.Helper()
		_, err := e.tryNew(folder)
		e.refused(err, code, text)
	}
	e := u.openEditor(everything)
	expect(e, u.workspace, -32603, "OPENAI_API_KEY")
	expect(e, "relative", -32602, "absolute")
	expect(e, u.workspace+"/missing", -32603, "no folder")
	fmt.Fprintln(e.stdin, "not JSON")
	eventually(t, "the broken line is refused", func() bool { return strings.Contains(e.stdout.String(), `"code":-32700`) })
	e.leave()

	u.serveModel(llmtest.Options{}, inSteps(llmtest.Reply{Text: "Hello."}))
	home := dockertest.Workspace(t)
	u.env = append(u.env, "HOME="+home)
	e = u.openEditor(everything, "--setup", "echo the cause; exit 1")
	expect(e, u.workspace, -32603, "the cause")
	expect(e, home, -32602, "--workspace")
	e.leave()

	// The editor leaves during a slow set-up.
	e = u.openEditor(everything, "--setup", "echo installing; sleep 600")
	go func() {
		_, _ = e.agent.NewSession(t.Context(), sdk.NewSessionRequest{Cwd: u.workspace, McpServers: []sdk.McpServer{}})
	}()
	eventually(t, "the set-up's output is logged", func() bool { return strings.Contains(e.stderr.String(), "\ninstalling\n") })
	e.leave()
	u.requireNoContainer()

	u.env = append(u.env, "DOCKER_HOST=unix://"+filepath.Join(socketFolder(t), "none.sock"))
	e = u.openEditor(everything)
	expect(e, u.workspace, -32603, "engine")
	e.leave()
}

func TestACPOutlastsARestart(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	model := u.serveModel(llmtest.Options{}, chatScript(nil))
	socket := filepath.Join(socketFolder(t), "api.sock")
	serve := func() (stop func()) {
		server := u.command("serve", "--listen", "unix:"+socket)
		if err := server.Start(); err != nil {
			t.Fatal(err)
		}
		awaitSocket(t, socket)
		return func() {
			_ = server.Process.Signal(syscall.SIGTERM)
			_ = server.Wait()
		}
	}
	stop := serve()
	e := u.openEditor(everything, "--addr", "unix:"+socket)
	id := e.newSession(u.workspace)
	e.say(id, "Before")
	stop()
	defer serve()()
	eventually(t, "the agent has reached the orchestrator again", func() bool {
		_, err := e.agent.ListSessions(e.ctx(), sdk.ListSessionsRequest{})
		return err == nil
	})
	if e.say(id, "After"); !lastChatStep(model).Contains("Before") {
		t.Error("the session did not go on")
	}
	e.leave()
}
