// Command orchestrator runs Longhaul's orchestrator as a service of its own.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"net"
	"strings"

	"github.com/longhaul/longhaul/internal/llm"
	"github.com/longhaul/longhaul/internal/rpc"
	"github.com/longhaul/longhaul/services/orchestrator"
)

func main() {
	store := flag.String("store-addr", "127.0.0.1:7404", "the store")
	compactor := flag.String("compactor-addr", "127.0.0.1:7403", "the compactors: calls go in turn to every address that the name has")
	sandboxes := flag.String("sandbox-addr", "127.0.0.1:7402", "the sandbox services, with commas between them")
	baseURL := flag.String("base-url", "", "the model server that the keys in the environment are for")
	maxSessions := flag.Int("max-sessions", 1000, "how many sessions may be open at once")
	advertised := flag.String("advertise-addr", "", "where other orchestrators reach this one (default: where it listens, with this machine's name for 0.0.0.0)")
	takeOver := flag.Bool("take-over", true, "resume the turns of orchestrators that are gone, and leave this one's to others")
	var webhooks []string
	// It is checked later, since the flag package would quote a refused URL.
	flag.Func("allow-notify", "a `URL` that clients may have turns' ends posted to, or with a final slash all under it; repeat for more (default: $LONGHAUL_ALLOW_NOTIFY)", func(url string) error {
		webhooks = append(webhooks, url)
		return nil
	})
	rpc.Main("orchestrator", "127.0.0.1:7401", func(ctx context.Context, listener net.Listener) (err error) {
		if *maxSessions < 1 {
			return errors.New("--max-sessions must be at least 1")
		}
		access := rpc.AccessOf(listener)
		config := orchestrator.Config{Credentials: llm.CredentialsFromEnv(*baseURL), MaxSessions: *maxSessions, TakeOver: *takeOver}
		config.Address = cmp.Or(*advertised, rpc.AddressOf(listener))
		own, err := access.Dial(config.Address)
		if err != nil {
			return fmt.Errorf("--advertise-addr: %w", err)
		}
		_ = own.Close()
		if config.Webhooks, err = orchestrator.AllowWebhooks(webhooks); err != nil {
			return err
		}
		if config.Store, err = access.DialService("the store", *store); err != nil {
			return fmt.Errorf("--store-addr: %w", err)
		}
		if config.Compactor, err = access.DialService("the compactor", *compactor); err != nil {
			return fmt.Errorf("--compactor-addr: %w", err)
		}
		for address := range strings.SplitSeq(*sandboxes, ",") {
			address = strings.TrimSpace(address)
			conn, err := access.DialService("the sandbox service", address)
			if err != nil {
				return fmt.Errorf("--sandbox-addr: %w", err)
			}
			config.Sandboxes = append(config.Sandboxes, orchestrator.Sandbox{Address: address, Conn: conn})
		}
		return orchestrator.Serve(ctx, listener, config)
	})
}
