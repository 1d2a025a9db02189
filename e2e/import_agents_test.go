package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"image"
	"image/png"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/longhaul/longhaul/internal/llm/llmtest"
	"github.com/longhaul/longhaul/internal/programtest"
)

// Every agent is given the same job, so that every import is held to the same result.
const (
	firstWords   = "Write the notes. Never touch <vendor>, and keep é."
	stoppedWords = "Wait for the build."
	rewoundWords = "Rewound words."
	steerWords   = "And mind the tabs."
	answerWords  = "Blue, please."
	lastWords    = "Now finish up."
	theirSummary = "Their summary of the work."
	theirRules   = "Rules from the instructions file."
	theirThought = "A private thought."
	childsTask   = "The child's task."
	// waitCommand runs until the test has interrupted the agent.
	waitCommand = "touch waiting; while [ -e waiting ]; do sleep 0.1; done"
)

// otherAgent is another maker's program, with a home, a project and a scripted model of its own.
type otherAgent struct {
	t                 *testing.T
	home, folder, url string
	env               []string

	mu      sync.Mutex
	replies []llmtest.Reply
	served  int
	// body is the latest request for a step.
	body []byte
}

func newOtherAgent(t *testing.T) *otherAgent {
	a := &otherAgent{t: t, home: t.TempDir(), folder: t.TempDir()}
	server := httptest.NewServer(a)
	t.Cleanup(server.Close)
	a.url = server.URL
	a.env = []string{"HOME=" + a.home, "PATH=" + programtest.Path(t, "agents")}
	var picture bytes.Buffer
	if err := png.Encode(&picture, image.NewGray(image.Rect(0, 0, 8, 8))); err != nil {
		t.Fatal(err)
	}
	for name, text := range map[string]string{
		"AGENTS.md": theirRules, "CLAUDE.md": theirRules, "read.txt": "old\n", "kept.txt": "old\n", "src/edited.txt": "old\n", "shot.png": picture.String(),
	} {
		a.write(a.path(name), text)
	}
	return a
}

func (a *otherAgent) path(name string) string { return filepath.Join(a.folder, name) }

func (a *otherAgent) write(path, text string) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		a.t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		a.t.Fatal(err)
	}
}

// sessionFile is the one file in the home that matches a pattern.
func (a *otherAgent) sessionFile(pattern string) string {
	a.t.Helper()
	files, _ := filepath.Glob(filepath.Join(a.home, pattern))
	if len(files) != 1 {
		a.t.Fatalf("%s matches %q", pattern, files)
	}
	return files[0]
}

func (a *otherAgent) command(args []string, replies ...llmtest.Reply) *exec.Cmd {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.replies = replies
	command := programtest.Command(a.t, "agents", args[0], args[1:]...)
	command.Dir, command.Env = a.folder, a.env
	return command
}

// run gives the model's replies in order, and then "Done."
func (a *otherAgent) run(args []string, replies ...llmtest.Reply) {
	a.t.Helper()
	if result := finish(a.t, a.command(args, replies...)); result.status != 0 {
		a.t.Fatalf("%q: %+v", args, result)
	}
}

// interrupt stops the program in the middle of a call of waitCommand.
func (a *otherAgent) interrupt(args []string, reply llmtest.Reply) {
	a.t.Helper()
	command := a.command(args, reply)
	if err := command.Start(); err != nil {
		a.t.Fatal(err)
	}
	eventually(a.t, "the call runs", func() bool { _, err := os.Stat(a.path("waiting")); return err == nil })
	_ = command.Process.Signal(os.Interrupt)
	_ = command.Wait()
	_ = os.Remove(a.path("waiting"))
}

// talk runs a program that takes and prints JSON lines. It sends what answer gives for each line, until that says to stop.
func (a *otherAgent) talk(command *exec.Cmd, first jsonObject, answer func(line gjson.Result) (next jsonObject, stop bool)) {
	a.t.Helper()
	in, _ := command.StdinPipe()
	out, _ := command.StdoutPipe()
	if err := command.Start(); err != nil {
		a.t.Fatal(err)
	}
	defer time.AfterFunc(patience, func() { _ = command.Process.Kill() }).Stop()
	fmt.Fprintln(in, toJSON(first))
	for decoder, stop := json.NewDecoder(out), false; !stop; {
		var line json.RawMessage
		if err := decoder.Decode(&line); err != nil || gjson.GetBytes(line, "error.code").Exists() {
			a.t.Fatalf("%q: %v %s", command.Args, err, line)
		}
		var next jsonObject
		if next, stop = answer(gjson.ParseBytes(line)); next != nil {
			fmt.Fprintln(in, toJSON(next))
		}
	}
	in.Close()
	_, _ = io.Copy(io.Discard, out)
	_ = command.Wait()
}

type jsonObject = map[string]any

func toJSON(value any) string {
	data, _ := json.Marshal(value)
	return string(data)
}

// theirCall takes a string as the input of a tool that has no JSON arguments.
func theirCall(name string, arguments any) llmtest.Call {
	if text, ok := arguments.(string); ok {
		return llmtest.Call{Name: name, Arguments: text}
	}
	return llmtest.Call{Name: name, Arguments: toJSON(arguments)}
}

func theirStep(calls ...llmtest.Call) llmtest.Reply {
	return llmtest.Reply{Reasoning: theirThought, Text: "On it.", Calls: calls}
}

// filler is a step whose results are several times the window in which the session is continued.
func filler(shell func(command string) llmtest.Call) llmtest.Reply {
	var calls []llmtest.Call
	for i := range 16 {
		calls = append(calls, shell(fmt.Sprintf("seq %d %d", i*1500+10000, i*1500+11500)))
	}
	return theirStep(calls...)
}

// ServeHTTP stands in for llmtest, which refuses parts of the APIs that Longhaul does not use and these programs do.
func (a *otherAgent) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	a.mu.Lock()
	defer a.mu.Unlock()
	write := map[string]func(func(jsonObject), string, llmtest.Reply){
		"/v1/messages": streamAnthropic, "/v1/responses": streamResponses, "/v1/chat/completions": streamChat,
	}[r.URL.Path]
	if write == nil {
		http.NotFound(w, r)
		return
	}
	reply := llmtest.Reply{Text: "Done."}
	if len(a.replies) > 0 {
		reply, a.replies = a.replies[0], a.replies[1:]
	}
	a.body = body
	a.served++
	for i := range reply.Calls {
		reply.Calls[i].ID = fmt.Sprintf("call_%d_%d", a.served, i)
	}
	w.Header().Set("Content-Type", "text/event-stream")
	write(func(event jsonObject) {
		if kind, ok := event["type"]; ok {
			fmt.Fprintf(w, "event: %s\n", kind)
		}
		fmt.Fprintf(w, "data: %s\n\n", toJSON(event))
	}, fmt.Sprint("msg_", a.served), reply)
}

func streamAnthropic(send func(jsonObject), id string, reply llmtest.Reply) {
	usage := jsonObject{"input_tokens": 100, "output_tokens": 10}
	send(jsonObject{"type": "message_start", "message": jsonObject{"id": id, "type": "message", "role": "assistant", "model": "scripted", "content": []any{}, "usage": usage}})
	index, stop := 0, "end_turn"
	block := func(start jsonObject, deltas ...jsonObject) {
		send(jsonObject{"type": "content_block_start", "index": index, "content_block": start})
		for _, delta := range deltas {
			send(jsonObject{"type": "content_block_delta", "index": index, "delta": delta})
		}
		send(jsonObject{"type": "content_block_stop", "index": index})
		index++
	}
	if reply.Reasoning != "" {
		block(jsonObject{"type": "thinking", "thinking": ""}, jsonObject{"type": "thinking_delta", "thinking": reply.Reasoning}, jsonObject{"type": "signature_delta", "signature": "signed"})
	}
	block(jsonObject{"type": "text", "text": ""}, jsonObject{"type": "text_delta", "text": reply.Text})
	for _, call := range reply.Calls {
		stop = "tool_use"
		block(jsonObject{"type": "tool_use", "id": call.ID, "name": call.Name, "input": jsonObject{}}, jsonObject{"type": "input_json_delta", "partial_json": call.Arguments})
	}
	send(jsonObject{"type": "message_delta", "delta": jsonObject{"stop_reason": stop}, "usage": usage})
	send(jsonObject{"type": "message_stop"})
}

func streamResponses(send func(jsonObject), id string, reply llmtest.Reply) {
	item := func(item jsonObject) { send(jsonObject{"type": "response.output_item.done", "item": item}) }
	send(jsonObject{"type": "response.created", "response": jsonObject{"id": id}})
	if reply.Reasoning != "" {
		item(jsonObject{"type": "reasoning", "id": "rs_" + id, "encrypted_content": "sealed", "summary": []jsonObject{{"type": "summary_text", "text": reply.Reasoning}}})
	}
	item(jsonObject{"type": "message", "id": id, "role": "assistant", "content": []jsonObject{{"type": "output_text", "text": reply.Text}}})
	for _, call := range reply.Calls {
		if gjson.Valid(call.Arguments) {
			item(jsonObject{"type": "function_call", "call_id": call.ID, "name": call.Name, "arguments": call.Arguments})
		} else {
			item(jsonObject{"type": "custom_tool_call", "call_id": call.ID, "name": call.Name, "input": call.Arguments})
		}
	}
	used := 100
	if reply.Length { // A full window makes Codex compact.
		used = 10_000_000
	}
	send(jsonObject{"type": "response.completed", "response": jsonObject{"id": id, "usage": jsonObject{"input_tokens": used, "output_tokens": 10, "total_tokens": used + 10}}})
}

func streamChat(send func(jsonObject), id string, reply llmtest.Reply) {
	delta, stop := jsonObject{"role": "assistant", "content": reply.Text, "reasoning_content": reply.Reasoning}, "stop"
	var calls []jsonObject
	for i, call := range reply.Calls {
		calls = append(calls, jsonObject{"index": i, "id": call.ID, "type": "function", "function": jsonObject{"name": call.Name, "arguments": call.Arguments}})
		delta["tool_calls"], stop = calls, "tool_calls"
	}
	send(jsonObject{"id": id, "choices": []jsonObject{{"index": 0, "delta": delta, "finish_reason": stop}}})
}

// recorded is what an agent left: its session file, and its last request before it compacted and at the end.
type recorded struct {
	file string
	// firstFile is where a session began that went on in another file.
	firstFile           string
	earlyBody, lastBody []byte
}

func (a *otherAgent) lastBody() []byte {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.body
}

// lastID is the value of a field in the last line of a file that has the given text.
func (a *otherAgent) lastID(file, text, field string) (id string) {
	data, err := os.ReadFile(file)
	if err != nil {
		a.t.Fatal(err)
	}
	for line := range strings.Lines(string(data)) {
		if strings.Contains(line, text) && gjson.Get(line, field).Exists() {
			id = gjson.Get(line, field).Str
		}
	}
	return id
}

func newClaude(t *testing.T) *otherAgent {
	a := newOtherAgent(t)
	a.env = append(a.env, "ANTHROPIC_BASE_URL="+a.url, "ANTHROPIC_API_KEY=dummy", "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1", "DISABLE_AUTOUPDATER=1",
		"CLAUDE_CODE_ENABLE_TODO_TOOLS=1")
	return a
}

func recordClaude(t *testing.T) (out recorded) {
	a := newClaude(t)
	claude := func(prompt string, flags ...string) []string {
		return append([]string{"claude", "-p", prompt, "--permission-mode", "acceptEdits", "--allowedTools", "Bash"}, flags...)
	}
	read := func(name string) llmtest.Call { return theirCall("Read", jsonObject{"file_path": a.path(name)}) }
	edit := func(name, old string) llmtest.Call {
		return theirCall("Edit", jsonObject{"file_path": a.path(name), "old_string": old, "new_string": "new"})
	}
	task := func(subject string) llmtest.Call {
		return theirCall("TaskCreate", jsonObject{"subject": subject, "description": "In detail.", "activeForm": "Working"})
	}
	update := func(id, status string) llmtest.Call {
		return theirCall("TaskUpdate", jsonObject{"taskId": id, "status": status})
	}
	a.run(claude(firstWords),
		theirStep(read("read.txt"), read("src/edited.txt"), read("kept.txt"), read("shot.png")),
		theirStep(task("Draft"), task("Drop"), task("Polish")),
		theirStep(edit("src/edited.txt", "old"), edit("kept.txt", "absent"), theirCall("Write", jsonObject{"file_path": a.path("notes.txt"), "content": "notes\n"})),
		theirStep(theirCall("Bash", jsonObject{"command": "cat " + a.path("absent.txt"), "description": "Fail"})),
		theirStep(theirCall("Agent", jsonObject{"description": "Look", "prompt": childsTask, "run_in_background": false})),
		llmtest.Reply{Text: "The child's answer."},
		theirStep(update("1", "completed"), update("2", "deleted"), update("3", "in_progress"), update("9", "completed")))
	out.file = a.sessionFile(".claude/projects/*/*.jsonl")
	a.interrupt(claude(stoppedWords, "--continue"), theirStep(theirCall("Bash", jsonObject{"command": waitCommand})))
	typed := func(text string) jsonObject {
		return jsonObject{"type": "user", "message": jsonObject{"role": "user", "content": text}}
	}
	question := jsonObject{"questions": []jsonObject{{"question": "Which colour?", "header": "Colour", "multiSelect": false,
		"options": []jsonObject{{"label": "Red", "description": "Warm"}, {"label": "Green", "description": "Cool"}}}}}
	streaming := []string{"claude", "-p", "--continue", "--verbose", "--input-format=stream-json", "--output-format=stream-json", "--permission-mode=default", "--permission-prompt-tool=stdio"}
	a.talk(a.command(streaming, theirStep(theirCall("AskUserQuestion", question)), theirStep(theirCall("Write", jsonObject{"file_path": a.path("refused.txt"), "content": "x"}))),
		typed("Ask me."), func(line gjson.Result) (jsonObject, bool) {
			decide := func(decision jsonObject) jsonObject {
				return jsonObject{"type": "control_response", "response": jsonObject{"subtype": "success", "request_id": line.Get("request_id").Str, "response": decision}}
			}
			switch {
			case line.Get("message.content.0.name").Str == "AskUserQuestion":
				return typed(steerWords), false
			case line.Get("request.tool_name").Str == "AskUserQuestion":
				return decide(jsonObject{"behavior": "allow", "updatedInput": jsonObject{"questions": question["questions"], "answers": jsonObject{"Which colour?": answerWords}}}), false
			case line.Get("request.tool_name").Str == "Write":
				return decide(jsonObject{"behavior": "deny", "message": "No."}), false
			}
			return nil, line.Get("type").Str == "result"
		})
	a.write(a.path(".claude/commands/tidy.md"), theirRules+" $ARGUMENTS")
	a.run(claude("/tidy the docs", "--continue"),
		filler(func(command string) llmtest.Call { return theirCall("Bash", jsonObject{"command": command}) }),
		theirStep(theirCall("Bash", jsonObject{"command": "true"})),
		llmtest.Reply{Text: "Tidied."})
	out.earlyBody = a.lastBody()
	before := a.lastID(out.file, "Tidied.", "uuid")
	a.run(claude(rewoundWords, "--continue"))
	a.run(claude("Go on.", "--resume", a.lastID(out.file, "", "sessionId"), "--resume-session-at", before))
	a.run(claude("/compact", "--continue"), llmtest.Reply{Text: theirSummary})
	a.run(claude(lastWords, "--continue"))
	out.lastBody = a.lastBody()
	return out
}

// recordCodex takes a model that calls tools itself, or one that calls them from a script.
func recordCodex(t *testing.T, model string, scripts bool) (out recorded) {
	a := newOtherAgent(t)
	a.env = append(a.env, "OPENAI_API_KEY=dummy")
	a.write(filepath.Join(a.home, ".codex/config.toml"), fmt.Sprintf(`model = %q
model_provider = "scripted"
sandbox_mode = "danger-full-access"
check_for_update_on_startup = false
analytics.enabled = false
features.plugins = false
tools.update_plan.enabled = true
[model_providers.scripted]
name = "scripted"
base_url = "%s/v1"
env_key = "OPENAI_API_KEY"
wire_api = "responses"
`, model, a.url))
	call := func(name string, arguments any) llmtest.Call {
		if scripts {
			return theirCall("exec", fmt.Sprintf("text(await tools.%s(%s));", name, toJSON(arguments)))
		}
		return theirCall(name, arguments)
	}
	patch := func(body string) llmtest.Call {
		return call("apply_patch", "*** Begin Patch\n"+body+"\n*** End Patch\n")
	}
	resume := func(prompt string) []string {
		return []string{"codex", "exec", "--skip-git-repo-check", "resume", "--last", prompt}
	}
	a.run([]string{"codex", "exec", "--skip-git-repo-check", firstWords, "--image", "shot.png"},
		theirStep(call("exec_command", jsonObject{"cmd": "cat read.txt", "workdir": a.folder}), call("view_image", jsonObject{"path": a.path("shot.png")})),
		theirStep(patch("*** Update File: "+a.path("src/edited.txt")+"\n@@\n-old\n+new")),
		theirStep(patch("*** Update File: kept.txt\n@@\n-absent\n+new")),
		theirStep(call("exec_command", jsonObject{"cmd": "apply_patch <<'EOF'\n*** Begin Patch\n*** Add File: notes.txt\n+notes\n*** End Patch\nEOF"})),
		theirStep(call("exec_command", jsonObject{"cmd": "cat absent.txt"})),
		theirStep(call("update_plan", jsonObject{"explanation": "So far.", "plan": []jsonObject{{"step": "Draft", "status": "completed"}, {"step": "Polish", "status": "in_progress"}}})))
	out.file = a.sessionFile(".codex/sessions/*/*/*/*.jsonl")
	a.interrupt(resume(stoppedWords), theirStep(call("exec_command", jsonObject{"cmd": waitCommand})))
	a.run(resume("Go on."),
		filler(func(command string) llmtest.Call { return call("exec_command", jsonObject{"cmd": command}) }),
		theirStep(call("exec_command", jsonObject{"cmd": "true"})),
		llmtest.Reply{Text: "Full.", Length: true})
	out.earlyBody = a.lastBody()
	a.run(resume(rewoundWords), llmtest.Reply{Text: theirSummary})
	out.firstFile = out.file

	// A rewind, which only the terminal and the app server offer, goes on in a new file.
	thread, rewound := a.lastID(out.file, "session_meta", "payload.id"), a.lastID(out.file, "turn_context", "payload.turn_id")
	requests := []jsonObject{
		{"method": "initialize", "params": jsonObject{"clientInfo": jsonObject{"name": "test", "version": "1"}, "capabilities": jsonObject{"experimentalApi": true}}},
		{"method": "thread/resume", "params": jsonObject{"threadId": thread}},
		{"method": "thread/revert", "params": jsonObject{"threadId": thread, "beforeTurnId": rewound}},
		{"method": "turn/start", "params": jsonObject{"threadId": thread, "input": []jsonObject{{"type": "text", "text": lastWords}}}},
	}
	for i, request := range requests {
		request["id"] = i + 1
	}
	a.talk(a.command([]string{"codex", "app-server"}, llmtest.Reply{Text: theirSummary}), requests[0], func(line gjson.Result) (jsonObject, bool) {
		if answered := int(line.Get("id").Int()); line.Get("result").Exists() && answered < len(requests) {
			return requests[answered], false
		}
		return nil, line.Get("method").Str == "turn/completed"
	})
	out.file, out.lastBody = a.sessionFile(".codex/sessions/*/*/*/*_*.jsonl"), a.lastBody()
	return out
}

func recordPi(t *testing.T) (out recorded) {
	a := newOtherAgent(t)
	a.env = append(a.env, "PI_OFFLINE=1", "PI_TELEMETRY=0")
	a.write(filepath.Join(a.home, ".pi/agent/models.json"), toJSON(jsonObject{"providers": jsonObject{"scripted": jsonObject{
		"baseUrl": a.url + "/v1", "api": "openai-completions", "apiKey": "dummy", "models": []jsonObject{{"id": "scripted", "input": []string{"text", "image"}}},
	}}}))
	a.write(filepath.Join(a.home, ".pi/agent/settings.json"), `{"compaction": {"keepRecentTokens": 1}}`)
	// Only pi's terminal has /tree and /compact, so an extension does the same.
	a.write(filepath.Join(a.home, ".pi/agent/extensions/test.js"), `export default pi => {
	pi.registerCommand("back", {handler: (id, ctx) => ctx.navigateTree(id)});
	pi.registerCommand("shrink", {handler: (_, ctx) => new Promise((onComplete, onError) => ctx.compact({onComplete, onError}))});
}`)
	pi := func(args ...string) []string {
		return append([]string{"pi", "--provider", "scripted", "--model", "scripted", "-p"}, args...)
	}
	read := func(name string) llmtest.Call { return theirCall("read", jsonObject{"path": name}) }
	edit := func(name, old string) llmtest.Call {
		return theirCall("edit", jsonObject{"path": a.path(name), "edits": []jsonObject{{"oldText": old, "newText": "new"}}})
	}
	a.write(a.path("suite.xml"), "<suite>\n<file>a.php</file>\n"+theirRules+"\n</suite>\n")
	a.run(pi("@shot.png", "@AGENTS.md", "@suite.xml", firstWords),
		theirStep(read("read.txt"), read("kept.txt"), read("shot.png")),
		theirStep(edit("src/edited.txt", "old"), edit("kept.txt", "absent"), theirCall("write", jsonObject{"path": "notes.txt", "content": "notes\n"})),
		theirStep(theirCall("bash", jsonObject{"command": "cat absent.txt", "timeout": 5})))
	out.file = a.sessionFile(".pi/agent/sessions/*/*.jsonl")
	a.interrupt(pi("--continue", stoppedWords), theirStep(theirCall("bash", jsonObject{"command": waitCommand})))
	a.run(pi("--continue", rewoundWords))
	a.run(pi("--continue", "/back "+a.lastID(out.file, rewoundWords, "id"), "Go on."),
		filler(func(command string) llmtest.Call { return theirCall("bash", jsonObject{"command": command}) }),
		theirStep(theirCall("bash", jsonObject{"command": "true"})))
	out.earlyBody = a.lastBody()
	a.run(pi("--continue", "/shrink", lastWords), llmtest.Reply{Text: theirSummary}, llmtest.Reply{Text: theirSummary})
	out.lastBody = a.lastBody()
	return out
}
