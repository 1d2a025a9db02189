package workspace

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/bluekeyes/go-gitdiff/gitdiff"
)

const (
	maxPatchBytes = 64 << 20
	bom           = "\uFEFF"
)

// ApplyPatch applies a unified diff, git's or a plain one, whole or not at all, and
// lists the files that it changed. A hunk may have moved, but its lines must match.
func (w *Workspace) ApplyPatch(ctx context.Context, patch string) ([]string, error) {
	files, err := parsePatch(patch)
	if err != nil {
		return nil, err
	}
	if err := w.useStore(ctx); err != nil {
		return nil, err
	}
	plan := patchPlan{Workspace: w, at: newCursor(w.root), before: map[string]entry{}, after: map[string]entry{}}
	defer plan.at.close()
	for _, file := range files {
		if err := plan.add(file); err != nil {
			return nil, fmt.Errorf("the patch does not apply to %q, so nothing was changed: %w", cmp.Or(file.NewName, file.OldName), err)
		}
	}
	changes := compare(tree{Entries: plan.before}, tree{Entries: plan.after})
	guarded := w.guard()
	for _, c := range changes {
		if reason := guarded.refuses(c); reason != "" {
			return nil, fmt.Errorf("the patch writes to %s, so nothing was changed; read it, and apply it yourself if you trust it", Skipped{c.path, reason})
		}
	}
	if err := w.applyAll(changes); err != nil {
		return nil, err
	}
	var changed []string
	for _, c := range changes {
		if c.hasContent() {
			changed = append(changed, c.path)
		}
	}
	return changed, nil
}

func parsePatch(patch string) ([]*gitdiff.File, error) {
	if len(patch) > maxPatchBytes {
		return nil, fmt.Errorf("the patch is larger than %d MiB; split it", maxPatchBytes>>20)
	}
	patch = strings.TrimPrefix(patch, bom)
	// Headers end in CRLF only if an editor has converted the whole patch.
	if strings.Count(patch, "\r\n") == strings.Count(patch, "\n") {
		patch = strings.ReplaceAll(patch, "\r\n", "\n")
	}
	if !strings.HasSuffix(patch, "\n") {
		patch += "\n"
	}
	files, _, err := gitdiff.Parse(strings.NewReader(patch))
	if err != nil {
		return nil, fmt.Errorf("cannot read the patch: %w", err)
	}
	if len(files) == 0 {
		return nil, errors.New("the patch changes no file; give a unified diff, as `git diff` writes it")
	}
	if !strings.Contains("\n"+patch, "\ndiff --git ") {
		stripPrefixes(files)
	}
	return files, nil
}

// stripPrefixes takes a/ and b/ off the names in a plain diff, if all have them.
func stripPrefixes(files []*gitdiff.File) {
	for _, file := range files {
		if name := cmp.Or(file.NewName, file.OldName); !strings.HasPrefix(name, "a/") && !strings.HasPrefix(name, "b/") {
			return
		}
	}
	for _, file := range files {
		_, file.OldName, _ = strings.Cut(file.OldName, "/")
		_, file.NewName, _ = strings.Cut(file.NewName, "/")
	}
}

// patchPlan works out a patch's effect on the paths that it names, before anything is written.
type patchPlan struct {
	*Workspace
	at            *cursor
	before, after map[string]entry
}

func (p patchPlan) add(file *gitdiff.File) error {
	var source entry
	if !file.IsNew {
		name, err := p.look(file.OldName)
		if err != nil {
			return err
		}
		// Git means a copy or a rename of the file as it was before the patch.
		if source = p.after[name]; file.IsCopy || file.IsRename {
			source = p.before[name]
		}
		// A plain diff may name a new file on both sides, as Python's difflib does.
		file.IsNew = source.Kind == absent && len(file.TextFragments) == 1 && file.TextFragments[0].OldPosition == 0
		if !source.Kind.hasContent() && !file.IsNew {
			return fmt.Errorf("%q is %s", name, cmp.Or(source.Kind.reason(), "not there as a file"))
		}
		if !file.IsCopy {
			p.after[name] = entry{}
		}
	}
	text, err := p.text(source)
	if err != nil {
		return err
	}
	if text, err = patchText(text, file); err != nil {
		return err
	}
	if file.IsDelete {
		if text != "" {
			return errors.New("the file has more in it than the patch deletes")
		}
		return nil
	}
	return p.write(file, source, text)
}

func (p patchPlan) write(file *gitdiff.File, source entry, text string) error {
	name, err := p.look(file.NewName)
	if err != nil {
		return err
	}
	kind, perm := kindFile, source.Perm
	mode := uint32(file.NewMode)
	switch {
	case p.after[name].Kind == kindFolder:
		return errors.New("a folder is there; remove it first")
	case p.after[name].Kind != absent:
		return errors.New("it exists already")
	case len(text) > MaxFileBytes:
		return fmt.Errorf("it would be %s", kindLarge.reason())
	case mode&gitModeType == gitModeLink, mode == 0 && source.Kind == kindLink:
		if kind, perm = kindLink, 0; !linkStaysInside(name, text) {
			return errors.New("the link would leave the workspace or enter .git")
		}
	case mode&gitModeType == gitModeFile, mode == 0 && file.IsNew:
		perm = permFor(source, isExecutable(file.NewMode))
	case mode != 0:
		return errors.New("it is not a file or a link")
	}
	for parent := range parents(name) {
		if p.after[parent].Kind == absent {
			p.after[parent] = entry{Kind: kindFolder, Perm: 0o755}
		} else if p.after[parent].Kind != kindFolder {
			return fmt.Errorf("%q is no folder", parent)
		}
	}
	hash, err := p.put([]byte(text))
	p.after[name] = entry{Kind: kind, Perm: perm, Hash: hash, Size: int64(len(text))}
	return err
}

// look notes what stands at a path and above it, and gives its one spelling.
func (p patchPlan) look(name string) (string, error) {
	name, err := localPath(name)
	if err != nil {
		return "", err
	}
	reachable := true
	for part := range parents(name + "/") {
		if _, seen := p.before[part]; !seen && reachable {
			if p.before[part], err = p.entryAt(p.at, part); err != nil {
				return "", err
			}
			p.after[part] = p.before[part]
		}
		reachable = p.before[part].Kind == kindFolder
	}
	return name, nil
}

// entryAt stores what stands at a path.
func (w *Workspace) entryAt(at *cursor, name string) (e entry, err error) {
	e, content := at.read(name)
	if e.Kind.hasContent() {
		_, err = w.put(content)
	} else if info, err := w.root.Lstat(name); err == nil && os.SameFile(info, w.data) {
		e = entry{Kind: kindIgnored}
	}
	return e, err
}
