package workspace

import (
	"bytes"
	"maps"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/longhaul/longhaul/internal/gitfiles"
)

// What the host would act on, and no mount can keep a command from making.
const (
	hazardNewGit       = "a new repository, whose settings and hooks git on this machine would run"
	hazardGitSettings  = "changed settings or hooks, which git on this machine would run"
	hazardHidden       = "hidden from git by a new ignore rule"
	hazardRules        = "new ignore rules, which may hide files from git"
	hazardInstructions = "instructions that later sessions would follow"
	hazardSetuid       = "setuid or setgid, so anyone could run it with its owner's rights"
)

// Where sessions find their instructions.
var (
	// InstructionFiles are the names that are tried in each folder. The first that is there counts.
	InstructionFiles = []string{"AGENTS.override.md", "AGENTS.md", "CLAUDE.md"}
	// SkillFolders are at the top of a workspace, in lower case, and are read in this order.
	SkillFolders = []string{".claude/skills", ".agents/skills"}
	// PromptFolders hold the prompt files of the chat's commands, likewise.
	PromptFolders = []string{".claude/commands", ".agents/prompts"}
)

// isInstructions ignores case, as some file systems do.
func isInstructions(name string) bool {
	name = strings.ToLower(name)
	return slices.ContainsFunc(InstructionFiles, func(file string) bool { return path.Base(name) == strings.ToLower(file) }) ||
		path.Base(name) == "skill.md" && slices.ContainsFunc(SkillFolders, func(folder string) bool { return under(name, folder) }) ||
		path.Ext(name) == ".md" && slices.Contains(PromptFolders, path.Dir(name))
}

// leadsToInstructions also reports the folders on the way to a skill or a prompt file.
func leadsToInstructions(name string) bool {
	name = strings.ToLower(name)
	return isInstructions(name) || slices.ContainsFunc(slices.Concat(SkillFolders, PromptFolders), func(folder string) bool { return under(folder, name) || path.Dir(name) == folder })
}

func (c change) gainsSetuid() bool {
	return c.to.stamp.setuid() && !c.from.stamp.setuid() && (c.from.Kind == absent || c.from.Kind == kindFolder || c.from.stamp.known())
}

// HazardNotices is how the user is told of hazards.
func HazardNotices(hazards []Skipped) []string { return Notices("look at", hazards) }

// hazardOf is empty for a change that the host would not act on by itself.
func hazardOf(c change) string {
	switch {
	case c.to.Kind == kindGit && c.from.Kind != kindGit:
		return hazardNewGit
	case c.to.Kind == kindGit && c.from.Hash != c.to.Hash:
		return hazardGitSettings
	case c.gainsSetuid():
		return hazardSetuid
	case c.to.Kind == kindHidden:
		return hazardHidden
	case c.to.Kind == kindLink && leadsToInstructions(c.path), c.to.Kind != absent && c.to.Kind != kindFolder && isInstructions(c.path):
		return hazardInstructions
	case c.to.Kind == kindBulk:
		return kindBulk.reason()
	}
	return ""
}

// Hazards lists the changes that the host would act on, or that keep other changes out of sight.
func (c *Changes) Hazards() (hazards []Skipped) {
	for _, next := range slices.Concat(c.held, c.unheld) {
		if reason := hazardOf(next); reason != "" {
			hazards = append(hazards, Skipped{next.path, reason})
		}
		// Git takes any folder with these for a bare repository, and reads its config.
		if dir := path.Dir(next.path); path.Base(next.path) == "HEAD" && next.from.Kind == absent && c.w.has(join(dir, "objects")) && c.w.has(join(dir, "refs")) {
			hazards = append(hazards, Skipped{dir, hazardNewGit})
		}
	}
	for _, name := range c.newlyIgnored {
		hazards = append(hazards, Skipped{name, hazardHidden})
	}
	return sortSkipped(hazards)
}

func (w *Workspace) has(name string) bool {
	_, err := w.root.Lstat(name)
	return err == nil
}

// newlyIgnored lists what the present holds, and only its own rules ignore. Of a folder it leaves out the contents.
func newlyIgnored(base, present snapshot) (names []string) {
	if maps.EqualFunc(base.ignorer.rules, present.ignorer.rules, bytes.Equal) {
		return nil
	}
	for dir, r := range present.all {
		name, isDir := join(dir, r.name), r.Kind == kindFolder
		if (isDir || r.Kind.hasContent()) && present.ignorer.ignores(name, isDir) && !base.ignorer.ignores(name, isDir) &&
			(dir == "." || !present.ignorer.ignores(dir, true)) {
			names = append(names, name)
		}
	}
	return names
}

// guard has, by their paths in lower case, the places that a sandbox gets read-only or not at all, and says what each is.
type guard map[string]string

func (w *Workspace) guard() guard {
	g := guard{}
	add := func(name, what string) {
		if relative, err := filepath.Rel(w.Folder(), name); err == nil && relative != "." && filepath.IsLocal(relative) {
			g[strings.ToLower(filepath.ToSlash(relative))] = what
		}
	}
	for _, sensitive := range gitfiles.Sensitive(w.Folder(), gitfiles.Trees(w.Folder())) {
		add(sensitive.Name, string(sensitive.Kind))
	}
	for _, name := range w.Protected {
		add(gitfiles.Resolve(name), "your own settings")
	}
	return g
}

func (g guard) has(name string) bool { return g[strings.ToLower(name)] != "" }

// refuses says why a change from outside may not be made. It is empty if it may.
func (g guard) refuses(c change) string {
	name := strings.ToLower(c.path)
	for guarded, what := range g {
		// A link above a guarded path would put something else there.
		if under(name, guarded) || c.to.Kind == kindLink && under(guarded, name) {
			return what + ", which this machine would act on"
		}
	}
	return ""
}
