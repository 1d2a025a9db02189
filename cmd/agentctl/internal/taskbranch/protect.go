package taskbranch

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/longhaul/longhaul/internal/workspace"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// checkProtected refuses a task whose commits change protected files, unless the landing is forced. The check is nil until it has run.
func (t *Task) checkProtected(ctx context.Context, landing Landing, check *transcriptv1.Check) (forced string, _ error) {
	changes, err := t.protectedChanges(ctx, workspace.AddPatterns(t.record.GetWork().GetProtect(), landing.Protect), check.GetNotCounted())
	names := workspace.NameFiles(changes)
	if err == nil && names != "" && !landing.Force {
		err = fmt.Errorf("%s has changed protected files: %s; have the model take that back, or read the changes and give --force", t.Name, names)
	}
	return names, err
}

// protectedChanges asks the user's own git, since the model could have made the clone's files differ from what it has committed.
func (t *Task) protectedChanges(ctx context.Context, patterns []string, notCounted *transcriptv1.FileList) (*transcriptv1.FileList, error) {
	list, work, subfolder := &transcriptv1.FileList{}, t.record.GetWork(), t.spec.GetBranch().GetSubfolder()
	if len(patterns) == 0 {
		return list, nil
	}
	all, err := t.Repository.Changed(ctx, "", t.Tip())
	if err != nil {
		return nil, err
	}
	protected := workspace.NewPatterns(patterns, subfolder)
	changed := slices.DeleteFunc(slices.Clone(all), func(name string) bool { return !protected.Match(name) })
	for _, allowed := range work.GetAllowed() {
		changed = t.withoutAllowed(ctx, changed, allowed)
	}
	for _, name := range changed {
		list.Files = append(list.Files, workspace.ChangedFile(strings.TrimPrefix(name, subfolder+"/"), false))
	}
	// Of a submodule, git names only the folder.
	for _, file := range notCounted.GetFiles() {
		if slices.ContainsFunc(work.GetSubmodules(), func(module string) bool {
			return slices.Contains(all, module) && strings.HasPrefix(path.Join(subfolder, file.GetPath()), module+"/")
		}) {
			list.Files = append(list.Files, file)
		}
	}
	return list, nil
}

// withoutAllowed drops the paths that the tip has as an allowed change left them.
func (t *Task) withoutAllowed(ctx context.Context, changed []string, allowed *sandboxv1.AllowedChange) []string {
	r, from, to := t.Repository, allowed.GetFrom(), allowed.GetTo()
	// Commits that the repository has lost allow nothing. Nor do those that the user's branch has, since it may have changed the files again.
	if len(r.Known(ctx, to)) == 0 || from != "" && len(r.Known(ctx, from)) == 0 || r.Contains(ctx, "HEAD", to) {
		return changed
	}
	made, err := r.Changed(ctx, from, to)
	since, failed := r.Changed(ctx, to, t.Tip())
	if err != nil || failed != nil {
		return changed
	}
	except := workspace.NewPatterns(allowed.GetExcept(), t.spec.GetBranch().GetSubfolder())
	return slices.DeleteFunc(changed, func(name string) bool {
		inherited := slices.ContainsFunc(allowed.GetInherited(), func(other []byte) bool { return string(other) == name })
		return slices.Contains(made, name) && !slices.Contains(since, name) && !except.Match(name) && !inherited
	})
}
