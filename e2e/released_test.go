package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/longhaul/longhaul/internal/llm/llmtest"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// releasedCommit is the last release. Its programs, and the data that they wrote, must keep working.
const releasedCommit = "e90792b86ad15df6fa9998add0fc67af31ff25bc"

var buildReleased = sync.OnceValue(func() error {
	source, err := releasedSource()
	if err != nil {
		return err
	}
	return build(source, filepath.Join(binaries, "released"), "./cmd/agentctl", "./services/.../cmd/...")
})

func releasedBinary(t testing.TB, name string) string {
	t.Helper()
	if err := buildReleased(); err != nil {
		t.Fatal(err)
	}
	return filepath.Join(binaries, "released", name)
}

// releasedSource unpacks the release from git's history. The folder is kept between runs,
// because Go's build cache knows a package by its folder.
func releasedSource() (string, error) {
	if err := execute("git", "cat-file", "-e", releasedCommit); err != nil {
		return "", fmt.Errorf("this test builds the last release from git's history, which lacks it: use a full clone, or run 'git fetch --unshallow'\n%w", err)
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	source := filepath.Join(cache, "longhaul", "releases", releasedCommit)
	if _, err := os.Stat(source); err == nil {
		return source, nil
	}
	// A run that is killed must not leave half a tree under the final name.
	partial, archive := source+"."+strconv.Itoa(os.Getpid()), filepath.Join(binaries, "released.tar")
	defer os.RemoveAll(partial)
	if err := errors.Join(
		os.MkdirAll(partial, 0o755),
		execute("git", "-C", "..", "archive", "--output", archive, releasedCommit),
		execute("tar", "-xf", archive, "-C", partial),
	); err != nil {
		return "", err
	}
	if err := os.Rename(partial, source); err != nil && !errors.Is(err, os.ErrExist) {
		return "", err
	}
	return source, nil
}

const (
	releasedPages   = 14
	releasedSummary = "## Goal\nWrite files and read pages. The password is swordfish."
)

// releasedModel answers the latest cue in a request, wherever a version puts it among its own words.
type releasedModel struct {
	*llmtest.Server
	// While stall is set, the reply that follows a written file never ends. stalled counts those.
	stall   atomic.Bool
	stalled atomic.Int32
}

var releasedCue = regexp.MustCompile(`(?s).*(Write|wrote|Read from page|end of page) (\w+)\.`)

func serveReleasedModel(u *user) *releasedModel {
	m := &releasedModel{}
	m.Server = u.serveModel(llmtest.Options{Window: 8000, Prices: &transcriptv1.Prices{Input: 3, CachedInput: 0.3, Output: 15}}, m.reply)
	return m
}

func (m *releasedModel) reply(r llmtest.Request) llmtest.Reply {
	if r.Purpose != "step" {
		return llmtest.Reply{Text: releasedSummary}
	}
	bash := func(format string, args ...any) llmtest.Reply {
		return chatCall("", "bash", map[string]any{"command": fmt.Sprintf(format, args...)})
	}
	for _, message := range slices.Backward(r.Messages) {
		cue := releasedCue.FindStringSubmatch(message.Text)
		if cue == nil {
			continue
		}
		page, _ := strconv.Atoi(cue[2])
		switch {
		case cue[1] == "Write":
			return bash("echo %[1]s >>%[1]s; echo wrote %[1]s.", cue[2])
		case cue[1] == "wrote" && m.stall.Load():
			m.stalled.Add(1)
			return llmtest.Reply{Hang: true}
		case cue[1] == "wrote":
			return llmtest.Reply{Text: "The file " + cue[2] + " is there."}
		case page < releasedPages:
			return bash("seq %[1]d000 %[1]d200; echo end of page %[1]d.", page+1)
		}
		return llmtest.Reply{Text: "Every page was read."}
	}
	return llmtest.Reply{Text: "The request has no cue."}
}

// interruptAfterWriting presses Ctrl-C in a turn that has written its file, and has yet to answer.
func (m *releasedModel) interruptAfterWriting(u *user, name string) {
	u.t.Helper()
	m.stall.Store(true)
	defer m.stall.Store(false)
	before := m.stalled.Load()
	run := u.watchRun("--continue", "Write "+name+".")
	eventually(u.t, "the model stalls", func() bool { return run.hasEnded() || m.stalled.Load() > before })
	_ = run.command.Process.Signal(os.Interrupt)
	if status := run.wait(); status != 130 {
		u.t.Fatalf("an interrupt gave exit status %d: %s", status, &run.stderr)
	}
}

func (u *user) requireOutput(want string, args ...string) {
	u.t.Helper()
	if got := u.ok(args...); got != want+"\n" {
		u.t.Fatalf("agentctl %q printed %q, want %q", args, got, want)
	}
}

// requireWritten checks that the workspace holds just these files, and that each was written once.
func (u *user) requireWritten(names ...string) {
	u.t.Helper()
	entries, err := os.ReadDir(u.workspace)
	if err != nil {
		u.t.Fatal(err)
	}
	var found []string
	for _, entry := range entries {
		if !entry.IsDir() {
			found = append(found, u.lines(entry.Name())...)
		}
	}
	if !slices.Equal(found, names) {
		u.t.Fatalf("the workspace's files hold %q, want %q", found, names)
	}
}

// beginCompactedSession writes the file "first", and then reads more than the window holds.
func (u *user) beginCompactedSession() (id string) {
	u.t.Helper()
	u.requireOutput("The file first is there.", "run", "Write first.")
	u.requireOutput("Every page was read.", "run", "--continue", "Read from page 0.")
	u.requireAtLeast(1, "SELECT count(*) FROM compactions WHERE strategy = 'summary'")
	return query[string](u, "SELECT id FROM sessions")[0]
}

func TestReleasedProgramsWorkWithNewOnes(t *testing.T) {
	t.Parallel()
	for name, released := range map[string][]string{
		"the released client":                        {"agentctl"},
		"the released store, compactor and sandboxd": {"store", "compactor", "sandboxd"},
		"the released orchestrator":                  {"orchestrator"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			u := newUser(t)
			u.released = released
			model := serveReleasedModel(u)
			for name, service := range u.startServices().running {
				if service.Path != u.binary(name) {
					t.Fatalf("the %s that runs is %s, not %s", name, service.Path, u.binary(name))
				}
			}
			id := u.beginCompactedSession()

			model.interruptAfterWriting(u, "second")
			u.requireOutput("The file second is there.", "run", "--continue")
			u.requireOutput(id, "run", "--continue", "--detach", "Write third.")
			requireText(t, u.ok("attach", id), "The file third is there.")
			u.requireNoContainer()
			requireText(t, u.ok("attach", id), "The file third is there.")
			u.requireWritten("first", "second", "third")

			requireText(t, u.ok("sessions", "list"), "Write first.")
			requireText(t, u.ok("sessions", "show", id, "--text"), "Write first.", "swordfish", "The file third is there.")
			requireText(t, u.ok("sessions", "search", "wrote first"), "wrote first.")
			requireText(t, u.ok("context", id), "8,000")
			requireText(t, u.ok("sessions", "export", id, "--html"), "swordfish", "The file third is there.")
			exported := u.ok("sessions", "export", id)
			requireText(t, exported, "Write first.", "end of page 1.", "The file third is there.")
			if lines, messages := strings.Count(exported, "\n"), query[int](u, "SELECT count(*) FROM messages")[0]; lines != messages {
				t.Errorf("the export has %d lines for %d messages", lines, messages)
			}

			requireText(t, u.ok("diff", id), "+first", "+second", "+third")
			if !slices.Contains(released, "agentctl") {
				u.expectExit(1, argv("undo", id, "--dry-run"), "too old")
			}
			u.ok("undo", id)
			u.requireWritten("first", "second")
			u.ok("undo", id)
			u.requireWritten("first")
			u.ok("undo", id, "--redo")
			u.requireWritten("first", "second")
			u.checkLog()
		})
	}
}

func TestReleasedDataFolderOpensWhole(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	model := serveReleasedModel(u)
	u.released = []string{"agentctl"}
	id := u.beginCompactedSession()
	model.interruptAfterWriting(u, "second")
	u.requireOutput("The file second is there.", "run", "--continue")
	model.interruptAfterWriting(u, "third")

	const numbered = "SELECT number || ' ' || kind FROM records ORDER BY number"
	records, exported, diff := query[string](u, numbered), u.ok("sessions", "export", id), u.ok("diff", id)
	listed, shown := u.ok("sessions", "list", "--json"), u.ok("sessions", "show", id, "--json")

	u.released = nil
	requireJSONKept(t, listed, u.ok("sessions", "list", "--json"))
	requireJSONKept(t, shown, u.ok("sessions", "show", id, "--json"))
	if changed := cmp.Diff(exported, u.ok("sessions", "export", id)); changed != "" {
		t.Errorf("the export has changed (-released +new):\n%s", changed)
	}
	if changed := cmp.Diff(diff, u.ok("diff", id)); changed != "" {
		t.Errorf("the diff has changed (-released +new):\n%s", changed)
	}
	requireText(t, u.ok("sessions", "search", "wrote first"), "wrote first.")

	u.requireOutput("The file third is there.", "run", "--continue")
	if step := lastChatStep(model.Server); !step.Contains("swordfish") || !step.Contains("Write first.") {
		t.Errorf("the resumed turn lacks the summary or the first request:\n%s", step.Body)
	}
	u.requireOutput("The file zero is there.", "run", "--continue", "Write zero.")

	// Each undo takes back one turn, and passes over the one that only read.
	for files := []string{"first", "second", "third", "zero"}; len(files) > 0; files = files[:len(files)-1] {
		u.requireWritten(files...)
		u.ok("undo", id)
	}
	u.requireWritten()

	if now := u.ok("sessions", "export", id); !strings.HasPrefix(now, exported) || !strings.Contains(now, "The file zero is there.") {
		t.Errorf("the export is not the released one with the new turns after it:\n%s", now)
	}
	if now := query[string](u, numbered); !slices.Equal(now[:len(records)], records) {
		t.Errorf("the released records were renumbered:\n%s", cmp.Diff(records, now))
	}
	u.checkLog()
}

func TestReleasedUndosCanBeTakenBack(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	serveReleasedModel(u)
	u.released = []string{"agentctl"}
	u.sh("git init -q")
	u.ok("run", "Write first.")
	for _, prompt := range []string{"Write second.", "Say nothing.", "Write third.", "Say nothing."} {
		u.ok("run", "--continue", prompt)
	}
	id := u.latestID()
	u.ok("undo", id)
	u.ok("undo", id)
	u.ok("run", "Write other.")
	other := u.latestID()

	u.released = nil
	// That frees content, of which the first session must lose none.
	u.ok("undo", other)
	u.ok("sessions", "rm", other)
	files := []string{"first", "second", "third"}
	for kept := 1; kept < len(files); kept++ {
		u.requireWritten(files[:kept]...)
		u.ok("undo", id, "--redo")
	}
	for ; len(files) > 0; files = files[:len(files)-1] {
		u.requireWritten(files...)
		u.ok("undo", id)
	}
	u.expectSh("ls -A", ".git")
}

// requireJSONKept allows a command's output new fields, but no lost or changed one.
func requireJSONKept(t *testing.T, released, current string) {
	t.Helper()
	var before, after any
	if err := errors.Join(json.Unmarshal([]byte(released), &before), json.Unmarshal([]byte(current), &after)); err != nil {
		t.Fatal(err)
	}
	newFields := cmp.FilterPath(func(path cmp.Path) bool {
		_, isField := path.Last().(cmp.MapIndex)
		old, _ := path.Last().Values()
		return isField && !old.IsValid()
	}, cmp.Ignore())
	if changed := cmp.Diff(before, after, newFields); changed != "" {
		t.Errorf("the JSON has changed (-released +new):\n%s", changed)
	}
}

func TestAReleasedOrchestratorIsNotTrustedWithSafeguardsThatItLacks(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	model := serveReleasedModel(u)
	u.released = []string{"orchestrator"}
	u.startServices()
	for _, flag := range []string{"--review", "--max-time=1h", "--protect=tests/"} {
		u.expectExit(1, argv("run", "--until", "true", flag, "Write a."), "too old")
	}
	if sent := model.Requests(); len(sent) > 0 {
		t.Errorf("%d requests were made", len(sent))
	}
}
