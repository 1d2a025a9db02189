package docker

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"
	"github.com/docker/docker/api/types/volume"

	"github.com/longhaul/longhaul/services/sandboxd/internal/engine"
)

// prepareMounts has a container's mounts mean on Podman what they mean on Docker.
func prepareMounts(ctx context.Context, e *engine.Engine, host *container.HostConfig) error {
	for _, m := range host.Mounts {
		// Podman would make the volume without its labels, by which it is cleaned up.
		if m.VolumeOptions != nil {
			if _, err := e.VolumeCreate(ctx, volume.CreateOptions{Name: m.Source, Labels: m.VolumeOptions.Labels}); err != nil {
				return err
			}
		}
	}
	if !slices.ContainsFunc(host.Mounts, misleadsPodman) {
		return nil
	}
	if info, err := e.Describe(ctx); err != nil || !info.IsPodman() {
		return err
	}
	for _, m := range host.Mounts {
		mode := "rw"
		if m.ReadOnly {
			mode = "ro"
		}
		switch {
		case !misleadsPodman(m):
		case strings.Contains(m.Source+m.Target, ":"):
			return fmt.Errorf("the path %q has a colon, which Podman cannot take there: rename it", m.Target)
		case m.Type == mount.TypeTmpfs:
			if host.Tmpfs == nil {
				host.Tmpfs = map[string]string{}
			}
			host.Tmpfs[m.Target] = mode + ",notmpcopyup"
		default:
			host.Binds = append(host.Binds, m.Source+":"+m.Target+":"+mode)
		}
	}
	host.Mounts = slices.DeleteFunc(host.Mounts, misleadsPodman)
	return nil
}

// misleadsPodman knows two mounts: Podman fills a tmpfs with the files that it should hide,
// and takes what follows a comma in a path for an option.
func misleadsPodman(m mount.Mount) bool {
	return m.Type == mount.TypeTmpfs || strings.Contains(m.Source+m.Target, ",")
}
