package orchestrator_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/longhaul/longhaul/internal/llm/llmtest"
	"github.com/longhaul/longhaul/internal/rpc"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// wantRecords checks that a client was told of each message after a record once, in order.
func (w *world) wantRecords(c *client, after int32) {
	w.t.Helper()
	var got, want []int32
	for _, e := range c.seen {
		if e.GetRecord() != 0 {
			got = append(got, e.GetRecord())
		}
	}
	for _, record := range w.log(c.id)[after:] {
		if record.GetMessage() != nil {
			want = append(want, record.GetNumber())
		}
	}
	if len(want) == 0 || !slices.Equal(got, want) {
		w.t.Errorf("the client was told of records %v, want %v", got, want)
	}
}

func gated(release <-chan struct{}, play script) script {
	return func(sent llmtest.Request) reply {
		answer := play(sent)
		answer.Wait = release
		return answer
	}
}

func TestTurnOutlivesItsClient(t *testing.T) {
	t.Parallel()
	release := make(chan struct{})
	w := newWorld(t, llmtest.Options{}, gated(release, working(5, 10, nil)))
	c := w.open()
	c.say("go")
	c.await("prompt")
	c.drop()

	other := *w
	other.stack = nil
	other.restart()
	here, elsewhere := w.attach(c.id, 2), other.attach(c.id, 0)
	_, err := other.tryOpen(c.id)
	equal(t, "a second writer", status.Code(err), codes.FailedPrecondition)
	elsewhere.interrupt()
	contains(t, elsewhere.await("rejected").GetRejected(), "only be watched")

	close(release)
	for after, watcher := range map[int32]*client{2: here, 0: elsewhere} {
		equal(t, "answer", watcher.ends(done).GetAnswer(), "finished")
		w.wantRecords(watcher, after)
	}
	here.leave()
	late := w.attach(c.id, 7)
	equal(t, "answer after the end", late.ends(done).GetAnswer(), "finished")
	w.wantRecords(late, 7)
}

func TestSlowClientLosesNoRecordAndHoldsNothingUp(t *testing.T) {
	t.Parallel()
	const steps = 500
	var taken int
	w := newWorld(t, llmtest.Options{}, func(llmtest.Request) reply {
		if taken++; taken > steps {
			return reply{Text: "finished"}
		}
		return reply{Events: []string{
			fmt.Sprintf(`{"choices":[{"delta":{"tool_calls":[{"index":0,"id":"c%d","function":{"name":"t%[1]d","arguments":"{}"}}]},"finish_reason":"tool_calls"}]}`, taken), "[DONE]",
		}}
	})
	c := w.open()
	c.say("go")
	w.awaitRequests("step", steps+1)
	c.ends(done)
	w.wantRecords(c, 0)
}

func TestStoppingLeavesATurnToResume(t *testing.T) {
	t.Parallel()
	w := newWorld(t, llmtest.Options{}, llmtest.InOrder(reply{Text: "so", Hang: true}, reply{Text: "ok"}))
	c := w.open()
	c.say("go")
	c.await("text")
	w.restart()
	found, err := w.GetSession(t.Context(), &orchestratorv1.GetSessionRequest{SessionId: c.id})
	check(t, err)
	contains(t, found.GetSession().GetOutcomeReason(), "stopped")
	equal(t, "answer", w.open(c.id).resume().ends(done).GetAnswer(), "ok")
}

func TestRootAndHomeMustBeNamed(t *testing.T) {
	t.Parallel()
	home, err := os.UserHomeDir()
	check(t, err)
	w := newWorld(t, llmtest.Options{}, nil)
	for _, folder := range []string{"/", home, home + "/."} {
		w.options.Sandbox.Workspace, w.options.WorkspaceNamed = folder, false
		_, err := w.tryOpen()
		contains(t, rpc.Message(err), "Spec.workspace")
		w.options.WorkspaceNamed = true
		w.open().leave()
	}
}

func (w *world) importLines(lines ...string) (*orchestratorv1.ImportSessionResponse, error) {
	stream, err := w.ImportSession(w.t.Context())
	check(w.t, err)
	check(w.t, stream.Send(&orchestratorv1.ImportSessionRequest{Workspace: w.options.GetSandbox().GetWorkspace(), Data: []byte(strings.Join(lines, "\n"))}))
	return stream.CloseAndRecv()
}

func calling(ids ...string) string {
	var calls []string
	for _, id := range ids {
		calls = append(calls, `{"id":"`+id+`","type":"function","function":{"name":"bash","arguments":"{}"}}`)
	}
	return `{"role":"assistant","content":"","tool_calls":[` + strings.Join(calls, ",") + `]}`
}

func result(id, text string) string {
	return `{"role":"tool","content":"` + text + `","tool_call_id":"` + id + `"}`
}

const asking = `{"role":"user","content":"` + task + `"}`

func TestImportedHistoryOfThreeWindowsIsContinued(t *testing.T) {
	t.Parallel()
	w := newWorld(t, llmtest.Options{Window: 16000}, working(0, 0, summarizing()))
	lines := []string{asking}
	for i := range 40 {
		lines = append(lines, calling(fmt.Sprint("c", i)), result(fmt.Sprint("c", i), filler(1200)))
	}
	_, err := w.importLines(append(lines, "{oops")...)
	contains(t, rpc.Message(err), "line 82")
	imported, err := w.importLines(append(lines, calling("huge"), result("huge", filler(40000)), calling("last"))...)
	check(t, err)
	listed, err := w.ListSessions(t.Context(), &orchestratorv1.ListSessionsRequest{})
	check(t, err)
	equal(t, "sessions", len(listed.GetSessions()), 1)

	c := w.open(imported.GetSession().GetId())
	c.resume().ends(done)
	equal(t, "overflows", w.overflows(), 0)
	equal(t, "strategy", c.all("compaction")[0].GetCompaction().GetStrategy(), transcriptv1.Strategy_STRATEGY_CHAINED)
	equal(t, "calls run again", len(c.all("tool_call")), 0)
	contains(t, w.lastStep().Last().Text, "interrupted")
	equal(t, "the task is in view", w.lastStep().Contains(task), true)
}

func TestForkKeepsPairsWhole(t *testing.T) {
	t.Parallel()
	w := newWorld(t, llmtest.Options{}, llmtest.InOrder(reply{Text: "ok"}))
	imported, err := w.importLines(asking, calling("a", "b"), result("a", "1"), result("b", "2"), `{"role":"assistant","content":"so"}`)
	check(t, err)
	for at, want := range []int32{5, 1, 4, 4, 4, 5} {
		forked, err := w.ForkSession(t.Context(), &orchestratorv1.ForkSessionRequest{SessionId: imported.GetSession().GetId(), At: int32(at)})
		check(t, err)
		equal(t, fmt.Sprint("the end of a fork at ", at), forked.GetSession().GetLastRecord(), want)
		w.open(forked.GetSession().GetId()).turn("go on", done)
	}
	_, err = w.ForkSession(t.Context(), &orchestratorv1.ForkSessionRequest{SessionId: imported.GetSession().GetId(), At: 6})
	contains(t, rpc.Message(err), "end at 5")
}

func TestForkFromBeforeACompaction(t *testing.T) {
	t.Parallel()
	w := newWorld(t, llmtest.Options{Window: 16000}, working(25, 800, summarizing()))
	c := w.open()
	c.turn(task, done)
	equal(t, "step 1 is in view", w.lastStep().Contains("step 1:"), false)
	forked, err := w.ForkSession(t.Context(), &orchestratorv1.ForkSessionRequest{SessionId: c.id, At: 7})
	check(t, err)
	w.open(forked.GetSession().GetId()).resume().ends(done)
	equal(t, "step 1 is in the fork's view", w.lastStep().Contains("step 1:"), true)
	equal(t, "step 3 is in the fork's view", w.lastStep().Contains("step 3:"), false)
}

func TestPruneSparesSessionsInUse(t *testing.T) {
	t.Parallel()
	w := newWorld(t, llmtest.Options{}, llmtest.InOrder(reply{Text: "ok"}))
	held, old := w.open(), w.open()
	held.turn("go", done)
	old.turn("go", done)
	old.leave()
	_, err := w.PruneSessions(t.Context(), &orchestratorv1.PruneSessionsRequest{})
	equal(t, "with no age", status.Code(err), codes.InvalidArgument)
	pruned, err := w.PruneSessions(t.Context(), &orchestratorv1.PruneSessionsRequest{OlderThan: durationpb.New(0)})
	check(t, err)
	equal(t, "pruned", strings.Join(pruned.GetDeletedIds(), " "), old.id)
}
