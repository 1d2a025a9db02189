package workspace

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

const project = `mkdir -p src/deep empty; echo one > src/a; echo two > src/deep/b; printf 'crlf\r\nno end' > c
printf '#!/bin/sh\n' > run; chmod 755 run; echo secret > key; chmod 600 key; ln -s src/a link; : > nothing
`

var edits = map[string]string{
	"an edit of the same size and time": "cp -p src/a old; echo ONE > src/a; touch -r old src/a; rm old",
	"a new file in new folders":         "mkdir -p x/y; echo new > x/y/z",
	"a deleted tree":                    "rm -r src",
	"a rename":                          "mv src lib",
	"modes":                             "chmod 644 run; chmod 755 c",
	"a link's target":                   "ln -sf c link",
	"a file becomes a folder":           "rm c; mkdir c; echo in > c/file",
	"a folder becomes a file":           "rm -r src; echo file > src",
	"a file becomes a link":             "rm c; ln -s run c",
	"a folder becomes a link":           "mv src/deep other; ln -s ../other src/deep",
	"line ends":                         `printf 'crlf\r\nan end\r\n' > c; printf one > src/a`,
	"empty files":                       "rm nothing; : > void; : > src/a",
	"odd names":                         "CONTENT=odd; " + oddNames,
}

func TestARestoreTakesBackAnyEditAndCanBeTakenBack(t *testing.T) {
	for name, edit := range edits {
		t.Run(name, func(t *testing.T) {
			f := newFolder(t, project)
			before := f.state()
			f.take("start")
			f.sh(edit)
			after := f.state()
			must(f.restore("start", "undo"))
			same(t, f.state(), before)
			_, err := f.restore("start", "unused")
			same(t, errors.Is(err, ErrUnchanged), true)
			must(f.restore("undo", "redo"))
			same(t, f.state(), after)
		})
	}
}

func TestTheCacheMissesNoEditOfASettledFile(t *testing.T) {
	f := newFolder(t, project)
	for len(f.loadCache()) < 6 {
		time.Sleep(20 * time.Millisecond)
		f.take("start")
	}
	f.sh(edits["an edit of the same size and time"])
	same(t, must(f.restore("start", "undo")).Changed, []string{"src/a"})
}

func TestARestoreLeavesAloneWhatItDoesNotHold(t *testing.T) {
	f := newFolder(t, `mkdir .git node_modules; echo ref > .git/HEAD; printf '.env\nnode_modules/\n*.log\n' > .gitignore
		echo key > .env; echo 1 > a; mkfifo pipe; truncate -s 33M big`)
	same(t, f.take("start"), []Skipped{{"big", "larger than 32 MiB"}, {"pipe", "not a file, link or folder"}})
	f.sh(`echo moved > .git/HEAD; echo other > .env; echo dep > node_modules/x; echo small > big
		mkdir new; echo log > new/x.log; echo 2 > new/b; mkdir out; echo bin > out/x; echo out > .gitignore`)
	want := f.state()
	same(t, must(f.restore("start", "undo")).Changed, []string{".gitignore", "new/b"})
	delete(want, "new/b")
	want[".gitignore"] = "644 .env\nnode_modules/\n*.log\n"
	same(t, f.state(), want)
}

func TestAFileThatIsIgnoredLaterIsStillRestored(t *testing.T) {
	f := newFolder(t, project)
	before := f.state()
	f.take("start")
	f.sh("echo src > .gitignore; echo changed > src/deep/b")
	must(f.restore("start", "undo"))
	same(t, f.state(), before)
}

func TestAFileThatHasGrownTooLargeIsReported(t *testing.T) {
	f := newFolder(t, project)
	f.take("start")
	f.sh("truncate -s 33M c; rm run")
	same(t, must(f.restore("start", "undo")), Restored{[]string{"run"}, []Skipped{{"c", "larger than 32 MiB"}}})
}

func TestARestoreNeverWritesThroughALink(t *testing.T) {
	outside, f := newFolder(t, "echo mine > a; echo mine > hard"), newFolder(t, project+"mkdir -p .git/hooks")
	before, untouched := f.state(), outside.state()
	f.take("start")
	f.sh(fmt.Sprintf("rm -r src c run; ln -s %[1]q src; ln -s .git/hooks/x run; ln %[1]q/hard c", outside.Folder()))
	must(f.restore("start", "undo"))
	same(t, f.state(), before)
	same(t, outside.state(), untouched)
}

func TestNothingChangesUnlessTheUndoWasNoted(t *testing.T) {
	f := newFolder(t, project)
	f.take("start")
	f.sh("rm -r src")
	before := f.state()
	_, err := f.Restore(ctx, "start", "undo", func() error { return errors.New("no room") })
	wantError(t, err, "no room")
	same(t, f.state(), before)
}

func TestADamagedCopyIsNeverWrittenBack(t *testing.T) {
	f := newFolder(t, "echo one > a")
	f.take("start")
	check(os.WriteFile(f.objectPath(hashOf([]byte("one\n"))), []byte("rot\n"), 0o600))
	f.sh("echo two > a")
	_, err := f.restore("start", "undo")
	wantError(t, err, "damaged")
	same(t, f.state(), map[string]string{"a": "644 two\n"})
}

func TestADataFolderInsideTheWorkspaceIsLeftOut(t *testing.T) {
	f := newFolder(t, "mkdir -p var/data; echo old > var/data/agent.db; echo 1 > a")
	f.Workspace = must(Open(f.Folder(), filepath.Join(f.Folder(), "var/data")))
	defer f.Close()
	f.take("start")
	f.sh("echo new > var/data/agent.db; echo 2 > a")
	same(t, must(f.restore("start", "undo")), Restored{Changed: []string{"a"}})
	archive, _ := f.pack()
	same(t, strings.Contains(archive.String(), "agent.db"), false)
	_, err := Open(f.Folder(), f.Folder())
	wantError(t, err, "--data-dir")
}

func TestAFolderPastTheLimitIsRefusedBeforeAnythingIsCopied(t *testing.T) {
	f := newFolder(t, "truncate -s 32M $(seq 129)")
	_, err := f.Take(ctx, "start")
	same(t, errors.Is(err, ErrTooLarge), true)
	same(t, len(must(os.ReadDir(filepath.Join(f.dir, "objects")))), 0)
}

func TestDropKeepsWhatOthersNeedAndFreesTheRest(t *testing.T) {
	f := newFolder(t, "echo shared > a; echo first > b")
	f.take("one.1")
	f.sh("echo second > b")
	f.take("one.2")
	want := f.state()
	check(f.Copy(ctx, map[string]string{"one.2": "two.1"}))
	check(f.Drop(ctx, "one."))
	same(t, f.has(hashOf([]byte("first\n")), 6), false)
	f.sh("rm a b")
	must(f.restore("two.1", "two.2"))
	same(t, f.state(), want)
	check(f.Drop(ctx, "two."))
	_, err := os.Stat(f.dir)
	same(t, errors.Is(err, fs.ErrNotExist), true)
}

func TestSeveralRunsShareAFolder(t *testing.T) {
	f := newFolder(t, project)
	want := f.state()
	var runs sync.WaitGroup
	for i := range 4 {
		runs.Go(func() {
			w := must(Open(f.Folder(), f.data))
			defer w.Close()
			must(w.Take(ctx, fmt.Sprint("gone", i)))
			check(w.Drop(ctx, fmt.Sprint("gone", i)))
			must(w.Take(ctx, fmt.Sprint("kept", i)))
		})
	}
	runs.Wait()
	for i := range 4 {
		f.sh("rm -r src c")
		must(f.restore(fmt.Sprint("kept", i), "undo"))
		same(t, f.state(), want)
	}
}

func inView(dir, data string) (paths []string) {
	w := must(Open(dir, data))
	defer w.Close()
	_, files, err := w.survey(ctx, tree{})
	check(err)
	for _, file := range files {
		paths = append(paths, file.path)
	}
	slices.Sort(paths)
	return paths
}

func TestWhatGitIgnoresIsIgnored(t *testing.T) {
	const rules = "# comment\n\n*.log\n!keep.log\n/top\nbuild/\ndocs/**/*.tmp\n\\#hash\nspace \n[ab].o\nout/*\n!out/in\nsealed/\n!sealed/in\n"
	for name, saved := range map[string]string{
		"plain":        rules,
		"CRLF":         strings.ReplaceAll(rules, "\n", "\r\n"),
		"BOM":          "\uFEFF" + strings.TrimPrefix(rules, "# comment\n\n"),
		"no final end": strings.TrimSuffix(rules, "\n!sealed/in\n"),
	} {
		t.Run(name, func(t *testing.T) {
			f := newFolder(t, `git init -q; mkdir -p build sub/build docs/a/b out sealed '[x]' other; echo private >> .git/info/exclude
				printf '!x.log\n/local\n' | tee sub/.gitignore > '[x]/.gitignore'
				touch x.log keep.log top sub/top build/x sub/build/x other/build docs/x.tmp docs/a/b/x.tmp x.tmp '#hash' space a.o c.o \
					out/in out/x sealed/in sub/x.log sub/local local private other/x.log '[x]/local' '[x]/x.log'`)
			check(f.root.WriteFile(".gitignore", []byte(saved), 0o644))
			for _, dir := range []string{".", "sub", "docs/a"} {
				same(t, inView(filepath.Join(f.Folder(), dir), f.data), strings.Fields(f.sh("git -C "+dir+" ls-files --others --exclude-standard")))
			}
			// Git would list nothing here.
			same(t, inView(filepath.Join(f.Folder(), "build"), f.data), []string{"x"})
		})
	}
}

// BenchmarkSnapshot uses 20,000 files of 4 kB, in 1,000 folders, under 100 ignore patterns and one more in each folder.
func BenchmarkSnapshot(b *testing.B) {
	f := newFolder(b, `for i in $(seq 50); do echo "*.ext$i"; echo "/cache$i/"; done > .gitignore`)
	write := func(i, version int) {
		name := fmt.Sprintf("src/part%d/package%d/file%d.go", i%40, i%1000, i)
		check(f.root.MkdirAll(filepath.Dir(name), 0o755))
		check(f.root.WriteFile(name, []byte(strings.Repeat(fmt.Sprintf("%9d %9d\n", i, version), 200)), 0o644))
	}
	for i := range 20_000 {
		write(i, 0)
	}
	f.sh("for package in src/*/*; do echo dist > $package/.gitignore; done")
	b.Run("first", func(b *testing.B) {
		for b.Loop() {
			b.StopTimer()
			check(f.Drop(ctx, ""))
			b.StartTimer()
			f.take("start")
		}
	})
	b.Run("ten edits", func(b *testing.B) {
		f.take("start")
		for turn := 1; b.Loop(); turn++ {
			for i := range 10 {
				write(i, turn)
			}
			f.take(fmt.Sprint("turn", turn))
		}
	})
}
