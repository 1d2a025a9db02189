// Package stack runs the four services in one process, over real gRPC on in-memory listeners.
package stack

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/longhaul/longhaul/internal/llm"
	"github.com/longhaul/longhaul/internal/rpc"
	"github.com/longhaul/longhaul/services/compactor"
	"github.com/longhaul/longhaul/services/orchestrator"
	"github.com/longhaul/longhaul/services/sandboxd"
	"github.com/longhaul/longhaul/services/store"
)

// Config sets up a stack.
type Config struct {
	// DataDir holds the database and the workspaces' checkpoints.
	DataDir     string
	Credentials llm.Credentials
	// Each address that is set swaps that service for an outside one, which is dialled with Access.
	SandboxAddr, CompactorAddr, StoreAddr string
	Access                                rpc.Access
	// Listener, if set, is where the orchestrator serves. The stack then has no Conn.
	Listener net.Listener
	// Callers on TCP do not own this machine. They may name only folders under Roots, and these Networks.
	Roots, Networks []string
	// These are as in the orchestrator's Config.
	RetryPatience, SummaryPatience time.Duration
	Webhooks                       orchestrator.Webhooks
}

// AllowWebhooks sets Webhooks as orchestrator.AllowWebhooks does.
func (c *Config) AllowWebhooks(urls []string) (err error) {
	c.Webhooks, err = orchestrator.AllowWebhooks(urls)
	return err
}

// Stack is the running services.
type Stack struct {
	// Conn reaches the orchestrator.
	Conn *grpc.ClientConn
	// closers run last to first, so that the orchestrator has the others until it has stopped.
	closers []func() error
}

type serve func(context.Context, net.Listener) error

// Start does not wait for the services: a call does that, and is told if one could not start.
func Start(config Config) (*Stack, error) {
	s := &Stack{}
	storeConn, storeErr := s.reach(config.Access, "the store", "--store-addr", config.StoreAddr, func(ctx context.Context, listener net.Listener) error {
		return store.Serve(ctx, listener, store.Config{DataDir: config.DataDir})
	})
	compactorConn, compactorErr := s.reach(config.Access, "the compactor", "--compactor-addr", config.CompactorAddr, func(ctx context.Context, listener net.Listener) error {
		return compactor.Serve(ctx, listener, compactor.Config{Credentials: config.Credentials})
	})
	sandboxConn, sandboxErr := s.reach(config.Access, "the sandbox service", "--sandbox-addr", config.SandboxAddr, func(ctx context.Context, listener net.Listener) error {
		if config.Listener != nil && config.Listener.Addr().Network() == "tcp" {
			return sandboxd.Serve(ctx, listener, sandboxd.Config{DataDir: config.DataDir, Roots: config.Roots, Networks: config.Networks, IdleTimeout: 30 * time.Minute})
		}
		return sandboxd.Serve(ctx, listener, sandboxd.Config{DataDir: config.DataDir, AnyFolder: true})
	})
	orchestrate := func(ctx context.Context, listener net.Listener) error {
		return orchestrator.Serve(ctx, listener, orchestrator.Config{
			Store: storeConn, Compactor: compactorConn, Sandboxes: []orchestrator.Sandbox{{Address: config.SandboxAddr, Conn: sandboxConn}},
			Credentials: config.Credentials, Webhooks: config.Webhooks, RetryPatience: config.RetryPatience, SummaryPatience: config.SummaryPatience,
		})
	}
	err := cmp.Or(storeErr, compactorErr, sandboxErr)
	if err == nil && config.Listener != nil {
		s.run(config.Listener, orchestrate)
	} else if err == nil {
		s.Conn, err = s.embed(orchestrate)
	}
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func (s *Stack) reach(access rpc.Access, name, flag, address string, service serve) (*grpc.ClientConn, error) {
	if address == "" {
		return s.embed(service)
	}
	conn, err := access.DialService(name+" of "+flag, address)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", flag, err)
	}
	s.closers = append(s.closers, conn.Close)
	return conn, nil
}

func (s *Stack) embed(service serve) (*grpc.ClientConn, error) {
	listener, conn, err := rpc.InMemory()
	if err != nil {
		return nil, err
	}
	s.run(listener, service)
	s.closers = append(s.closers, conn.Close)
	return conn, nil
}

func (s *Stack) run(listener net.Listener, service serve) {
	ctx, stop := context.WithCancel(context.Background())
	ended := make(chan error, 1)
	go func() {
		err := service(ctx, listener)
		if err != nil && ctx.Err() == nil {
			refuse(ctx, listener, err)
			err = nil
		}
		ended <- err
	}()
	s.closers = append(s.closers, func() error {
		stop()
		return <-ended
	})
}

// refuse stands in for a service that could not start, and gives every caller the reason.
func refuse(ctx context.Context, listener net.Listener, reason error) {
	server := grpc.NewServer(grpc.UnknownServiceHandler(func(_ any, _ grpc.ServerStream) error {
		return status.Error(codes.FailedPrecondition, rpc.Message(reason))
	}))
	defer context.AfterFunc(ctx, server.Stop)()
	_ = server.Serve(listener)
}

// Close interrupts what runs, and returns when the logs are whole and the containers gone.
func (s *Stack) Close() (err error) {
	for _, closer := range slices.Backward(s.closers) {
		err = errors.Join(err, closer())
	}
	s.closers = nil
	return err
}
