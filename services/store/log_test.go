package store_test

import (
	"crypto/rand"
	"flag"
	"math"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"pgregory.net/rapid"

	"github.com/longhaul/longhaul/internal/transcript"
	storev1 "github.com/longhaul/longhaul/proto/longhaul/store/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

func seeded(t *testing.T, property func(*rapid.T)) {
	check(flag.Set("rapid.seed", "1"))
	check(flag.Set("rapid.nofailfile", "true"))
	rapid.Check(t, property)
}

// fill sets a message's fields by reflection, so that it also sets those that are added later.
func fill(t *rapid.T, m protoreflect.Message, everyField bool) {
	fields := m.Descriptor().Fields()
	for i := range fields.Len() {
		switch field := fields.Get(i); {
		case field.Message() == m.Descriptor(): // It would nest without end.
		case !everyField && rapid.Bool().Draw(t, "unset"):
		case field.IsMap():
			t.Fatalf("teach fill about the map %s", field.FullName())
		case field.IsList():
			list := m.Mutable(field).List()
			for range rapid.IntRange(1, 2).Draw(t, "length") {
				list.Append(draw(t, field, list.NewElement(), everyField))
			}
		default:
			m.Set(field, draw(t, field, m.NewField(field), everyField))
		}
	}
	// A field from a newer peer.
	m.SetUnknown(protowire.AppendVarint(protowire.AppendTag(nil, 999, protowire.VarintType), 1))
}

func draw(t *rapid.T, field protoreflect.FieldDescriptor, empty protoreflect.Value, everyField bool) protoreflect.Value {
	switch field.Kind() {
	case protoreflect.MessageKind:
		fill(t, empty.Message(), everyField)
		return empty
	case protoreflect.StringKind:
		return protoreflect.ValueOf(rapid.OneOf(rapid.String(), rapid.SampledFrom([]string{"a\x00b", "\x00", "007", "2026-01-01 00:00:00", "\uFEFF\r\n'"})).Draw(t, "string"))
	case protoreflect.BytesKind:
		return protoreflect.ValueOf(rapid.SliceOf(rapid.Byte()).Draw(t, "bytes"))
	case protoreflect.BoolKind:
		return protoreflect.ValueOf(rapid.Bool().Draw(t, "bool"))
	case protoreflect.EnumKind:
		return protoreflect.ValueOfEnum(protoreflect.EnumNumber(rapid.Int32Range(0, 9).Draw(t, "enum")))
	case protoreflect.Int32Kind:
		return protoreflect.ValueOf(rapid.Int32().Draw(t, "int32"))
	case protoreflect.Int64Kind:
		return protoreflect.ValueOf(rapid.Int64().Draw(t, "int64"))
	case protoreflect.DoubleKind:
		// Adding 0 turns -0, which proto.Clone takes for unset, into 0.
		return protoreflect.ValueOf(rapid.OneOf(rapid.Float64(), rapid.Just(math.NaN())).Draw(t, "double") + 0)
	}
	t.Fatalf("teach fill about the type of %s", field.FullName())
	return empty
}

func TestEveryRecordComesBackExactly(t *testing.T) {
	onBoth(t, func(t *testing.T, c *client) {
		seeded(t, func(t *rapid.T) {
			w := must(c.lease(c.create(prompt("first"))))
			defer w.release()
			var sent []*transcriptv1.Record
			kinds := (&transcriptv1.Record{}).ProtoReflect().Descriptor().Oneofs().ByName("kind").Fields()
			for i := range kinds.Len() {
				record, everyField := &transcriptv1.Record{}, rapid.Bool().Draw(t, "every field")
				fill(t, record.ProtoReflect(), everyField)
				fill(t, record.ProtoReflect().Mutable(kinds.Get(i)).Message(), everyField)
				if compaction := record.GetCompaction(); compaction != nil {
					compaction.Covered = []int32{2, 1, 2}
				}
				if turn := transcript.RecordedTurn(record); turn != nil {
					turn.Prompt = 1
				}
				sent = append(sent, record)
			}
			check(w.append(sent...))
			stored := w.store.log(w.id)
			for i, record := range sent {
				if !proto.Equal(stored[i+1], record) {
					t.Fatalf("sent %v\ngot  %v", record, stored[i+1])
				}
			}
		})
	})
}

func TestTheLoadedContextIsThatOfTheWholeLog(t *testing.T) {
	onBoth(t, func(t *testing.T, c *client) {
		seeded(t, func(t *rapid.T) {
			var log []*transcriptv1.Record
			want := &transcriptv1.Context{}
			for number := range rapid.Int32Range(0, 30).Draw(t, "records") {
				record := result("bash", "the uncapped text")
				switch kind := rapid.IntRange(0, 6).Draw(t, "kind"); {
				case kind == 5:
					record = settings(strings.Repeat("m", int(number)))
				case kind == 6 && len(want.GetMessages()) > 0:
					cut := &transcriptv1.Compaction{}
					for _, seen := range want.GetMessages()[:rapid.IntRange(1, len(want.GetMessages())).Draw(t, "seen")] {
						cut.SeenThrough = max(seen.GetNumber(), want.GetCompaction().GetSeenThrough())
						if rapid.Bool().Draw(t, "kept") {
							cut.Kept = append(cut.Kept, &transcriptv1.Kept{Number: seen.GetNumber()})
						}
					}
					record = compaction(cut)
				}
				log = append(log, numbered(number+1, record)...)
				shown := proto.CloneOf(record)
				if m := shown.GetMessage(); m != nil {
					m.FullText = ""
				}
				transcript.Apply(want, shown)
			}
			got, loaded := &transcriptv1.Context{}, c.context(c.create(log...))
			for _, record := range loaded {
				transcript.Apply(got, record)
			}
			if !proto.Equal(got, want) || len(loaded) > len(want.GetMessages())+2 {
				t.Fatalf("got %v from %d records\nwant %v", got, len(loaded), want)
			}
		})
	})
}

func TestReadLogTakesARange(t *testing.T) {
	onBoth(t, func(t *testing.T, c *client) {
		id := c.create(sampleLog()...)
		log := c.log(id)
		same(t, must(c.read(&storev1.ReadLogRequest{SessionId: id, First: 6, Last: math.MaxInt32})), log[5:])
		same(t, len(must(c.read(&storev1.ReadLogRequest{SessionId: id, First: 8}))), 0)
		log[3].GetMessage().FullText = ""
		same(t, must(c.read(&storev1.ReadLogRequest{SessionId: id, First: 3, Last: 4})), log[2:4])
	})
}

func TestAppendIsAllOrNothingAndSafeToRetry(t *testing.T) {
	onBoth(t, func(t *testing.T, c *client) {
		w := must(c.lease(c.create()))
		for range 2 {
			check(w.send(&storev1.AppendRequest{Records: numbered(1, sampleLog()...)}))
		}
		for _, records := range [][]*transcriptv1.Record{
			numbered(7, prompt("another")), numbered(9, prompt("a gap")), numbered(0, prompt("no number")),
			append(numbered(8, prompt("good")), numbered(10, prompt("bad"))...),
		} {
			wantCode(t, w.send(&storev1.AppendRequest{Records: records, Charges: []*transcriptv1.Charge{{Id: "a"}}}), codes.Aborted)
		}
		same(t, c.log(w.id), numbered(1, sampleLog()...))
		same(t, c.get(w.id).GetTotals(), &transcriptv1.Totals{})
	})
}

func TestOnlyANewMessageClearsTheOutcome(t *testing.T) {
	onBoth(t, func(t *testing.T, c *client) {
		w := must(c.lease(c.create(prompt("go"))))
		check(w.send(&storev1.AppendRequest{Outcome: transcriptv1.Outcome_OUTCOME_INCOMPLETE, OutcomeReason: "steps"}))
		check(w.append(settings("m"), message(&transcriptv1.Message{Role: transcriptv1.Role_ROLE_USER, Origin: transcriptv1.Origin_ORIGIN_PIN})))
		check(w.send(&storev1.AppendRequest{Records: numbered(1, prompt("go"))}))
		same(t, c.get(w.id).GetOutcome().String()+c.get(w.id).GetOutcomeReason(), "OUTCOME_INCOMPLETEsteps")
		check(w.append(prompt("on")))
		same(t, c.get(w.id).GetOutcome().String()+c.get(w.id).GetOutcomeReason(), "OUTCOME_UNSPECIFIED")
	})
}

func TestALeaseIsExclusiveAndFenced(t *testing.T) {
	onBoth(t, func(t *testing.T, c *client) {
		one, other := c, c.another(t)
		id := one.create()
		wantCode(t, (&writer{store: one, id: id}).append(prompt("no lease")), codes.Aborted)
		first := must(one.lease(id))
		_, err := other.lease(id)
		wantCode(t, err, codes.FailedPrecondition)
		check(first.append(prompt("still mine")))
		for i := range 50 {
			first.release()
			next := must([]*client{one, other}[i%2].lease(id))
			wantCode(t, first.append(prompt("stale")), codes.Aborted)
			first = next
		}
		one.stop()
		other.stop() // It holds the lease, and must not wait for its release.
		same(t, c.another(t).get(id).GetInUse(), false)
	})
}

func TestALeaseOutlastsARestartUnlessAnotherCameBetween(t *testing.T) {
	onBoth(t, func(t *testing.T, c *client) {
		first := must(c.lease(c.create()))
		check(first.append(prompt("before")))
		c.stop()

		c = c.another(t)
		renewed := must(c.renew(first.id, first.fence))
		same(t, renewed.fence, first.fence)
		// The answer to the last append may have been lost.
		check(renewed.send(&storev1.AppendRequest{Records: numbered(1, prompt("before"))}))
		_, err := c.lease(first.id)
		wantCode(t, err, codes.FailedPrecondition)
		c.stop()

		c = c.another(t)
		second := must(c.lease(first.id))
		check(second.append(prompt("taken over")))
		second.release()
		_, err = c.renew(first.id, first.fence)
		wantCode(t, err, codes.Aborted)
		first.store = c
		wantCode(t, first.send(&storev1.AppendRequest{Outcome: transcriptv1.Outcome_OUTCOME_DONE}), codes.Aborted)
		same(t, c.log(first.id), numbered(1, prompt("before"), prompt("taken over")))
	})
}

// oddText has what PostgreSQL's text cannot hold, and the mark with which the store stands in for it.
const oddText = "it broke\x00afterwards \uffff00 \\x00 '; --"

func TestOddAndHugeTextComesBackAndIsFound(t *testing.T) {
	onBoth(t, func(t *testing.T, c *client) {
		// Random letters do not compress, and there are more distinct words here than a tsvector holds.
		var word, camel strings.Builder
		for word.Len() < 3000 {
			word.WriteString(rand.Text())
		}
		for camel.Len() < 1200<<10 {
			camel.WriteString("Q" + strings.ToLower(rand.Text()) + "z")
		}
		log := numbered(1, prompt(oddText), reply(word.String()), result("bash", camel.String()+"Zircon"), call("bash", oddText))
		id := must(c.tryCreate(oddText+word.String(), log...)).GetId()
		same(t, c.log(id), log)
		same(t, len(c.listAll(&storev1.ListSessionsRequest{Workspace: oddText + word.String()})), 1)
		for _, scope := range []string{id, ""} {
			for query, want := range map[string][]int32{"broke\x00afterwards": {1, 4}, word.String(): {2}, "zircon": {3}, "zirc": {3}, "% _": nil} {
				same(t, numbers(c.search(scope, query)), want)
			}
		}
		parent := readerOf(id, oddText+word.String())
		same(t, c.createChild(parent), c.createChild(parent))
		_, err := c.GetSession(t.Context(), &storev1.GetSessionRequest{SessionId: "\x00"})
		wantCode(t, err, codes.NotFound)
	})
}
