package taskbranch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/longhaul/longhaul/cmd/agentctl/internal/hostgit"
	"github.com/longhaul/longhaul/internal/workspace"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
)

// Prepare completes an opening whose Spec.branch has only a name, or that resumes a session on a branch.
// It reports whether the session is on one. Call it again once the workspace has been uploaded.
//
// Unless it is nil, warnings waits for what the user should know. That is looked into while the sandbox starts.
func (c Client) Prepare(ctx context.Context, open *orchestratorv1.Open) (onBranch bool, warnings func() []string, err error) {
	options := open.GetOptions()
	wanted, id := options.GetSandbox().GetBranch(), cmp.Or(open.GetSessionId(), open.GetAttach().GetSessionId())
	if open.GetLatest() {
		listed, err := c.Orchestrator.ListSessions(ctx, &orchestratorv1.ListSessionsRequest{Workspace: options.GetSandbox().GetWorkspace(), Limit: 1})
		if len(listed.GetSessions()) == 0 {
			return false, nil, err
		}
		id = listed.GetSessions()[0].GetId()
	}
	switch {
	case open.GetWithoutSandbox(), id == "" && wanted == nil:
		return false, nil, nil
	case id == "":
		warnings, err = c.prepareNew(ctx, options)
		return true, warnings, err
	}
	task, err := c.Find(ctx, id)
	switch {
	case errors.Is(err, ErrNoBranch) && wanted != nil && task.spec == nil:
		// It was imported, or its first opening was killed.
		warnings, err = c.prepareNew(ctx, options)
		return true, warnings, err
	case errors.Is(err, ErrNoBranch) && wanted != nil:
		return false, nil, invalid("session %s works in its folder, and cannot move to a branch; leave out --branch, or start a new session", id)
	case errors.Is(err, ErrNoBranch):
		return false, nil, nil
	case open.GetAttach() != nil:
		// Watching works without the repository. A fetch that fails says why.
		return true, nil, nil
	case err != nil:
		return false, nil, err
	case wanted != nil && wanted.GetName() != task.Name:
		return false, nil, invalid("session %s works on the branch %s; leave out --branch, or start a new session", task.ID, task.Name)
	}
	options.Sandbox.Branch = nil
	moved, err := task.movedBranch(ctx)
	if err != nil {
		return false, nil, err
	}
	var leftOut []string
	options.Checkout, leftOut, err = task.withFiles(ctx, moved)
	return true, func() []string { return leftOut }, err
}

func (c Client) prepareNew(ctx context.Context, options *orchestratorv1.Options) (warnings func() []string, err error) {
	spec := options.GetSandbox()
	branch := spec.GetBranch()
	// An older orchestrator would ignore the branch, and let the model work in the folder.
	if _, err := c.Branches.GetBranch(ctx, &orchestratorv1.GetBranchRequest{}); status.Code(err) == codes.Unimplemented {
		return nil, errors.New("the orchestrator is too old for --branch; upgrade it")
	}
	r, err := hostgit.Open(ctx, spec.GetWorkspace())
	if err != nil {
		return nil, invalid("--branch needs git, and a repository at %q: %v", spec.GetWorkspace(), err)
	}
	if err := r.CheckBranchName(ctx, branch.GetName()); err != nil {
		return nil, invalid("--branch: %v", err)
	}
	existing := r.Commit(ctx, hostgit.Heads+branch.GetName())
	start := cmp.Or(existing, r.Commit(ctx, "HEAD"))
	if start == "" {
		return nil, invalid("--branch needs a commit to start from, and the repository has none; make one first")
	}
	if existing == "" || r.Branch(ctx) != branch.GetName() {
		branch.Landed = r.PartedAt(ctx, start)
	}
	if subfolder, _ := filepath.Rel(r.Top, spec.GetWorkspace()); subfolder != "." {
		if branch.Subfolder = filepath.ToSlash(subfolder); !r.HasFolder(ctx, start, branch.GetSubfolder()) {
			return nil, invalid("--branch starts from a commit of the repository at %q, which has no folder %q; commit that first", r.Top, subfolder)
		}
	}

	files, leftOut, err := c.givenFiles(ctx, r, spec)
	if err != nil {
		return nil, err
	}
	modules, missing, err := available(ctx, hostgit.Module{Repository: r, Path: ".", Hash: start})
	if err != nil {
		return nil, err
	}
	if options.Checkout, err = c.checkout(ctx, modules, spec, true); err != nil {
		return nil, err
	}
	options.Checkout.Files = files
	name := branch.GetName()
	warnings = sync.OnceValue(func() []string {
		return slices.Concat(leftOut, limitations(ctx, modules, missing), startNotices(ctx, r, name, existing))
	})
	go warnings()
	return warnings, nil
}

// limitations names what works in the user's repository, and will not in the clone.
func limitations(ctx context.Context, modules []hostgit.Module, missing []string) (notices []string) {
	for _, name := range missing {
		notices = append(notices, fmt.Sprintf("the submodule %q will be empty in the clone; 'git submodule update --init' gets it for later tasks", name))
	}
	for _, module := range modules {
		for _, notice := range module.Limitations(ctx) {
			if !slices.Contains(notices, notice) {
				notices = append(notices, notice)
			}
		}
	}
	return notices
}

// startNotices tells how the task's start differs from the user's files. existing is the branch's commit, if it has one.
func startNotices(ctx context.Context, r *hostgit.Repository, name, existing string) (notices []string) {
	if existing != "" {
		notices = append(notices, fmt.Sprintf("the branch %s exists, and the task goes on from its commit %.12s", name, existing))
		if checkedOut, _ := r.IsCheckedOut(ctx, name); !checkedOut {
			return notices
		}
		notices = append(notices, name+" is checked out, so only 'agentctl land' will move it")
	}
	return append(notices, r.UncommittedNotice(ctx)...)
}

// available lists a module and those of its submodules whose commits are on this machine.
func available(ctx context.Context, root hostgit.Module) (modules []hostgit.Module, missing []string, err error) {
	err = root.Walk(ctx, func(m hostgit.Module) error {
		if m.Repository == nil || m.Commit(ctx, m.Hash) == "" {
			missing = append(missing, m.Path)
		} else {
			modules = append(modules, m)
		}
		return nil
	})
	return modules, missing, err
}

// checkout describes modules, of which the first is the repository itself. For a new
// clone it adds to the spec the folders to borrow from. With an upload it sends packs.
func (c Client) checkout(ctx context.Context, modules []hostgit.Module, spec *sandboxv1.Spec, isNew bool) (*sandboxv1.Checkout, error) {
	r, branch := modules[0].Repository, spec.GetBranch()
	refs, err := r.Refs(ctx)
	if err != nil {
		return nil, err
	}
	checkout := &sandboxv1.Checkout{Refs: map[string]string{}, Excludes: r.Excludes(ctx)}
	// As after `git clone`, every branch is there as origin's, and the current one by its own name too.
	for name, hash := range refs {
		if short, isBranch := strings.CutPrefix(name, hostgit.Heads); isBranch {
			name = "refs/remotes/origin/" + short
		}
		checkout.Refs[name] = hash
	}
	if current := hostgit.Heads + r.Branch(ctx); isNew && refs[current] != "" {
		checkout.Refs[current] = refs[current]
	}
	for _, module := range modules {
		repository := &sandboxv1.Repository{Path: module.Path, Commit: module.Hash, Shallow: module.Shallow()}
		if spec.GetUpload() != "" {
			var others []string
			if module.Repository == r {
				others = slices.Collect(maps.Values(refs))
			}
			repository.Pack, err = c.sendPack(ctx, spec.GetHost(), module, others)
		} else if isNew {
			var folders []string
			folders, err = module.ObjectFolders(ctx)
			for _, folder := range folders {
				repository.ObjectFolders = append(repository.ObjectFolders, int32(len(branch.GetObjectFolders())))
				branch.ObjectFolders = append(branch.ObjectFolders, folder)
			}
		}
		if err != nil {
			return nil, err
		}
		checkout.Repositories = append(checkout.Repositories, repository)
	}
	return checkout, nil
}

func (c Client) sendPack(ctx context.Context, host string, module hostgit.Module, others []string) (string, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := c.Branches.SendPack(ctx)
	if err != nil {
		return "", err
	}
	var broken error
	out := workspace.ChunkWriter(func(chunk []byte) error {
		broken = stream.Send(&orchestratorv1.SendPackRequest{Host: host, Chunk: chunk})
		return broken
	})
	if err = module.Pack(ctx, others, out); err == nil {
		err = out.Flush()
	}
	// A stream that the other end has closed gives its reason to the receiver.
	if err != nil && !errors.Is(broken, io.EOF) {
		return "", fmt.Errorf("cannot send the repository's history: %w", err)
	}
	sent, err := stream.CloseAndRecv()
	return sent.GetPack(), err
}

// update describes a later commit of the user's to a clone that exists.
func (t *Task) update(ctx context.Context, hash string) (*sandboxv1.Checkout, error) {
	modules, missing, err := available(ctx, t.module(ctx, hash))
	if err != nil {
		return nil, err
	}
	inClone := t.record.GetWork().GetSubmodules()
	for _, name := range missing {
		if slices.Contains(inClone, name) {
			return nil, fmt.Errorf("the submodule %q lacks what commit %.12s needs of it; run 'git submodule update --init --recursive'", name, hash)
		}
	}
	modules = slices.DeleteFunc(modules, func(m hostgit.Module) bool { return m.Path != "." && !slices.Contains(inClone, m.Path) })
	return t.client.checkout(ctx, modules, t.spec, false)
}

// movedBranch describes the task's branch, if someone else has moved it. It is nil otherwise.
func (t *Task) movedBranch(ctx context.Context) (*sandboxv1.Checkout, error) {
	current := t.Repository.Commit(ctx, hostgit.Heads+t.Name)
	if t.mayReplace(ctx, current) {
		return nil, nil
	}
	return t.update(ctx, current)
}
