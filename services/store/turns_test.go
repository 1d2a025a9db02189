package store_test

import (
	"context"
	"fmt"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	"github.com/longhaul/longhaul/internal/transcript"
	storev1 "github.com/longhaul/longhaul/proto/longhaul/store/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

type turn = transcriptv1.Turn

const (
	done        = transcriptv1.Outcome_OUTCOME_DONE
	interrupted = transcriptv1.Outcome_OUTCOME_INTERRUPTED
)

func reply(text string) *transcriptv1.Record {
	return message(&transcriptv1.Message{Role: transcriptv1.Role_ROLE_ASSISTANT, Text: text})
}

func notice(text string) *transcriptv1.Record {
	return message(transcript.Notice(text))
}

func turnStart(t *turn) *transcriptv1.Record {
	return &transcriptv1.Record{Kind: &transcriptv1.Record_TurnStart{TurnStart: t}}
}

func turnEnd(t *turn) *transcriptv1.Record {
	return &transcriptv1.Record{Kind: &transcriptv1.Record_TurnEnd{TurnEnd: t}}
}

func (c *client) fork(id string, through int32) *transcriptv1.Session {
	return must(c.ForkSession(context.Background(), &storev1.ForkSessionRequest{SessionId: id, Through: through})).GetSession()
}

func (c *client) billedTurns(id string) (turns []*turn) {
	for _, billed := range c.describe(id).GetTurns() {
		turns = append(turns, billed.GetDetails())
	}
	return turns
}

// step stores a reply and bills it to a turn.
func (w *writer) step(turn int32, reply *transcriptv1.Record) {
	check(w.append(reply))
	check(w.send(&storev1.AppendRequest{Charges: []*transcriptv1.Charge{{Id: fmt.Sprint(w.last), Turn: turn, Purpose: "step"}}}))
}

func TestRecordedTurnsAreKeptAndForkedAtAnyRecord(t *testing.T) {
	onBoth(t, func(t *testing.T, c *client) {
		limits := &transcriptv1.Limits{MaxSteps: 9, Until: "make"}
		steering := prompt("in Go")
		steering.GetMessage().Steers = 1
		stopped := &turn{Prompt: 1, Limits: limits, Steps: 1, Outcome: interrupted, Reason: "by the user"}
		ended := &turn{Prompt: 1, Limits: limits, Steps: 2, Outcome: done, Answer: "Done.", Check: &transcriptv1.Check{Passed: true, Output: "ok"}}
		log := []struct {
			record *transcriptv1.Record
			want   *turn
		}{
			{prompt("write it"), &turn{Prompt: 1, Derived: true}},
			{turnStart(&turn{Prompt: 1, Limits: limits}), &turn{Prompt: 1, Limits: limits}},
			{call("bash", "{}"), &turn{Prompt: 1, Limits: limits, Steps: 1}},
			{result("bash", ""), &turn{Prompt: 1, Limits: limits, Steps: 1}},
			{steering, &turn{Prompt: 1, Limits: limits, Steps: 1}},
			{turnEnd(stopped), stopped},
			{turnStart(&turn{Prompt: 1, Limits: limits, Steps: 1}), &turn{Prompt: 1, Limits: limits, Steps: 1}},
			{reply("Done."), &turn{Prompt: 1, Limits: limits, Steps: 2, Answer: "Done."}},
			{turnEnd(ended), ended},
			{prompt("test it"), &turn{Prompt: 10, Derived: true}},
			{turnStart(&turn{Prompt: 10}), &turn{Prompt: 10}},
		}
		id := c.create()
		for _, entry := range log {
			// Each record comes from a new writer, as after a kill.
			w := must(c.lease(id))
			check(w.append(entry.record))
			w.release()
			same(t, c.get(id).GetLastTurn(), entry.want)
			same(t, c.get(id).GetOutcome(), entry.want.GetOutcome())
		}
		for i, entry := range log {
			fork := c.fork(id, int32(i+1))
			same(t, fork.GetLastTurn(), entry.want)
			same(t, c.get(fork.GetId()), fork)
		}

		fork := c.fork(id, 9).GetId()
		granted := must(must(c.Lease(t.Context(), &storev1.LeaseRequest{SessionId: fork})).Recv())
		same(t, granted.GetKeepsTurns(), true)
		same(t, granted.GetSession().GetLastTurn(), ended)
		brief := proto.CloneOf(ended)
		brief.Answer = ""
		check(must(c.lease(id)).send(&storev1.AppendRequest{Charges: []*transcriptv1.Charge{{Id: "a"}, {Id: "b", Turn: 1}}}))
		same(t, c.billedTurns(id), []*turn{nil, brief})
		brief.Check.Output = ""
		same(t, c.list()[1].GetLastTurn(), brief)
	})
}

func TestATurnRecordMustNameAnEarlierRecord(t *testing.T) {
	onBoth(t, func(t *testing.T, c *client) {
		w := must(c.lease(c.create(prompt("go"))))
		wantCode(t, w.append(turnStart(&turn{Prompt: 2})), codes.InvalidArgument)
		wantCode(t, w.append(turnEnd(&turn{Prompt: -1})), codes.InvalidArgument)
	})
}

func TestATurnRecordOverridesWhatWasDerived(t *testing.T) {
	onBoth(t, func(t *testing.T, c *client) {
		w := must(c.lease(c.create(prompt("go"), prompt("and this"))))
		check(w.append(turnStart(&turn{Prompt: 1})))
		same(t, c.get(w.id).GetLastTurn(), &turn{Prompt: 1})
	})
}

// The first release writes no turn records, and does not mark steering.
func TestTurnsWithoutRecordsAreTheSameLiveAndAfterAnUpgrade(t *testing.T) {
	onBoth(t, func(t *testing.T, c *client) {
		w := must(c.lease(c.create(settings("m"))))
		check(w.append(prompt("write it"))) // 2
		w.step(2, call("bash", "{}"))
		check(w.append(result("bash", ""), prompt("in Go")))
		w.step(2, reply("Written."))
		check(w.append(prompt("sent while the answer came")))
		w.step(2, reply("That too."))
		check(w.send(&storev1.AppendRequest{Outcome: done}))

		check(w.append(prompt("killed"))) // 9
		w.step(9, call("bash", "{}"))
		w.release()
		w = must(c.lease(w.id))
		check(w.append(result("bash", ""), prompt("explain"))) // 12
		w.step(12, reply("It "))
		check(w.append(notice("The output limit cut off your reply. Go on from there, in smaller pieces.")))
		check(w.send(&storev1.AppendRequest{Outcome: interrupted, OutcomeReason: "by the user"}))
		check(w.send(&storev1.AppendRequest{Reopen: true}))
		w.step(12, reply("works."))
		check(w.send(&storev1.AppendRequest{Outcome: done}))
		check(w.send(&storev1.AppendRequest{Records: numbered(w.last+1, notice("The user undid your changes.")), Outcome: done}))

		log := c.log(w.id)
		for range 2 {
			same(t, c.billedTurns(w.id), []*turn{
				{Prompt: 2, Steps: 3, Outcome: done, Derived: true}, {Prompt: 9, Steps: 1, Derived: true}, {Prompt: 12, Steps: 2, Outcome: done, Derived: true},
			})
			same(t, c.get(w.id).GetLastTurn().GetAnswer(), "It works.")
			same(t, c.fork(w.id, 7).GetLastTurn(), &turn{Prompt: 2, Steps: 2, Derived: true})
			same(t, c.log(w.id), log)
			if c.dir == "" {
				return // Only SQLite has had format 1.
			}
			c.stop()
			query(c.dir, "DELETE FROM turns")
			query(c.dir, "UPDATE sessions SET turns_updated_at = ''")
			c = start(t, c.dir)
		}
	})
}

func TestTheTurnsOfFormat1AreDerived(t *testing.T) {
	c := start(t, copyFixture(t, "testdata/schema-1.sqlite"))
	sessions := c.list()
	same(t, sessions[0].GetLastTurn(), &turn{Prompt: 2, Steps: 1, Derived: true})
	same(t, sessions[1].GetLastTurn(), &turn{Prompt: 7, Outcome: transcriptv1.Outcome_OUTCOME_INCOMPLETE, Reason: "steps", Derived: true})
	same(t, query(c.dir, "SELECT prompt FROM turns ORDER BY prompt"), []string{"2", "2", "7"})
}

func TestTheDialogueIsTheUsersMessagesAndTheRepliesBeforeThem(t *testing.T) {
	onBoth(t, func(t *testing.T, c *client) {
		pictured := prompt("like this")
		pictured.GetMessage().Images = []*transcriptv1.Image{{Data: []byte("png")}}
		id := c.create(
			settings("m"), prompt("go"), call("bash", "{}"), result("bash", ""), call(transcript.ToolAskUser, "{}"), result(transcript.ToolAskUser, "B"),
			reply("first"), notice("go on"), reply("second"), turnEnd(&turn{Prompt: 2}), pictured, reply("third"),
		)
		dialogue := must(c.read(&storev1.ReadLogRequest{SessionId: id, DialogueOnly: true}))
		same(t, recordNumbers(dialogue), []int32{2, 5, 6, 9, 11})
		same(t, len(dialogue[4].GetMessage().GetImages()), 0)
		same(t, recordNumbers(must(c.read(&storev1.ReadLogRequest{SessionId: id, DialogueOnly: true, First: 6, Last: 10}))), []int32{6})
	})
}
