package tools

import (
	"context"
	"errors"
	"fmt"
	"path"
	"strings"

	"github.com/longhaul/longhaul/internal/patch"
	"github.com/longhaul/longhaul/internal/transcript"
)

const patchDescription = `Add, update, move and delete files. Prefer it to edit_file. If any hunk does not fit, nothing is changed. Give three lines of context:
*** Begin Patch
*** Update File: src/app.py
@@ def greet():
 context
-old line
+new line
*** Add File: notes.txt
+first line
*** Delete File: old.txt
*** End Patch
"*** Move to: PATH" may follow an Update line.`

func applyPatch() Tool {
	type arguments struct {
		Patch string `json:"patch"`
	}
	return Define(transcript.ToolApplyPatch, patchDescription,
		`{"type":"object","properties":{"patch":{"type":"string"}},"required":["patch"]}`,
		func(ctx context.Context, call Call, args arguments) (Result, error) {
			parts, err := patch.Parse(args.Patch)
			if err != nil {
				return Failure(err.Error()), nil
			}
			plan := &patchPlan{call: call}
			for _, part := range parts {
				if err := plan.add(ctx, part); err != nil {
					return Result{Text: "No file was changed."}, err
				}
			}
			return plan.carryOut(ctx)
		})
}

// patchPlan works out every file's new content before any is written.
type patchPlan struct {
	call  Call
	files []*plannedFile
}

// plannedFile is a file as it is, and as the parts of a patch so far leave it.
type plannedFile struct {
	before  *file
	content []byte
	exists  bool
	// movedFrom is the file whose mode this one takes.
	movedFrom *plannedFile
	// moved says that another file takes this one's content.
	moved bool
}

func (p *patchPlan) open(ctx context.Context, name string) (*plannedFile, error) {
	f, err := p.call.load(ctx, name)
	if err != nil {
		return nil, err
	}
	for _, planned := range p.files {
		if planned.before.version.GetPath() != f.version.GetPath() {
			continue
		}
		if relative(planned.before.path) != relative(name) {
			return nil, refusal(fmt.Errorf("%s and %s are one file; use one name for it", planned.before.path, name))
		}
		return planned, nil
	}
	planned := &plannedFile{before: f, content: f.content, exists: f.missing == nil}
	p.files = append(p.files, planned)
	return planned, nil
}

func relative(name string) string { return strings.TrimPrefix(path.Clean(name), "/workspace/") }

func (p *patchPlan) add(ctx context.Context, part patch.File) error {
	f, err := p.open(ctx, part.Path)
	if err != nil {
		return err
	}
	if !f.exists && part.Action != patch.Add {
		return refusal(fmt.Errorf("there is no file %s", part.Path))
	}
	if part.Action == patch.Update {
		return p.update(ctx, f, part)
	}
	if err := p.call.refuseIfStale(ctx, f.before); err != nil {
		return err
	}
	if f.exists = part.Action == patch.Add; f.exists {
		f.content, _, err = f.before.rewritten(part.Content)
	}
	return err
}

func (p *patchPlan) update(ctx context.Context, f *plannedFile, part patch.File) error {
	t, err := (&file{path: part.Path, content: f.content, truncated: f.before.truncated}).editable()
	if err != nil {
		return err
	}
	if len(part.Hunks) > 0 {
		body, err := applyHunks(t, part.Hunks)
		if err != nil {
			return refusal(fmt.Errorf("%s: %w", part.Path, err))
		}
		f.content = t.encode(body)
	}
	if part.MoveTo == "" {
		return nil
	}
	target, err := p.open(ctx, part.MoveTo)
	switch {
	case err != nil || target == f:
		return err
	case target.exists:
		return refusal(fmt.Errorf("%s cannot move to %s, which exists; delete that first", part.Path, part.MoveTo))
	}
	target.content, target.exists, target.movedFrom = f.content, true, f
	f.exists, f.moved = false, true
	return nil
}

func applyHunks(t text, hunks []patch.Hunk) (string, error) {
	if t.isBinary() {
		return "", errors.New("it is a binary file; change it with bash")
	}
	check := t.encodingCheck()
	for _, hunk := range hunks {
		for _, line := range hunk.Lines {
			// Even a hunk that adds nothing saves the file.
			added, ok := strings.CutPrefix(line, "+")
			if !ok {
				added = ""
			}
			if err := check(added); err != nil {
				return "", err
			}
		}
	}
	body, err := patch.Apply(t.body, hunks, newlineOf(t.body))
	if miss, ok := errors.AsType[*patch.MissError](err); ok {
		return "", fmt.Errorf("%w. %s", miss, nearestMatch(t.view(), miss.Wanted))
	}
	return body, err
}

// carryOut writes before it deletes, so that a failure halfway loses nothing. The result lists what was done.
func (p *patchPlan) carryOut(ctx context.Context) (result Result, err error) {
	for _, f := range p.files {
		if !f.exists {
			continue
		}
		if err := p.write(ctx, f, &result); err != nil {
			return result, err
		}
	}
	for _, f := range p.files {
		if f.exists || f.before.missing != nil {
			continue
		}
		if _, err := p.call.runQuietly(ctx, "rm -f "+shellPath(f.before.path)); err != nil {
			return result, err
		}
		if !f.moved {
			result.Text = WithLine(result.Text, "Deleted "+f.before.path+".")
			result.addDiff(f.before.path, f.before.content, nil)
		}
	}
	return result, nil
}

func (p *patchPlan) write(ctx context.Context, f *plannedFile, result *Result) error {
	target, done := f.before, "Updated "+f.before.path+"."
	if f.movedFrom != nil && f.movedFrom.before.missing == nil {
		// The copy brings the mode along.
		source := f.movedFrom.before
		command := fmt.Sprintf("mkdir -p %s && cp -p %s %s", shellPath(path.Dir(target.path)), shellPath(source.path), shellPath(target.path))
		if _, err := p.call.runQuietly(ctx, command); err != nil {
			return err
		}
		target, done = &file{path: target.path, content: source.content, version: source.version}, "Moved "+source.path+" to "+target.path+"."
	} else if target.missing != nil {
		done = "Added " + target.path + "."
	}
	return p.call.save(ctx, target, f.content, done, result)
}
