package docker

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/docker/docker/api/types/container"

	"github.com/longhaul/longhaul/services/sandboxd/internal/box"
	"github.com/longhaul/longhaul/services/sandboxd/internal/engine"
	"github.com/longhaul/longhaul/services/sandboxd/internal/proxy"
)

const (
	gateMemory    = 256 << 20
	gateProcesses = 64
)

// gate is the container that owns a sandbox's network, and holds it to a list of hosts. It implements box.Gate.
type gate struct {
	box      *own
	refusals *proxy.Refusals

	mu     sync.Mutex
	config proxy.Config
	squid  *squid
}

// squid is one run of the proxy.
type squid struct {
	stop context.CancelFunc
	// ended is closed when the process is gone. Only then may messages be read.
	ended    chan struct{}
	messages lastBytes
}

// startGate returns when the firewall stands. The proxy is still starting: see admit.
func startGate(ctx context.Context, e *engine.Engine, options options, as user) (*gate, error) {
	config := &container.Config{Image: engine.ProxyImage, User: "0:0", Labels: labels(options)}
	host := &container.HostConfig{
		CapDrop: []string{"ALL"},
		// To set the firewall, and to start Squid as its own user, which then has none of them.
		CapAdd:         []string{"NET_ADMIN", "SETUID", "SETGID"},
		SecurityOpt:    []string{"no-new-privileges"},
		ReadonlyRootfs: true,
		Tmpfs:          map[string]string{"/tmp": "size=4m,mode=1777"},
		Resources:      Limits{MemoryBytes: gateMemory, Processes: gateProcesses}.resources(),
	}
	joinNetwork(config, host, options.Plan)
	b, err := launch(ctx, e, containerName(options.Session)+"-proxy", config, host)
	if err != nil {
		return nil, err
	}
	b.Folder = "/"
	g := &gate{box: b, refusals: proxy.NewRefusals(), config: proxy.Config{
		Allowed: options.Plan.Hosts.Allowed, Published: slices.Collect(maps.Keys(options.Plan.Ports)), SandboxUser: as.uid, Open: options.OpenNetwork,
	}}
	if err := g.apply(ctx); err != nil {
		_ = g.Remove()
		return nil, err
	}
	return g, nil
}

// apply sets the firewall, and starts a proxy. If that ends unasked, so does the gate.
func (g *gate) apply(ctx context.Context) error {
	command, err := g.config.InstallCommand()
	if err == nil {
		err = g.run(ctx, command)
	}
	if err != nil {
		return g.box.engine.Explain("set the firewall for Spec.allow_hosts, which needs nftables in the engine's kernel", err)
	}
	wanted, stop := context.WithCancel(g.box.Life)
	s := &squid{stop: stop, ended: make(chan struct{})}
	program := box.Program{
		Command: box.Command{Argv: g.config.SquidArgv()},
		Feed:    func(io.Writer, func(box.Size)) { <-wanted.Done() }, Stdout: g.refusals, Stderr: &s.messages,
	}
	go func() {
		defer close(s.ended)
		// After an error, the process may still be there.
		if _, err := g.box.Attach(g.box.Life, program); err != nil || wanted.Err() == nil {
			g.box.End()
		}
	}()
	g.squid = s
	return nil
}

// admit returns when a sandbox can use the proxy. From then on, the sandbox ends if the gate does.
func (g *gate) admit(ctx context.Context, sandbox *box.Box) error {
	context.AfterFunc(g.box.Life, sandbox.End)
	return g.await(ctx)
}

// await returns when the proxy takes connections.
func (g *gate) await(ctx context.Context) error {
	err := g.run(ctx, proxy.AwaitCommand)
	if err == nil {
		return nil
	}
	g.box.End()
	<-g.squid.ended
	if said := bytes.TrimSpace(g.squid.messages); ctx.Err() == nil && len(said) > 0 {
		err = errors.New(string(said))
	}
	return g.box.engine.Explain("start the proxy for Spec.allow_hosts", err)
}

func (g *gate) run(ctx context.Context, command string) error {
	var output strings.Builder
	result, err := g.box.Exec(ctx, command, engineWithin, &output)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if err == nil && result.Code != 0 {
		err = fmt.Errorf("exit status %d: %.300s", result.Code, output.String())
	}
	return err
}

func (g *gate) Close() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	var err error
	if g.config.Open {
		g.config.Open = false
		// Squid would keep its tunnels if it only read its settings again.
		g.squid.stop()
		<-g.squid.ended
		// No caller's context: one that gives up must not leave this half done.
		if err = g.apply(context.Background()); err == nil {
			err = g.await(context.Background())
		}
	}
	if err != nil {
		g.box.End()
		return err
	}
	if g.box.Life.Err() != nil {
		return box.ErrLost
	}
	return nil
}

func (g *gate) Refused() <-chan string {
	return g.refusals.Entries
}

func (g *gate) Remove() error {
	return g.box.Remove()
}

// lastBytes keeps the end of what is written to it.
type lastBytes []byte

func (b *lastBytes) Write(data []byte) (int, error) {
	const most = 400
	*b = append(*b, data...)
	*b = (*b)[max(0, len(*b)-most):]
	return len(data), nil
}
