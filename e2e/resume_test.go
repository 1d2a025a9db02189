package e2e

import (
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
)

func TestADetachedRunKeepsItsFlagsAndItsSecret(t *testing.T) {
	u := newGitUser(t)
	u.stopServersAtTheEnd()
	posted := make(chan string, 8)
	hook := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, request *http.Request) {
		body, _ := io.ReadAll(request.Body)
		posted <- request.URL.Path + " " + string(body)
	}))
	defer hook.Close()
	const secret = "s3cr3t-path"

	started := u.run("run", "--detach", "--until", "true", "--protect", "page", "--protect", "*.md", "--review", "--max-time", "90m",
		"--delegate=false", "--notify", hook.URL+"/"+secret, "run: echo two >page; "+waitForGo)
	requireText(t, started.stderr, "--until true --protect page --protect '*.md' --review --max-time 90m --delegate=false\n", "add --notify again")
	id := strings.TrimSpace(started.stdout)
	u.awaitFile("began")
	_, arguments := u.backgroundServer()
	if slices.Contains(u.model.Requests("step")[0].Tools, "delegate") {
		t.Error("the model is offered delegate")
	}
	u.ok("stop", id)
	eventually(t, "the webhook has its message", func() bool { return len(posted) > 0 })
	requireText(t, <-posted, secret, "interrupted", `"title":"run: echo two`)

	attached, status := u.run("attach", id).stderr, u.ok("status")
	requireText(t, attached, "changes to protected files remain, and do not count for the check: \"page\"", "--max-time 1h30m0s")
	requireText(t, status, "protected  still changed: \"page\"", "--max-time 1h30m0s --delegate=false")
	if limits := u.tasks()[0].GetSession().GetLastTurn().GetLimits(); !limits.GetReview() || len(limits.GetProtect()) != 2 {
		t.Errorf("the turn had the limits %v", limits)
	}
	events := u.run("attach", id, "--json").stdout
	requireText(t, events, `"protected_changes":{"files":[{"path":"page"`)
	for _, text := range []string{started.stderr, arguments, attached, status, events, u.ok("status", "--json"), u.ok("sessions", "export", id, "--html")} {
		if strings.Contains(text, secret) {
			t.Errorf("the URL is in:\n%s", text)
		}
	}
}

func TestInputThatIsNotSentIsMentionedAndLeftUnread(t *testing.T) {
	u := newGitUser(t)
	u.env = append(u.env, "PROGRAM="+u.binary("agentctl"))
	u.sh("printf 'one\\ntwo\\n' >input")
	u.expectSh(`{ $PROGRAM run Hello 2>&1 | grep -c 'was not sent'; cat; } <input`, "1\none\ntwo")
	u.expectSh(`cat input | { $PROGRAM run Hello 2>&1 | grep -c 'was not sent'; cat; }`, "1\none\ntwo")
	u.expectSh(`{ $PROGRAM run - <input; $PROGRAM run Hello --attach /dev/stdin <input; } 2>&1 | grep -c 'was not sent' || true`, "0")
}
