package e2e

import (
	"strings"
	"testing"

	"github.com/longhaul/longhaul/internal/llm/llmtest"
)

// chatLines chats through a pipe, and expects an exit status and texts in the output.
func (u *user) chatLines(status int, args []string, lines []string, texts ...string) string {
	u.t.Helper()
	command := u.command(args...)
	command.Stdin = strings.NewReader(strings.Join(lines, "\n"))
	result := finish(u.t, command)
	if result.status != status {
		u.t.Fatalf("%q: exit status %d, want %d\n%s%s", lines, result.status, status, result.stdout, result.stderr)
	}
	requireText(u.t, result.stdout+result.stderr, texts...)
	return result.stdout + result.stderr
}

func TestChatPlansUntilTheUserApproves(t *testing.T) {
	u := newGitUser(t)
	p := openChat(u.user)
	p.await("Describe a task")
	p.enter("/plan run: touch made")
	p.await("^planning: the model can change no file", "Read-only file system", `^\? Carry out this plan`, "^  plan · test-model")
	p.enter("Think again, and run: echo second plan, to run: touch made")
	p.await("^Output: second plan", `^\? Carry out this plan`, "Type y to approve")
	p.leave()
	u.expectSh("git status --short", "")

	p = openChat(u.user, "--continue")
	p.await("^Output: second plan", `^\? Carry out this plan`, "^  plan · test-model")
	p.enter("y")
	p.await("^◆ plan approved", "^done in", "^  test-model")
	if !lastChatStep(u.model).Contains("I approve this plan of yours:\n\nOutput: second plan") {
		t.Errorf("the plan is not pinned: %s", lastChatStep(u.model).Body)
	}
	u.expectSh("git status --short", "?? made")

	// Going back to before the approval takes it back.
	p.enter("/rewind")
	p.await("▸ Carry out the plan")
	p.press("Enter")
	p.await("▸ both")
	p.press("Enter")
	p.await("^going on in a copy", `^\? Carry out this plan`, "^› Carry out the plan", "^  plan · test-model")
	u.expectSh("git status --short", "")
	p.press("C-c")
	p.enter("/plan off")
	p.enter("run: touch other")
	p.await("^planning is off", "^done in")
	if text := p.text(); strings.LastIndex(text, "Carry out this plan") > strings.LastIndex(text, "done in") || lastChatStep(u.model).Contains("I approve") {
		t.Errorf("a plan is left:\n%s", text)
	}
	u.expectSh("git status --short", "?? other")
	p.leave()

	u.expectExit(3, argv("run", "--max-steps", "1", "run: true"))
	u.chatLines(1, argv("--continue"), argv("/plan", "/continue"), "/plan off lets it go on")
}

func TestChatPlansUntilTheUserEndsThat(t *testing.T) {
	u := newGitUser(t)
	const refused = "Read-only file system"
	u.chatLines(0, nil, argv("/plan run: touch a", "/new", "run: touch b"), refused)
	u.chatLines(0, argv("--continue", "run: touch c"), nil, refused)
	u.chatLines(1, argv("--continue"), argv("/plan off", "/continue"), "/plan lets it go on")
	u.expectSh("git status --short", "")

	planned := u.latestID()
	u.chatLines(0, argv("--continue"), argv("/cost", "n", "!true", "y"), "still planning", "plan approved")
	first := query[string](u.user, "SELECT min(prompt) FROM turns WHERE session_id = ?", planned)[0]
	u.chatLines(0, argv("--continue"), argv("/rewind "+first+" conversation", "run: touch d"), refused)
	u.expectSh("git status --short", "")
}

func TestChatRewinds(t *testing.T) {
	u := newGitUser(t)
	u.chatLines(0, nil, argv("run: touch a", "run: touch b", "Just talk", "run: touch c", "/rewind"), "(run: touch b) to before #")
	id := u.latestID()
	second := query[string](u.user, "SELECT prompt FROM turns WHERE session_id = ? ORDER BY prompt", id)[1]
	files := func(want string) { t.Helper(); u.expectSh("echo $(git ls-files --others)", want) }

	u.chatLines(0, argv("--session", id), argv("/rewind "+second+" conversation", "What now?"), "/resume "+id+" has the whole conversation")
	if last := lastChatStep(u.model); last.Contains("touch b") || !last.Contains("touch a") || !last.Contains("may have changed files since") {
		t.Errorf("after a rewind of the conversation: %s", last.Body)
	}
	files("a b c")
	first := query[string](u.user, "SELECT min(prompt) FROM turns WHERE session_id = ?", id)[0]
	u.chatLines(0, argv("--session", u.latestID()), argv("/rewind "+first+" files", "/redo"), "what session "+id+" changed after")

	u.chatLines(0, argv("--session", id), argv("/rewind "+second+" files", "/rewind "+second+" files"), "  c (removed)", "  b (removed)", "no turn since then has changes")
	files("a")
	u.chatLines(0, argv("--session", id), argv("/redo", "/redo", "!ls", "/rewind "+second+" both", "What now?"), "│ c\n")
	files("a")
	if last := lastChatStep(u.model); last.Contains("touch b") || u.latestID() == id {
		t.Errorf("after a rewind of both: %s", last.Body)
	}

	if printed := u.chatLines(0, argv("--session", id), argv("/rewind "+first+" both", "What now?")); lastChatStep(u.model).Contains("touch") {
		t.Errorf("after a rewind to the start:\n%s", printed)
	}
	files("")

	u.chatLines(1, argv("--session", id), argv("/rewind 1"), `no turn began at message "1"`)
	u.chatLines(1, argv("--session", id), argv("/rewind "+second+" all"), "usage: /rewind")
}

func TestChatOnABranchCommitsACommandAndRewindsToAFork(t *testing.T) {
	u := newGitUser(t)
	u.chatLines(0, argv("--branch", "work"), argv("run: touch a", "run: touch b", "!touch mine"))
	u.expectSh("echo $(git diff --name-only main work)", "a b mine")
	id := u.latestID()
	second := query[string](u.user, "SELECT prompt FROM turns WHERE session_id = ? ORDER BY prompt", id)[1]
	u.chatLines(1, argv("--session", id), argv("/rewind "+second+" conversation"), "choose both")
	u.chatLines(0, argv("--session", id), argv("/rewind "+second+" both", "run: touch c"))
	u.expectSh("echo $(git diff --name-only main work-"+u.latestID()+")", "a c")
	u.expectSh("echo $(git diff --name-only main work)", "a b mine")
}

func TestChatRunsCommandsAndPromptFiles(t *testing.T) {
	u := newUser(t)
	t.Parallel()
	model := u.serveModel(llmtest.Options{}, chatScript(map[string]llmtest.Reply{
		"Ask":  chatCall("", "ask_user", map[string]any{"question": "Which one?"}),
		"Hang": chatCall("", "bash", map[string]any{"command": "echo waiting; sleep 600"}),
	}))
	u.env = append(u.env, "HOME="+t.TempDir())
	u.sh(`mkdir -p .claude/commands .agents/skills/lint
		printf -- '---\ndescription: Mend one issue\n---\nMend issue $1.' >.claude/commands/fix-issue.md
		echo 'Not the built-in' >.claude/commands/cost.md
		printf -- '---\ndescription: Check the style\n---\nRun the linter.' >.agents/skills/lint/SKILL.md; echo notes >notes`)
	u.sh(`mkdir $XDG_CONFIG_HOME/agentctl; cat >$XDG_CONFIG_HOME/agentctl/config.toml <<'END'
[mcp.absent]
command = ["no-such-server"]
[mcp.keyless]
command = ["true"]
env = { KEY = "${NO_SUCH_KEY}" }
END`)

	p := openChat(u)
	p.await("Describe a task")
	p.enter("!seq 5; echo $HOME; exit 3")
	p.await(`^✗ !seq 5`, "│ 1$", "│ /home/longhaul", `│ \[exit code 3\]`, "Describe a task")
	p.press("-l", "/fix-")
	p.await("▸ /fix-issue .*Mend one issue")
	p.press("Tab")
	p.enter("42")
	p.await(`^Heard: Mend issue 42\.`, "^done in")
	if !lastChatStep(model).Contains("/home/longhaul\n[exit code 3]") {
		t.Errorf("the model was not sent the command's result: %s", lastChatStep(model).Body)
	}
	p.enter("/lint web")
	p.await("^Heard: Follow this skill", "Run the linter", "^web", "^done in")
	p.enter("/mcp")
	p.await(`^✗ absent is left out`, `^✗ keyless is left out: \$\{NO_SUCH_KEY\} is not set`)
	p.enter("/cost")
	p.await(`^session +\d+ requests`)

	p.enter("/effort")
	p.await("▸ default +in use")
	p.enter("hig")
	p.await("^model: test-model · effort high")
	p.enter("/no-such thing")
	p.await("^Heard: /no-such thing", "^done in")
	if got := lastChatStep(model).Effort; got != "high" {
		t.Errorf("the effort is %q", got)
	}
	p.enter("/effort default")

	p.enter("Ask")
	p.await(`^\? Which one`)
	p.enter("!echo late")
	p.await("↳ !echo late")
	p.enter("this")
	p.await("^✓ !echo late", "^done in")

	p.enter("Hang")
	p.await("│ waiting")
	p.enter("/attach notes")
	p.enter("Use tabs")
	p.await("↳ Use tabs")
	p.press("-l", "draft")
	p.press("Escape")
	p.await("back in the input", "^! interrupted", `^› Use tabs\n  draft`)
	p.press("Enter")
	p.await("^Heard: Use tabs", "^done in")
	if last := lastChatStep(model); strings.Count(string(last.Body), "Use tabs") != 1 || !last.Contains("<file name=\"notes\">") || last.Effort != "" {
		t.Errorf("after Esc: %s", last.Body)
	}
	p.leave()
	u.chatLines(0, nil, argv("/fix-issue 7"), "Heard: Mend issue 7.")
}
