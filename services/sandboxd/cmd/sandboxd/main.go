// Command sandboxd runs Longhaul's sandbox service on its own.
package main

import (
	"context"
	"flag"
	"fmt"
	"log/slog"
	"net"
	"path/filepath"
	"slices"
	"time"

	"github.com/adrg/xdg"
	"github.com/docker/go-units"
	"k8s.io/klog/v2"

	"github.com/longhaul/longhaul/internal/rpc"
	"github.com/longhaul/longhaul/services/sandboxd"
	"github.com/longhaul/longhaul/services/sandboxd/internal/pods"
)

var (
	onlyForDocker = []string{"root", "container", "max-processes"}
	onlyForPods   = []string{"namespace", "volume-claim", "cpus", "disk", "default-image", "schedule-timeout"}
)

func main() {
	config := sandboxd.Config{ReapAtOnce: true}
	flag.StringVar(&config.DataDir, "data-dir", filepath.Join(xdg.DataHome, "longhaul-sandboxd"),
		"the `folder` for uploads and snapshots; the engine must see it at the same path, and with --kubernetes it is where the volume claim is mounted")
	listFlag(&config.Roots, "root", "a `folder` under which callers may mount; repeat for more (default: only uploads)")
	listFlag(&config.Networks, "network", "the `name` of a Docker network that sandboxes may join; repeat for more, the default one first (default none). "+
		"Pods have none or bridge, and none holds only where the cluster enforces network policies")
	listFlag(&config.Containers, "container", "a `pattern` like shop-app-* for the names of running containers that callers may work in; repeat for more (default none)")
	flag.IntVar(&config.MaxSandboxes, "max-sandboxes", 0, "how many sandboxes may run at once (default 64)")
	flag.DurationVar(&config.IdleTimeout, "idle-timeout", 30*time.Minute, "end a sandbox that has had no call for this long; 0 for never")
	sizeFlag(&config.MemoryBytes, "memory", "each sandbox's memory, as a `size` like 512m (default 8g)")
	flag.Int64Var(&config.MaxProcesses, "max-processes", 0, "each sandbox's processes and threads (default 4096)")

	var cluster pods.Config
	kubernetes := flag.Bool("kubernetes", false, "run each sandbox as a pod, in the cluster of $KUBECONFIG or in the one that sandboxd runs in")
	flag.StringVar(&cluster.Namespace, "namespace", "", "the `name` of the pods' namespace (default: the kubeconfig's, or sandboxd's own)")
	flag.StringVar(&cluster.VolumeClaim, "volume-claim", "", "the `name` of the claim in that namespace that holds the workspaces (default workspaces)")
	flag.Float64Var(&cluster.CPUs, "cpus", 0, "each pod's `number` of CPUs (default 2)")
	sizeFlag(&cluster.DiskBytes, "disk", "the `size` of each pod's workspace with its HOME, and again of its other files (default 10g)")
	flag.StringVar(&cluster.DefaultImage, "default-image", "", "the pods' `image` for a workspace that chooses none")
	flag.DurationVar(&cluster.ScheduleTimeout, "schedule-timeout", 0, "how long a pod may wait for room; allow minutes for an autoscaler (default 15s)")

	rpc.Main("sandboxd", "127.0.0.1:7402", func(ctx context.Context, listener net.Listener) error {
		if !*kubernetes {
			if err := refuseFlags(onlyForPods, "--%s needs --kubernetes"); err != nil {
				return err
			}
			return sandboxd.Serve(ctx, listener, config)
		}
		if err := refuseFlags(onlyForDocker, "--%s is for Docker, and cannot go with --kubernetes"); err != nil {
			return err
		}
		klog.SetSlogLogger(slog.Default())
		cluster.DataDir, cluster.Networks, cluster.MemoryBytes = config.DataDir, config.Networks, config.MemoryBytes
		cluster.MaxSandboxes, cluster.IdleTimeout = config.MaxSandboxes, config.IdleTimeout
		return pods.Serve(ctx, listener, cluster)
	})
}

func listFlag(list *[]string, name, usage string) {
	flag.Func(name, usage, func(value string) error {
		*list = append(*list, value)
		return nil
	})
}

func sizeFlag(bytes *int64, name, usage string) {
	flag.Func(name, usage, func(text string) (err error) {
		*bytes, err = units.RAMInBytes(text)
		return err
	})
}

// refuseFlags names the first of these flags that was given.
func refuseFlags(names []string, format string) (err error) {
	flag.Visit(func(given *flag.Flag) {
		if err == nil && slices.Contains(names, given.Name) {
			err = fmt.Errorf(format, given.Name)
		}
	})
	return err
}
