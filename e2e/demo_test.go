package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/longhaul/longhaul/internal/demo"
	"github.com/longhaul/longhaul/internal/dockertest"
)

func TestDemo(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.env = append(u.env, "TMPDIR="+t.TempDir())
	result := u.run("demo", "--workspace", u.workspace)
	second := regexp.MustCompile(`git -C (\S+) log`).FindStringSubmatch(result.stderr)
	if result.status != 0 || second == nil {
		t.Fatalf("exit status %d\n%s", result.status, result.stderr)
	}
	t.Cleanup(func() { dockertest.Release(t, second[1]) })
	requireText(t, result.stderr+result.stdout, `without the model's changes to protected files: "tests/leap_test.sh"`, "Landed fix/leap")
	u.expectSh("cd "+second[1]+"; git diff --name-only main~ main; sh leap.sh 1900; sh leap.sh 2000", "leap.sh\nno\nyes")
	requireText(t, result.stderr, "the model is scripted", "The app is in "+u.workspace)
	requireText(t, result.stdout, "The flashcard app is ready")
	u.requireNoContainer()

	requireText(t, u.inContainer("bun test"), " 21 pass", " 0 fail")
	requireText(t, u.inContainer(`
		bun run cards add "Capital of Peru?" Lima
		printf '\n5\n' | bun run cards review
		bun -e '
			import { mockModel } from "./test/mock";
			using model = mockModel(JSON.stringify({ cards: [{ front: "First emperor?", back: "Augustus" }] }));
			await Bun.$`+"`bun run cards generate Rome`"+`.env({ ...process.env, ...model.env });'
		bun run cards list`),
		"Added card 1", "Next review in 1 day", "Added card 2: First emperor?", "Augustus")

	u.checkLog()
	u.requireAtLeast(40, "SELECT count(*) FROM tool_calls")
	u.requireAtLeast(3, "SELECT count(*) FROM compactions WHERE strategy = 'summary'")
	u.requireAtLeast(1, "SELECT count(*) FROM messages WHERE tool_name = 'bash' AND text LIKE '% 1 fail%'")
	summaries := query[string](u, "SELECT summary FROM compactions ORDER BY number")
	// The scripted model knows of its first decision only through the chain of summaries.
	requireText(t, summaries[len(summaries)-1], "No packages")
}

// TestLive spends tokens. See docs/development.md.
func TestLive(t *testing.T) {
	model := os.Getenv("LONGHAUL_LIVE_MODEL")
	if model == "" {
		t.Skip("set LONGHAUL_LIVE_MODEL and a key to run this against a live model")
	}
	u := newUser(t)
	for _, name := range []string{"OPENAI_API_KEY", "OPENAI_BASE_URL", "ANTHROPIC_API_KEY"} {
		u.env = append(u.env, name+"="+os.Getenv(name))
	}
	// A live model takes longer than patience; go test's -timeout bounds it.
	command := exec.CommandContext(t.Context(), binary(t, "agentctl"), "run", "--model", model,
		"--compact-at", "6000", "--max-steps", "200", "--until", "bun test", demo.Task)
	command.Dir, command.Env, command.Stdout, command.Stderr = u.workspace, u.env, t.Output(), t.Output()
	if err := command.Run(); err != nil {
		t.Fatal(err)
	}
	u.requireNoContainer()
	requireText(t, u.inContainer("bun test"), " 0 fail")
	u.checkLog()
	u.requireAtLeast(1, "SELECT count(*) FROM compactions WHERE strategy = 'summary'")
}

// inContainer runs a script on the workspace, in a container that owes nothing to the agent's.
func (u *user) inContainer(script string) string {
	u.t.Helper()
	return dockertest.Docker(u.t, "run", "--rm", "--network", "none", "--user", fmt.Sprintf("%d:%d", os.Getuid(), os.Getgid()),
		"--env", "HOME=/tmp", "--volume", u.workspace+":/workspace", "--workdir", "/workspace",
		dockertest.Debian, "sh", "-ec", "exec 2>&1\n"+script)
}

func requireText(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Fatalf("missing %q in:\n%s", part, text)
		}
	}
}

func (u *user) requireAtLeast(least int, count string) {
	u.t.Helper()
	if got := query[int](u, count)[0]; got < least {
		u.t.Fatalf("%s: got %d, want at least %d", count, got, least)
	}
}

// faults are queries that find nothing in a sound database of one finished session.
var faults = map[string]string{
	"damage":                "SELECT integrity_check FROM pragma_integrity_check WHERE integrity_check != 'ok'",
	"broken foreign keys":   `SELECT "table" FROM pragma_foreign_key_check`,
	"not one session":       "SELECT count(*) FROM sessions HAVING count(*) != 1",
	"an unfinished session": "SELECT outcome || ': ' || outcome_reason FROM sessions WHERE outcome != 'done'",
	"gaps in the log":       "SELECT count(*) FROM records HAVING count(*) != max(number)",
	"uncounted messages":    "SELECT number FROM messages WHERE tokens <= 0",
	"calls without exactly one result": `SELECT id FROM tool_calls c
		WHERE (SELECT count(*) FROM messages WHERE tool_call_id = c.id AND number > c.message) != 1`,
	"results without a call": "SELECT number FROM messages WHERE role = 'tool' AND tool_call_id NOT IN (SELECT id FROM tool_calls)",
	"compactions out of chain": `SELECT number FROM compactions c
		WHERE follows != (SELECT coalesce(max(number), 0) FROM compactions WHERE number < c.number)`,
	"compactions that saved nothing": "SELECT number FROM compactions WHERE tokens_after >= tokens_before",
	"summaries that cover nothing": `SELECT number FROM compactions
		WHERE strategy = 'summary' AND (summary = '' OR number NOT IN (SELECT compaction FROM compacted_messages))`,
	"calls compacted apart from their results": `SELECT c.id FROM tool_calls c JOIN messages r ON r.tool_call_id = c.id
		WHERE c.message IN (SELECT message FROM compacted_messages) AND r.number NOT IN (SELECT message FROM compacted_messages)
		AND NOT EXISTS (SELECT 1 FROM compactions WHERE strategy = 'prune')`,
}

// checkLog looks for every fault but those that are allowed.
func (u *user) checkLog(allowed ...string) {
	u.t.Helper()
	for fault, statement := range faults {
		if u.postgres != "" && strings.Contains(statement, "pragma_") {
			continue
		}
		if found := query[string](u, statement); len(found) > 0 && !slices.Contains(allowed, fault) {
			u.t.Errorf("the database has %s: %q", fault, found)
		}
	}
}

// lines are the lines of a file in the workspace, sorted.
func (u *user) lines(name string) []string {
	u.t.Helper()
	text, err := os.ReadFile(filepath.Join(u.workspace, name))
	if err != nil {
		u.t.Fatal(err)
	}
	return slices.Sorted(strings.FieldsSeq(string(text)))
}
