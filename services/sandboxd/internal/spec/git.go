package spec

import (
	_ "embed"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/go-git/go-git/v5/plumbing/format/index"

	"github.com/longhaul/longhaul/internal/gitfiles"
	"github.com/longhaul/longhaul/internal/shellquote"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
)

const (
	// repositoryView shows a workspace at its place in the repository that it is a folder of.
	repositoryView = "/repository"
	wrapperFolder  = "/opt/longhaul/bin"
)

//go:embed subfolder.sh
var subfolderWrapper string

// addGitFolders brings in what git needs of the workspace's repositories, and that lies outside the workspace.
func (p *Plan) addGitFolders(l *Layout, trees []string) {
	readOnly := p.spec.GetReadOnly() || !p.spec.GetGitWrite() || p.Copy != ""
	for _, tree := range trees {
		r, _ := gitfiles.Open(tree)
		common := inside(p.workspaceMount(), r.CommonDir)
		if !gitfiles.Within(p.Folder, r.GitDir) {
			var back string
			if common, back = p.placeOf(r); common == "" {
				continue
			}
			l.Mounts = append(l.Mounts, bind(r.CommonDir, common, readOnly))
			l.Links[back] = inside(p.workspaceMount(), tree)
		}
		if readOnly || !gitfiles.Within(p.Folder, r.CommonDir) && gitfiles.Within(p.Folder, r.GitDir) {
			continue
		}
		// The other worktrees are not here, so `git worktree prune` and gc would take them for deleted.
		others, _ := os.ReadDir(filepath.Join(r.CommonDir, "worktrees"))
		for _, other := range others {
			folder := filepath.Join(r.CommonDir, "worktrees", other.Name())
			back := locate(folder, gitfiles.Pointer(filepath.Join(folder, "gitdir")))
			if back != "" && folder != r.GitDir && locate(folder, ".") == folder {
				l.Mounts = append(l.Mounts, bind(folder, path.Join(common, "worktrees", other.Name()), true))
				l.Guards = append(l.Guards, path.Join(common, "worktrees", other.Name()))
			}
		}
	}
	if outer, subfolder, found := p.enclosing(); found {
		own, _ := filepath.Rel(outer.CommonDir, outer.GitDir)
		l.Mounts = append(l.Mounts, bind(outer.CommonDir, repositoryView+"/.git", true), bind(p.Folder, path.Join(repositoryView, subfolder), true))
		l.Scripts[wrapperFolder+"/git"] = fmt.Sprintf("#!/bin/sh\nsubfolder=%s git_dir=%s\n%s",
			shellquote.Quote(subfolder), shellquote.Quote(path.Join(repositoryView, ".git", filepath.ToSlash(own))), strings.ReplaceAll(subfolderWrapper, "\r", ""))
		l.Prelude = "! command -v git >/dev/null || PATH=" + wrapperFolder + ":$PATH; "
	}
}

// placeOf is for a linked worktree or a submodule whose git folder lies outside the workspace. It tells where
// git in the container will look for the common folder, and from there for the tree. Both are empty if it may not be mounted.
func (p *Plan) placeOf(r gitfiles.Repository) (common, tree string) {
	forth, back := gitfiles.Pointer(filepath.Join(r.Tree, ".git")), r.Worktree()
	toCommon := "."
	if r.GitDir != r.CommonDir {
		back, toCommon = path.Dir(gitfiles.Pointer(filepath.Join(r.GitDir, "gitdir"))), "../.."
	}
	// A command may have written the .git file, so the repository has to point back.
	if r.GitDir == "" || locate(r.GitDir, back) != r.Tree || filepath.Join(r.GitDir, toCommon) != r.CommonDir ||
		forth == "" || filepath.VolumeName(forth) != "" || !p.policy.allows(r.CommonDir) {
		return "", ""
	}
	own := follow(inside(p.workspaceMount(), r.Tree), forth)
	if common = path.Join(own, toCommon); common == "/" || containsPath(Workspace, common) || containsPath(Home, common) {
		return "", ""
	}
	return common, follow(own, back)
}

func follow(folder, pointer string) string {
	if path.IsAbs(pointer) {
		return path.Clean(pointer)
	}
	return path.Join(folder, pointer)
}

// enclosing finds the repository of which the workspace is a tracked folder. One that merely
// lies above it, such as one of dotfiles in the home folder, is none of the model's business.
func (p *Plan) enclosing() (outer gitfiles.Repository, subfolder string, found bool) {
	outer, found = gitfiles.Enclosing(p.Folder)
	if !found || outer.Tree == p.Folder || outer.GitDir == "" || !gitfiles.Within(outer.CommonDir, outer.GitDir) || !p.policy.allows(outer.CommonDir) {
		return outer, "", false
	}
	subfolder, _ = filepath.Rel(outer.Tree, p.Folder)
	subfolder = filepath.ToSlash(subfolder)
	return outer, subfolder, slices.ContainsFunc(outer.Index(), func(entry *index.Entry) bool { return strings.HasPrefix(entry.Name, subfolder+"/") })
}

// Git tells what commands can do with the workspace's repository, and which branch is checked out there, if any.
func (p *Plan) Git() (access sandboxv1.GitAccess, branch string) {
	writable, visible := p.spec.GetGitWrite(), false
	r, atTop := gitfiles.Open(p.Folder)
	switch {
	case p.spec.GetBranch() != nil:
		writable, visible = true, true
	case p.spec.GetUpload() != "":
	case atTop:
		common, _ := p.placeOf(r)
		visible = gitfiles.Within(p.Folder, r.GitDir) || common != ""
	default:
		r, _, visible = p.enclosing()
		writable = false
	}
	if !visible {
		return sandboxv1.GitAccess_GIT_ACCESS_NONE, ""
	}
	if branch = p.spec.GetBranch().GetName(); branch == "" {
		branch = strings.ToValidUTF8(r.Branch(), "\uFFFD")
	}
	if writable && !p.spec.GetReadOnly() {
		return sandboxv1.GitAccess_GIT_ACCESS_WRITABLE, branch
	}
	return sandboxv1.GitAccess_GIT_ACCESS_READ_ONLY, branch
}
