package docker

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/filters"
	"github.com/docker/docker/api/types/volume"

	"github.com/longhaul/longhaul/services/sandboxd/internal/engine"
)

// abandonedAfter is longer than a live owner leaves a container unstarted.
const abandonedAfter = engineWithin + 3*time.Minute

// processSpace names the set of processes among which this one's ID means something.
var processSpace = sync.OnceValue(func() string {
	host, _ := os.Hostname()
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	namespace, _ := os.Readlink("/proc/self/ns/pid")
	return fmt.Sprintf("%.8x", sha256.Sum256([]byte(host+string(boot)+namespace)))
})

func owner(pid int) string { return processSpace() + ":" + strconv.Itoa(pid) }

// reap removes the containers whose owners were killed between making and starting them.
func reap(ctx context.Context, e *engine.Engine) error {
	all, err := e.ContainerList(ctx, container.ListOptions{All: true, Filters: filters.NewArgs(filters.Arg("label", ownerLabel))})
	for _, c := range all {
		if isStray(c, time.Now()) {
			err = errors.Join(err, remove(ctx, e, c.ID))
		}
	}
	return err
}

// reapHomes removes the HOME volumes of uploaded workspaces that have been deleted.
func reapHomes(ctx context.Context, e *engine.Engine, uploads string) error {
	all, err := e.VolumeList(ctx, volume.ListOptions{Filters: filters.NewArgs(filters.Arg("label", workspaceLabel))})
	for _, v := range all.Volumes {
		if folder := v.Labels[workspaceLabel]; filepath.Dir(folder) == uploads {
			if _, missing := os.Lstat(folder); errors.Is(missing, fs.ErrNotExist) {
				err = errors.Join(err, e.VolumeRemove(ctx, v.Name, false))
			}
		}
	}
	return err
}

func isStray(c container.Summary, now time.Time) bool {
	if text, here := strings.CutPrefix(c.Labels[ownerLabel], processSpace()+":"); here {
		if pid, err := strconv.Atoi(text); err == nil && isDead(pid) {
			return true
		}
	}
	unused := c.State == container.StateCreated || c.State == container.StateExited || c.State == container.StateDead
	return unused && now.Sub(time.Unix(c.Created, 0)) > abandonedAfter
}

func isDead(pid int) bool {
	process, err := os.FindProcess(pid)
	if err != nil {
		// Only Windows gets here.
		return !errors.Is(err, os.ErrPermission)
	}
	defer func() { _ = process.Release() }()
	return errors.Is(process.Signal(syscall.Signal(0)), os.ErrProcessDone)
}
