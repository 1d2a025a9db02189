package tools

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/longhaul/longhaul/internal/dockertest"
	"github.com/longhaul/longhaul/internal/transcript"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/orchestrator/internal/events"
	"github.com/longhaul/longhaul/services/sandboxd"
)

// start gives the ID of a new job.
func (b *bench) start(command string) (id int) {
	b.Helper()
	result := b.call("bash", "command", command, "background", true)
	if _, err := fmt.Sscanf(result.Text, "[job %d started", &id); err != nil {
		b.Fatalf("starting a job gave %q", result.Text)
	}
	return id
}

func onBothImages(t *testing.T, test func(*bench)) {
	t.Parallel()
	for _, image := range []string{dockertest.Debian, dockertest.Busybox} {
		t.Run(image, func(t *testing.T) { test(newBench(t, image)) })
	}
}

func TestAJobIsWaitedForAndReadOnce(t *testing.T) {
	onBothImages(t, func(b *bench) {
		id := b.start("echo one; echo two >&2; until [ -e go ]; do sleep 0.1; done; printf three; exit 7")
		b.ok(b.call("job", "id", id, "until", "^tw.$"), "one\ntwo\n", "still running, and printed")
		b.ok(b.call("job", "id", id, "action", "read"), "[no new output]", "still running]")
		b.ok(b.call("job", "id", id, "timeout_seconds", 1), "still running after 1s]")
		if running := b.base.Jobs.Running(); len(running) != 1 || !strings.HasPrefix(running[0].GetCommand(), "echo one;") {
			b.Errorf("the running jobs are %v", running)
		}
		b.put("go", "")
		if got := b.call("job", "id", id); !got.Failed || got.Text != "three\n[job 1 exited with code 7]" {
			b.Errorf("the wait gave %+v", got)
		}
		if running := b.base.Jobs.Running(); len(running) > 0 {
			b.Errorf("the running jobs are %v", running)
		}
		b.refused(b.call("job", "id", id, "input", "late"), "has ended")
	})
}

func TestAJobIsTypedInto(t *testing.T) {
	onBothImages(t, func(b *bench) {
		id := b.start(`read name; echo "hello $name"; wc -c; echo counted; trap 'echo stopped; exit 3' INT; echo armed; sleep 600`)
		b.ok(b.call("job", "id", id), "seems to wait for input")
		b.ok(b.call("job", "id", id, "input", "Ada", "until", "hello"), "hello Ada\n")
		b.ok(b.call("job", "session_id", fmt.Sprint(id), "chars", "12345\x04", "wait_for", "armed"), "5\ncounted")
		b.refused(b.call("job", "id", id, "input", "more"), "input is closed")
		b.refused(b.call("job", "id", id, "input", "\x03", "action", "wait"), "stopped", "code 3")
	})
}

func TestAWaitEndsForAJobThatNeverWill(t *testing.T) {
	b := newBench(t, dockertest.Debian)
	b.base.Jobs.serverPatience = 0
	server := b.start("python3 -m http.server --bind 127.0.0.1 8123")
	b.ok(b.call("job", "id", server), "Serving HTTP", "only listens on port 8123")
	b.ok(b.call("job", "id", server, "timeout_seconds", 4), "after 4s")
	asks := b.start(`python3 -c 'import select; print("\033[1mGo on?\033[0m ", end=""); select.select([0], [], [])'`)
	b.ok(b.call("job", "id", asks), "Go on?", "seems to wait for input")
}

func TestAWaitOutlastsASilentJobAndKeepsItsSandbox(t *testing.T) {
	b := newBenchWith(t, dockertest.Debian, sandboxd.Config{IdleTimeout: 6 * time.Second})
	// Both the shell and cat are reading a pipe, but not the job's input.
	b.ok(b.call("job", "id", b.start(`echo "$(sleep 12 | cat)woke"`)), "woke\n[job 1 exited with code 0]")
}

func TestKillingAJobKillsAllThatItStarted(t *testing.T) {
	onBothImages(t, func(b *bench) {
		other := b.start("sleep 700")
		id := b.start("(setsid sleep 601 >/dev/null 2>&1 &); env -i sleep 602 & (trap '' TERM; sleep 603) & echo up")
		b.ok(b.call("job", "id", id), "up\n[the command exited with code 0, but not all that it started]", "still running")
		const count = `cat /proc/[0-9]*/cmdline | tr '\0' ' ' | grep -o 'sleep 60[0-9]' | wc -l`
		b.ok(b.bash(count), "3\n")
		b.ok(b.call("job", "id", id, "action", "kill"), "was killed")
		b.ok(b.bash(count), "0\n")
		b.ok(b.call("job", "id", other, "block", false), "still running")
	})
}

func TestAJobThatNobodyReadsNeverBlocks(t *testing.T) {
	b := newBench(t, dockertest.Busybox)
	id := b.start("echo first; yes é | head -c 30000000; echo last; touch printed")
	b.ok(b.bash("until [ -e printed ]; do sleep 0.1; done"))
	shown := 0
	b.base.Publish = func(event *events.Event) { shown += len(event.GetToolOutput().GetText()) }
	result := b.call("job", "id", id)
	b.ok(result, "first\né\n", "é\nlast\n")
	head, rest, _ := strings.Cut(result.Text, "\n[… ")
	number, tail, _ := strings.Cut(strings.TrimSuffix(rest, "[job 1 exited with code 0]"), " bytes were not kept …]\n")
	if kept := len(head) + len(tail); kept > 2*keptOutputBytes || number != fmt.Sprint(30_000_011-kept) || strings.ContainsRune(result.Text, utf8.RuneError) {
		t.Errorf("%d bytes were kept, and %q dropped", kept, number)
	}
	if shown == 0 || shown > keptOutputBytes {
		t.Errorf("the client was sent %d bytes", shown)
	}
}

func TestAnInterruptLeavesTheJobRunning(t *testing.T) {
	b := newBench(t, dockertest.Busybox)
	id := b.start("echo begun; read word; echo got $word")
	ctx, interrupt := context.WithCancel(t.Context())
	call := b.base
	call.ToolCall = &transcriptv1.ToolCall{Name: transcript.ToolJob, Arguments: `{"id":1}`}
	call.Publish = func(*events.Event) { interrupt() }
	if result, err := jobTool().Run(ctx, call); !errors.Is(err, context.Canceled) || !strings.HasPrefix(result.Text, "begun\n") {
		t.Errorf("the wait gave %q, %v", result.Text, err)
	}
	b.ok(b.call("job", "id", id, "input", "on", "action", "wait"), "got on", "code 0")
}

func TestAJobIsLostWithItsContainer(t *testing.T) {
	b := newBench(t, dockertest.Busybox)
	id := b.start("echo up; sleep 600")
	b.ok(b.call("job", "id", id, "until", "up"))
	b.base.Box.Close()
	b.refused(b.call("job", "id", id), "is gone: its sandbox was lost")
}

func TestJobsAreLimited(t *testing.T) {
	b := newBench(t, dockertest.Busybox)
	for range maxRunningJobs {
		b.start("sleep 600")
	}
	b.refused(b.call("bash", "command", "touch ran", "run_in_background", true), "at most 16 jobs", "16: sleep 600")
	b.ok(b.call("job", "id", 1, "action", "kill"))
	for range maxKeptJobs - maxRunningJobs + 1 {
		b.ok(b.call("job", "id", b.start("true")))
	}
	b.refused(b.call("job", "id", 1), "job 1 is gone", "2: sleep 600")
	b.refused(b.call("job", "id", 2, "action", "stop"), `no action "stop"`)
	b.refused(b.call("bash", "command", strings.Repeat(" ", maxJobCommandBytes)+"true", "background", true), "120 KiB")
	b.has("ran", absent)
}

func TestAnIDInViewIsNotGivenAgain(t *testing.T) {
	for _, earlier := range []*transcriptv1.Context{
		{Messages: []*transcriptv1.Message{{Text: "[job 40 started; job"}}},
		{Compaction: &transcriptv1.Compaction{Checkpoint: &transcriptv1.Checkpoint{Jobs: []*transcriptv1.Job{{Id: 40}}}}},
	} {
		next := &job{}
		if NewJobs(earlier).add(next, 12); next.id != 41 {
			t.Errorf("after %v came job %d", earlier, next.id)
		}
	}
}
