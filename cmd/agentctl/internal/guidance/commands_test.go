package guidance

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestCommands(t *testing.T) {
	places := layOut(t, map[string]string{
		"home/.claude/commands/fix-issue.md":    "\ufeff\r\n---\r\ndescription: Fix: one issue\r\nargument-hint: [number] [priority]\r\n---\r\n\r\nFix $1 at $2.\r\n",
		"home/.codex/prompts/explain.md":        "# Explain code\n\nExplain $ARGUMENTS, all of $@.",
		"config/prompts/review.md":              "the user's",
		"config/prompts/my sum.md":              "Run awk '{print $1, $10}'",
		"config/prompts/second.md":              "Use $2.",
		"config/prompts/empty.md":               "\n",
		"config/prompts/notes.txt":              "no prompt",
		"config/prompts/huge.md":                strings.Repeat("x", maxTextBytes+1),
		"config/skills/own/SKILL.md":            "---\ndescription: Mine.\n---\nRun run.sh with $ARGUMENTS.",
		"config/skills/own/run.sh":              "#!/bin/sh",
		"repo/app/.agents/prompts/review.md":    "the workspace's",
		"repo/app/.claude/commands/leak.md":     "-> $BASE/config/prompts/review.md",
		"repo/app/.claude/skills/lint/SKILL.md": lint,
	})
	commands, warnings := Commands(places, Read(places).Skills)
	got := map[string][]string{}
	for _, command := range commands {
		got[command.Name] = []string{command.Description, command.Hint, command.Prompt(""), command.Prompt(`7 "very $1"`)}
	}
	const skill = "Follow this skill.\n<skill name=\"lint\">\nRun it.\n---\nTwice.\n</skill>\nIts files are in .claude/skills/lint."
	own := func(arguments string) string {
		return "Follow this skill.\n<skill name=\"own\">\nRun run.sh with " + arguments + ".\n</skill>\nLoad it with the skill tool to get its files."
	}
	want := map[string][]string{
		"fix-issue": {"Fix: one issue", "[number] [priority]", "Fix $1 at $2.", "Fix 7 at very $1."},
		"explain":   {"Explain code", "", "# Explain code\n\nExplain , all of .", "# Explain code\n\nExplain 7 \"very $1\", all of 7 \"very $1\"."},
		"review":    {"the workspace's", "", "the workspace's", "the workspace's\n\n7 \"very $1\""},
		"my-sum":    {"Run awk '{print $1, $10}'", "", "Run awk '{print $1, $10}'", "Run awk '{print 7, $10}'\n\n\"very $1\""},
		"second":    {"Use $2.", "", "Use $2.", "Use very $1.\n\n7"},
		"lint":      {"Check the style.", "", skill, skill + "\n\n7 \"very $1\""},
		"own":       {"Mine.", "", own(""), own(`7 "very $1"`)},
	}
	if difference := cmp.Diff(want, got); difference != "" {
		t.Error(difference)
	}
	if len(warnings) != 2 || !strings.Contains(warnings[0], "huge.md was left out") || !strings.Contains(warnings[1], "leak.md was left out") {
		t.Errorf("warnings: %q", warnings)
	}
}
