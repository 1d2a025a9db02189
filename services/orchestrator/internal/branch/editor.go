package branch

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"path"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/longhaul/longhaul/internal/workspace"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
)

var errNoRepository = status.Error(codes.InvalidArgument, `a checkout's first repository must have the path "."`)

// editor changes a clone and its record together.
type editor struct {
	git
	clone  *Clone
	work   *sandboxv1.CloneWork
	agreed string
}

func (e *editor) store(ctx context.Context) error {
	return e.clone.update(ctx, &sandboxv1.Clone{Work: e.work})
}

func checkCheckout(checkout *sandboxv1.Checkout) error {
	if checkout == nil {
		return nil
	}
	repositories := checkout.GetRepositories()
	if err := checkFiles(checkout.GetFiles()); err != nil || len(repositories) == 0 && len(checkout.GetFiles()) > 0 {
		return err
	}
	if len(repositories) == 0 || repositories[0].GetPath() != "." {
		return errNoRepository
	}
	for _, repository := range repositories {
		if name := repository.GetPath(); !isInRepository(name) {
			return status.Errorf(codes.InvalidArgument, "%.200q is not a path in a repository", name)
		}
		if err := checkHashes(append([]string{repository.GetCommit()}, repository.GetShallow()...)...); err != nil {
			return err
		}
	}
	return nil
}

func isInRepository(name string) bool {
	return name == path.Clean(name) && !path.IsAbs(name) && !strings.HasPrefix(name+"/", "../") && !strings.ContainsAny(name, "\n\x00")
}

func commitOf(checkout *sandboxv1.Checkout) string { return checkout.GetRepositories()[0].GetCommit() }

// refCommands is the input of `git update-ref --stdin`.
func refCommands(checkout *sandboxv1.Checkout) string {
	var commands strings.Builder
	for name, object := range checkout.GetRefs() {
		fmt.Fprintf(&commands, "update %s %s\n", name, object)
	}
	return commands.String()
}

// create makes the repositories, and checks out the first commit.
func (e *editor) create(ctx context.Context, checkout *sandboxv1.Checkout) error {
	spec := e.clone.spec
	if spec.GetUpload() != "" {
		// An upload lasts only as long as a session has a snapshot of it.
		request := &sandboxv1.CheckpointRequest{SessionId: e.clone.id, Workspace: spec.GetWorkspace(), Upload: spec.GetUpload(), Turn: 1}
		if _, err := e.clone.host.Workspaces().Checkpoint(ctx, request); err != nil {
			return err
		}
	}
	var submodules []string
	for _, repository := range checkout.GetRepositories() {
		var format, borrowed string
		if len(repository.GetCommit()) == 64 {
			format = "sha256"
		}
		for _, position := range repository.GetObjectFolders() {
			if spec.GetUpload() == "" {
				borrowed += fmt.Sprintf("/borrowed/%d\n", position)
			}
		}
		_, err := e.output(ctx, string(checkout.GetExcludes()), "create", repository.GetPath(), format, borrowed, strings.Join(repository.GetShallow(), "\n"))
		if err == nil {
			err = e.receive(ctx, repository)
		}
		if err != nil {
			return err
		}
		if repository.GetPath() != "." {
			submodules = append(submodules, repository.GetPath())
		}
	}
	commit := commitOf(checkout)
	e.work = &sandboxv1.CloneWork{Tip: commit, Base: commit, Submodules: submodules}
	e.git = newGit(e.box, spec, e.work)
	if _, err := e.output(ctx, refCommands(checkout), "checkout", commit, "new"); err != nil {
		return err
	}
	if err := e.clone.update(ctx, &sandboxv1.Clone{Work: e.work, Delivered: &commit}); err != nil {
		return err
	}
	return e.give(ctx, checkout.GetFiles())
}

// receive gives a repository the objects that it cannot borrow.
func (e *editor) receive(ctx context.Context, repository *sandboxv1.Repository) error {
	if repository.GetPack() == "" {
		return nil
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	pack, err := e.clone.host.Clones().TakePack(ctx, &sandboxv1.TakePackRequest{Pack: repository.GetPack()})
	if err != nil {
		return err
	}
	return e.stream(ctx, workspace.ChunkReader(pack.Recv), io.Discard, "receive", repository.GetPath())
}

// recover finishes what a killed writer began.
func (e *editor) recover(ctx context.Context) error {
	switch {
	case e.work.GetNeedsCheckout():
		return e.checkout(ctx)
	case e.work.GetRunning() != 0:
		return e.save(ctx)
	}
	return nil
}

// checkout puts the branch and the files at the record's tip.
func (e *editor) checkout(ctx context.Context) error {
	e.work.NeedsCheckout = true
	if err := e.store(ctx); err != nil {
		return err
	}
	if _, err := e.output(ctx, "", "checkout", e.work.GetTip()); err != nil {
		return err
	}
	e.work.NeedsCheckout, e.work.Unfinished = false, ""
	return e.store(ctx)
}

// save commits what is uncommitted, and ends the running turn, if there is one.
func (e *editor) save(ctx context.Context) error {
	work := e.work
	subject, occasion := cmp.Or(work.GetSubject(), "Save the work in progress"), "a turn"
	if work.GetRunning() == shellRunning {
		subject, occasion = "Save what was changed in a shell", "a shell"
	}
	report, err := e.output(ctx, "", "save", subject, work.GetMerging(), work.GetTip(), occasion)
	tip, unfinished := work.GetTip(), ""
	if isGitFailure(err) {
		// The session must stay open to a turn that mends this, and the commits that were made still come back.
		unfinished = err.Error()
		report, err = e.output(ctx, "", "tip", work.GetMerging(), work.GetTip())
	}
	if err != nil && !isGitFailure(err) {
		return err
	}
	var unsaved []string
	var tookIn bool
	update := &sandboxv1.Clone{Work: work}
	for line := range strings.Lines(report) {
		switch kind, rest, _ := strings.Cut(strings.TrimSpace(line), " "); kind {
		case "tip":
			tip = rest
		case "unfinished":
			unfinished = rest
		case "unsaved":
			unsaved = append(unsaved, rest)
		case "took":
			tookIn = true
		case "merged":
			update.Agreed, e.agreed, work.Merging = new(work.GetMerging()), work.GetMerging(), ""
		}
	}
	if err := checkHashes(tip); err != nil {
		return err
	}
	if work.GetRunning() == shellRunning && tip != work.GetTip() {
		work.News = strings.TrimSpace(work.GetNews() + " The user has changed the clone in a shell. Read files again before you rely on them.")
	}
	if last := lastOf(work.GetTurns()); work.GetRunning() > 0 && last != nil {
		if tookIn {
			last.TookIn, last.Resolved = true, last.GetResolved() || work.GetUnfinished() != ""
		}
		if last.End = tip; tip != work.GetTip() {
			work.Undone = nil
		}
	}
	work.Tip, work.Unfinished, work.Unsaved = tip, oneLine(unfinished), oneLine(strings.Join(unsaved, ", "))
	work.Running, work.NeedsCheckout = 0, false
	return e.clone.update(ctx, update)
}

// fetch makes a checkout's objects and refs known to the clone.
func (e *editor) fetch(ctx context.Context, checkout *sandboxv1.Checkout) error {
	if len(checkout.GetRepositories()) == 0 {
		return errNoRepository
	}
	for _, repository := range checkout.GetRepositories() {
		if err := e.receive(ctx, repository); err != nil {
			return err
		}
	}
	// They are a convenience, and one may clash with a name that the model has made.
	_, _ = e.output(ctx, refCommands(checkout), "refs")
	return e.releaseTracked(ctx, commitOf(checkout))
}

// merge needs everything committed. It leaves conflicts in the files, and names them in the record.
func (e *editor) merge(ctx context.Context, commit, name string) error {
	e.work.NeedsCheckout = true
	if err := e.store(ctx); err != nil {
		return err
	}
	if _, err := e.output(ctx, "", "merge", commit, fmt.Sprintf("Merge %s into %s", name, e.clone.spec.GetBranch().GetName())); err != nil {
		return err
	}
	return e.save(ctx)
}

// follow takes in what has happened to the given files and to the branch in the client's repository.
func (e *editor) follow(ctx context.Context, checkout *sandboxv1.Checkout) (notices []string, err error) {
	// The session must stay open to a turn that mends its clone.
	if err := e.give(ctx, checkout.GetFiles()); isGitFailure(err) {
		notices = []string{"the clone did not get your latest Checkout.files: " + err.Error()}
	} else if err != nil {
		return nil, err
	}
	moved, err := e.followBranch(ctx, checkout)
	return append(notices, moved...), err
}

func (e *editor) followBranch(ctx context.Context, checkout *sandboxv1.Checkout) (notices []string, err error) {
	if len(checkout.GetRepositories()) == 0 || commitOf(checkout) == e.agreed {
		return nil, nil
	}
	theirs, work, name := commitOf(checkout), e.work, e.clone.spec.GetBranch().GetName()
	if theirs == work.GetTip() {
		return nil, e.clone.update(ctx, &sandboxv1.Clone{Agreed: &theirs, Delivered: &theirs})
	}
	// A background job or a shell may have written since the turn ended.
	if work.GetUnfinished() == "" {
		if err := e.save(ctx); err != nil {
			return nil, err
		}
	}
	if work.GetUnfinished() != "" {
		return []string{fmt.Sprintf("%s has moved in your repository, and cannot be merged yet: %s", name, work.GetUnfinished())}, nil
	}
	if err := e.fetch(ctx, checkout); err != nil {
		return nil, err
	}
	if err := e.accept(ctx, theirs, "edited_from", theirs, work.GetTip(), e.agreed); err != nil {
		return nil, err
	}
	if work.GetTip() == e.agreed {
		// The clone has nothing of its own, so an amended or a rebased branch is taken as it is.
		work.Tip, work.NeedsCheckout = theirs, true
		work.News = fmt.Sprintf("The user has changed the branch, and the clone is now at commit %.12s. Read files again before you rely on them.", theirs)
		if err := e.clone.update(ctx, &sandboxv1.Clone{Work: work, Agreed: &theirs, Delivered: &theirs}); err != nil {
			return nil, err
		}
		return []string{fmt.Sprintf("%s has moved in your repository; the task goes on from there", name)}, e.checkout(ctx)
	}
	work.Merging = theirs
	work.News = "The user has committed to the branch too, and that was merged. See git status, and resolve any conflicts first."
	return []string{fmt.Sprintf("%s has moved in your repository; that is merged into the task's work", name)}, e.merge(ctx, theirs, "the user's commits")
}
