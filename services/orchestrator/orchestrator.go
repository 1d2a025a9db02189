// Package orchestrator is the service that runs sessions and tells of them.
package orchestrator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"time"

	"google.golang.org/grpc"

	"github.com/longhaul/longhaul/internal/llm"
	"github.com/longhaul/longhaul/internal/rpc"
	analysisv1 "github.com/longhaul/longhaul/proto/longhaul/analysis/v1"
	compactorv1 "github.com/longhaul/longhaul/proto/longhaul/compactor/v1"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	storev1 "github.com/longhaul/longhaul/proto/longhaul/store/v1"
	"github.com/longhaul/longhaul/services/orchestrator/internal/agent"
	"github.com/longhaul/longhaul/services/orchestrator/internal/notify"
	"github.com/longhaul/longhaul/services/orchestrator/internal/outcome"
	"github.com/longhaul/longhaul/services/orchestrator/internal/sandbox"
	"github.com/longhaul/longhaul/services/orchestrator/internal/server"
)

// Config sets up an orchestrator. The connections stay the caller's to close.
type Config struct {
	Store, Compactor grpc.ClientConnInterface
	// Sandboxes has at least one service. A session stays on the one that it began on.
	Sandboxes []Sandbox
	// Credentials are the providers' keys, and where they may be sent.
	Credentials llm.Credentials
	// Webhooks are where Options.notify_url may lead. The zero value allows nothing.
	Webhooks Webhooks
	// Address is where other orchestrators reach this one, with the listener's access, to pass on the
	// streams of clients that attach. If it is empty, they do not, and it does not call them.
	Address string
	// TakeOver has it resume the turns that other such orchestrators have left, and leave its own to them.
	TakeOver bool
	// MaxSessions is how many sessions may be open at once. It is 1,000 when zero.
	MaxSessions int
	// RetryPatience is how long a provider or the compactor may keep failing. It is 30 minutes when zero.
	RetryPatience time.Duration
	// SummaryPatience is how long a silent summary may at first hold up a step. It is 4 minutes when zero.
	SummaryPatience time.Duration
}

// Webhooks is a set of URLs that the orchestrator may post to.
type Webhooks = notify.Allowed

// AllowWebhooks allows the URLs of an --allow-notify flag, or without any those in LONGHAUL_ALLOW_NOTIFY,
// which has commas or spaces between them. One whose path ends with a slash allows what lies under it.
func AllowWebhooks(urls []string) (Webhooks, error) {
	source := "--allow-notify"
	if len(urls) == 0 {
		source = "LONGHAUL_ALLOW_NOTIFY"
		urls = strings.Fields(strings.ReplaceAll(os.Getenv(source), ",", " "))
	}
	allowed, err := notify.Allow(urls)
	if err != nil {
		return allowed, fmt.Errorf("%s: %w", source, err)
	}
	return allowed, nil
}

// Sandbox is a sandbox service. Sessions record its address, which is empty for one in this process.
type Sandbox struct {
	Address string
	Conn    grpc.ClientConnInterface
}

// Serve runs the orchestrator until ctx ends. It then interrupts the running turns, or with
// TakeOver leaves them to others, and returns when their logs are whole and their sandboxes gone.
func Serve(ctx context.Context, listener net.Listener, config Config) error {
	if config.Store == nil || config.Compactor == nil || len(config.Sandboxes) == 0 {
		return errors.New("the orchestrator needs a store, a compactor and a sandbox service")
	}
	services := agent.Services{
		Store:           storev1.NewStoreServiceClient(config.Store),
		Compactor:       compactorv1.NewCompactorServiceClient(config.Compactor),
		Credentials:     config.Credentials,
		Webhooks:        config.Webhooks,
		Address:         config.Address,
		TakesOver:       config.TakeOver,
		RetryPatience:   cmp.Or(config.RetryPatience, 30*time.Minute),
		SummaryPatience: cmp.Or(config.SummaryPatience, 4*time.Minute),
	}
	for _, host := range config.Sandboxes {
		services.Hosts = append(services.Hosts, sandbox.Host(host))
	}
	serving, cancel := context.WithCancelCause(context.WithoutCancel(ctx))
	stop := func() { cancel(outcome.ErrStopped) }
	defer context.AfterFunc(ctx, stop)()
	service := server.New(serving, services, rpc.AccessOf(listener), cmp.Or(config.MaxSessions, 1000))
	defer service.Wait()
	defer stop()
	return rpc.Serve(ctx, listener, func(registrar grpc.ServiceRegistrar) {
		orchestratorv1.RegisterOrchestratorServiceServer(registrar, service)
		orchestratorv1.RegisterBranchServiceServer(registrar, server.Branches{Server: service})
		orchestratorv1.RegisterShellServiceServer(registrar, server.Shells{Server: service})
		analysisv1.RegisterAnalysisServiceServer(registrar, server.Analyzer{Server: service})
	})
}
