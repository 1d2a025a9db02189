package workspace

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// settle takes snapshots until one can vouch for every file by its stamp.
func (f folder) settle() ID {
	for {
		var progress Progress
		id, _, err := f.Take(ctx, &progress)
		if check(err); progress.Total.Load() == 0 {
			return id
		}
		time.Sleep(20 * time.Millisecond)
	}
}

// stored counts the bytes in the data folder.
func (f folder) stored() (size int64) {
	check(filepath.Walk(f.data, func(_ string, info fs.FileInfo, err error) error {
		if err == nil && !info.IsDir() {
			size += info.Size()
		}
		return err
	}))
	return size
}

func TestTheCacheMissesNoEditOfASettledFile(t *testing.T) {
	f := newFolder(t, project)
	start := f.settle()
	f.sh(edits["an edit of the same size and time"])
	same(t, f.since(start).Files(), []FileChange{{Path: "src/a"}})
}

func TestTheCacheMissesNoChangeOfRules(t *testing.T) {
	outer := newFolder(t, "git init -q; mkdir -p top/sub; touch top/sub/a top/sub/b")
	f := folder{must(Open(outer.Folder()+"/top", outer.data)), outer.data}
	defer f.Close()
	for _, file := range []string{"sub/.gitignore", ".gitignore", "../.gitignore", "../.git/info/exclude"} {
		for script, want := range []kind{kindIgnored, kindFile} {
			f.sh([]string{"echo a > ", "rm "}[script] + file)
			same(t, must(f.load(f.take())).tree().Entries["sub/a"].Kind, want)
		}
	}
}

func TestASnapshotCostsWhatChanged(t *testing.T) {
	for name, script := range map[string]string{"one folder": "seq 6000 | xargs touch", "many folders": "seq 600 | xargs mkdir; seq 6000 | sed 's,.$,/&,; /^[/]/d' | xargs touch"} {
		t.Run(name, func(t *testing.T) {
			f := newFolder(t, script)
			f.settle()
			whole := f.stored()
			for i := range 5 {
				f.turn(fmt.Sprintf("echo %[1]d > %[1]d00.txt", i+1))
			}
			if each := (f.stored() - whole) / 5; each > 40_000 {
				t.Errorf("a turn costs %d bytes, and the first snapshot %d", each, whole)
			}
		})
	}
}

func TestAComparisonStoresNothing(t *testing.T) {
	f := newFolder(t, project)
	start := f.take()
	before := f.stored()
	f.sh("echo new > new")
	same(t, strings.Contains(f.diff(start), "+new"), true)
	same(t, f.stored(), before)
}

func TestAFolderPastTheLimitIsRefusedBeforeAnythingIsCopied(t *testing.T) {
	f := newFolder(t, "truncate -s 32M $(seq 129)")
	_, _, err := f.Take(ctx, &Progress{})
	same(t, errors.Is(err, ErrTooLarge), true)
	same(t, f.stored(), 0)
}

func TestASnapshotHoldsAnyName(t *testing.T) {
	f := newFolder(t, "CONTENT=odd; "+oddNames+"mkdir sub; cd sub; "+oddNames)
	same(t, f.since(f.take()).Any(), false)
	same(t, len(must(f.load(f.take())).tree().Entries), len(f.state()))
}

func TestCollectKeepsWhatIsNeededAndWaitsForNoOne(t *testing.T) {
	f := newFolder(t, "echo shared > a; echo first > b")
	f.take()
	f.sh("echo second > b")
	want, kept, turn := f.state(), f.take(), f.turn("rm a b")
	collect := func(needed Needed) {
		check(Collect(ctx, f.data, func() (map[Store]Needed, error) { return map[Store]Needed{f.Store: needed}, nil }))
	}
	isStored := func(text string) bool {
		_, err := os.Stat(f.objectPath(hashOf([]byte(text))))
		return err == nil
	}
	check(f.Release(ctx, func() error { return nil }))
	collect(Needed{})
	same(t, isStored("first\n"), true)

	// The store is still marked, and now free.
	check(f.Close())
	collect(Needed{IDs: []ID{kept, turn.Before, turn.After}, Latest: kept})
	same(t, isStored("first\n"), false)
	f.Workspace = must(Open(f.Folder(), f.data))
	f.undo(turn)
	same(t, f.state(), want)

	check(errors.Join(f.Close(), f.Release(ctx, func() error { return nil })))
	collect(Needed{})
	same(t, f.stored(), 0)
}

func inView(dir, data string) []string {
	w := must(Open(dir, data))
	defer w.Close()
	return must(w.Files(ctx))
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

// BenchmarkSnapshot uses a repository of 200,000 small files in 10,000 folders, under 100 ignore patterns.
func BenchmarkSnapshot(b *testing.B) {
	f := newFolder(b, `for i in $(seq 50); do echo "*.ext$i"; echo "/cache$i/"; done > .gitignore`)
	write := func(i, version int) {
		name := fmt.Sprintf("src/part%d/package%d/file%d.go", i/20%100, i/20, i)
		check(f.root.MkdirAll(filepath.Dir(name), 0o755))
		check(f.root.WriteFile(name, []byte(strings.Repeat(fmt.Sprintf("%9d %9d\n", i, version), 10)), 0o644))
	}
	for i := range 200_000 {
		write(i, 0)
	}
	f.sh("git init -q; git add .; git -c user.name=a -c user.email=a@b -c gc.auto=0 commit -qm first; git status")
	b.Run("first", func(b *testing.B) {
		first := folder{data: b.TempDir()}
		for i := 0; b.Loop(); i++ {
			first.Workspace = must(Open(f.Folder(), filepath.Join(first.data, fmt.Sprint(i))))
			first.take()
			check(first.Close())
		}
	})
	start := f.settle()
	b.Run("git status", func(b *testing.B) {
		for b.Loop() {
			f.sh("git status")
		}
	})
	b.Run("start of a turn", func(b *testing.B) {
		before := f.stored()
		for i := 1; b.Loop(); i++ {
			write(i*7919%200_000, i)
			start = f.take()
		}
		b.ReportMetric(float64(f.stored()-before)/float64(b.N), "stored-B/op")
	})
	b.Run("end of a turn", func(b *testing.B) {
		before := f.stored()
		for i := 1; b.Loop(); i++ {
			write(0, -i)
			must(f.since(start).Save())
		}
		b.ReportMetric(float64(f.stored()-before)/float64(b.N), "stored-B/op")
	})
}
