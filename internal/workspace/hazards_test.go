package workspace

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"
)

func TestHazardsAreReportedAndUndone(t *testing.T) {
	for script, want := range map[string][]Skipped{
		"git init -q src":                                          {{"src/.git", hazardNewGit}},
		"echo 'gitdir: ../x' > src/.git":                           {{"src/.git", hazardNewGit}},
		"git init -q --bare --template= src/bare":                  {{"src/bare", hazardNewGit}},
		"cp run tool; chmod 4755 tool":                             {{"tool", hazardSetuid}},
		"chmod 2755 run":                                           {{"run", hazardSetuid}},
		"chmod 4755 old.log":                                       {{"old.log", hazardSetuid}},
		"echo obey > src/AGENTS.md":                                {{"src/AGENTS.md", hazardInstructions}},
		"echo obey > CLAUDE.md":                                    {{"CLAUDE.md", hazardInstructions}},
		"mkdir -p .claude/skills/x; : > .claude/skills/x/SKILL.md": {{".claude/skills/x/SKILL.md", hazardInstructions}},
		"echo deep >> src/.gitignore":                              {{"src/deep", hazardHidden}},
		"mkdir new; echo '*' > new/.gitignore; mkdir new/d; touch new/a new/d/b": {
			{"new/.gitignore", hazardHidden}, {"new/a", hazardHidden}, {"new/d", hazardHidden},
		},
		"echo 2 > src/a; echo '*.tmp' >> .gitignore; git status; chmod g+s src; chmod g-s src": nil,
	} {
		t.Run(script, func(t *testing.T) {
			f := newFolder(t, project+`git init -q; printf '*.log\nCLAUDE.md\n.claude\n' > .gitignore; echo log > old.log; chmod 755 old.log`)
			before, start := f.state(), f.take()
			turn := f.turn(script)
			same(t, f.since(start).Hazards(), want)
			f.undo(turn)
			same(t, f.state(), before)
		})
	}
}

func TestPastTheLimitsWhatIsNewIsNamedAndTheRestIsUndone(t *testing.T) {
	f := newFolder(t, "mkdir a z; echo 1 > z/old")
	start := must(f.load(f.take()))
	f.sh("echo 2 > z/old; echo new > a/new; mkdir z/.git")
	// Reading 4 GiB would take long.
	full := &survey{base: start, forUndo: true}
	full.size.Store(maxBytes)
	present := must(full.run(ctx, f.Workspace))
	check(f.readChanged(ctx, present, &Progress{}, nil))
	changes := &Changes{w: f.Workspace}
	changes.before, changes.after = differing(start, present)
	changes.held, changes.unheld = split(changes.before, changes.after)
	same(t, changes.Hazards(), []Skipped{{"a/new", kindBulk.reason()}, {"z/.git", hazardNewGit}})
	same(t, f.undo(must(changes.Save())).Changed, []string{"z/old"})
}

func TestChangedHooksAndSettingsAreReported(t *testing.T) {
	for _, script := range []string{"git config core.fsmonitor x", "echo x > .git/hooks/pre-commit"} {
		f := newFolder(t, "git init -q")
		start := f.take()
		f.sh(script)
		same(t, f.since(start).Hazards(), []Skipped{{".git", hazardGitSettings}})
	}
}

func TestPipesInThePlaceOfGitsFilesHoldNothingUp(t *testing.T) {
	f := newFolder(t, "mkdir a b c")
	start := f.take()
	turn := f.turn("mkdir b/.git c/.git empty; mkfifo a/.git b/.git/hooks b/.git/config c/.git/logs .gitignore")
	same(t, len(f.since(start).Hazards()), 3)
	same(t, len(f.undo(turn).Skipped), 4)
}

func TestANewRepositoryIsRemovedWholeOrNotAtAll(t *testing.T) {
	const commit = "git -c user.name=a -c user.email=a@b commit -q --allow-empty -m "
	f := newFolder(t, "echo 1 > a")
	turn := f.turn("git init -q; git add a;" + commit + "turn")
	f.sh("touch a; git status")
	undone := f.undo(turn)
	same(t, f.sh("ls -A"), "a\n")

	f.sh("git init -q")
	other := f.state()
	same(t, f.redo(undone).Skipped, []Skipped{{".git", errInTheWay.Error()}})
	same(t, f.state(), other)

	f.sh("rm -rf .git")
	f.redo(undone)
	f.sh(commit + "mine")
	same(t, f.undo(turn).Skipped, []Skipped{{".git", reasonChanged}})
	same(t, f.sh("git fsck; git log --format=%s"), "mine\nturn\n")

	same(t, f.undo(f.turn("mkdir sub; mv .git sub")).Skipped, []Skipped{{".git", "a git repository"}, {"sub/.git", reasonOnlyCopy}})
}

func TestARevertLeavesTheMountPointsOfGuards(t *testing.T) {
	f := newFolder(t, "git init -q; git config core.hooksPath tools/hooks; git config include.path ../local.conf")
	f.undo(f.turn("mkdir -p tools/hooks other; touch local.conf a"))
	same(t, strings.Fields(f.sh("find * | sort")), []string{"local.conf", "tools", "tools/hooks"})
}

func TestAPatchWritesNothingThatIsGuarded(t *testing.T) {
	for _, name := range []string{"tools/hooks/pre-commit", "TOOLS/hooks/x", "nested/local.conf", "settings/config.toml", "tools"} {
		f := newFolder(t, "git init -q; git config core.hooksPath tools/hooks; git init -q nested; git -C nested config include.path ../local.conf")
		f.Protected = []string{filepath.Join(f.Folder(), "settings")}
		before, mode := f.state(), "100644"
		if name == "tools" {
			mode = "120000"
		}
		_, err := f.ApplyPatch(ctx, fmt.Sprintf("diff --git a/%[1]s b/%[1]s\nnew file mode %s\n--- /dev/null\n+++ b/%[1]s\n@@ -0,0 +1 @@\n+x\n", name, mode))
		wantError(t, err, "this machine would act on")
		same(t, f.state(), before)
	}
}

func TestAPullWritesNothingThatIsGuardedAndNamesHazards(t *testing.T) {
	f, remote := newFolder(t, "git init -q; git config core.hooksPath hooks"), newFolder(t, "mkdir hooks; touch hooks/pre-commit AGENTS.md .gitignore a; chmod 4755 a")
	archive, _ := remote.pack()
	pulled := must(f.Pull(ctx, archive, filepath.Join(f.data, "base")))
	same(t, pulled.Changed, []string{".gitignore", "AGENTS.md", "a"})
	same(t, pulled.Skipped, []Skipped{{"hooks/pre-commit", "a folder of git hooks, which this machine would act on"}})
	same(t, pulled.Hazards, []Skipped{{".gitignore", hazardRules}, {"AGENTS.md", hazardInstructions}})
	same(t, f.state()["a"], "755 ")
}
