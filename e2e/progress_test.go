package e2e

import (
	"regexp"
	"strings"
	"testing"

	"github.com/longhaul/longhaul/internal/llm/llmtest"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// newDelegatingUser has a model that starts two sub-agents, the second of which waits for a file "go", and then
// writes a file. Its reviewer approves only once the user's words have "lenient" in them.
func newDelegatingUser(t *testing.T) *user {
	t.Parallel()
	u := newUser(t)
	options := llmtest.Options{Window: 64_000, Prices: &transcriptv1.Prices{Input: 3, CachedInput: 0.3, Output: 15}}
	u.serveModel(options, func(r llmtest.Request) llmtest.Reply {
		switch last := r.Last(); {
		case r.Purpose == "review":
			return chatCall("", "verdict", map[string]any{"approve": r.Contains("lenient"), "findings": "The notes lack a date."})
		case r.Purpose == "delegate" && last.Role == "tool":
			return llmtest.Reply{Text: "Surveyed."}
		case r.Purpose == "delegate" && strings.Contains(last.Text, "lexer"):
			return chatCall("", "bash", map[string]any{"command": "until [ -e go ]; do sleep 0.05; done"})
		case r.Purpose == "delegate":
			return chatCall("", "list_dir", map[string]any{"path": "."})
		case r.Purpose != "step":
			return llmtest.Reply{Text: "A survey"}
		case strings.HasPrefix(last.Text, "Survey") && last.Role == "user":
			return llmtest.Reply{Calls: []llmtest.Call{
				{Name: "delegate", Arguments: `{"task": "Read the parser"}`}, {Name: "delegate", Arguments: `{"task": "Read the lexer"}`},
			}}
		case strings.Contains(last.Text, "Surveyed."):
			return chatCall("", "write_file", map[string]any{"path": "notes", "content": "notes\n"})
		}
		return llmtest.Reply{Text: "It is in the notes."}
	})
	u.stopServersAtTheEnd()
	return u
}

func requireInOrder(t *testing.T, text string, patterns ...string) {
	t.Helper()
	if !regexp.MustCompile("(?m)" + strings.Join(patterns, "(?s:.*)")).MatchString(text) {
		t.Errorf("%q is not in:\n%s", patterns, text)
	}
}

const childEnded = `└ sub-agent \w+: done after 2 steps, \$0\.\d+`

func TestChildrenAreShownUnderTheirParent(t *testing.T) {
	u := newDelegatingUser(t)
	u.sh("touch go")
	result := u.run("run", "--review", "Survey the code, and be lenient")
	// The two run at once, so one may begin before the other's call is shown.
	requireInOrder(t, result.stderr, "^→ delegate Read the parser", "^→ delegate Read the lexer", `└ sub-agent \w+ begins: Read the lexer`)
	requireInOrder(t, result.stderr, "^→ delegate Read the parser", `└ sub-agent \w+ begins: Read the parser`, `└ sub-agent \w+: 1 step, \$0\.\d+ → list_dir \.`,
		childEnded, `└ reviewer \w+: done after 1 step`, "^review approved", "^done after 3 steps")
	replayed := u.run("attach").stderr
	requireInOrder(t, replayed, "^→ delegate Read the parser\n  "+childEnded, "^→ delegate Read the lexer\n  "+childEnded, `└ reviewer \w+: done`)
	for _, text := range []string{result.stderr, replayed} {
		if ends := regexp.MustCompile(`└ .*: done after`).FindAllString(text, -1); len(ends) != 3 {
			t.Errorf("three children ended, and not %d:\n%s", len(ends), text)
		}
	}

	parent := u.tasks()[0].GetSession().GetId()
	u.requireStates("DONE")
	if list := u.ok("sessions", "list"); strings.Count(list, "\n") != 2 {
		t.Errorf("the list has more than the parent:\n%s", list)
	}
	child := regexp.MustCompile(`(?m)^(\w+) .*child of ` + parent + `: Read the lexer`).FindStringSubmatch(u.ok("sessions", "list", "--children"))
	if child == nil {
		t.Fatal("--children does not list the child")
	}
	requireInOrder(t, u.ok("sessions", "show", child[1]), "^Parent +"+parent, "bash until")
	requireInOrder(t, u.ok("sessions", "show", parent), "^Turn at", childEnded+" · Read the lexer", "turn +done")
	requireInOrder(t, u.ok("sessions", "export", parent, "--html"), "Review</h3><pre>approved", "<dt>Steps</dt><dd>3<", "of which sub-agent "+child[1], childEnded+" · Read the lexer")
	requireText(t, u.ok("sessions", "export", child[1], "--html"), "a child of "+parent, "Surveyed.")
	requireText(t, u.run("send", child[1], "Hello").stderr, "send it to its parent, "+parent)
}

func TestRunningChildrenInTheStatusAndTheChat(t *testing.T) {
	u := newDelegatingUser(t)
	p := openChat(u, "--review", "Survey the code")
	p.await(`└ sub-agent \w+: 1 step, \$0\.\d+ → bash until`)
	eventually(t, "one child is left running", func() bool { return len(u.tasks()[0].GetChildren()) == 1 })
	requireInOrder(t, u.ok("status"), " running: ", ` ran \d`, `child +sub-agent \w+: 1 step, .* Read the lexer`)
	u.sh("touch go")
	text := p.await("^✓ delegate Read the parser\n  "+childEnded, "^✓ delegate Read the lexer\n  "+childEnded,
		"^◆ review rejected 3 times: The notes lack a date", "/continue goes on")
	if reviews := strings.Count(text, "└ reviewer"); reviews != 3 {
		t.Errorf("%d reviewers are shown:\n%s", reviews, text)
	}
	p.leave()
	requireInOrder(t, u.ok("status"), " incomplete", "review +rejected 3 times: The notes lack a date")
	requireText(t, u.run("attach", "--json").stdout, `"review":{"approved":false,"findings":"The notes lack a date.","rejections":3}`)
}
