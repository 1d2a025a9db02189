package branch

import (
	"context"
	"path"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/longhaul/longhaul/internal/workspace"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
)

const (
	// incomingFolder is where given files wait for clone.sh.
	incomingFolder = ".git/longhaul-incoming"
	// maxGivenPathBytes lets all the paths fit in one variable of the environment.
	maxGivenPathBytes = 500
)

func checkFiles(files []*sandboxv1.GivenFile) error {
	size := 0
	for _, file := range files {
		name := file.GetPath()
		if !isInRepository(name) || name == "." || len(name) > maxGivenPathBytes || workspace.InGitFolder(name) {
			return status.Errorf(codes.InvalidArgument,
				"Checkout.files: %.200q must be a path in the repository and outside .git, of one line and at most %d bytes", name, maxGivenPathBytes)
		}
		size += len(file.GetContent())
	}
	return workspace.CheckGiven(len(files), int64(size))
}

// give writes files that are never committed. The record names them first, so that no kill leaves one unknown.
func (e *editor) give(ctx context.Context, files []*sandboxv1.GivenFile) error {
	if len(files) == 0 {
		return nil
	}
	var names, executable []string
	for _, file := range files {
		if names = append(names, file.GetPath()); file.GetExecutable() {
			executable = append(executable, file.GetPath())
		}
	}
	if err := e.checkUntracked(ctx, names); err != nil {
		return err
	}
	all := slices.Compact(slices.Sorted(slices.Values(slices.Concat(e.work.GetGiven(), names))))
	if err := workspace.CheckGiven(len(all), 0); err != nil {
		return err
	}
	if err := e.setGiven(ctx, all); err != nil {
		return err
	}
	if err := e.writeIncoming(ctx, files); err != nil {
		return err
	}
	if _, err := e.output(ctx, "", append([]string{"give", incomingFolder}, executable...)...); err != nil {
		return err
	}
	if len(e.work.GetProtect()) > 0 {
		if err := e.acceptFiles(ctx, incomingFolder, names); err != nil {
			return err
		}
	}
	_, err := e.output(ctx, "", "discard", incomingFolder)
	return err
}

func (e *editor) checkUntracked(ctx context.Context, names []string) error {
	for _, name := range names {
		if slices.ContainsFunc(e.work.GetSubmodules(), func(module string) bool { return strings.HasPrefix(name, module+"/") }) {
			return status.Errorf(codes.InvalidArgument, "Checkout.files: %q lies in a submodule; give it with Spec.mounts", name)
		}
	}
	tracked, err := e.tracked(ctx, e.work.GetTip(), names)
	if len(tracked) > 0 {
		return status.Errorf(codes.InvalidArgument, "Checkout.files: the task's branch tracks %q; leave it out, or lay yours over it with Spec.mounts", tracked[0])
	}
	return err
}

func (e *editor) writeIncoming(ctx context.Context, files []*sandboxv1.GivenFile) error {
	if _, err := e.output(ctx, "", "discard", incomingFolder); err != nil {
		return err
	}
	return e.box.Use(ctx, func(id string) error {
		for _, file := range files {
			request := &sandboxv1.WriteFileRequest{SandboxId: id, Path: path.Join("/workspace", incomingFolder, file.GetPath()), Content: file.GetContent()}
			if _, err := e.box.Client.WriteFile(ctx, request); err != nil {
				return err
			}
		}
		return nil
	})
}

// releaseTracked lets the given files that a commit of the user's has be committed from now on. Its merge would otherwise delete them.
func (e *editor) releaseTracked(ctx context.Context, commit string) error {
	tracked, err := e.tracked(ctx, commit, e.work.GetGiven())
	if len(tracked) == 0 {
		return err
	}
	return e.setGiven(ctx, slices.DeleteFunc(e.work.GetGiven(), func(name string) bool { return slices.Contains(tracked, name) }))
}

func (e *editor) setGiven(ctx context.Context, names []string) error {
	e.work.Given = names
	e.git = newGit(e.box, e.spec, e.work)
	return e.store(ctx)
}

// tracked gives those of the paths that a commit has.
func (e *editor) tracked(ctx context.Context, commit string, names []string) ([]string, error) {
	if len(names) == 0 {
		return nil, nil
	}
	listing, err := e.output(ctx, "", append([]string{"tracked", commit}, names...)...)
	return splitNul(listing), err
}
