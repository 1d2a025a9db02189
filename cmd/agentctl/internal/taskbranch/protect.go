package taskbranch

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/longhaul/longhaul/internal/workspace"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// checkProtected refuses a task whose commits change protected files. It asks the user's own
// git, since the model could have made the clone's files differ from what it has committed.
func (t *Task) checkProtected(ctx context.Context, landing Landing) error {
	work, r, subfolder := t.record.GetWork(), t.Repository, t.spec.GetBranch().GetSubfolder()
	patterns := workspace.AddPatterns(work.GetProtect(), landing.Protect)
	if len(patterns) == 0 || landing.Force {
		return nil
	}
	changed, err := r.Changed(ctx, "", t.Tip())
	if err != nil {
		return err
	}
	protected := workspace.NewPatterns(patterns, subfolder)
	changed = slices.DeleteFunc(changed, func(name string) bool { return !protected.Match(name) })
	for _, allowed := range work.GetAllowed() {
		// Commits that the repository no longer has allow nothing.
		if commits := slices.DeleteFunc([]string{allowed.GetFrom(), allowed.GetTo()}, func(hash string) bool { return hash == "" }); len(r.Known(ctx, commits...)) < len(commits) {
			continue
		}
		made, err := r.Changed(ctx, allowed.GetFrom(), allowed.GetTo())
		since, failed := r.Changed(ctx, allowed.GetTo(), t.Tip())
		except := workspace.NewPatterns(allowed.GetExcept(), subfolder)
		changed = slices.DeleteFunc(changed, func(name string) bool {
			return err == nil && failed == nil && slices.Contains(made, name) && !slices.Contains(since, name) && !except.Match(name)
		})
	}
	list := &transcriptv1.FileList{}
	for _, name := range changed {
		list.Files = append(list.Files, workspace.ChangedFile(strings.TrimPrefix(name, subfolder+"/"), false))
	}
	return t.refuse(list, landing)
}

// refuse is nil if the list is empty, or the landing is forced.
func (t *Task) refuse(changes *transcriptv1.FileList, landing Landing) error {
	if len(changes.GetFiles()) == 0 {
		return nil
	}
	if landing.Force {
		landing.Notify("the check ran without these changes to protected files, which land all the same: " + workspace.NameFiles(changes))
		return nil
	}
	return fmt.Errorf("%s has changed protected files: %s; have the model take that back, or read the changes and give --force", t.Name, workspace.NameFiles(changes))
}
