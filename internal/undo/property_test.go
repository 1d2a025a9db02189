package undo

import (
	"flag"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"pgregory.net/rapid"

	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
)

var (
	heldPaths    = []string{"a", "b", "d/a", "d/e/b"}
	ignoredPaths = []string{".env", "data/deep/rows"}
	anyPath      = rapid.SampledFrom(slices.Concat(heldPaths, ignoredPaths))
)

// world is a folder that a user and two sessions change. Every text that is written differs from all others.
type world struct {
	session
	writes int
	turns  int32
	// users has the paths that the user was the last to write, and unheld the texts that were written to ignored ones.
	users  map[string]bool
	unheld map[string]bool
	// removed has the texts that each undo took out of the folder.
	removed []removal
}

type removal struct {
	session session
	number  int32
	texts   []string
}

func (w *world) files() map[string]string {
	files := map[string]string{}
	check(fs.WalkDir(os.DirFS(w.folder), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			files[name] = string(must(os.ReadFile(filepath.Join(w.folder, name))))
		}
		return err
	}))
	return files
}

func (w *world) has(text string) bool {
	for _, there := range w.files() {
		if there == text {
			return true
		}
	}
	return false
}

func (w *world) write(name string, byUser bool) {
	w.writes++
	text := fmt.Sprint("text ", w.writes, strings.Repeat(".", w.writes))
	check(os.MkdirAll(filepath.Dir(filepath.Join(w.folder, name)), 0o755))
	check(os.WriteFile(filepath.Join(w.folder, name), []byte(text), 0o644))
	w.users[name], w.unheld[text] = byUser, byUser && slices.Contains(ignoredPaths, name)
}

func (w *world) edit(t *rapid.T, byUser bool) {
	name := anyPath.Draw(t, "path")
	switch rapid.SampledFrom([]string{"write", "write", "delete", "move"}).Draw(t, "edit") {
	case "write":
		w.write(name, byUser)
	case "delete":
		check(os.RemoveAll(filepath.Join(w.folder, name)))
		delete(w.users, name)
	case "move":
		if to := rapid.SampledFrom(heldPaths).Draw(t, "to"); os.Rename(filepath.Join(w.folder, name), filepath.Join(w.folder, to)) == nil {
			delete(w.users, name)
			delete(w.users, to)
			// A snapshot will hold what the user moves out of an ignored path.
			if byUser {
				delete(w.unheld, w.files()[to])
			}
		}
	}
}

func (w *world) turn(t *rapid.T, s session) {
	// The file system's clock has to tell the turn from what came before.
	time.Sleep(12 * time.Millisecond)
	w.turns++
	must(s.start(w.turns))
	for range rapid.IntRange(0, 3).Draw(t, "edits") {
		w.edit(t, false)
	}
	must(s.End(ctx, s.id, w.turns, false))
}

func (w *world) restore(t *rapid.T, s session, redo bool) {
	before := w.files()
	restored, err := s.restore(&sandboxv1.RestoreRequest{Redo: redo})
	if err != nil && status.Code(err) != codes.FailedPrecondition {
		t.Fatal(err)
	}
	after, gone := w.files(), removal{session: s, number: restored.GetUndoNumber()}
	for name, text := range before {
		switch {
		case after[name] == text:
		case w.users[name]:
			t.Fatalf("the user's %s has become %q", name, after[name])
		case !slices.Contains(restored.GetPaths(), name):
			t.Fatalf("%s changed, and is not listed in %q", name, restored.GetPaths())
		case redo || w.has(text):
		case w.unheld[text]:
			t.Fatalf("the only copy of the user's ignored %q is gone from %s", text, name)
		default:
			gone.texts = append(gone.texts, text)
		}
	}
	if len(gone.texts) > 0 {
		w.removed = append(w.removed, gone)
	}
}

func TestNoMixOfTurnsEditsUndosAndRedosLosesAnything(t *testing.T) {
	if flag.Lookup("rapid.seed").Value.String() == "0" {
		check(flag.Set("rapid.seed", "1"))
	}
	check(flag.Set("rapid.nofailfile", "true"))
	rapid.Check(t, func(property *rapid.T) {
		w := &world{session: newSession(t, `printf '.env\n/data/\n' > .gitignore`), users: map[string]bool{}, unheld: map[string]bool{}}
		for _, name := range append(heldPaths[1:3:3], ignoredPaths...) {
			w.write(name, true)
		}
		for range rapid.IntRange(3, 16).Draw(property, "steps") {
			s := w.other(rapid.SampledFrom([]string{"one", "one", "two"}).Draw(property, "session"))
			switch step := rapid.SampledFrom([]string{"turn", "undo", "user", "redo"}).Draw(property, "step"); step {
			case "turn":
				w.turn(property, s)
			case "user":
				w.edit(property, true)
			default:
				w.restore(property, s, step == "redo")
			}
		}
		// Deleting another session frees nothing that these need.
		must(w.other("three").start(1))
		check(w.Forget(ctx, "three"))
		check(w.Collect(ctx))
		for _, gone := range w.removed {
			gone.session.recover(gone.number)
			for _, text := range gone.texts {
				if !w.has(text) {
					property.Fatalf("undo %d does not bring back %q: %q", gone.number, text, w.files())
				}
			}
		}
	})
}
