package engine

import "context"

// ProxyImage holds a sandbox to its list of hosts.
const ProxyImage = "longhaul-proxy:1"

// Ensure gets an image into the engine, unless it is there.
func (e *Engine) Ensure(ctx context.Context, name string, report Report) error {
	if present, err := e.Has(ctx, name); present || err != nil {
		return err
	}
	return e.Pull(ctx, name, report)
}
