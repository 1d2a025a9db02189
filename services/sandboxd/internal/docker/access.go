package docker

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"strings"

	"github.com/longhaul/longhaul/services/sandboxd/internal/engine"
	"github.com/longhaul/longhaul/services/sandboxd/internal/fileowner"
	"github.com/longhaul/longhaul/services/sandboxd/internal/shell"
	"github.com/longhaul/longhaul/services/sandboxd/internal/spec"
)

// accessProbe asks the kernel, and changes nothing: it checks the right to write in a folder before
// the capability to make a device, which no sandbox has. Busybox's `test -w` goes by the mode alone.
const accessProbe = `export LC_ALL=C; true <` + spec.Workspace + `/. && echo readable && command -p mknod ` + spec.Workspace + `/.longhaul-probe c 1 3`

// checkAccess fails if the engine keeps the sandbox's user from a workspace that is open to its owner on the host.
func (b *own) checkAccess(ctx context.Context, s *shell.Shell, folder string) error {
	var output strings.Builder
	if _, err := s.Run(ctx, accessProbe, &output, b.Main); err != nil {
		return err
	}
	switch {
	case !strings.Contains(output.String(), "Permission denied"):
		return nil
	case !strings.HasPrefix(output.String(), "readable"):
		return b.denied(ctx, "read")
	case isWritableAsOwner(folder):
		return b.denied(ctx, "write to")
	}
	return nil
}

func isWritableAsOwner(folder string) bool {
	info, err := os.Stat(folder)
	if err != nil || info.Mode()&0o200 == 0 {
		return false
	}
	uid, _, err := fileowner.Of(folder)
	// Root's sandboxes run as the owner.
	return err == nil && (os.Getuid() == 0 || os.Getuid() == uid)
}

// isDeniedAtStart knows the failure of a runtime that could not even mount or enter the workspace.
func isDeniedAtStart(err error) bool {
	text := strings.ToLower(err.Error())
	return strings.Contains(text, spec.Workspace) && strings.Contains(text, "permission denied")
}

func (b *own) denied(ctx context.Context, verb string) error {
	// An engine that does not answer gets the general advice.
	info, _ := b.engine.Describe(ctx)
	return fmt.Errorf("its user cannot %s the workspace, as %s", verb, denialCause(info))
}

func denialCause(info engine.Info) string {
	switch {
	case runtime.GOOS == "linux" && strings.Contains(info.OperatingSystem, "Docker Desktop"):
		return "Docker Desktop for Linux shows your files as root's: use Docker Engine (`docker context use default`) or rootless Docker"
	case info.Has("userns"):
		return "the engine's userns-remap turns it into another user of the host: use an engine without that, such as rootless Docker"
	case info.IsRootless() && os.Getuid() == 0:
		return "a rootless engine has only its own user's rights: run as that user, not as root"
	case info.Has("selinux"):
		return "SELinux keeps containers from files that are not labelled for them: run `chcon -R -t container_file_t FOLDER` " +
			"on the workspace and on Longhaul's data folder, which `restorecon -R -F FOLDER` undoes"
	}
	return "the folder's owner, mode or file system keeps it out: work in a folder of your own on a local disk"
}
