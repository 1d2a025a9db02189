package guidance

import (
	"cmp"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/longhaul/longhaul/internal/transcript"
	"github.com/longhaul/longhaul/internal/workspace"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
)

const maxPromptFiles = 500

// Command is a skill or a prompt file, which the user calls by its name.
type Command struct {
	Name, Description string
	// Hint says what its arguments are, if its file does.
	Hint string
	text string
	// skill is nil for a prompt file.
	skill *orchestratorv1.Skill
}

var (
	// headerLine reads front matter by lines, as a usual hint such as `[file] [line]` is no valid YAML.
	headerLine = regexp.MustCompile(`(?m)^(description|argument-hint):[ \t]*(.*)$`)
	parameter  = regexp.MustCompile(`\$(ARGUMENTS\b|@|[1-9]\b)`)
	argument   = regexp.MustCompile(`(?:"([^"]*)"|(\S+))[ \t]*`)
)

// Commands lists the skills that Read has found, and the prompt files, by name. Of two with one name, the more particular counts, and a prompt file before a skill.
func Commands(places Places, skills []*orchestratorv1.Skill) (_ []Command, warnings []string) {
	byName, found := map[string]Command{}, &Found{}
	for _, skill := range skills {
		name := commandName(skill.GetName())
		byName[name] = Command{Name: name, Description: skill.GetDescription(), text: skill.GetText(), skill: skill}
	}
	for _, folder := range []string{filepath.Join(places.Home, ".claude", "commands"), filepath.Join(places.Home, ".codex", "prompts"), filepath.Join(places.Config, "prompts")} {
		found.addPrompts(byName, os.DirFS(folder), folder, ".")
	}
	if root, err := os.OpenRoot(places.Workspace); err == nil {
		defer root.Close()
		for _, folder := range workspace.PromptFolders {
			found.addPrompts(byName, root.FS(), places.Workspace, folder)
		}
	}
	return slices.SortedFunc(maps.Values(byName), func(a, b Command) int { return strings.Compare(a.Name, b.Name) }), found.Warnings
}

// commandName is one word, so that it can be typed before arguments.
func commandName(name string) string {
	return strings.Join(strings.Fields(transcript.Clean(name)), "-")
}

func (f *Found) addPrompts(byName map[string]Command, files fs.FS, base, folder string) {
	// Unlike ReadDir, it does not open what is no folder, such as a named pipe.
	if info, err := fs.Stat(files, folder); err != nil || !info.IsDir() {
		return
	}
	names, _ := fs.Glob(files, path.Join(folder, "[^.]*.md"))
	if len(names) > maxPromptFiles {
		f.leaveOut(filepath.Join(base, folder), fmt.Errorf("it has more than %d prompt files; remove some", maxPromptFiles))
		return
	}
	for _, name := range names {
		text, err := readText(files, name)
		if err != nil {
			f.leaveOut(filepath.Join(base, name), err)
		} else if command := parsePrompt(strings.TrimSuffix(path.Base(name), ".md"), text); command.text != "" {
			byName[command.Name] = command
		}
	}
}

func parsePrompt(name, text string) Command {
	header := frontMatter.FindString(text)
	fields := map[string]string{}
	for _, line := range headerLine.FindAllStringSubmatch(header, -1) {
		fields[line[1]] = strings.Trim(line[2], ` "'>|`)
	}
	text = strings.TrimSpace(text[len(header):])
	first, _, _ := strings.Cut(text, "\n")
	return Command{Name: commandName(name), Description: cmp.Or(fields["description"], strings.TrimLeft(first, "# ")), Hint: fields["argument-hint"], text: text}
}

// Prompt is what the model is sent. Arguments that the text has no place for follow it.
func (c Command) Prompt(arguments string) string {
	words, placed := argument.FindAllStringSubmatch(arguments, -1), map[int]bool{}
	const all = 0
	text := parameter.ReplaceAllStringFunc(c.text, func(written string) string {
		switch position := int(written[1] - '0'); {
		case position > 9:
			placed[all] = true
			return arguments
		case position <= len(words) && c.skill == nil:
			placed[position] = true
			return words[position-1][1] + words[position-1][2]
		}
		// It may be part of a shell command.
		return written
	})
	if c.skill != nil {
		text = fmt.Sprintf("Follow this skill.\n<skill name=%q>\n%s\n</skill>%s", c.skill.GetName(), text, c.whereFilesAre())
	}
	if placed[all] {
		return text
	}
	position := 0
	arguments = strings.TrimSpace(argument.ReplaceAllStringFunc(arguments, func(word string) string {
		if position++; placed[position] {
			return ""
		}
		return word
	}))
	return strings.TrimSpace(text + "\n\n" + arguments)
}

func (c Command) whereFilesAre() string {
	if folder, inWorkspace := strings.CutPrefix(c.skill.GetFolder(), mountedAt+"/"); inWorkspace {
		return "\nIts files are in " + folder + "."
	} else if len(c.skill.GetFiles()) > 0 {
		return "\nLoad it with the skill tool to get its files."
	}
	return ""
}
