package guidance

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/longhaul/longhaul/cmd/agentctl/internal/config"
	"github.com/longhaul/longhaul/cmd/agentctl/internal/mention"
	"github.com/longhaul/longhaul/internal/gitfiles"
)

// importer takes in the files that instruction files name.
type importer struct {
	found  *Found
	places Places
	// repository holds all that may be imported. It is empty for the user's own files, which may import from anywhere.
	repository string
	// seen has the paths of the files so far. None is read twice.
	seen map[string]bool
}

// expand puts each import in the place of its line, or after the line if that has other words.
func (m importer) expand(path, text string) string {
	m.seen[path] = true
	if m.repository == "" && gitfiles.Within(m.places.Workspace, path) && !gitfiles.Within(m.places.Workspace, m.places.Config) {
		// The user has imported a file that the model can write, which must not have the user's reach.
		m.repository = m.places.Workspace
	}
	var lines []string
	for line, words := range mention.Lines(text) {
		lines = append(lines, line)
		for _, word := range words {
			name := strings.TrimRight(word, mention.Punctuation)
			if !strings.ContainsAny(strings.TrimSuffix(name, "/"), "./") {
				// It is more likely a person's name.
				continue
			}
			alone := strings.TrimSpace(line) == "@"+name
			imported, err := m.take(path, m.resolve(path, name))
			switch {
			case errors.Is(err, errSeen), !alone && (errors.Is(err, fs.ErrNotExist) || errors.Is(err, errNotRegular)):
				// Within a sentence it may be no import at all, but a package such as @types/node.
			case err != nil:
				m.found.Warnings = append(m.found.Warnings, fmt.Sprintf("%s imports %q, which was left out: %v", path, name, config.WithoutPath(err)))
			case alone:
				lines[len(lines)-1] = imported
			default:
				lines = append(lines, imported)
			}
		}
	}
	return strings.Join(lines, "\n")
}

// resolve gives the absolute path of what the file `from` imports.
func (m importer) resolve(from, name string) string {
	if rest, inHome := strings.CutPrefix(name, "~/"); inHome {
		return filepath.Join(m.places.Home, rest)
	} else if filepath.IsAbs(name) {
		return filepath.Clean(name)
	}
	path := filepath.Join(filepath.Dir(from), name)
	if _, missing := os.Lstat(path); missing != nil && m.repository == "" {
		// The user's file may be a link into their dotfiles, with its imports beside it there.
		if target, err := filepath.EvalSymlinks(from); err == nil {
			return filepath.Join(filepath.Dir(target), name)
		}
	}
	return path
}

var errSeen = errors.New("it has been read already")

func (m importer) take(from, path string) (string, error) {
	if m.seen[path] {
		return "", errSeen
	}
	text, err := m.read(from, path)
	if err != nil {
		return "", err
	}
	// The line end that joins it counts too.
	size := len(text) + 1
	if m.found.instructed+size > maxTextBytes {
		return "", errTooMuch
	}
	m.found.instructed += size
	return m.expand(path, text), nil
}

// read keeps the model, which can write both imports and links, from having a secret sent to it.
func (m importer) read(from, path string) (string, error) {
	folder := m.places.Workspace
	switch {
	case gitfiles.Within(folder, path):
	case m.repository == "":
		return readText(os.DirFS(filepath.Dir(path)), filepath.Base(path))
	case !gitfiles.Within(m.repository, path):
		return "", errors.New("it lies outside the repository")
	default:
		folder = m.repository
	}
	root, err := os.OpenRoot(folder)
	if err != nil {
		return "", err
	}
	defer root.Close()
	name, _ := filepath.Rel(folder, path)
	text, err := readText(root.FS(), filepath.ToSlash(name))
	if err == nil && folder != m.places.Workspace && gitfiles.Within(m.places.Workspace, from) && !strings.EqualFold(filepath.Ext(path), ".md") {
		return "", errors.New("a workspace's file can import only Markdown from outside the workspace")
	}
	return text, err
}
