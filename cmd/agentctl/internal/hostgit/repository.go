// Package hostgit runs git in the user's own repository. It never lets git run a hook or a file monitor.
package hostgit

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/longhaul/longhaul/cmd/agentctl/internal/notty"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
)

// Heads begins the full name of a branch.
const Heads = "refs/heads/"

var (
	fixedSettings = []string{
		"-c", "core.hooksPath=" + os.DevNull, "-c", "core.fsmonitor=", "-c", "core.quotePath=false", "-c", "submodule.recurse=false",
		"-c", "gc.auto=0", "-c", "maintenance.auto=false", "-c", "core.filesRefLockTimeout=5000",
	}
	// A git hook that starts agentctl sets these, and they would name one repository for every folder.
	locationVariables = []string{"GIT_DIR", "GIT_COMMON_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY"}

	identPattern = regexp.MustCompile(`^(.*) <(.*)> `)
	hashPattern  = regexp.MustCompile(`^([0-9a-f]{40}|[0-9a-f]{64})$`)
)

// Repository is a working tree. Its paths are absolute, and without symbolic links.
type Repository struct {
	Top string
	// CommonDir is the git folder that all worktrees of the repository share.
	CommonDir string
}

// Open finds the repository that a folder lies in.
func Open(ctx context.Context, folder string) (*Repository, error) {
	lines, err := (&Repository{Top: folder}).git(ctx, "rev-parse", "--show-toplevel", "--git-common-dir")
	if err != nil {
		return nil, err
	}
	top, common, _ := strings.Cut(lines, "\n")
	r := &Repository{}
	if r.Top, err = filepath.EvalSymlinks(top); err == nil {
		r.CommonDir, err = filepath.EvalSymlinks(absolute(folder, common))
	}
	return r, err
}

// Create makes a repository of a folder, with its files in one commit on the branch main.
func Create(ctx context.Context, folder, subject string) error {
	r := &Repository{Top: folder}
	for _, args := range [][]string{
		{"init", "-q", "--template="}, {"symbolic-ref", "HEAD", Heads + "main"}, {"add", "--force", "."},
		{"-c", "user.name=Longhaul", "-c", "user.email=longhaul@localhost", "commit", "-q", "--no-gpg-sign", "-m", subject},
	} {
		if _, err := r.git(ctx, args...); err != nil {
			return err
		}
	}
	return nil
}

func absolute(folder, name string) string {
	if filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(folder, name)
}

// User is whom a commit in the folder would be by. It is nil if git has not been told.
func User(ctx context.Context, folder string) *sandboxv1.GitUser {
	ident, _ := (&Repository{Top: folder}).git(ctx, "-c", "user.useConfigOnly=true", "var", "GIT_AUTHOR_IDENT")
	parts := identPattern.FindStringSubmatch(strings.ToValidUTF8(ident, "\uFFFD"))
	if parts == nil {
		return nil
	}
	return &sandboxv1.GitUser{Name: parts[1], Email: parts[2]}
}

// Commit gives the hash of the commit that a name stands for. It is empty if the repository has none.
func (r *Repository) Commit(ctx context.Context, name string) string {
	hash, _ := r.git(ctx, "rev-parse", "-q", "--verify", "--end-of-options", name+"^{commit}")
	return hash
}

// Known returns those of the hashes that are commits of the repository.
func (r *Repository) Known(ctx context.Context, hashes ...string) []string {
	return slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(hashes))), func(hash string) bool {
		return !hashPattern.MatchString(hash) || r.Commit(ctx, hash) != hash
	})
}

// Contains reports whether a commit is the ancestor, or descends from it.
func (r *Repository) Contains(ctx context.Context, commit, ancestor string) bool {
	_, err := r.git(ctx, "merge-base", "--is-ancestor", "--end-of-options", ancestor, commit)
	return err == nil
}

// Branch is the name of the branch that is checked out, or empty.
func (r *Repository) Branch(ctx context.Context) string {
	ref, _ := r.git(ctx, "symbolic-ref", "-q", "HEAD")
	return strings.TrimPrefix(ref, Heads)
}

// settings lists the config that matches a pattern, by key. The last value of a key counts.
func (r *Repository) settings(ctx context.Context, pattern string) map[string]string {
	listing, _ := r.git(ctx, "config", "-z", "--get-regexp", pattern)
	values := map[string]string{}
	for _, entry := range splitNul(listing) {
		key, value, _ := strings.Cut(entry, "\n")
		values[key] = value
	}
	return values
}

func (r *Repository) command(ctx context.Context, args ...string) *exec.Cmd {
	command := exec.CommandContext(ctx, "git", slices.Concat(fixedSettings, args)...)
	command.Dir = r.Top
	command.Env = append(slices.DeleteFunc(os.Environ(), func(pair string) bool {
		name, _, _ := strings.Cut(pair, "=")
		return slices.Contains(locationVariables, name)
	}), "GIT_OPTIONAL_LOCKS=0", "GIT_NO_REPLACE_OBJECTS=1", "GIT_TERMINAL_PROMPT=0")
	// Ctrl-C, or a kill of agentctl's process group, must not stop git halfway through a ref or a fast-forward.
	command.SysProcAttr = notty.Attributes()
	// An interrupted git removes its locks; a killed one leaves them.
	command.Cancel = func() error { return command.Process.Signal(os.Interrupt) }
	return command
}

// git returns what a command printed, without the last line end.
func (r *Repository) git(ctx context.Context, args ...string) (string, error) {
	return output(r.command(ctx, args...))
}

func output(command *exec.Cmd) (string, error) {
	var printed strings.Builder
	if err := run(command, &printed); err != nil {
		return "", err
	}
	return strings.TrimSuffix(printed.String(), "\n"), nil
}

func run(command *exec.Cmd, stdout io.Writer) error {
	var complaints bytes.Buffer
	command.Stdout, command.Stderr = stdout, &complaints
	err := command.Run()
	if _, exited := errors.AsType[*exec.ExitError](err); exited {
		return fmt.Errorf("git: %.600s", cmp.Or(strings.Join(strings.Fields(complaints.String()), " "), err.Error()))
	}
	return err
}

func splitNul(listing string) []string {
	return strings.FieldsFunc(listing, func(r rune) bool { return r == 0 })
}

// firstFew names up to five paths.
func firstFew(paths []string) string {
	const most = 5
	text := strings.Trim(fmt.Sprintf("%q", paths[:min(len(paths), most)]), "[]")
	if len(paths) > most {
		text += fmt.Sprintf(" and %d more", len(paths)-most)
	}
	return text
}
