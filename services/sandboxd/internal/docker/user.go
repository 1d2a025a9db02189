package docker

import (
	"context"
	"os"
	"runtime"

	"github.com/longhaul/longhaul/services/sandboxd/internal/engine"
	"github.com/longhaul/longhaul/services/sandboxd/internal/fileowner"
)

type user struct{ uid, gid int }

// callingUser is the container's user whose files belong to this process's user on the host.
func callingUser(ctx context.Context, e *engine.Engine, workspace string) (user, error) {
	if runtime.GOOS == "windows" {
		return user{1000, 1000}, nil
	}
	if os.Getuid() == 0 {
		// Without capabilities, root could not write to another user's folder.
		uid, gid, err := fileowner.Of(workspace)
		return user{uid, gid}, err
	}
	if runtime.GOOS == "linux" {
		info, err := e.Describe(ctx)
		if err != nil {
			return user{}, e.Explain("ask the engine about itself", err)
		}
		if info.IsRootless() {
			return user{}, nil
		}
	}
	return user{os.Getuid(), os.Getgid()}, nil
}
