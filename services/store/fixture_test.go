package store_test

import (
	"context"
	"encoding/json"
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	storev1 "github.com/longhaul/longhaul/proto/longhaul/store/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

var newFixture = flag.String("new-fixture", "", "write testdata/NAME.sqlite and NAME.json with this release")

// fixtureSession is what the release that wrote a fixture answered. Its fields go by name, so a renumbered one is noticed.
type fixtureSession struct {
	Described json.RawMessage   `json:"described"`
	Log       []json.RawMessage `json:"log"`
	Context   []int32           `json:"context"`
}

func (c *client) describe(id string) *storev1.GetSessionResponse {
	return must(c.GetSession(context.Background(), &storev1.GetSessionRequest{SessionId: id}))
}

func recordNumbers(records []*transcriptv1.Record) (numbers []int32) {
	for _, record := range records {
		numbers = append(numbers, record.GetNumber())
	}
	return numbers
}

func decode[M proto.Message](encoded []byte, into M) M {
	check(protojson.Unmarshal(encoded, into))
	return into
}

func copyFixture(t *testing.T, fixture string) (dir string) {
	dir = t.TempDir()
	check(os.WriteFile(filepath.Join(dir, "agent.db"), must(os.ReadFile(fixture)), 0o600))
	return dir
}

func TestTheDatabaseOfEveryReleaseOpens(t *testing.T) {
	if *newFixture != "" {
		writeFixture(t, filepath.Join("testdata", *newFixture))
	}
	fixtures := must(filepath.Glob("testdata/*.sqlite"))
	if len(fixtures) == 0 {
		t.Fatal("there is no fixture")
	}
	for _, fixture := range fixtures {
		t.Run(filepath.Base(fixture), func(t *testing.T) {
			dir := copyFixture(t, fixture)
			var sessions []fixtureSession
			check(json.Unmarshal(must(os.ReadFile(strings.TrimSuffix(fixture, "sqlite")+"json")), &sessions))
			c := start(t, dir)
			same(t, len(c.listAll(&storev1.ListSessionsRequest{WithChildren: true})), len(sessions))
			for _, session := range sessions {
				checkFixtureSession(t, c, session)
			}
			same(t, query(dir, "PRAGMA integrity_check"), []string{"ok"})
			same(t, len(query(dir, `SELECT "table" FROM pragma_foreign_key_check`)), 0)
		})
	}
}

func checkFixtureSession(t *testing.T, c *client, want fixtureSession) {
	described := decode(want.Described, &storev1.GetSessionResponse{})
	id := described.GetSession().GetId()
	var log []*transcriptv1.Record
	for _, record := range want.Log {
		log = append(log, decode(record, &transcriptv1.Record{}))
	}
	got := c.describe(id)
	if described.GetSession().GetLastTurn() == nil {
		// Format 1 had no turns. TestTheTurnsOfFormat1AreDerived checks the ones that it is given.
		got.Session.LastTurn = nil
		for _, turn := range got.GetTurns() {
			turn.Details = nil
		}
	}
	same(t, got, described)
	same(t, c.log(id), log)
	same(t, recordNumbers(c.context(id)), want.Context)
	same(t, c.search(id, "it broke")[0].GetNumber(), int32(4))
	same(t, query(c.dir, "SELECT DISTINCT rowid >> 20 > 0 FROM search"), []string{"1"})

	w := must(c.lease(id))
	check(w.append(prompt("resumed")))
	same(t, c.search(id, "resumed")[0].GetNumber(), w.last)
	w.release()
	if described.GetSession().GetParent() == nil {
		check(c.delete(id))
	}
}

// writeFixture stores a session with every field of every kind of record and a bill, a child of it, and a fork of it that is not indexed yet.
func writeFixture(t *testing.T, path string) {
	if _, err := os.Stat(path + ".sqlite"); err == nil {
		t.Fatalf("%s.sqlite stands for databases that users have; choose another name", path)
	}
	c := start(t, t.TempDir())
	w := must(c.lease(c.create(sampleLog()...)))
	kinds := (&transcriptv1.Record{}).ProtoReflect().Descriptor().Oneofs().ByName("kind").Fields()
	for i := range kinds.Len() {
		record := &transcriptv1.Record{}
		label(record.ProtoReflect())
		label(record.ProtoReflect().Mutable(kinds.Get(i)).Message())
		if compaction := record.GetCompaction(); compaction != nil {
			compaction.Covered, compaction.Kept[0].Number = []int32{2, 3}, 4
		}
		check(w.append(record))
	}
	charge := &transcriptv1.Charge{}
	label(charge.ProtoReflect())
	check(w.send(&storev1.AppendRequest{
		Charges: []*transcriptv1.Charge{charge, {Id: "unpriced"}}, Outcome: transcriptv1.Outcome_OUTCOME_INCOMPLETE, OutcomeReason: "steps",
	}))
	child := must(c.lease(c.createChild(&transcriptv1.Parent{SessionId: w.id, Reply: 3, ToolCallId: "call", Kind: transcriptv1.ChildKind_CHILD_KIND_WRITER, Turn: 2}, sampleLog()...)))
	check(child.send(&storev1.AppendRequest{Charges: []*transcriptv1.Charge{{Id: "the child's", Purpose: "delegate"}}}))
	c.search(w.id, "broke")
	must(c.ForkSession(t.Context(), &storev1.ForkSessionRequest{SessionId: w.id, Through: 5}))
	c.stop()
	check(os.MkdirAll(filepath.Dir(path), 0o755))
	check(os.WriteFile(path+".sqlite", must(os.ReadFile(filepath.Join(c.dir, "agent.db"))), 0o644))

	c = start(t, c.dir)
	var sessions []fixtureSession
	// Children come first, as they go with their parents.
	listed := c.listAll(&storev1.ListSessionsRequest{ParentId: w.id})
	for _, listed := range append(listed, c.list()...) {
		session := fixtureSession{Described: must(protojson.Marshal(c.describe(listed.GetId()))), Context: recordNumbers(c.context(listed.GetId()))}
		for _, record := range c.log(listed.GetId()) {
			session.Log = append(session.Log, must(protojson.Marshal(record)))
		}
		sessions = append(sessions, session)
	}
	check(os.WriteFile(path+".json", append(must(json.MarshalIndent(sessions, "", " ")), '\n'), 0o644))
}

// label sets every field to its own name or number.
func label(m protoreflect.Message) {
	fields := m.Descriptor().Fields()
	for i := range fields.Len() {
		if field := fields.Get(i); field.IsList() {
			list := m.Mutable(field).List()
			list.Append(labelled(field, list.NewElement()))
		} else if field.Message() != m.Descriptor() {
			m.Set(field, labelled(field, m.NewField(field)))
		}
	}
}

func labelled(field protoreflect.FieldDescriptor, empty protoreflect.Value) protoreflect.Value {
	if field.Message() != nil {
		label(empty.Message())
		return empty
	}
	return protoreflect.ValueOf(map[protoreflect.Kind]any{
		protoreflect.StringKind: string(field.Name()), protoreflect.BytesKind: []byte(field.Name()),
		protoreflect.BoolKind: true, protoreflect.EnumKind: protoreflect.EnumNumber(1),
		protoreflect.Int32Kind: int32(field.Number()), protoreflect.Int64Kind: int64(field.Number()), protoreflect.DoubleKind: float64(field.Number()),
	}[field.Kind()])
}
