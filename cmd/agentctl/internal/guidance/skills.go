package guidance

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"path/filepath"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/longhaul/longhaul/internal/transcript"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
)

const (
	maxSkills       = 200
	maxSkillFiles   = 500
	maxCarriedBytes = 16 << 20
)

var frontMatter = regexp.MustCompile(`(?s)\A---[ \t]*\n(.*?)\n---[ \t]*(?:\n|\z)`)

// addSkills adds each skill in a folder of files. base is where files are on the
// host, and mounted where they are in the sandbox; "" if they have to be carried there.
func (f *Found) addSkills(files fs.FS, base, folder, mounted string) {
	if info, err := fs.Stat(files, folder); err == nil && !info.IsDir() {
		return
	}
	entries, err := fs.ReadDir(files, folder)
	if err != nil {
		f.leaveOut(filepath.Join(base, folder), err)
	}
	for _, entry := range entries {
		if entry.Type().IsRegular() {
			continue
		}
		home := path.Join(folder, entry.Name())
		if err := f.addSkill(files, home, mounted); err != nil {
			f.leaveOut("the skill "+filepath.Join(base, home), err)
		}
	}
}

func (f *Found) addSkill(files fs.FS, home, mounted string) error {
	text, err := readText(files, path.Join(home, "SKILL.md"))
	if err != nil {
		return err
	}
	skill, err := parseSkill(text, path.Base(home))
	if err != nil {
		return err
	}
	if len(f.Skills) == maxSkills {
		return fmt.Errorf("the limit is %d skills; remove some", maxSkills)
	}
	room := maxCarriedBytes - f.carried - int64(len(text))
	if mounted != "" {
		skill.Folder = transcript.Clean(path.Join(mounted, home))
	} else if skill.Files, room, err = readFiles(files, home, room); err != nil {
		return err
	}
	if room < 0 {
		return errors.New("the skills and their files come to more than 16 MiB; remove some, or move this one into the workspace")
	}
	f.Skills, f.carried = append(f.Skills, skill), maxCarriedBytes-room
	return nil
}

func parseSkill(text, folderName string) (*orchestratorv1.Skill, error) {
	parts := frontMatter.FindStringSubmatch(text)
	if parts == nil {
		return nil, errors.New("SKILL.md must begin with a name and a description between two lines of ---")
	}
	var header struct{ Name, Description string }
	// The leading line makes the numbers in an error those of the file.
	if err := yaml.Unmarshal([]byte("\n"+parts[1]), &header); err != nil {
		return nil, fmt.Errorf("SKILL.md: %s; put quotes around a value that holds a colon", transcript.Line(err.Error(), 200))
	}
	if strings.TrimSpace(header.Description) == "" {
		return nil, errors.New("SKILL.md needs a description, which tells the model when to load it")
	}
	return &orchestratorv1.Skill{
		Name:        transcript.Line(transcript.Clean(cmp.Or(header.Name, folderName)), 64),
		Description: transcript.Clean(strings.TrimSpace(header.Description)),
		Text:        strings.TrimSpace(text[len(parts[0]):]),
	}, nil
}

// readFiles reads a skill's regular files, except the hidden ones, and stops once the room left is below 0.
func readFiles(files fs.FS, home string, room int64) (found []*orchestratorv1.SkillFile, left int64, err error) {
	err = fs.WalkDir(files, home, func(name string, entry fs.DirEntry, err error) error {
		if err != nil || name == home {
			return err
		}
		relative, skipped := strings.TrimPrefix(name, home+"/"), strings.HasPrefix(entry.Name(), ".") || entry.Name() == "node_modules"
		if skipped && entry.IsDir() {
			return fs.SkipDir
		}
		info, err := fs.Stat(files, name)
		if skipped || relative == "SKILL.md" || err != nil || !info.Mode().IsRegular() {
			return nil
		}
		if len(found) == maxSkillFiles {
			return fmt.Errorf("it has more than %d files; move it into the workspace", maxSkillFiles)
		}
		if room -= info.Size(); room < 0 {
			return fs.SkipAll
		}
		content, err := fs.ReadFile(files, name)
		found = append(found, &orchestratorv1.SkillFile{Path: relative, Content: content, Executable: info.Mode()&0o100 != 0})
		return err
	})
	return found, room, err
}
