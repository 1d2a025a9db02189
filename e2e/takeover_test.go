package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/longhaul/longhaul/internal/llm/llmtest"
	"github.com/longhaul/longhaul/internal/rpc"
	storev1 "github.com/longhaul/longhaul/proto/longhaul/store/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

const first, second = "orchestrator", "orchestrator-2"

// team is a user of two orchestrators, who talks to the first.
type team struct {
	*user
	services *services
	model    *llmtest.Server
}

// newTeam has a model that makes the calls in order, a step for each, and then answers.
func newTeam(t *testing.T, steps ...llmtest.Reply) *team {
	return newTeamWith(t, func(r llmtest.Request) llmtest.Reply {
		if n := stepsIn(r); r.Purpose == "step" && n < len(steps) {
			return steps[n]
		}
		return llmtest.Reply{Text: "All done."}
	})
}

func newTeamWith(t *testing.T, script func(llmtest.Request) llmtest.Reply, env ...string) *team {
	t.Parallel()
	u := newUser(t)
	u.env = append(u.env, env...)
	model := u.serveModel(llmtest.Options{Window: 64000, Prices: &transcriptv1.Prices{Input: 1000, CachedInput: 1000, Output: 1000}}, script)
	return &team{user: u, model: model, services: u.startReplicas(append(slices.Clone(serviceNames), second))}
}

func shell(command string) llmtest.Reply {
	return chatCall("", "bash", map[string]any{"command": command})
}

var hang = shell("echo hang >>ran; touch hanging; sleep 600")

func (u *team) talkTo(orchestrator string) {
	u.env = append(u.env, "AGENTCTL_ADDR="+u.services.address(orchestrator))
}

// holder names the orchestrator that has a session. It is empty if none has, or no store answers.
func (s *services) holder(id string) string {
	conn, err := rpc.Access{}.Dial(s.address("store"))
	if err != nil {
		s.u.t.Fatal(err)
	}
	defer conn.Close()
	found, _ := storev1.NewStoreServiceClient(conn).GetSession(s.u.t.Context(), &storev1.GetSessionRequest{SessionId: id})
	_, name := filepath.Split(strings.TrimSuffix(found.GetHolder(), ".sock"))
	return name
}

// eachEnd runs a test with an orchestrator that is killed, and with one that is drained.
func eachEnd(t *testing.T, test func(t *testing.T, end func(*services, string))) {
	t.Parallel()
	t.Run("killed", func(t *testing.T) { test(t, (*services).kill) })
	t.Run("drained", func(t *testing.T) { test(t, (*services).drain) })
}

func TestATakeoverKeepsTheCheckTheInstructionsAndTheSkills(t *testing.T) {
	eachEnd(t, func(t *testing.T, end func(*services, string)) {
		u := newTeamWith(t, func(r llmtest.Request) llmtest.Reply {
			switch {
			case r.Purpose != "step":
				return llmtest.Reply{Text: "A chore"}
			case strings.Contains(r.Last().Text, "is not done until"):
				return shell("echo mend >>ran; touch mended")
			case stepsIn(r) == 0:
				return hang
			case stepsIn(r) == 1:
				return chatCall("", "skill", map[string]any{"name": "ledger"})
			}
			return llmtest.Reply{Text: "All done."}
		})
		u.sh(`echo 'Indent with tabs.' >AGENTS.md; mkdir -p .agents/skills/ledger
			printf -- '---\nname: ledger\ndescription: How to keep it\n---\nNever erase a line.\n' >.agents/skills/ledger/SKILL.md`)
		id := u.detach("--until", "test -e mended", "Work.")
		u.awaitFile("hanging")
		end(u.services, first)
		u.talkTo(second)

		u.expectExit(0, argv("attach", id), "All done.")
		u.expectSh("cat ran", "hang\nmend")
		steps := u.model.Requests("step")
		last := steps[len(steps)-1]
		if last.System != steps[0].System || !slices.Equal(last.Tools, steps[0].Tools) || !last.Contains("Indent with tabs.") || !last.Contains("Never erase a line.") {
			t.Errorf("the takeover changed the prompt or the tools, or lost the skill: %s", last.Body)
		}
		u.checkLog()
		u.requireNoContainer()
		u.ok("undo", id)
		u.expectSh("ls", "AGENTS.md")
	})
}

func TestATakeoverGivesNoFreshLimits(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		flags  []string
		reason string
	}{
		"steps": {argv("--max-steps", "2"), "limit of 2 steps"},
		// A step costs between one and two dollars.
		"cost": {argv("--max-cost", "2"), "$2"},
	} {
		t.Run(name, func(t *testing.T) {
			u := newTeam(t, shell("echo one >>ran"), hang, shell("echo past >>ran"))
			id := u.detach(append(test.flags, "Work.")...)
			u.awaitFile("hanging")
			u.services.kill(first)
			u.talkTo(second)
			u.expectExit(3, argv("attach", id), test.reason)
			u.expectSh("cat ran", "one\nhang")
		})
	}
	t.Run("time", func(t *testing.T) {
		u := newTeam(t, llmtest.Reply{Text: "thinking", Hang: true})
		u.services.kill(second)
		id := u.detach("--max-time", "8s", "Work.")
		deadline := time.After(8 * time.Second)
		eventually(t, "the model is asked", func() bool { return len(u.model.Requests("step")) > 0 })
		u.services.kill(first)
		<-deadline
		u.services.start(first)
		u.expectExit(3, argv("attach", id), "time limit of 8s")
		if steps := len(u.model.Requests("step")); steps != 1 {
			t.Errorf("the model was asked %d times", steps)
		}
	})
}

func TestAnAttachedRunFollowsItsTurnThroughATakeover(t *testing.T) {
	eachEnd(t, func(t *testing.T, end func(*services, string)) {
		u := newTeam(t, shell("echo work >work"), hang)
		u.initRepository()
		run := u.watchRun("--branch", "task", "Work.")
		run.await(t, "the second command runs", func(e *sessionEvent) bool { return strings.Contains(e.GetToolCall().GetArguments(), "sleep") })
		end(u.services, first)
		eventually(t, "the other has the turn", func() bool { return len(u.model.Requests("step")) == 3 })
		u.services.start(first)
		if status := run.wait(); status != 0 {
			t.Fatalf("exit status %d: %s", status, &run.stderr)
		}
		u.expectSh("git show task:work", "work")
	})
}

// delegating is a model with one sub-agent, which takes the steps in order and then reports.
func delegating(steps ...llmtest.Reply) func(llmtest.Request) llmtest.Reply {
	return func(r llmtest.Request) llmtest.Reply {
		switch n := stepsIn(r); {
		case r.Purpose == "delegate" && n < len(steps):
			return steps[n]
		case r.Purpose == "delegate":
			return llmtest.Reply{Text: "The whole report."}
		case r.Purpose == "step" && n == 0:
			return llmtest.Reply{Calls: []llmtest.Call{{Name: "delegate", Arguments: `{"task": "Help.", "write": true}`}, shell("echo after >>ran").Calls[0]}}
		}
		return llmtest.Reply{Text: "All done."}
	}
}

func TestATakeoverResumesASubAgent(t *testing.T) {
	eachEnd(t, func(t *testing.T, end func(*services, string)) {
		u := newTeamWith(t, delegating(hang))
		id := u.detach("Work.")
		u.awaitFile("hanging")
		end(u.services, first)
		u.talkTo(second)
		u.expectExit(0, argv("attach", id), "All done.")
		u.expectSh("cat ran", "hang\nafter")
		if last := lastChatStep(u.model); !last.Contains("The whole report.") {
			t.Errorf("the parent did not get the report: %s", last.Body)
		}
	})
}

func TestADrainStoresWhatWasSentWhileASubAgentRuns(t *testing.T) {
	u := newTeamWith(t, delegating(hang))
	id := u.detach("Work.")
	u.awaitFile("hanging")
	u.ok("send", id, "Use tabs")
	u.services.drain(first)
	u.talkTo(second)
	u.expectExit(0, argv("attach", id), "Use tabs", "All done.")
}

func TestATurnThatNeedsWhatIsNeverStoredIsNotTakenOver(t *testing.T) {
	eachEnd(t, func(t *testing.T, end func(*services, string)) {
		const secret = "s3cret-value"
		u := newTeam(t, hang, shell("echo past >>ran"))
		u.sh("cat >tiny.py <<'END'\n" + tinyMCPServer + "\nEND")
		u.writeConfig("[mcp.tiny]\ncommand = [\"python3\", \"tiny.py\"]\nenv = { KEY = \"" + secret + "\" }\n")
		id := u.detach("--env", "TOKEN="+secret, "Work.")
		u.awaitFile("hanging")
		end(u.services, first)
		u.talkTo(second)
		u.expectExit(3, argv("attach", id), `"TOKEN" in --env`, `the MCP server "tiny"`)
		u.expectSh("cat ran; cat "+u.dataDir+"/agent.db* | grep -ac "+secret+" || true", "hang\n0")
		u.checkLog("an unfinished session")

		u.ok("run", "--session", id, "--env", "TOKEN="+secret)
		u.expectSh("cat ran", "hang\npast")
	})
}

func TestATakeoverPostsToAWebhookThatTheOperatorHasNamed(t *testing.T) {
	hook := serveWebhook(t)
	u := newTeamWith(t, func(r llmtest.Request) llmtest.Reply {
		if r.Purpose == "step" && stepsIn(r) == 0 {
			return shell("touch hanging-$(hostname); sleep 600")
		}
		return llmtest.Reply{Text: "All done."}
	}, "LONGHAUL_ALLOW_NOTIFY="+hook.url+" "+hook.root+"/hooks/any/")
	named, under := u.detach("--notify", hook.url, "Work."), u.detach("--notify", hook.root+"/hooks/any/x", "Work.")
	eventually(t, "both commands run", func() bool { return u.sh("ls | wc -l") == "2" })
	u.services.kill(first)
	u.talkTo(second)
	if got := hook.expect("done"); got.Session != named {
		t.Errorf("the message is about %s", got.Session)
	}
	u.expectExit(3, argv("attach", under), "never stored: --notify")
	requireKeyInNoFile(t, u.dataDir)
}

func TestATurnThatKeepsKillingItsOrchestratorEnds(t *testing.T) {
	t.Parallel()
	// The model may look around before it repeats the command, which is no progress.
	for name, round := range map[string][]llmtest.Reply{"at once": {{}}, "after other work": {shell("true"), shell(":"), hang}} {
		t.Run(name, func(t *testing.T) {
			var asked atomic.Int32
			u := newTeamWith(t, func(r llmtest.Request) llmtest.Reply {
				if r.Purpose != "step" {
					return llmtest.Reply{Text: "A chore"}
				}
				if asked.Add(1); len(round) == 1 {
					return llmtest.Reply{Text: "thinking", Hang: true}
				}
				return round[stepsIn(r)%len(round)]
			})
			u.services.kill(second)
			id := u.detach("Work.")
			for life := 1; life <= 6; life++ {
				eventually(t, "the turn is at its fatal step", func() bool {
					return int(asked.Load()) == life*len(round) && (len(round) == 1 || os.Remove(filepath.Join(u.workspace, "hanging")) == nil)
				})
				u.services.kill(first)
				u.services.start(first)
			}
			u.expectExit(3, argv("attach", id), "taken over 5 times in a row")
			if got := int(asked.Load()); got != 6*len(round) {
				t.Errorf("the model was asked %d times", got)
			}
		})
	}
}

func TestASubAgentThatKeepsKillingItsOrchestratorEndsItsTurn(t *testing.T) {
	u := newTeamWith(t, delegating(slices.Repeat([]llmtest.Reply{shell("date +%N"), shell("date +%s%N"), hang}, 7)...))
	u.services.kill(second)
	id := u.detach("Work.")
	for range 6 {
		eventually(t, "the sub-agent is at its fatal step", func() bool { return os.Remove(filepath.Join(u.workspace, "hanging")) == nil })
		u.services.kill(first)
		u.services.start(first)
	}
	eventually(t, "the turn has ended", func() bool { return strings.Contains(u.ok("status"), "incomplete") })
	u.expectExit(3, argv("attach", id), "taken over 5 times in a row")
}

func TestSendStopAndAttachWorkThroughAnyOrchestrator(t *testing.T) {
	u := newTeam(t, shell(waitForGo), hang)
	id := u.detach("Work.")
	u.awaitFile("began")
	u.talkTo(second)
	watcher := u.watch(u.command("attach", "--json", id))
	requireText(t, u.ok("send", id, "Use tabs"), "Sent.")
	watcher.await(t, "the watcher has joined", func(e *sessionEvent) bool { return e.GetReply() != nil })
	u.sh("touch go")
	// Only the orchestrator that runs the turn has this event.
	watcher.await(t, "a call begins", func(e *sessionEvent) bool { return strings.Contains(e.GetToolCall().GetArguments(), "hanging") })
	if !lastChatStep(u.model).Contains("Use tabs") {
		t.Error("the model did not get the message")
	}
	u.expectExit(0, argv("stop", id), "interrupted")
	if status := watcher.wait(); status != 130 {
		t.Errorf("the watcher's exit status is %d: %s", status, &watcher.stderr)
	}
}

func TestRequestsWaitForATakeover(t *testing.T) {
	u := newTeam(t, hang, shell(waitForGo))
	id := u.detach("Work.")
	u.awaitFile("hanging")
	u.services.kill(first)
	u.talkTo(second)
	requireText(t, u.ok("status"), "running")
	requireText(t, u.ok("send", id, "Use tabs"), "Sent.")
	u.sh("touch go")
	u.expectExit(0, argv("attach", id), "Use tabs", "All done.")
}

func TestATurnThatAwaitsItsTakeoverCountsAsRunning(t *testing.T) {
	u := newTeam(t, hang, shell("echo next >>ran"))
	u.initRepository()
	id := u.detach("--branch", "task", "Work.")
	eventually(t, "the command runs", func() bool { return u.services.cloneHas("hanging") })
	u.services.kill(first)
	u.services.kill(second)
	// An orchestrator that is full takes nothing over.
	u.services.flags = map[string][]string{second: {"--max-sessions", "1"}}
	u.services.start(second)
	u.talkTo(second)
	idle := openChat(u.user, "--branch", "other")
	idle.await("Describe a task")
	eventually(t, "its lease is gone", func() bool { return u.services.holder(id) == "" })

	u.expectExit(1, argv("land", id), "is in use")
	u.expectExit(1, argv("undo", id), "at work")
	requireText(t, u.ok("sessions", "list"), "running")
	joined := openChat(u.user, "--session", id)
	joined.await("waits for a takeover")
	u.services.start(first)
	joined.await("All done", "^done in")
	eventually(t, "the work has come back", func() bool { return u.sh("git show task:ran || true") == "hang\nnext" })
}

func (s *services) cloneHas(file string) bool {
	return s.u.sh("find "+s.folder+"/sandboxd -name "+file) != ""
}

func TestTheWorkOfATurnThatCannotBeTakenOverComesBack(t *testing.T) {
	eachEnd(t, func(t *testing.T, end func(*services, string)) {
		u := newTeam(t, hang)
		u.initRepository()
		id := u.detach("--branch", "task", "--env", "A=b", "Work.")
		eventually(t, "the command runs", func() bool { return u.services.cloneHas("hanging") })
		end(u.services, first)
		u.talkTo(second)
		u.expectExit(3, argv("attach", id), "never stored")
		u.expectSh("git show task:ran", "hang")
	})
}

func TestOrchestratorsFindEachOtherOverTCP(t *testing.T) {
	u := newTeamWith(t, hangUnlessSentinel, "LONGHAUL_TOKEN=the-services-shared-token", "LONGHAUL_PRIVATE_NETWORK=1")
	start := func() string {
		s := u.services
		return startObserved(u.user, "orchestrator", "--store-addr", s.address("store"), "--sandbox-addr", s.address("sandboxd"), "--compactor-addr", s.address("compactor")).Address
	}
	id := u.detach("--addr", start(), "Work.")
	u.awaitFile("hanging")
	u.expectExit(0, argv("stop", "--addr", start(), id), "interrupted")
}

func TestStopEndsATurnThatAwaitsItsTakeover(t *testing.T) {
	t.Parallel()
	for _, when := range []string{"before", "during"} {
		t.Run(when, func(t *testing.T) {
			u := newTeam(t, hang, shell("echo past >>ran"))
			id := u.detach("Work.")
			u.awaitFile("hanging")
			u.services.kill("sandboxd")
			u.services.kill(first)
			u.talkTo(second)
			if when == "during" {
				eventually(t, "the takeover waits for sandboxd", func() bool { return u.services.holder(id) == second })
			}
			u.expectExit(0, argv("stop", id), "interrupted")
			u.expectExit(130, argv("attach", id))
			u.checkLog("an unfinished session")
		})
	}
}

// awaitTakeovers returns when the orchestrators have had the time to take over whatever they would.
func (u *team) awaitTakeovers() {
	u.t.Helper()
	const name = "sentinel"
	u.services.start(first + "-" + name)
	u.t.Cleanup(func() { u.services.kill(first + "-" + name) })
	for range 2 {
		id := strings.TrimSpace(u.ok("run", "--addr", u.services.address(first+"-"+name), "--detach", "--max-time", "1h", "--env", "A=b", name))
		u.services.kill(first + "-" + name)
		u.expectExit(3, argv("attach", id), "never stored")
		u.services.start(first + "-" + name)
	}
}

func hangUnlessSentinel(r llmtest.Request) llmtest.Reply {
	switch {
	case r.Purpose != "step":
		return llmtest.Reply{Text: "A chore"}
	case r.Contains("sentinel"):
		return llmtest.Reply{Text: "thinking", Hang: true}
	}
	return hang
}

func TestWhatIsNotAbandonedIsNotTakenOver(t *testing.T) {
	t.Parallel()
	for name, disturb := range map[string]func(u *team, id string){
		"a turn whose store restarts during a command": func(u *team, _ string) {
			u.services.kill("store")
			u.services.start("store")
		},
		"a fork of a running turn": func(u *team, id string) {
			u.expectExit(3, argv("attach", strings.TrimSpace(u.ok("sessions", "fork", id))), "no orchestrator is working")
		},
	} {
		t.Run(name, func(t *testing.T) {
			u := newTeamWith(t, hangUnlessSentinel)
			id := u.detach("Work.")
			u.awaitFile("hanging")
			disturb(u, id)
			eventually(t, "the store is found again", func() bool { return u.run("sessions", "list").status == 0 })
			u.awaitTakeovers()
			if u.expectSh("cat ran", "hang"); u.services.holder(id) != first {
				t.Errorf("the session is held by %q", u.services.holder(id))
			}
		})
	}
	t.Run("a turn that was interrupted while the store was down", func(t *testing.T) {
		u := newTeamWith(t, hangUnlessSentinel)
		run := u.watchRun("Work.")
		u.awaitFile("hanging")
		u.services.kill("store")
		_ = run.command.Process.Signal(os.Interrupt)
		run.wait()
		u.services.start("store")
		eventually(t, "the store is found again", func() bool { return u.run("sessions", "list").status == 0 })
		u.awaitTakeovers()
		u.expectSh("cat ran", "hang")
	})
	t.Run("a turn of an orchestrator that has takeovers turned off", func(t *testing.T) {
		u := newTeamWith(t, hangUnlessSentinel)
		u.services.flags = map[string][]string{first: {"--take-over=false"}}
		u.services.kill(first)
		u.services.start(first)
		id := u.detach("Work.")
		u.awaitFile("hanging")
		u.services.kill(first)
		u.talkTo(second)
		u.expectExit(3, argv("attach", id), "no orchestrator is working")
	})
}

// A frozen orchestrator loses its lease when the store restarts. It must not go on when it wakes.
func TestAnOrchestratorThatWasTakenForDeadLetsGo(t *testing.T) {
	u := newTeam(t, shell("touch hanging; while :; do echo . >>ticks; sleep 0.1; done"), shell(waitForGo))
	run := u.watchRun("Work.")
	u.awaitFile("hanging")
	frozen := u.services.running[first].Process
	_ = frozen.Signal(syscall.SIGSTOP)
	u.services.kill("store")
	u.services.start("store")
	u.awaitFile("began")
	// Its command has stopped, though sandboxd has not seen it go.
	u.expectSh(": >ticks; sleep 1; cat ticks", "")
	_ = frozen.Signal(syscall.SIGCONT)
	run.await(t, "the client is told", func(e *sessionEvent) bool { return strings.Contains(e.GetNotice(), "lost the orchestrator") })
	u.sh("touch go")
	if status := run.wait(); status != 0 {
		t.Fatalf("exit status %d: %s", status, &run.stderr)
	}
	u.checkLog()
}
