// Command sandboxd runs Longhaul's sandbox service on its own.
package main

import (
	"context"
	"flag"
	"net"
	"path/filepath"
	"time"

	"github.com/adrg/xdg"
	"github.com/docker/go-units"

	"github.com/longhaul/longhaul/internal/rpc"
	"github.com/longhaul/longhaul/services/sandboxd"
)

func main() {
	config := sandboxd.Config{ReapAtOnce: true}
	flag.StringVar(&config.DataDir, "data-dir", filepath.Join(xdg.DataHome, "longhaul-sandboxd"),
		"the `folder` for uploads and snapshots; the engine must see it at the same path")
	flag.Func("root", "a `folder` under which callers may mount; repeat for more (default: only uploads)", func(folder string) error {
		config.Roots = append(config.Roots, folder)
		return nil
	})
	flag.Func("network", "the `name` of a Docker network that sandboxes may join; repeat for more, the default one first (default none)", func(name string) error {
		config.Networks = append(config.Networks, name)
		return nil
	})
	flag.Func("container", "a `pattern` like shop-app-* for the names of running containers that callers may work in; repeat for more (default none)", func(pattern string) error {
		config.Containers = append(config.Containers, pattern)
		return nil
	})
	flag.IntVar(&config.MaxSandboxes, "max-sandboxes", 0, "how many sandboxes may run at once (default 64)")
	flag.DurationVar(&config.IdleTimeout, "idle-timeout", 30*time.Minute, "end a sandbox that has had no call for this long; 0 for never")
	flag.Func("memory", "each sandbox's memory, as a `size` like 512m (default 8g)", func(text string) (err error) {
		config.MemoryBytes, err = units.RAMInBytes(text)
		return err
	})
	flag.Int64Var(&config.MaxProcesses, "max-processes", 0, "each sandbox's processes and threads (default 4096)")
	rpc.Main("sandboxd", "127.0.0.1:7402", func(ctx context.Context, listener net.Listener) error {
		return sandboxd.Serve(ctx, listener, config)
	})
}
