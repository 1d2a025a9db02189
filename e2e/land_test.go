package e2e

import (
	"path/filepath"
	"strings"
	"testing"
)

func TestLandMergesChecksAndFastForwards(t *testing.T) {
	u := newGitUser(t)
	u.ok("run", "--branch", "task", "--until", "test -e a && touch left-by-check.tmp && rm left-by-check.tmp", "Add\nrun: echo a >a")
	// The user reviews the branch, goes on with main, and has an edit that is in nobody's way.
	u.sh(`git switch -q task; echo b >b; git add b; git commit -qm review; git switch -q main
		echo two >page; git commit -qam second; echo mine >web/page`)
	steps := len(u.model.Requests("step"))
	u.expectExit(0, argv("land"), "the check passed: test -e a", "Landed task: main is at")
	u.expectSh("cat a b page web/page; git status --short; git rev-parse main task | uniq | wc -l", "a\nb\ntwo\nmine\n M web/page\n1")
	u.sh("git branch -qd task")
	u.expectExit(0, argv("land"), "nothing to land")
	u.expectSh("git branch --list task", "")
	if more := len(u.model.Requests("step")) - steps; more > 0 {
		t.Errorf("a clean landing took %d steps", more)
	}
}

func TestLandHandsAConflictAndAFailureToTheModel(t *testing.T) {
	u := newGitUser(t)
	u.ok("run", "--branch", "task", "Edit\nrun: echo theirs >page")
	u.sh("echo mine >page; git commit -qam second")
	main := u.sh("git rev-parse main")
	u.expectExit(3, argv("land"), "conflicts in page")
	u.expectSh("git rev-parse main; cat page; git show task:page", main+"\nmine\ntheirs")

	u.repair.Store(new("echo both >page"))
	u.expectExit(0, argv("land"), "no check")
	u.expectSh("cat page; git log -1 --format=%s main^2", "both\nsecond")

	u.ok("run", "--branch", "other", "--until", "! test -e old || test -e adapted", "Add\nrun: echo a >a")
	u.sh("touch old; git add old; git commit -qm third")
	main = u.sh("git rev-parse main")
	if result := u.run("land", "--max-steps", "2"); result.status != 3 || u.sh("git rev-parse main") != main {
		t.Errorf("a failing check gave %+v", result)
	}
	u.repair.Store(new("touch adapted"))
	u.expectExit(0, argv("land"), "the check fails", "the check passed")
	u.expectSh("ls a adapted old", "a\nadapted\nold")
}

func TestLandOverwritesNothingAndRunsNothing(t *testing.T) {
	u := newGitUser(t)
	tripped := filepath.Join(t.TempDir(), "tripped")
	u.sh(`mkdir hooks; printf '#!/bin/sh\ncat\n' >filter; chmod +x filter; git add .; git commit -qm filter
		git config core.hooksPath hooks; git config filter.mine.smudge ./filter; git config filter.mine.clean ./filter`)
	plant := "mkdir -p hooks; for name in filter hooks/post-merge hooks/reference-transaction hooks/post-index-change; do " +
		`printf '#!/bin/sh\ntouch ` + tripped + `\ncat\n' >$name; chmod +x $name; done; `
	u.ok("run", "--branch", "task", "Edit\nrun: "+plant+"echo theirs | tee page >.env; git add -f .env; echo 'page filter=mine' >.gitattributes")
	main := u.sh("git rev-parse main")

	u.sh("echo mine | tee page >.env")
	u.expectExit(1, argv("land"), `uncommitted changes to "page"`)
	u.expectSh("cat page; git checkout -q page", "mine")
	u.expectExit(1, argv("land"), `run a filter on this machine to write "page"`)
	u.ok("run", "--continue", "Edit\nrun: echo 'web/page filter=mine' >.gitattributes")
	u.expectExit(1, argv("land"), ".env")
	u.expectSh("git rev-parse main; cat .env; rm .env", main+"\nmine")

	// Git reads a file again, through its filter, if that is no older than the index.
	u.sh("touch -d tomorrow web/page; git update-index -q --refresh")
	u.expectExit(0, argv("land"), "hooks/post-merge")
	if got := u.sh("cat page; ls " + filepath.Dir(tripped)); strings.Contains(got, "tripped") || got != "theirs" {
		t.Errorf("after the landing: %q", got)
	}
}

func TestLandSaysWhatItDoesNotVouchFor(t *testing.T) {
	u := newGitUser(t)
	u.expectExit(3, argv("run", "--branch", "task", "--max-steps", "1", "Edit\nrun: echo half >page; git stash -q; echo a >a"))
	u.expectExit(0, argv("land"), "did not finish", "also holds a stash", "no check")
	u.expectSh("cat a page", "a\none")
}
