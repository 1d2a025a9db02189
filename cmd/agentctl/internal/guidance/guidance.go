// Package guidance reads what users write for coding agents: AGENTS.md files, skills and prompt files.
//
// A workspace is the model's to write, so its files are read through an os.Root:
// no link in it can send a file from elsewhere on the host to the model.
package guidance

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/longhaul/longhaul/cmd/agentctl/internal/config"
	"github.com/longhaul/longhaul/internal/workspace"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
)

const (
	maxTextBytes = 256 << 10
	mountedAt    = "/workspace"
)

var (
	errTooMuch    = errors.New("the instruction files would pass 256 KiB together; move some text into skills")
	errNotRegular = errors.New("it is not a regular file")
)

// Places are the absolute paths of the folders to look in.
type Places struct {
	Home, Config, Workspace string
}

// Found runs from the general to the particular, so that the workspace has the last word.
type Found struct {
	Instructions []*orchestratorv1.Instructions
	Skills       []*orchestratorv1.Skill
	// Warnings name what was left out, and why.
	Warnings []string

	// carried is the size of the skills so far, with the files that travel with them.
	carried int64
	// instructed is the size of the instructions so far.
	instructed int
}

// Read never fails: a file that cannot be used costs a warning.
func Read(places Places) *Found {
	found := &Found{}
	above := foldersAbove(places.Workspace)
	imports := importer{found: found, places: places, repository: append(above, places.Workspace)[0], seen: map[string]bool{}}
	usersOwn := imports
	usersOwn.repository = ""
	found.addInstructions(os.DirFS(places.Config), places.Config, "the user's ", usersOwn)
	for _, folder := range []string{filepath.Join(places.Home, ".agents", "skills"), filepath.Join(places.Config, "skills")} {
		found.addSkills(os.DirFS(folder), folder, ".", "")
	}
	for i, folder := range above {
		found.within(folder, func(files fs.FS) { found.addInstructions(files, folder, strings.Repeat("../", len(above)-i), imports) })
	}
	found.within(places.Workspace, func(files fs.FS) {
		found.addInstructions(files, places.Workspace, "", imports)
		for _, folder := range workspace.SkillFolders {
			found.addSkills(files, places.Workspace, folder, mountedAt)
		}
	})
	return found
}

// foldersAbove lists those from the root of the workspace's git repository down to its parent.
func foldersAbove(workspace string) (folders []string) {
	for folder := workspace; ; folders = append(folders, folder) {
		if _, err := os.Lstat(filepath.Join(folder, ".git")); err == nil {
			slices.Reverse(folders)
			return folders
		}
		if filepath.Dir(folder) == folder {
			return nil
		}
		folder = filepath.Dir(folder)
	}
}

func (f *Found) within(folder string, read func(fs.FS)) {
	root, err := os.OpenRoot(folder)
	if err != nil {
		f.Warnings = append(f.Warnings, fmt.Sprintf("instructions and skills were left out: %v", err))
		return
	}
	defer root.Close()
	read(root.FS())
}

func (f *Found) addInstructions(files fs.FS, folder, label string, imports importer) {
	for _, name := range workspace.InstructionFiles {
		switch text, err := readText(files, name); {
		case err != nil:
			f.leaveOut(filepath.Join(folder, name), err)
		case f.instructed+len(text) > maxTextBytes:
			f.leaveOut(filepath.Join(folder, name), errTooMuch)
			return
		case text != "":
			f.instructed += len(text)
			text = imports.expand(filepath.Join(folder, name), text)
			f.Instructions = append(f.Instructions, &orchestratorv1.Instructions{Name: label + name, Text: text})
			return
		}
	}
}

// leaveOut says nothing of a file that is not there.
func (f *Found) leaveOut(name string, why error) {
	if errors.Is(why, fs.ErrNotExist) {
		return
	}
	f.Warnings = append(f.Warnings, fmt.Sprintf("%s was left out: %v", name, config.WithoutPath(why)))
}

func readText(files fs.FS, name string) (string, error) {
	// Opening a named pipe would wait for ever.
	if info, err := fs.Stat(files, name); err != nil {
		return "", err
	} else if !info.Mode().IsRegular() {
		return "", errNotRegular
	}
	file, err := files.Open(name)
	if err != nil {
		return "", err
	}
	defer file.Close()
	text, err := config.ReadText(file, maxTextBytes)
	return strings.TrimSpace(text), err
}
