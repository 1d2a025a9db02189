package e2e

import (
	"bytes"
	"encoding/json"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/longhaul/longhaul/internal/llm/llmtest"
)

const webhookKey = "k3y-of-the-hook"

type notification struct {
	Text, Session, Outcome, Reason, Answer string
	Check                                  struct{ Passed bool }
}

// webhook takes messages under /hooks/, and refuses all others.
type webhook struct {
	t         *testing.T
	root, url string
	received  chan notification
}

func serveWebhook(t *testing.T) *webhook {
	h := &webhook{t: t, received: make(chan notification, 10)}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var got notification
		if err := json.NewDecoder(r.Body).Decode(&got); err != nil || !strings.HasPrefix(r.URL.Path, "/hooks/") {
			http.Error(w, r.URL.Path, http.StatusGone)
			return
		}
		h.received <- got
	}))
	t.Cleanup(server.Close)
	h.root, h.url = server.URL, server.URL+"/hooks/"+webhookKey
	return h
}

func (h *webhook) expect(outcome string) (got notification) {
	h.t.Helper()
	select {
	case got = <-h.received:
	case <-time.After(patience):
	}
	if got.Outcome != outcome || !strings.Contains(got.Text, got.Session+": "+outcome) || len(h.received) > 0 {
		h.t.Fatalf("got %+v and %d more, want one that is %s", got, len(h.received), outcome)
	}
	return got
}

func requireKeyInNoFile(t *testing.T, folder string) {
	t.Helper()
	_ = filepath.WalkDir(folder, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			if content, _ := os.ReadFile(path); bytes.Contains(content, []byte(webhookKey)) {
				t.Errorf("%s has the webhook's URL", path)
			}
		}
		return nil
	})
}

// byPrompt fails, hangs or answers, as the prompt says.
func byPrompt(request llmtest.Request) llmtest.Reply {
	switch {
	case request.Contains("please fail"):
		return llmtest.Reply{Status: http.StatusUnauthorized, Error: "bad key"}
	case request.Contains("please hang"):
		return llmtest.Reply{Text: "thinking", Hang: true}
	}
	return llmtest.Reply{Text: "All done."}
}

func (u *user) watchHangingRun(args ...string) *watchedRun {
	run := u.watchRun(append(args, "please hang")...)
	eventually(u.t, "the model answers", func() bool { return run.saw(func(e *sessionEvent) bool { return e.GetText() != "" }) })
	return run
}

func TestEveryEndOfATurnIsPosted(t *testing.T) {
	t.Parallel()
	u, hook := newUser(t), serveWebhook(t)
	u.serveModel(llmtest.Options{Window: 32000}, byPrompt)
	run := func(status int, args ...string) exited {
		t.Helper()
		result := u.run(append([]string{"run"}, args...)...)
		if result.status != status || strings.Contains(result.stdout+result.stderr, webhookKey) {
			t.Fatalf("%q gave %+v, want status %d and no URL", args, result, status)
		}
		return result
	}
	run(0, "--notify", hook.url, "--until", "true", "go")
	if got := hook.expect("done"); got.Answer != "All done." || !got.Check.Passed {
		t.Errorf("got %+v", got)
	}
	run(1, "--notify", hook.url, "please fail")
	requireText(t, hook.expect("failed").Text, "bad key")
	run(3, "--notify", hook.url, "--until", "false", "--max-steps", "1", "go")
	requireText(t, hook.expect("incomplete").Text, "Check failed")
	run(0, "--notify", hook.url, "--detach", "go")
	hook.expect("done")
	hanging := u.watchHangingRun("--notify", hook.url)
	_ = hanging.command.Process.Signal(os.Interrupt)
	hook.expect("interrupted")
	hanging.wait()

	requireText(t, run(0, "--notify", hook.root+"/"+webhookKey, "go").stderr, "--notify was not delivered: the server answered 410")
	requireText(t, run(2, "--notify", "chat.test/"+webhookKey, "go").stderr, "--notify is not an http or https URL")
	requireKeyInNoFile(t, u.dataDir)
}

func TestAServicePostsOnlyWhereItsOperatorAllows(t *testing.T) {
	t.Parallel()
	u, hook := newUser(t), serveWebhook(t)
	model := u.serveModel(llmtest.Options{Window: 32000}, byPrompt)
	u.env = append(u.env, "LONGHAUL_ALLOW_NOTIFY=https://chat.test/one, "+hook.root+"/hooks/")
	services := u.startServices()
	refused := u.run("run", "--notify", hook.root+"/hooks/../"+webhookKey, "go")
	requireText(t, refused.stderr, "LONGHAUL_ALLOW_NOTIFY")
	if refused.status == 0 || len(model.Requests("step")) > 0 || strings.Contains(refused.stderr, webhookKey) {
		t.Errorf("a URL that is not allowed gave %+v", refused)
	}

	hanging := u.watchHangingRun("--notify", hook.url)
	services.kill("store")
	_ = hanging.command.Process.Signal(os.Interrupt)
	requireText(t, hook.expect("failed").Reason, "store")
	hanging.wait()
	services.start("store")
	eventually(t, "the store is found again", func() bool { return u.run("sessions", "list").status == 0 })

	u.watchHangingRun("--notify", hook.url)
	services.drain("orchestrator")
	requireText(t, hook.expect("interrupted").Reason, "orchestrator was stopped")
	requireKeyInNoFile(t, services.folder)
}
