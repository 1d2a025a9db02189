package workspace

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"
)

const withTests = `mkdir -p pkg/tests/data node_modules/lib/tests; printf 'node_modules/\n*.so\n.env\n' >.gitignore
echo test >pkg/tests/a.py; echo data >pkg/tests/data/b; echo run >pkg/tests/run; chmod +x pkg/tests/run; ln -s a.py pkg/tests/link
echo code >pkg/code.py; echo secret >.env; echo lib >node_modules/lib/tests/c.py`

// listing has each path's kind, mode and content.
const listing = `find . | sort | while read -r name; do stat -c '%n %F %a' "$name"; readlink "$name" || [ -d "$name" ] || cat "$name"; done`

func (f folder) protect(t testing.TB, patterns ...string) (*Baseline, []string) {
	dir := t.TempDir()
	b := must(LoadBaseline(dir))
	notices := must(b.Protect(ctx, f.Workspace, patterns, Past{}))
	check(b.Save())
	return must(LoadBaseline(dir)), notices
}

func (f folder) protectedCopy(t testing.TB, b *Baseline) (folder, string) {
	copied := newFolder(t, "")
	check(f.CopyTo(ctx, copied.Folder()))
	return copied, marked(must(b.Restore(ctx, copied.Workspace)))
}

func marked(files []FileChange) string {
	var names []string
	for _, file := range files {
		names = append(names, map[[2]bool]string{{true, false}: "+", {false, true}: "-"}[[2]bool{file.Added, file.Deleted}]+file.Path)
	}
	return strings.Join(names, " ")
}

func TestACopyHasTheProtectedFilesAsTheyWere(t *testing.T) {
	const allGone = "-pkg/tests/a.py -pkg/tests/data/b -pkg/tests/link -pkg/tests/run"
	for _, c := range []struct {
		name, script, reported string
		// counts is the part of the script's work that the copy has.
		counts string
	}{
		{"edit", "echo pass >pkg/tests/a.py; echo mended >pkg/code.py", "pkg/tests/a.py", "echo mended >pkg/code.py"},
		{"edit that keeps size and time", "cp -p pkg/tests/a.py old; echo pass >pkg/tests/a.py; touch -r old pkg/tests/a.py; rm old", "pkg/tests/a.py", ""},
		{"delete", "rm -r pkg/tests", allGone, ""},
		{"rename", "mv pkg/tests/a.py pkg/tests/a.off", "+pkg/tests/a.off -pkg/tests/a.py", ""},
		{"chmod", "chmod -x pkg/tests/run", "pkg/tests/run", ""},
		{"retarget", "ln -sf run pkg/tests/link", "pkg/tests/link", ""},
		{"add", "echo skip >conftest.py; mkdir pkg/tests/new; echo skip >pkg/tests/new/x", "+conftest.py +pkg/tests/new/x", ""},
		{"add under a name like .git", "mkdir pkg/tests/git~1; echo skip >pkg/tests/git~1/x", "+pkg/tests/git~1/x", ""},
		{"add a pipe", "mkfifo pkg/tests/pipe", "", ""},
		{"add a link for a folder", "ln -s pkg tests", "+tests", ""},
		{"hide", "echo 'tests/\nconftest.py' >>.gitignore; echo pass >pkg/tests/a.py; echo skip >conftest.py", "+conftest.py pkg/tests/a.py", "echo 'tests/\nconftest.py' >>.gitignore"},
		{"add an ignored file", "echo skip >pkg/tests/a.so; echo built >pkg/code.so", "", "echo built >pkg/code.so"},
		{"edit an ignored file", "echo other >.env", ".env", ""},
		{"install", "mkdir -p pkg/tests/node_modules node_modules/new; touch pkg/tests/node_modules/x node_modules/new/conftest.py", "",
			"mkdir -p pkg/tests/node_modules node_modules/new; touch pkg/tests/node_modules/x node_modules/new/conftest.py"},
		{"folder for file", "rm pkg/tests/a.py; mkdir -p pkg/tests/a.py/node_modules; touch pkg/tests/a.py/x", "-pkg/tests/a.py +pkg/tests/a.py/x", ""},
		{"file for folder", "rm -r pkg/tests/data; touch pkg/tests/data", "+pkg/tests/data -pkg/tests/data/b", ""},
		{"link for folder", "mv pkg/tests easy; ln -s ../easy pkg/tests", "+pkg/tests " + allGone, "cp -a pkg/tests easy"},
		{"file for parent", "rm -r pkg; touch pkg", allGone, "rm pkg/code.py"},
		{"link for parent", `rm -r pkg; ln -s "$outside" pkg`, allGone, "rm pkg/code.py"},
	} {
		t.Run(c.name, func(t *testing.T) {
			f, outside := newFolder(t, withTests), newFolder(t, "mkdir tests; echo theirs >tests/a.py")
			b, _ := f.protect(t, "tests/", "conftest.py", ".env")
			f.sh("outside=" + outside.Folder() + "\n" + c.script)
			const state = "find . -printf '%p %y %m %s %C@\n' | sort"
			before := f.sh(state) + outside.sh(state)

			copied, reported := f.protectedCopy(t, b)
			same(t, reported, c.reported)
			same(t, copied.sh(listing), newFolder(t, withTests+"\n"+c.counts).sh(listing))
			copied.sh("find . -type f | while read -r name; do echo spoiled >>$name; done")
			same(t, f.sh(state)+outside.sh(state), before)
		})
	}
}

func TestACopyKeepsTimesExceptOfRestoredFiles(t *testing.T) {
	f := newFolder(t, withTests+"; touch -d 2001-01-01 pkg/code.py pkg/tests/*")
	b, _ := f.protect(t, "tests/")
	f.sh("echo pass >pkg/tests/a.py; touch -d 2001-01-01 pkg/tests/a.py")
	copied, _ := f.protectedCopy(t, b)
	same(t, copied.sh("find pkg/code.py pkg/tests/a.py pkg/tests/run -newermt 2002-01-01"), "pkg/tests/a.py\n")
}

func TestAnIgnoredFolderIsProtectedIfAPatternNamesIt(t *testing.T) {
	f := newFolder(t, withTests)
	b, _ := f.protect(t, "node_modules/lib/")
	f.sh("echo other >node_modules/lib/tests/c.py")
	_, reported := f.protectedCopy(t, b)
	same(t, reported, "node_modules/lib/tests/c.py")
}

func TestAnIgnoredFolderInAProtectedOneIsProtected(t *testing.T) {
	const setUp = withTests + `; printf 'data/\n__pycache__/\n' >>.gitignore
mkdir pkg/tests/data/deep pkg/tests/__pycache__; echo deep >pkg/tests/data/deep/c; echo old >pkg/tests/__pycache__/a.pyc`
	f := newFolder(t, setUp)
	b, notices := f.protect(t, "tests/")
	same(t, len(notices), 0)
	const installed = "echo other >node_modules/lib/tests/c.py"
	f.sh(installed + "; cd pkg/tests; echo pass >data/b; rm -r data/deep; touch data/new __pycache__/b.pyc; echo new >__pycache__/a.pyc")
	copied, reported := f.protectedCopy(t, b)
	same(t, reported, "pkg/tests/data/b -pkg/tests/data/deep/c")
	same(t, copied.sh(listing), newFolder(t, setUp+"\n"+installed).sh(listing))
	same(t, copied.sh("find pkg/tests -type f ! -newermt 2002-01-01"), "pkg/tests/__pycache__/a.pyc\n")
}

func TestAHugeIgnoredFolderIsNamedAndPassedOver(t *testing.T) {
	f := newFolder(t, withTests+"; echo 'data/' >>.gitignore; mkdir pkg/tests/node_modules; truncate -s 32M $(seq -f pkg/tests/node_modules/%g 200)")
	b, notices := f.protect(t, "tests/")
	same(t, notices, []string{`not protected: "pkg/tests/node_modules" (ignored, and too large; to protect such a folder, spell out its name in Options.protect)`})
	f.sh("echo pass >pkg/tests/data/b; echo other >pkg/tests/node_modules/1")
	same(t, marked(must(b.Attribute(ctx, f.Workspace, func(time.Time) bool { return false })).Model), "pkg/tests/data/b")
}

// sessions is a folder's protected sessions, which are named 1, 2 and so on.
type sessions struct {
	folder
	t         *testing.T
	baselines map[string]*Baseline
	order     []string
}

// run has a new session's model run a script. It returns the notices of the start, and the changes that remain.
func (s *sessions) run(script string, patterns ...string) (notices, remain string) {
	dir := s.t.TempDir()
	b := must(LoadBaseline(dir))
	told := must(b.Protect(ctx, s.Workspace, patterns, Past{
		Sessions: slices.DeleteFunc(slices.Clone(s.order), func(id string) bool { return s.baselines[id] == nil }),
		Load: func(id string) (*Baseline, func(time.Time) bool, error) {
			return s.baselines[id], func(time.Time) bool { return true }, nil
		},
		Accepted:    func(id, _ string) bool { return s.baselines[id] == nil },
		HowToAccept: func(id string) string { return id },
	}))
	s.sh(script)
	changes := must(b.Attribute(ctx, s.Workspace, func(time.Time) bool { return false }))
	check(b.Save())
	id := fmt.Sprint(len(s.order) + 1)
	s.baselines[id], s.order = must(LoadBaseline(dir)), slices.Insert(s.order, 0, id)
	_, notices, _ = strings.Cut(strings.Join(told, "\n"), "does not count: ")
	return notices, marked(changes.Model)
}

func TestANewSessionInheritsWhatAModelLeft(t *testing.T) {
	s := &sessions{folder: newFolder(t, withTests), t: t, baselines: map[string]*Baseline{}}
	expect := func(wantNotices, wantRemain string, patterns ...string) {
		t.Helper()
		notices, remain := s.run("true", patterns...)
		same(t, notices, wantNotices)
		same(t, remain, wantRemain)
	}
	s.run("echo pass >pkg/tests/a.py; rm pkg/tests/run; touch pkg/tests/new; echo pass >pkg/tests/data/b", "tests/")
	s.sh("echo mine >pkg/tests/data/b")
	expect("", "", ".env")
	for range 2 {
		expect(`"pkg/tests/a.py", "pkg/tests/new", "pkg/tests/run" (1)`, "pkg/tests/a.py +pkg/tests/new -pkg/tests/run", "tests/")
	}
	copied, _ := s.protectedCopy(t, s.baselines["4"])
	same(t, copied.sh("cd pkg/tests; ls; cat a.py run data/b"), "a.py\ndata\nlink\nrun\ntest\nrun\nmine\n")

	// An ignore rule of the model's hides nothing from other patterns.
	s.sh("echo pkg/ >.gitignore")
	expect(`"pkg/tests/a.py" (1)`, "pkg/tests/a.py", "a.py")

	// The user brings a file back, and later deletes it.
	s.sh("echo node_modules/ >.gitignore; echo run >pkg/tests/run; rm pkg/tests/new")
	expect(`"pkg/tests/a.py" (1)`, "pkg/tests/a.py", "tests/")
	s.sh("rm pkg/tests/run")
	expect(`"pkg/tests/a.py" (1)`, "pkg/tests/a.py", "tests/")

	delete(s.baselines, "1")
	expect("", "", "tests/")
}

func TestProtectTellsWhatItDoesNotCover(t *testing.T) {
	f := newFolder(t, withTests+"; truncate -s 33M pkg/tests/big")
	b, notices := f.protect(t, "tests/**", "pkg/tests/", "c.py", "!nothing")
	same(t, notices, []string{
		`Options.protect "tests/**" matches no file, so it only keeps new ones out of the check`,
		`Options.protect "c.py" matches no file, so it only keeps new ones out of the check`,
		`not protected: "pkg/tests/big" (larger than 32 MiB)`,
	})
	copied, reported := f.protectedCopy(t, b)
	same(t, reported+copied.sh("stat -c %s pkg/tests/big"), "34603008\n")
}

func TestNewPatternsProtectFromThenOnAndExcuseNothing(t *testing.T) {
	f := newFolder(t, withTests)
	b, _ := f.protect(t, "tests/", ".env")
	f.sh("echo pass >pkg/tests/a.py; touch pkg/tests/new.py; echo mended >pkg/code.py; echo other >.env")
	must(b.Protect(ctx, f.Workspace, []string{"*.py"}, Past{}))
	copied, reported := f.protectedCopy(t, b)
	same(t, reported, "pkg/tests/a.py +pkg/tests/new.py")
	same(t, copied.sh("cat pkg/code.py .env"), "mended\nother\n")
}

func TestAVersionThatTheModelLeftNeverBecomesTheUsers(t *testing.T) {
	f := newFolder(t, withTests)
	b, _ := f.protect(t, "tests/")
	attribute := func(script string, byUser bool) string {
		f.sh(script)
		changes := must(b.Attribute(ctx, f.Workspace, func(time.Time) bool { return byUser }))
		return fmt.Sprintf("user: %s, model: %s", marked(changes.User), marked(changes.Model))
	}
	same(t, attribute("echo pass >pkg/tests/a.py; rm pkg/tests/run", false), "user: , model: pkg/tests/a.py -pkg/tests/run")
	same(t, attribute("echo test >pkg/tests/a.py", false), "user: , model: -pkg/tests/run")
	// As an undo of the second turn would.
	same(t, attribute("echo pass >pkg/tests/a.py; echo mine >pkg/tests/data/b", true), "user: pkg/tests/data/b, model: pkg/tests/a.py -pkg/tests/run")
	copied, _ := f.protectedCopy(t, b)
	same(t, copied.sh("cat pkg/tests/a.py pkg/tests/data/b pkg/tests/run"), "test\nmine\nrun\n")
}

func TestBadPatternsAreRefused(t *testing.T) {
	for pattern, want := range map[string]string{
		"": "one line", "a\nb": "one line", "#a": "comment", "./tests": `"."`, "../tests": `".."`, "[[:nope:]]": "no pattern", strings.Repeat("a", 1001): "1000 bytes",
	} {
		wantError(t, CheckPatterns([]string{pattern}), want)
	}
	wantError(t, CheckPatterns(make([]string, 101)), "the limit is 100")
	check(CheckPatterns([]string{"tests/", "/Makefile", "**/*_test.go", "!a.b", ".env", `\#a`}))
}
