package e2e

import (
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/longhaul/longhaul/internal/llm/llmtest"
	"github.com/longhaul/longhaul/internal/pgtest"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

var (
	crashKills = flag.Int("kills", 20, "how many times each crash test kills")
	crashSeed  = flag.Uint64("seed", 1, "chooses the crash tests' victims and moments")
)

func TestCrashOfServices(t *testing.T) {
	t.Parallel()
	c := newCrashTrial(t)
	services := c.startServices()
	c.begin()
	for range *crashKills {
		c.awaitMoment()
		victim := serviceNames[c.random.IntN(len(serviceNames))]
		services.kill(victim)
		c.pause(100 * time.Millisecond)
		services.start(victim)
		c.tally["kills of "+victim]++
	}
	c.finish()
}

// One turn runs from first to last, and no one resumes it.
func TestCrashOfATeamOnPostgres(t *testing.T) {
	t.Parallel()
	c, postgres := newCrashTrial(t), pgtest.Start(t)
	c.postgres = postgres.URL
	replicas := append(slices.Clone(serviceNames), "store-2", second)
	services := c.startReplicas(replicas)
	c.detached, c.addresses = c.detach("--max-steps", "0", "--until", "test -s ledger", "Keep the ledger."), []string{services.address(first), services.address(second)}
	c.attach()
	var takeovers []time.Duration
	for range *crashKills {
		c.awaitMoment()
		victim := append(replicas, "postgres", "holder")[c.random.IntN(len(replicas)+2)]
		holder := services.holder(c.detached)
		if victim == "holder" {
			eventually(t, "an orchestrator has the turn", func() bool { holder = services.holder(c.detached); return holder != "" })
			victim = holder
		}
		killed := time.Now()
		if victim == "postgres" {
			postgres.Kill()
			postgres.Restart(t)
		} else {
			services.kill(victim)
			c.pause(100 * time.Millisecond)
			services.start(victim)
		}
		c.tally["kills of "+victim]++
		// The others are struck again before their takeover, or during it.
		if victim == holder && c.random.IntN(2) == 0 {
			before := c.storedResults()
			eventually(t, "the turn is taken over", func() bool { return c.storedResults() > before })
			takeovers = append(takeovers, time.Since(killed).Round(100*time.Millisecond))
		}
	}
	c.finish()
	t.Logf("%d takeovers; from a kill to the next command's result: %v", query[int](c.user, "SELECT count(*) - 1 FROM records WHERE kind = 'turn_start'")[0], slices.Sorted(slices.Values(takeovers)))
}

func (c *crashTrial) storedResults() int {
	return query[int](c.user, "SELECT count(*) FROM messages WHERE tool_status = 'ok'")[0]
}

func TestCrashOfEmbeddedRun(t *testing.T) {
	t.Parallel()
	c := newCrashTrial(t)
	c.begin()
	for range *crashKills {
		c.awaitMoment()
		_ = c.current().command.Process.Kill()
		c.current().wait()
		c.resume()
	}
	c.finish()
	for i, run := range c.runs[:len(c.runs)-1] {
		if status := run.wait(); status != -1 {
			t.Errorf("run %d ended by itself, with status %d: %s", i, status, &run.stderr)
		}
	}
}

// ledgerTask is work that leaves a trace: each of the model's commands, of which
// no two are alike, adds its call's ID to a file. It goes on until it is told to end.
type ledgerTask struct {
	calls  atomic.Int64
	ending atomic.Bool
}

const ledgerAnswer = "The ledger is complete."

func (l *ledgerTask) serve(u *user) *llmtest.Server {
	return u.serveModel(llmtest.Options{Window: 8000}, func(r llmtest.Request) llmtest.Reply {
		switch {
		case r.Purpose != "step":
			return llmtest.Reply{Text: "## Goal\nKeep the ledger.", Delay: 20 * time.Millisecond}
		case l.ending.Load() && strings.Contains(r.Last().Text, "entered"):
			return llmtest.Reply{Text: ledgerAnswer}
		}
		return llmtest.Reply{Text: "Two more entries.", Calls: []llmtest.Call{l.call(), l.call()}, Delay: 10 * time.Millisecond}
	})
}

// call prints enough to make a compaction due every few steps.
func (l *ledgerTask) call() llmtest.Call {
	id := fmt.Sprint("entry_", l.calls.Add(1))
	return llmtest.Call{ID: id, Name: "bash", Arguments: fmt.Sprintf(`{"command": "echo %s >>ledger; sleep 0.02; seq 120; echo entered %[1]s"}`, id)}
}

// check compares the commands that ran with those that the log has.
func (l *ledgerTask) check(u *user) {
	t := u.t
	t.Helper()
	u.checkLog()
	ran := u.lines("ledger")
	stored := query[string](u, "SELECT id FROM tool_calls")
	for i, id := range ran {
		if i > 0 && id == ran[i-1] {
			t.Errorf("%s ran twice", id)
		}
		if !slices.Contains(stored, id) {
			t.Errorf("%s ran, but its call is not stored", id)
		}
	}
	for _, id := range query[string](u, "SELECT tool_call_id FROM messages WHERE tool_status = 'ok'") {
		if !slices.Contains(ran, id) {
			t.Errorf("%s has a good result, but never ran", id)
		}
	}
	if last := query[string](u, "SELECT text FROM messages ORDER BY number DESC LIMIT 1")[0]; last != ledgerAnswer {
		t.Errorf("the last message is %q, not the answer", last)
	}
	u.requireNoContainer()
}

// crashTrial is a user who resumes the ledger task whenever a run ends.
type crashTrial struct {
	*user
	task   ledgerTask
	random *rand.Rand
	runs   []*watchedRun
	tally  map[string]int
	// detached is the session's ID, if the user only ever attaches to it, at these addresses.
	detached  string
	addresses []string
}

func newCrashTrial(t *testing.T) *crashTrial {
	c := &crashTrial{user: newUser(t), random: rand.New(rand.NewPCG(*crashSeed, 0)), tally: map[string]int{}}
	c.task.serve(c.user)
	return c
}

func (c *crashTrial) current() *watchedRun { return c.runs[len(c.runs)-1] }

// begin returns once there is a session to continue.
func (c *crashTrial) begin() {
	c.runs = append(c.runs, c.watchRun("--max-steps", "0", "Keep the ledger."))
	c.current().await(c.t, "the prompt is stored", func(e *sessionEvent) bool { return e.GetPrompt() != nil })
}

// resume brings a new prompt every third time, so that the user's words meet kills too.
func (c *crashTrial) resume() {
	if c.detached != "" {
		c.attach()
		return
	}
	args := []string{"--max-steps", "0", "--continue"}
	if len(c.runs)%3 == 0 {
		args = append(args, fmt.Sprintf("Go on, for time number %d.", len(c.runs)))
	}
	c.runs = append(c.runs, c.watchRun(args...))
}

// attach goes to each orchestrator in turn, and on from the last record that was shown.
func (c *crashTrial) attach() {
	var after int32
	for _, run := range c.runs {
		for _, event := range run.events() {
			if after = max(after, event.GetRecord()); event.GetTurnEnd() != nil && !c.task.ending.Load() {
				c.t.Fatalf("the turn has ended: %v", event)
			}
		}
	}
	address := c.addresses[len(c.runs)%len(c.addresses)]
	c.runs = append(c.runs, c.watch(c.command("attach", "--json", "--addr", address, "--after", fmt.Sprint(after), c.detached)))
}

func (c *crashTrial) resumeIfEnded() {
	if c.current().hasEnded() {
		c.t.Logf("run %d: %s", len(c.runs), strings.TrimSpace(c.current().stderr.String()))
		c.resume()
	}
}

func (c *crashTrial) pause(atMost time.Duration) {
	time.Sleep(time.Duration(c.random.Int64N(int64(atMost))))
}

// awaitMoment puts about half of the kills into the recovery from the last one, and half into work.
func (c *crashTrial) awaitMoment() {
	c.resumeIfEnded()
	if c.random.IntN(2) == 0 {
		before := c.goodResults()
		eventually(c.t, "the work goes on", func() bool {
			c.resumeIfEnded()
			return c.goodResults() > before
		})
	}
	c.pause(400 * time.Millisecond)
}

func (c *crashTrial) goodResults() (n int) {
	for _, run := range c.runs {
		for _, event := range run.events() {
			if isGoodResult(event) {
				n++
			}
		}
	}
	return n
}

func (c *crashTrial) finish() {
	eventually(c.t, "the session has been compacted", func() bool {
		c.resumeIfEnded()
		return query[int](c.user, "SELECT count(*) FROM compactions")[0] > 0
	})
	c.task.ending.Store(true)
	eventually(c.t, "the task is finished", func() bool {
		if c.current().wait() == 0 {
			return true
		}
		c.resumeIfEnded()
		return false
	})
	c.task.check(c.user)
	c.checkAcknowledged()
	c.t.Logf("seed %d, %d kills %v, %d runs; stored: %s", *crashSeed, *crashKills, c.tally, len(c.runs), query[string](c.user, `
		SELECT concat(messages, ' messages, ', compactions, ' compactions, ', (SELECT count(*) FROM tool_calls), ' calls of which ',
			(SELECT count(*) FROM messages WHERE tool_status IN ('error', 'interrupted')), ' were cut short')
		FROM sessions`)[0])
}

// checkAcknowledged finds each record that a client was shown at its place in the log.
func (c *crashTrial) checkAcknowledged() {
	type row struct {
		Number  int32
		Content string
	}
	stored := map[int32]string{}
	for _, r := range query[row](c.user, `
		SELECT number, text || tool_call_id || (SELECT coalesce(string_agg(id, '' ORDER BY position), '') FROM tool_calls WHERE message = m.number) AS content
		FROM messages m UNION ALL SELECT number, summary FROM compactions`) {
		stored[r.Number] = r.Content
	}
	for _, run := range c.runs {
		for _, event := range run.events() {
			shown := event.GetCompaction().GetCheckpoint().GetSummary()
			for _, message := range []*transcriptv1.Message{event.GetPrompt(), event.GetReply(), event.GetToolResult()} {
				shown += message.GetText() + message.GetToolCallId()
				for _, call := range message.GetToolCalls() {
					shown += call.GetId()
				}
			}
			if content, found := stored[event.GetRecord()]; event.GetRecord() != 0 && (!found || content != shown) {
				c.t.Errorf("record %d was acknowledged as %q, and is stored as %q", event.GetRecord(), shown, content)
			}
		}
	}
	doubled := query[string](c.user, `
		SELECT text FROM messages WHERE role = 'user' AND origin = '' GROUP BY text HAVING count(*) > 1
		UNION ALL SELECT id FROM tool_calls GROUP BY id HAVING count(*) > 1`)
	if len(doubled) > 0 {
		c.t.Errorf("stored twice: %q", doubled)
	}
}

func TestCrashOfABranchRun(t *testing.T) {
	c := newBranchTrial(t)
	c.play(func(run *watchedRun) { _ = syscall.Kill(-run.command.Process.Pid, syscall.SIGKILL) })
}

func TestCrashOfServicesUnderABranchRun(t *testing.T) {
	c := newBranchTrial(t)
	services := c.startServices()
	c.play(func(*watchedRun) {
		victim := []string{"store", "sandboxd", "orchestrator"}[c.random.IntN(3)]
		services.kill(victim)
		services.start(victim)
	})
}

// branchTrial is a user whose turns and landings are all struck. Each turn makes a commit and leaves a file uncommitted.
type branchTrial struct {
	*gitUser
	random *rand.Rand
	// commits and files are those that the model was told of.
	commits, files []string
	kills          int
}

var entryMade = regexp.MustCompile(`made ([0-9a-f]{40}) and (left-\d+)`)

func newBranchTrial(t *testing.T) *branchTrial {
	return &branchTrial{gitUser: newGitUser(t), random: rand.New(rand.NewPCG(*crashSeed, 0))}
}

func (c *branchTrial) play(kill func(*watchedRun)) {
	// An undisturbed run tells how long one is on this machine. Its session goes, so that a first opening can be struck too.
	c.binary("agentctl")
	began := time.Now()
	c.ok("run", "--branch", "timing", "Add\nrun: echo a >a")
	whole := time.Since(began)
	c.ok("sessions", "rm", c.latestID())

	for i := 0; c.kills < *crashKills; i++ {
		args := argv("run", "--json", "--branch", "task", fmt.Sprintf(
			"Entry\nrun: echo %d >kept-%[1]d && git add kept-%[1]d && git commit -qm %[1]d && echo %[1]d >left-%[1]d && echo made $(git rev-parse HEAD) and left-%[1]d", i))
		if len(query[string](c.user, "SELECT id FROM sessions")) > 0 {
			args = append(args, "--continue")
		}
		if i%4 == 3 && len(c.commits) > 0 {
			c.sh(fmt.Sprintf("echo %d >mine; git add mine; git commit -qm mine", i))
			args = argv("land", "--json", "--until", "true")
		}
		before := c.sh("git for-each-ref --format='%(objectname) %(refname)' refs/heads")
		c.strike(args, kill, whole, i%2 == 0)
		// Each ref is whole and has only gone forward, and no landing has stopped halfway.
		c.expectSh("find .git -name '*.lock'; git fsck --no-progress --no-dangling 2>&1; git status --short", "")
		for line := range strings.Lines(before) {
			c.sh("git merge-base --is-ancestor " + line)
		}
	}

	c.ok("run", "--continue", "Finish")
	c.ok("land")
	for _, commit := range c.commits {
		c.sh("git merge-base --is-ancestor " + commit + " main")
	}
	c.sh("git ls-files --error-unmatch " + strings.Join(c.files, " "))
	if len(c.commits) == 0 {
		c.t.Error("every turn was killed before its commit")
	}
	c.t.Logf("seed %d, %d kills, %d commits", *crashSeed, *crashKills, len(c.commits))
	c.ok("sessions", "rm", c.latestID())
	c.requireNoContainer()
}

// strike kills at any moment of a command or, if late, while a turn's work is saved and brought back.
func (c *branchTrial) strike(args []string, kill func(*watchedRun), whole time.Duration, late bool) {
	// The pipe ends when the last process that has inherited it does, such as a git that outlives agentctl.
	ended, inherited, err := os.Pipe()
	if err != nil {
		c.t.Fatal(err)
	}
	defer ended.Close()
	command := c.command(args...)
	command.SysProcAttr, command.ExtraFiles = &syscall.SysProcAttr{Setpgid: true}, []*os.File{inherited}
	run := c.watch(command)
	inherited.Close()
	if late {
		eventually(c.t, "the command has run", func() bool {
			return run.hasEnded() || run.saw(func(e *sessionEvent) bool { return e.GetToolResult() != nil })
		})
		whole /= 4
	}
	select {
	case <-time.After(time.Duration(c.random.Int64N(int64(whole)))):
		kill(run)
		c.kills++
	case <-run.ended:
	}
	run.wait()
	_, _ = io.Copy(io.Discard, ended)
	for _, event := range run.events() {
		if made := entryMade.FindStringSubmatch(event.GetToolResult().GetText()); made != nil {
			c.commits, c.files = append(c.commits, made[1]), append(c.files, made[2])
		}
	}
}
