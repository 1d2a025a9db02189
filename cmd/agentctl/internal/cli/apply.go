package cli

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"github.com/longhaul/longhaul/cmd/agentctl/internal/config"
	"github.com/longhaul/longhaul/cmd/agentctl/internal/plain"
	"github.com/longhaul/longhaul/internal/undo"
	"github.com/longhaul/longhaul/internal/workspace"
)

// privatePaths are the user's own settings, which nothing from the model may read or write.
func (a *app) privatePaths() []string {
	paths := []string{config.Home()}
	// The config file may be a link into a repository of dotfiles.
	for _, name := range []string{config.File(), a.settings.TokenFile, a.settings.TLSKey, a.settings.DataDir} {
		if _, err := os.Stat(name); err == nil && filepath.IsAbs(name) {
			paths = append(paths, name)
		}
	}
	return paths
}

// histories are those in the client's data folder, which an embedded sandboxd shares.
func (a *app) histories() undo.Histories {
	return undo.Histories{DataDir: a.settings.DataDir, Open: func(at undo.Location) (*workspace.Workspace, error) {
		return workspace.Open(at.Folder, a.settings.DataDir)
	}}
}

// applyProposal applies an analysis's diff as the first turn of its session, so that it can be undone.
func (a *app) applyProposal(ctx context.Context, session, folder, diff string) error {
	const turn = 1
	files, err := workspace.Open(folder, a.settings.DataDir)
	if err != nil {
		return err
	}
	defer files.Close()
	files.Protected = a.privatePaths()
	histories := a.histories()
	unsaved := histories.Attach(ctx, session, undo.Location{Folder: files.Folder()})
	if unsaved == nil {
		a.stderr.say("saving a snapshot of the workspace")
		_, unsaved = histories.Begin(ctx, session, turn, &workspace.Progress{})
	}
	if ctx.Err() != nil {
		return ctx.Err()
	} else if unsaved != nil {
		a.notify([]string{"the workspace could not be saved, so this cannot be undone: " + unsaved.Error()})
	}
	changed, err := files.ApplyPatch(ctx, diff)
	for _, path := range changed {
		a.stderr.say("changed " + plain.Line(path))
	}
	notices, unsaved := histories.End(context.WithoutCancel(ctx), session, turn, len(changed) == 0 && err != nil)
	a.notify(notices)
	return errors.Join(err, unsaved)
}

// forgetApplied frees the snapshots of applied diffs, which a sandboxd elsewhere knows nothing of.
func (a *app) forgetApplied(ctx context.Context, deleted ...string) {
	var err error
	for _, session := range deleted {
		err = errors.Join(err, a.histories().Forget(ctx, session))
	}
	if err = errors.Join(err, a.histories().Collect(ctx)); err != nil {
		a.notify([]string{"some snapshots in the data folder are left: " + err.Error()})
	}
}
