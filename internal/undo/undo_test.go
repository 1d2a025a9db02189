package undo

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/longhaul/longhaul/internal/workspace"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
)

var ctx = context.Background()

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func same[T any](t *testing.T, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Fatalf("(-want +got)\n%s", diff)
	}
}

func wantNotice(t *testing.T, restored *sandboxv1.Restored, text string) {
	t.Helper()
	if !strings.Contains(strings.Join(restored.GetNotices(), "\n"), text) {
		t.Fatalf("no notice has %q: %q", text, restored.GetNotices())
	}
}

type session struct {
	Histories
	id, folder string
}

func newSession(t testing.TB, script string) session {
	data := t.TempDir()
	s := session{id: "one", folder: must(filepath.EvalSymlinks(t.TempDir()))}
	s.Histories = Histories{DataDir: data, Open: func(at Location) (*workspace.Workspace, error) { return workspace.Open(at.Folder, data) }}
	s.sh(script)
	return s
}

func (s session) other(id string) session {
	s.id = id
	return s
}

func (s session) sh(script string) string {
	command := exec.Command("sh", "-ec", script)
	command.Dir = s.folder
	return strings.Join(strings.Fields(string(must(command.Output()))), " ")
}

func (s session) start(number int32) ([]string, error) {
	check(s.Attach(ctx, s.id, Location{Folder: s.folder}))
	return s.Begin(ctx, s.id, number, &workspace.Progress{})
}

func (s session) turn(number int32, script string) []string {
	must(s.start(number))
	s.sh(script)
	return must(s.End(ctx, s.id, number, false))
}

func (s session) restore(request *sandboxv1.RestoreRequest) (*sandboxv1.Restored, error) {
	request.SessionId = s.id
	return s.Restore(ctx, request)
}

func (s session) undo() *sandboxv1.Restored { return must(s.restore(&sandboxv1.RestoreRequest{})) }

func (s session) recover(number int32) *sandboxv1.Restored {
	return must(s.restore(&sandboxv1.RestoreRequest{Recover: number}))
}

func TestUndoKeepsWhatTheUserAndOtherSessionsDidSince(t *testing.T) {
	s := newSession(t, "")
	s.turn(1, "touch first")
	s.sh("touch mine")
	s.turn(3, "")
	s.other("two").turn(1, "touch second")
	restored := s.undo()
	same(t, []string{fmt.Sprint(restored.GetTurn()), s.sh("ls")}, []string{"1", "mine second"})
	same(t, restored.GetNotices(), nil)
}

func TestUndoNamesASessionThatWorkedDuringTheTurn(t *testing.T) {
	s := newSession(t, "")
	must(s.start(1))
	check(s.Fork(s.id, "fork", 0))
	s.other("two").turn(1, "touch second")
	must(s.End(ctx, s.id, 1, false))
	restored := s.undo()
	same(t, len(restored.GetNotices()), 1)
	wantNotice(t, restored, "session two was at work")
}

func TestAnIdleTurnClaimsNothing(t *testing.T) {
	s := newSession(t, "")
	s.turn(1, "touch a")
	must(s.start(3))
	s.sh("touch mine")
	must(s.End(ctx, s.id, 3, true))
	s.undo()
	same(t, s.sh("ls"), "mine")
}

func TestATurnThatCannotBeRestoredStillCountsAsUndone(t *testing.T) {
	s := newSession(t, "echo .env > .gitignore; echo 1 > .env")
	s.turn(1, "touch a")
	s.turn(3, "echo 22 > .env")
	restored := s.undo()
	same(t, []int32{restored.GetTurn(), restored.GetUndoNumber()}, []int32{3, 0})
	wantNotice(t, restored, `".env" (ignored)`)
	same(t, s.sh("ls"), "a")
	same(t, s.undo().GetTurn(), 1)
}

func TestATurnWithoutASnapshotIsNotPassedOver(t *testing.T) {
	s := newSession(t, "")
	s.turn(1, "touch a")
	s.sh("truncate -s 32M $(seq 129)")
	_, err := s.start(3)
	same(t, errors.Is(err, workspace.ErrTooLarge), true)
	s.sh("rm [0-9]*; touch b")
	must(s.End(ctx, s.id, 3, false))
	wantNotice(t, s.undo(), "is missing")
	same(t, s.sh("ls"), "a b")
	s.undo()
	same(t, s.sh("ls"), "b")
}

func TestAPreviewChangesNothing(t *testing.T) {
	s := newSession(t, "echo 1 > a")
	s.turn(1, "rm a; touch b")
	preview := must(s.restore(&sandboxv1.RestoreRequest{Preview: true}))
	same(t, fmt.Sprint(preview.GetPaths(), preview.GetKinds(), preview.GetUndoNumber()), "[a b] [CHANGE_KIND_ADDED CHANGE_KIND_DELETED] 0")
	same(t, s.sh("ls"), "b")
	same(t, s.undo().GetUndoNumber(), 1)
	must(s.restore(&sandboxv1.RestoreRequest{Preview: true, Redo: true}))
	same(t, s.sh("ls"), "a")
}

func TestWhatAnUndoRemovedComesBackAfterNewTurnsAMoveAndACollection(t *testing.T) {
	top := newSession(t, "mkdir old new")
	s := top
	s.folder = top.folder + "/old"
	s.turn(1, "echo work > a")
	number := s.undo().GetUndoNumber()
	s.turn(3, "touch b")
	s.folder = top.folder + "/new"
	s.turn(5, "touch c")
	s.recover(number)
	same(t, top.sh("cat old/a; ls new"), "work c")
	_, err := s.restore(&sandboxv1.RestoreRequest{Recover: number + 1})
	same(t, strings.Contains(fmt.Sprint(err), "no undo 2"), true)

	check(errors.Join(s.Forget(ctx, s.id), s.Collect(ctx)))
	same(t, must(filepath.Glob(s.DataDir+"/*/*/*")), nil)
}

func TestAnUndoThatFailsGoesOnWithTheSameTurn(t *testing.T) {
	s := newSession(t, "echo one > a")
	s.turn(1, "touch first")
	s.turn(3, "echo two > a; echo new > b")
	object := must(filepath.Glob(s.DataDir + "/snapshots/*/objects/" + s.sh("echo one | sha256sum | cut -c1-64")))[0]
	check(os.WriteFile(object, []byte("rot\n"), 0o600))
	_, err := s.restore(&sandboxv1.RestoreRequest{})
	same(t, strings.Contains(fmt.Sprint(err), "damaged"), true)
	check(os.WriteFile(object, []byte("one\n"), 0o600))
	same(t, s.undo().GetUndoNumber(), 1)
	same(t, s.sh("ls; cat a"), "a first one")
	s.recover(1)
	same(t, s.sh("cat a b"), "two new")
}

func TestHazardsAreToldAtTheEndOfATurnOrElseAtTheNextStart(t *testing.T) {
	s := newSession(t, "")
	same(t, s.turn(1, "touch AGENTS.md"), []string{`look at: "AGENTS.md" (instructions that later sessions would follow)`})
	must(s.start(3))
	s.sh("mkdir .git")
	same(t, strings.Contains(fmt.Sprint(must(s.start(3))), `".git"`), true)
}

func TestAHistoryThatCannotBeReadStopsOnlyItsOwnSession(t *testing.T) {
	s := newSession(t, "")
	s.turn(1, "touch a")
	check(os.WriteFile(s.path("broken"), []byte("{"), 0o600))
	_, err := s.other("broken").restore(&sandboxv1.RestoreRequest{})
	same(t, errors.Is(err, errUnreadable), true)
	check(errors.Join(s.Forget(ctx, s.id), s.Collect(ctx)))
	same(t, must(filepath.Glob(s.DataDir+"/snapshots/*/*")), nil)
}
