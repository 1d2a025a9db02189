package guidance

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/testing/protocmp"

	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
)

const lint = "---\nname: lint\ndescription: >\n  Check the\n  style.\nlicense: MIT\n---\n\nRun it.\n---\nTwice.\n"

func read(t *testing.T, files map[string]string) *Found {
	t.Helper()
	return Read(layOut(t, files))
}

// layOut writes files, where "-> TARGET" is a link and "#!" an executable. The workspace is repo/app.
func layOut(t *testing.T, files map[string]string) Places {
	t.Helper()
	base := t.TempDir()
	files["repo/app/main.go"] = ""
	for name, text := range files {
		path := filepath.Join(base, name)
		err := os.MkdirAll(filepath.Dir(path), 0o755)
		if target, isLink := strings.CutPrefix(text, "-> "); err == nil && isLink {
			err = os.Symlink(strings.Replace(target, "$BASE", base, 1), path)
		} else if err == nil && strings.HasPrefix(text, "#!") {
			err = os.WriteFile(path, []byte(text), 0o755)
		} else if err == nil {
			err = os.WriteFile(path, []byte(text), 0o644)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	return Places{Home: filepath.Join(base, "home"), Config: filepath.Join(base, "config"), Workspace: filepath.Join(base, "repo/app")}
}

func TestInstructions(t *testing.T) {
	for name, test := range map[string]struct {
		files   map[string]string
		want    string
		warning string
	}{
		"none": {files: map[string]string{}},
		"imports": {
			files: map[string]string{"repo/app/CLAUDE.md": "a\r\n@docs/b.md\r\n@team\r\n", "repo/app/docs/b.md": "\ufeffb\n@c.md\n@b.md", "repo/app/docs/c.md": "c"},
			want:  "CLAUDE.md=a\nb\nc\n@b.md\n@team;",
		},
		"an import from outside": {
			files: map[string]string{"repo/app/AGENTS.md": "@../secret.md", "repo/secret.md": "secret"},
			want:  "AGENTS.md=@../secret.md;", warning: `imports "../secret.md"`,
		},
		"imports within a line, but not in code": {
			files: map[string]string{
				"repo/app/CLAUDE.md": "See @a.md, (@b.md) and @types/node.\n```py\n@app.route\n@c.md\n```\nme@c.md `x @c.md`\n\u00a0 @d.md\t",
				"repo/app/a.md":      "A", "repo/app/b.md": "B", "repo/app/c.md": "C", "repo/app/d.md": "D",
			},
			want: "CLAUDE.md=See @a.md, (@b.md) and @types/node.\nA\nB\n```py\n@app.route\n@c.md\n```\nme@c.md `x @c.md`\nD;",
		},
		"a missing import": {files: map[string]string{"repo/app/AGENTS.md": "@a.md"}, want: "AGENTS.md=@a.md;", warning: "no such file"},
		"the user's imports from anywhere": {
			files: map[string]string{"config/AGENTS.md": "-> ../dotfiles/rules", "dotfiles/rules": "@~/a.txt\n@../b.md\n@c.md", "home/a.txt": "a", "b.md": "b", "dotfiles/c.md": "c"},
			want:  "the user's AGENTS.md=a\nb\nc;",
		},
		"a workspace's file that the user imports": {
			files: map[string]string{"config/AGENTS.md": "@../repo/app/a.md", "repo/app/a.md": "@~/key.md", "home/key.md": "key"},
			want:  "the user's AGENTS.md=@~/key.md;", warning: "outside the repository",
		},
		"a workspace's import from home": {
			files: map[string]string{"repo/.git/HEAD": "", "repo/app/AGENTS.md": "Read @~/a.md", "home/a.md": "a"},
			want:  "AGENTS.md=Read @~/a.md;", warning: "outside the repository",
		},
		"imports from the rest of the repository": {
			files: map[string]string{"repo/.git/HEAD": "", "repo/app/AGENTS.md": "@../docs/a.md\n@../.env", "repo/docs/a.md": "a", "repo/.env": "key"},
			want:  "AGENTS.md=a\n@../.env;", warning: "only Markdown",
		},
		"an import of a link out of the workspace": {
			files: map[string]string{"repo/.git/HEAD": "", "repo/AGENTS.md": "@app/a.md", "repo/app/a.md": "-> ../.env", "repo/.env": "key"},
			want:  "../AGENTS.md=@app/a.md;", warning: "escapes",
		},
		"too large an import": {
			files: map[string]string{"repo/app/AGENTS.md": "a\n@b.md", "repo/app/b.md": strings.Repeat("b", maxTextBytes)},
			want:  "AGENTS.md=a\n@b.md;", warning: "256 KiB together",
		},
		"from the user down to the workspace": {
			files: map[string]string{"config/AGENTS.md": "a", "AGENTS.md": "above the repository", "repo/.git/HEAD": "", "repo/AGENTS.md": "b", "repo/app/AGENTS.md": "c"},
			want:  "the user's AGENTS.md=a;../AGENTS.md=b;AGENTS.md=c;",
		},
		"no parent outside a repository": {files: map[string]string{"repo/AGENTS.md": "b"}},
		"an override": {
			files: map[string]string{"repo/app/AGENTS.override.md": "a", "repo/app/AGENTS.md": "b"}, want: "AGENTS.override.md=a;",
		},
		"CLAUDE.md in place of a blank file": {
			files: map[string]string{"repo/app/AGENTS.md": "\n", "repo/app/CLAUDE.md": "b"}, want: "CLAUDE.md=b;",
		},
		"as Windows saves it": {files: map[string]string{"repo/app/AGENTS.md": "\ufeffa\r\nb\r\n\r\n"}, want: "AGENTS.md=a\nb;"},
		"UTF-16":              {files: map[string]string{"repo/app/AGENTS.md": "\xff\xfea\x00\xe9\x00"}, want: "AGENTS.md=aé;"},
		"a link within the workspace": {
			files: map[string]string{"repo/app/AGENTS.md": "-> docs/rules.md", "repo/app/docs/rules.md": "a"}, want: "AGENTS.md=a;",
		},
		"a link of the user's": {files: map[string]string{"config/AGENTS.md": "-> ../dotfiles/a", "dotfiles/a": "a"}, want: "the user's AGENTS.md=a;"},
		"a link out of the workspace": {
			files: map[string]string{"repo/.git/HEAD": "", "repo/app/AGENTS.md": "-> ../secret", "repo/secret": "key"}, warning: "escapes",
		},
		"an absolute link": {files: map[string]string{"repo/app/AGENTS.md": "-> $BASE/secret", "secret": "key"}, warning: "escapes"},
		"a folder":         {files: map[string]string{"repo/app/AGENTS.md/a": ""}, warning: "not a regular file"},
		"too large":        {files: map[string]string{"repo/app/AGENTS.md": strings.Repeat("a", maxTextBytes+1)}, warning: "larger than 256 KiB"},
	} {
		t.Run(name, func(t *testing.T) {
			found, got := read(t, test.files), ""
			for _, file := range found.Instructions {
				got += file.GetName() + "=" + file.GetText() + ";"
			}
			if got != test.want {
				t.Errorf("got %q, want %q", got, test.want)
			}
			requireWarning(t, found, test.warning)
		})
	}
}

func requireWarning(t *testing.T, found *Found, want string) {
	t.Helper()
	if got := strings.Join(found.Warnings, "\n"); (got == "") != (want == "") || !strings.Contains(got, want) {
		t.Errorf("warnings are %q, want %q", got, want)
	}
}

func TestTheUsersSkillsCarryTheirFilesAndTheWorkspacesComeLast(t *testing.T) {
	found := read(t, map[string]string{
		"home/.agents/skills/lint":               "-> ../../../dotfiles/lint",
		"dotfiles/lint/SKILL.md":                 lint,
		"dotfiles/lint/bin/run":                  "#!/bin/sh",
		"dotfiles/lint/rules.txt":                "rules",
		"dotfiles/lint/.env":                     "KEY=1",
		"dotfiles/lint/.git/HEAD":                "",
		"config/skills/README.md":                "not a skill",
		"config/skills/empty/notes.txt":          "not a skill",
		"repo/app/.agents/skills/ship/SKILL.md":  "---\ndescription: Release\n---",
		"repo/app/.claude/skills/style/SKILL.md": "\ufeff\r\n" + strings.ReplaceAll(lint, "\n", "\r\n"),
	})
	want := []*orchestratorv1.Skill{
		{Name: "lint", Description: "Check the style.", Text: "Run it.\n---\nTwice.", Files: []*orchestratorv1.SkillFile{
			{Path: "bin/run", Content: []byte("#!/bin/sh"), Executable: true}, {Path: "rules.txt", Content: []byte("rules")},
		}},
		{Name: "lint", Description: "Check the style.", Text: "Run it.\n---\nTwice.", Folder: "/workspace/.claude/skills/style"},
		{Name: "ship", Description: "Release", Folder: "/workspace/.agents/skills/ship"},
	}
	if diff := cmp.Diff(want, found.Skills, protocmp.Transform()); diff != "" {
		t.Error(diff)
	}
	requireWarning(t, found, "")
}

func TestABadSkillCostsAWarning(t *testing.T) {
	const bad = "repo/app/.agents/skills/bad"
	for warning, files := range map[string]map[string]string{
		"between two lines of ---": {bad + "/SKILL.md": "# Title"},
		"needs a description":      {bad + "/SKILL.md": "---\nname: bad\n---\n"},
		"line 3":                   {bad + "/SKILL.md": "---\nname: bad\ndescription: Use when: asked\n---\n"},
		"escapes":                  {bad: "-> ../../../private", "repo/private/SKILL.md": lint},
		"more than 16 MiB":         {"config/skills/big/SKILL.md": lint, "config/skills/big/data": strings.Repeat("a", maxCarriedBytes)},
	} {
		t.Run(warning, func(t *testing.T) {
			files["repo/app/.agents/skills/good/SKILL.md"] = lint
			found := read(t, files)
			if len(found.Skills) != 1 || !strings.HasSuffix(found.Skills[0].GetFolder(), "/good") {
				t.Errorf("got %d skills, want only the good one", len(found.Skills))
			}
			requireWarning(t, found, warning)
		})
	}
}

func TestSkillsPastTheLimitAreLeftOut(t *testing.T) {
	files := map[string]string{}
	for i := range maxSkills + 1 {
		files[fmt.Sprintf("config/skills/%d/SKILL.md", i)] = lint
	}
	found := read(t, files)
	if len(found.Skills) != maxSkills {
		t.Errorf("got %d skills", len(found.Skills))
	}
	requireWarning(t, found, "the limit is 200")
}
