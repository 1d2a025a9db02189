package workspace

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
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

func TestARevertTakesBackAnyEditAndCanBeTakenBack(t *testing.T) {
	for name, edit := range edits {
		t.Run(name, func(t *testing.T) {
			f := newFolder(t, project)
			before := f.state()
			turn := f.turn(edit)
			after := f.state()
			undone := f.undo(turn)
			same(t, f.state(), before)
			same(t, undone.Skipped, nil)
			same(t, f.undo(turn).Changed, nil)
			f.redo(undone)
			same(t, f.state(), after)
		})
	}
}

func TestARevertKeepsWhatHasChangedSince(t *testing.T) {
	f := newFolder(t, "for name in both turn user gone deleted; do echo 0 > $name; done")
	turn := f.turn("for name in both turn new made deleted; do echo turn > $name; done; rm gone; mkdir out; echo turn > out/a")
	f.sh("for name in both user mine made gone out/mine; do echo user > $name; done; rm deleted")
	undone := f.undo(turn)
	same(t, undone.Changed, []string{"new", "out/a", "turn"})
	same(t, undone.Skipped, []Skipped{{"both", reasonChanged}, {"deleted", reasonChanged}, {"gone", reasonChanged}, {"made", reasonChanged}})
	same(t, strings.Fields(f.sh("grep -r . . | sort")), strings.Fields("./both:user ./gone:user ./made:user ./mine:user ./out/mine:user ./turn:0 ./user:user"))
}

func TestEditsBetweenTheSpansOfATurnAreKept(t *testing.T) {
	f := newFolder(t, "echo 0 > a; echo 0 > b")
	first := f.turn("echo 1 > a; echo 1 > b")
	f.sh("echo user > b; echo user > c")
	second := f.turn("echo 2 > a; echo 2 > b")
	same(t, f.undo(first, second).Skipped, []Skipped{{"b", reasonChanged}})
	same(t, f.sh("cat a b c"), "0\nuser\nuser\n")
}

func TestAFileThatChangesDuringARevertIsKept(t *testing.T) {
	f := newFolder(t, "echo 0 > a")
	turn := f.turn("echo 1 > a; echo 1 > b")
	plan := must(f.PlanRevert(ctx, []Span{turn}, false))
	must(plan.Save())
	f.sh("echo mine > a; echo mine > b")
	check(plan.Apply())
	same(t, len(plan.Files()), 0)
	same(t, f.sh("cat a b"), "mine\nmine\n")
}

func TestARedoPutsWhatCannotGoBackBesideIt(t *testing.T) {
	f := newFolder(t, "echo 0 > a; echo taken > a.recovered")
	undone := f.undo(f.turn("echo turn > a"))
	f.sh("echo user > a")
	for range 2 {
		f.redo(undone)
		same(t, f.sh("cat a*"), "user\ntaken\nturn\n")
	}
}

func TestARedoWithNoRoomForALongerNameSaysSo(t *testing.T) {
	f, name := newFolder(t, ""), strings.Repeat("x", 255)
	undone := f.undo(f.turn("echo turn > " + name))
	f.sh("echo user > " + name)
	same(t, f.redo(undone).Skipped, []Skipped{{name, reasonChanged}})
}

func TestARevertNamesWhatItDoesNotHold(t *testing.T) {
	f := newFolder(t, `git init -q nested; mkdir node_modules cache; printf '.env\nnode_modules/\ncache/\n*.log\n' > .gitignore
		echo key > .env; echo 1 | tee a grows cache/x; mkfifo pipe; truncate -s 33M big`)
	_, skipped, _ := f.Take(ctx, &Progress{})
	same(t, skipped, []Skipped{{"big", "larger than 32 MiB"}, {"pipe", "not a file, link or folder"}})
	turn := f.turn(`echo KEY > .env; rm -r cache; echo small > big; truncate -s 33M grows; echo 22 > a; mkdir new; echo log > new/x.log
		git -C nested -c user.name=a -c user.email=a@b commit -qm x --allow-empty`)
	want := f.state()
	undone := f.undo(turn)
	want["a"] = "644 1\n"
	same(t, f.state(), want)
	same(t, undone.Skipped, []Skipped{
		{".env", "ignored"}, {"big", "larger than 32 MiB"}, {"cache", "ignored"}, {"grows", "larger than 32 MiB"},
		{"nested/.git", "a git repository"}, {"new/x.log", "ignored"},
	})
}

func TestARevertKeepsTheOnlyCopyOfWhatWasIgnored(t *testing.T) {
	for script, kept := range map[string]string{
		"mv .env moved":                    "moved",
		"cp .env copied; rm .env":          "copied",
		"mv .env held":                     "held",
		"mv data fixtures":                 "fixtures/deep/rows",
		"mv data/deep/rows .":              "rows",
		"mv .env moved; echo more >>moved": "moved",
	} {
		t.Run(script, func(t *testing.T) {
			f := newFolder(t, `printf '.env\n/data/\n' > .gitignore; mkdir -p data/deep; echo precious | tee .env data/deep/rows; echo 1 > held; echo 2 > a`)
			undone := f.undo(f.turn(script + "; mv a b; echo 3 >> b; echo x > old; touch -d 2001-01-01 old"))
			same(t, undone.Changed, []string{"a", "b", "old"})
			same(t, strings.HasPrefix(f.sh("cat "+kept), "precious\n"), true)
			same(t, strings.Contains(fmt.Sprint(undone.Skipped), Skipped{kept, reasonOnlyCopy}.String()), true)
		})
	}
}

func TestAFileThatIsIgnoredLaterIsStillRestored(t *testing.T) {
	f := newFolder(t, project)
	before := f.state()
	f.undo(f.turn("echo src > .gitignore; echo changed > src/deep/b"))
	same(t, f.state(), before)
}

func TestWhatALateSnapshotSawAfterTheEndIsKept(t *testing.T) {
	f := newFolder(t, "")
	began, start := time.Now(), f.take()
	f.sh("echo turn > a")
	ended := time.Now()
	time.Sleep(2 * clockSlack)
	f.sh("echo user > b")
	span := must(f.since(start).Save())
	span.Began, span.Ended, span.Late = began, ended, true
	same(t, f.undo(span).Changed, []string{"a"})
}

func TestARevertNeverWritesThroughALink(t *testing.T) {
	outside, f := newFolder(t, "echo mine > a; echo mine > hard"), newFolder(t, project+"mkdir -p .git/hooks")
	before, untouched := f.state(), outside.state()
	f.undo(f.turn(fmt.Sprintf("rm -r src c run; ln -s %[1]q src; ln -s .git/hooks/x run; ln %[1]q/hard c", outside.Folder())))
	same(t, f.state(), before)
	same(t, outside.state(), untouched)

	turn := f.turn("rm src/a")
	f.sh("rm -r src; ln -s .git/hooks src")
	same(t, f.undo(turn).Skipped, []Skipped{{"src/a", errInTheWay.Error()}})
	same(t, f.sh("ls .git/hooks"), "")
}

func TestADamagedCopyIsNeverWrittenBackNorReliedOn(t *testing.T) {
	f := newFolder(t, "echo one > a")
	turn := f.turn("echo two > a; echo new > b")
	for _, text := range []string{"one\n", "new\n"} {
		check(os.WriteFile(f.objectPath(hashOf([]byte(text))), []byte("rot\n"), 0o600))
	}
	plan := must(f.PlanRevert(ctx, []Span{turn}, false))
	back := must(plan.Save())
	wantError(t, plan.Apply(), "damaged")
	same(t, f.state(), map[string]string{"a": "644 two\n"})
	f.revert(true, back)
	same(t, f.sh("cat a b"), "two\nnew\n")
}

func TestADataFolderInsideTheWorkspaceIsLeftOut(t *testing.T) {
	f := newFolder(t, "mkdir -p var/data; echo old > var/data/agent.db; echo 1 > a")
	f.Workspace = must(Open(f.Folder(), filepath.Join(f.Folder(), "var/data")))
	defer f.Close()
	undone := f.undo(f.turn("echo new > var/data/agent.db; echo 2 > a"))
	same(t, undone.Changed, []string{"a"})
	same(t, undone.Skipped, nil)
	archive, _ := f.pack()
	same(t, strings.Contains(archive.String(), "agent.db"), false)
	_, err := Open(f.Folder(), f.Folder())
	wantError(t, err, "--data-dir")
}

func TestRootKeepsTheOwners(t *testing.T) {
	if os.Getuid() != 0 {
		t.Skip("only root can give a file away")
	}
	f := newFolder(t, "mkdir d; echo 1 | tee a d/b; chown -R 1000:1000 .; chown 1001:1001 a")
	f.undo(f.turn("echo 2 > a; rm -r d"))
	same(t, strings.Fields(f.sh("stat -c %u:%g a d d/b")), []string{"1001:1001", "1000:1000", "1000:1000"})
}
