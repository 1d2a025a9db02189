package attachment

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"
	"unicode/utf8"

	"github.com/longhaul/longhaul/cmd/agentctl/internal/config"
	"github.com/longhaul/longhaul/cmd/agentctl/internal/mention"
	"github.com/longhaul/longhaul/internal/gitfiles"
	"github.com/longhaul/longhaul/internal/workspace"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
)

const (
	// maxMentionedBytes is small because checkpoints repeat a prompt word for word, long after its files have changed.
	maxMentionedBytes = 32 << 10
	maxFolderEntries  = 200
	maxWordBytes      = 4096
	maxPaths          = 250_000
	maxListingTime    = 10 * time.Second
)

// place is a line number or a possessive, as in main.go:12 and main.go's.
var place = regexp.MustCompile(`(?:[:#]L?\d[\d:L-]*|['’]s)$`)

// Mentioned gives the paths of what a text mentions and the folder has, relative to it and once each.
func Mentioned(text, folder string) (names []string) {
	seen := map[string]bool{"": true}
	for _, words := range mention.Lines(text) {
		for _, word := range words {
			if name := Named(word, folder); !seen[name] {
				seen[name], names = true, append(names, name)
			}
		}
	}
	return names
}

// Named gives the path in the folder that the word of a mention stands for, or "".
func Named(word, folder string) string {
	if name, ok := mention.Unquote(word); ok {
		return existing(name, folder)
	}
	for word != "" && len(word) <= maxWordBytes {
		if name := cmp.Or(existing(word, folder), existing(place.ReplaceAllString(word, ""), folder)); name != "" {
			return name
		}
		last, size := utf8.DecodeLastRuneInString(word)
		if !strings.ContainsRune(mention.Punctuation, last) {
			break
		}
		word = word[:len(word)-size]
	}
	return ""
}

func existing(name, folder string) string {
	if relative, err := filepath.Rel(folder, name); err == nil && filepath.IsAbs(name) {
		name = relative
	}
	if folder == "" || name == "." || !filepath.IsLocal(name) {
		return ""
	}
	if _, err := os.Lstat(filepath.Join(folder, name)); err != nil {
		return ""
	}
	return filepath.ToSlash(filepath.Clean(name))
}

// AddMentioned attaches what Mentioned has found, except what lies in a hidden path. It says why it left any out.
func AddMentioned(ctx context.Context, prompt *orchestratorv1.Prompt, names []string, folder string, hidden []string) (warnings []string) {
	limit := min(len(prompt.GetText())+maxMentionedBytes, MaxTextBytes)
	var paths []string
	attach := func(name string) error {
		target := gitfiles.Resolve(filepath.Join(folder, name))
		if !gitfiles.Within(gitfiles.Resolve(folder), target) {
			return errors.New("a link leads out of the workspace")
		} else if slices.ContainsFunc(hidden, func(path string) bool { return gitfiles.Within(gitfiles.Resolve(path), target) }) {
			return errors.New("it is hidden from the model")
		}
		file, err := openInside(folder, target)
		if err != nil {
			return err
		}
		defer file.Close()
		switch info, err := file.Stat(); {
		case err != nil:
			return err
		case info.Mode().IsRegular():
			return add(prompt, name, file, limit)
		case !info.IsDir():
			return errors.New("it is neither a file nor a folder")
		}
		if paths == nil {
			paths, _ = Paths(ctx, folder)
		}
		return addText(prompt, "folder", path.Clean(name)+"/", listing(paths, name), limit)
	}
	for _, name := range names {
		switch err := attach(name); {
		case errors.Is(err, errTooLong):
			warnings = append(warnings, name+" is not attached: a prompt's mentions may have 32 KiB of text; the model can read it itself")
		case errors.Is(err, errNotText):
			warnings = append(warnings, name+" is not attached: it is neither text nor an image; the model has its name")
		case err != nil:
			warnings = append(warnings, fmt.Sprintf("%s is not attached: %v", name, config.WithoutPath(err)))
		}
	}
	return warnings
}

// openInside stays in the folder even if a link has appeared since the target was resolved, and does not wait for a FIFO's writer.
func openInside(folder, target string) (*os.File, error) {
	root, err := os.OpenRoot(folder)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	name, err := filepath.Rel(gitfiles.Resolve(folder), target)
	if err != nil {
		return nil, err
	}
	return root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
}

// listing names what is in a folder. If that is too much, the deepest paths are left out.
func listing(paths []string, folder string) string {
	var inside []string
	for _, name := range paths {
		if name != folder+"/" && (folder == "." || strings.HasPrefix(name, folder+"/")) {
			inside = append(inside, name)
		}
	}
	shown := inside[:min(len(inside), maxFolderEntries)]
	slices.Sort(shown)
	switch {
	case len(inside) == 0:
		return "[no files that git does not ignore]"
	case len(inside) > len(shown):
		shown = append(shown, fmt.Sprintf("[and %d more]", len(inside)-len(shown)))
	}
	return strings.Join(shown, "\n")
}

// Paths lists the files that git does not ignore, and their folders with a final slash, the shallowest first.
// It reports whether that is all of them.
func Paths(ctx context.Context, folder string) (paths []string, complete bool) {
	opened, err := workspace.Open(folder, "")
	if err != nil {
		return nil, false
	}
	defer opened.Close()
	ctx, cancel := context.WithTimeout(ctx, maxListingTime)
	defer cancel()
	files, err := opened.Files(ctx)
	var byDepth [][]string
	previous := ""
	for _, file := range files {
		end := 0
		for depth, part := range strings.SplitAfter(file, "/") {
			if depth == len(byDepth) {
				byDepth = append(byDepth, nil)
			}
			// The files are in order, so a folder is new unless the file before was in it.
			if end += len(part); !strings.HasPrefix(previous, file[:end]) {
				byDepth[depth] = append(byDepth[depth], file[:end])
			}
		}
		previous = file
	}
	paths = slices.Concat(byDepth...)
	return paths[:min(len(paths), maxPaths)], err == nil && len(paths) <= maxPaths
}
