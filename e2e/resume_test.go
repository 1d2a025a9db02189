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

func TestOnlyAFlagReplacesWhatAResumedTurnIsHeldTo(t *testing.T) {
	u := newGitUser(t)
	u.expectExit(3, argv("run", "--until", "grep one page && test -e made", "--protect", "page", "--review", "--max-steps", "1", "run: echo two >page"))
	u.sh(`mkdir "$XDG_CONFIG_HOME/agentctl"; printf 'until = "true"\nreview = false\n' >"$XDG_CONFIG_HOME/agentctl/config.toml"`)
	u.env = append(u.env, "AGENTCTL_PROTECT=/Makefile")
	requireLimits := func(until, protect string, review bool) {
		t.Helper()
		if got := u.tasks()[0].GetSession().GetLastTurn().GetLimits(); got.GetUntil() != until || strings.Join(got.GetProtect(), " ") != protect || got.GetReview() != review {
			t.Fatalf("the turn has %v, want %q, %q and %t", got, until, protect, review)
		}
	}

	u.expectExit(3, argv("run", "--continue", "--max-steps", "1"), "keeps its check", "keeps protecting", "keeps its review")
	requireLimits("grep one page && test -e made", "page", true)

	// In a chat, the settings still hold for the next turn.
	chat := u.command("--continue", "--until", "test -e page", "--review=false")
	chat.Stdin = strings.NewReader("/continue\nHello\n")
	requireText(t, finish(t, chat).stdout, "--until replaces the turn's check", "keeps protecting", "--review=false drops the turn's review")
	requireLimits("test -e page", "/Makefile", false)

	u.expectExit(0, argv("run", "--continue", "--protect", "web/"), "keeps its check", "--protect replaces what the turn protects")
	requireLimits("test -e page", "web/", false)
}

func TestASettingHoldsWhereAResumedTurnHasNone(t *testing.T) {
	u := newGitUser(t)
	u.expectExit(3, argv("run", "--branch", "task", "--max-steps", "1", "run: touch made"))
	u.env = append(u.env, "AGENTCTL_UNTIL=false")
	u.expectExit(3, argv("land", "--force", "--max-steps", "1"), "the check fails")
	u.expectExit(3, argv("run", "--max-steps", "1", "--until", "", "run: true"))
	u.expectExit(3, argv("run", "--continue", "--max-steps", "1"), "checking: false")
}

func TestOnlyAFlagReplacesTheCheckOfALanding(t *testing.T) {
	u := newGitUser(t)
	u.expectExit(3, argv("run", "--branch", "task", "--until", "false", "--review", "--max-steps", "1", "run: touch made"))
	u.env = append(u.env, "AGENTCTL_UNTIL=true", "AGENTCTL_REVIEW=false")
	u.expectExit(3, argv("land", "--force", "--max-steps", "1"), "the check fails")
	if limits := u.tasks()[0].GetSession().GetLastTurn().GetLimits(); limits.GetUntil() != "false" || !limits.GetReview() {
		t.Errorf("the landing's turn had %v", limits)
	}
	u.expectExit(0, argv("land", "--force", "--until", "test -e made"), `--until replaces the session's check, "false"`, "Landed")
}

func TestInputThatIsNotSentIsMentionedAndLeftUnread(t *testing.T) {
	u := newGitUser(t)
	u.env = append(u.env, "PROGRAM="+u.binary("agentctl"))
	u.sh("printf 'one\\ntwo\\n' >input")
	u.expectSh(`{ $PROGRAM run Hello 2>&1 | grep -c 'was not sent'; cat; } <input`, "1\none\ntwo")
	u.expectSh(`cat input | { $PROGRAM run Hello 2>&1 | grep -c 'was not sent'; cat; }`, "1\none\ntwo")
	u.expectSh(`{ $PROGRAM run - <input; $PROGRAM run Hello --attach /dev/stdin <input; } 2>&1 | grep -c 'was not sent' || true`, "0")
}
