package workspace

import (
	"bytes"
	"context"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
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

type failer interface {
	Helper()
	Fatalf(format string, values ...any)
}

func same[T any](t failer, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Fatalf("(-want +got)\n%s", diff)
	}
}

func wantError(t failer, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got %v, want an error with %q", err, text)
	}
}

// folder is a workspace that a test changes as a user or a model would, with a shell.
type folder struct {
	*Workspace
	data string
}

func newFolder(t testing.TB, script string) folder {
	f := folder{data: t.TempDir()}
	f.Workspace = must(Open(t.TempDir(), f.data))
	t.Cleanup(func() { f.Close() })
	f.sh(script)
	return f
}

func (f folder) sh(script string) string {
	if script == "" {
		return ""
	}
	command := exec.Command("sh", "-ec", "umask 022\n"+script)
	command.Dir, command.Env = f.Folder(), []string{"PATH=" + os.Getenv("PATH"), "GIT_CONFIG_NOSYSTEM=1"}
	output, err := command.CombinedOutput()
	if err != nil {
		panic(fmt.Sprintf("%s: %v\n%s", script, err, output))
	}
	return string(output)
}

// state describes every path without the help of the code under test.
func (f folder) state() map[string]string {
	state := map[string]string{}
	check(filepath.Walk(f.Folder(), func(path string, info fs.FileInfo, err error) error {
		switch name := strings.TrimPrefix(path, f.Folder()+"/"); {
		case err != nil || path == f.Folder():
		case info.IsDir():
			state[name] = "folder"
		case info.Mode().Type() == fs.ModeSymlink:
			state[name] = "-> " + must(os.Readlink(path))
		case info.Mode().IsRegular() && info.Size() < 1<<20:
			state[name] = fmt.Sprintf("%o %s", info.Mode(), must(os.ReadFile(path)))
		default:
			state[name] = fmt.Sprint(info.Mode(), info.Size())
		}
		return err
	}))
	return state
}

func (f folder) take() ID {
	id, _, err := f.Take(ctx, &Progress{})
	check(err)
	return id
}

func (f folder) since(start ID) *Changes { return must(f.Since(ctx, start)) }

func (f folder) diff(start ID) string {
	var out strings.Builder
	check(f.since(start).WriteDiff(ctx, &out))
	return out.String()
}

// turn runs a script between two snapshots.
func (f folder) turn(script string) Span {
	// What is there must be older than the turn by the file system's clock too.
	time.Sleep(2 * clockSlack)
	began, start := time.Now(), f.take()
	f.sh(script)
	span := must(f.since(start).Save())
	span.Began, span.Ended = began, time.Now()
	time.Sleep(2 * clockSlack)
	return span
}

// reverted is what a revert did, and the way back.
type reverted struct {
	Changed []string
	Skipped []Skipped
	back    Span
}

func (f folder) revert(beside bool, spans ...Span) (result reverted) {
	plan := must(f.PlanRevert(ctx, spans, beside))
	result.back = must(plan.Save())
	check(plan.Apply())
	for _, file := range plan.Files() {
		result.Changed = append(result.Changed, file.Path)
	}
	result.Skipped = plan.Skipped()
	return result
}

func (f folder) undo(spans ...Span) reverted { return f.revert(false, spans...) }

func (f folder) redo(undone reverted) reverted { return f.revert(true, undone.back) }

func (f folder) pack() (*bytes.Buffer, Packed) {
	var archive bytes.Buffer
	return &archive, must(f.Pack(ctx, &archive))
}

// oddNames makes a file of each kind of name that trips up tools.
const oddNames = `for name in 'a b' "it's" 'say "x"' '-rf' 'back\slash' 'é界' 'tail ' '%41+' "$(printf 'new\nline')" "$(printf 'tab\tbed')" "$(printf 'latin\351')"; do
	echo "$CONTENT" > "./$name"
done
`
