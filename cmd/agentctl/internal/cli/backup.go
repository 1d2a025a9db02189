package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/longhaul/longhaul/internal/rpc"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
)

func (a *app) backupCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "backup FILE",
		Short:   "Copy the database, even while sessions run",
		Long:    "Write a consistent copy of the database to a new file. To use the copy, put it\nin an empty folder as agent.db, and name that folder with --data-dir.",
		Example: "  agentctl backup sessions-$(date +%F).db",
		Args:    arguments(1, 1),
		RunE:    a.connected(a.backup),
	}
}

func (a *app) backup(ctx context.Context, client orchestrator, args []string) error {
	path := args[0]
	if _, err := os.Lstat(path); err == nil {
		return usagef("%s exists; name a new file", path)
	}
	// The copy gets its name only once it is whole.
	partial, err := os.CreateTemp(filepath.Dir(path), ".backup-*")
	if err != nil {
		return usagef("cannot write %s: %v", path, errors.Unwrap(err))
	}
	defer os.Remove(partial.Name())
	defer partial.Close()

	chunks, err := client.Backup(ctx, &orchestratorv1.BackupRequest{})
	if err != nil {
		return err
	}
	for next, err := range rpc.Each(chunks) {
		if err != nil {
			return err
		}
		if _, err := partial.Write(next.GetChunk()); err != nil {
			return fmt.Errorf("cannot write %s: %w", path, errors.Unwrap(err))
		}
	}
	if err := errors.Join(partial.Sync(), partial.Close()); err != nil {
		return err
	}
	if err := os.Rename(partial.Name(), path); err != nil {
		return err
	}
	a.stderr.say("Wrote " + path)
	return nil
}
