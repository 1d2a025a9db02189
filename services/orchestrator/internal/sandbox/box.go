// Package sandbox holds on to a session's container, and makes another when it is lost.
package sandbox

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/longhaul/longhaul/internal/retry"
	"github.com/longhaul/longhaul/internal/rpc"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	"github.com/longhaul/longhaul/services/orchestrator/internal/events"
)

const stopWithin = 15 * time.Second

// WhileRestarting repeats a call for as long as sandboxd or its engine may take to come back.
var WhileRestarting = retry.Policy{
	First: 250 * time.Millisecond, Patience: 30 * time.Second,
	Retryable: func(err error) bool { return status.Code(err) == codes.Unavailable },
}

// StartError is a sandbox that could not be made. No tool can run without one.
type StartError struct{ Cause error }

func (e *StartError) Error() string { return "the sandbox did not start: " + rpc.Message(e.Cause) }

// Box is one session's sandbox. It is safe for concurrent use.
type Box struct {
	Client sandboxv1.SandboxServiceClient
	// OnRefused, if it is set before the first use, is given each StartResponse.refused_host, on another goroutine.
	OnRefused func(host string)
	// Fence, if it is set before the first use, is StartRequest.fence.
	Fence int64

	sessionID string
	spec      *sandboxv1.Spec
	// protected is StartRequest.protected_copy.
	protected bool
	// prepared is nil until a box that was given none has started.
	prepared atomic.Pointer[sandboxv1.PrepareResponse]

	mu      sync.Mutex
	current *container
	// used is the container that was last handed out.
	used     string
	replaced bool
	refused  []string
	// notCounted is what the latest protected copy lacked.
	notCounted *sandboxv1.ProtectedChanges
}

type container struct {
	// id and err are set before ready is closed.
	id    string
	err   error
	ready chan struct{}
	// open is StartRequest.open_network.
	open bool
	// alive ends when the container does.
	alive context.Context
	end   context.CancelFunc
}

// New makes no container yet. It takes what Prepare gave; if that is nil, the box prepares for itself.
func New(client sandboxv1.SandboxServiceClient, sessionID string, spec *sandboxv1.Spec, prepared *sandboxv1.PrepareResponse) *Box {
	b := &Box{Client: client, sessionID: sessionID, spec: spec}
	b.prepared.Store(prepared)
	return b
}

// Prepare gets the image for a spec, and sends events about its progress.
func Prepare(ctx context.Context, client sandboxv1.SandboxServiceClient, spec *sandboxv1.Spec, send func(*events.Event)) (last *sandboxv1.PrepareResponse, err error) {
	kept := spec.GetDevcontainerSettings()
	if kept != nil {
		spec = proto.CloneOf(spec)
		spec.Devcontainer = new(false)
	}
	stream, err := client.Prepare(ctx, &sandboxv1.PrepareRequest{Spec: spec})
	if err != nil {
		return nil, err
	}
	for last, err = range rpc.Each(stream) {
		if progress := last.GetProgress(); progress != nil {
			send(&events.Event{Event: &orchestratorv1.SessionResponse_Progress{Progress: progress}})
		}
	}
	if err == nil && needsNewService(spec) && !last.GetHeedsEnvironment() {
		return nil, status.Error(codes.FailedPrecondition, "the sandbox service is too old for Spec.allow_hosts, Spec.add_hosts, Spec.container and Spec.devcontainer; upgrade it")
	}
	if kept != nil && last != nil {
		last.Env, last.Setup = kept.GetEnv(), kept.GetSetup()
	}
	return last, err
}

// Warm starts the container in the background, unless it is running.
func (b *Box) Warm() {
	b.container()
}

func (b *Box) container() *container {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.current == nil || b.current.alive.Err() != nil {
		b.replace(false)
	}
	return b.current
}

// replace starts a container in the place of one that is gone, if any. The caller holds mu.
func (b *Box) replace(openNetwork bool) {
	started := &container{ready: make(chan struct{}), open: openNetwork}
	started.alive, started.end = context.WithCancel(context.Background())
	go b.hold(started, b.current != nil && b.used != "")
	b.current = started
}

// hold keeps open the stream that the container lives by.
func (b *Box) hold(c *container, again bool) {
	defer c.end()
	policy := WhileRestarting
	if again {
		// An engine that is missing from the first is a mistake; one that was there is restarting.
		policy.Retryable = func(err error) bool { return status.Code(err) != codes.InvalidArgument }
	}
	stream, err := retry.Do(c.alive, policy, func() (rpc.Receiver[sandboxv1.StartResponse], error) { return b.start(c) })
	if err != nil {
		c.err = &StartError{Cause: err}
	}
	if close(c.ready); err != nil {
		return
	}
	// It ends when the container is gone.
	for later := range rpc.Each(stream) {
		if host := later.GetRefusedHost(); host != "" {
			b.noteRefused(host)
		}
	}
}

func (b *Box) start(c *container) (rpc.Receiver[sandboxv1.StartResponse], error) {
	prepared, err := b.prepare(c.alive)
	if err != nil {
		return nil, err
	}
	spec := proto.CloneOf(b.spec)
	spec.Image, spec.Env = prepared.GetImage(), slices.Concat(prepared.GetEnv(), spec.GetEnv())
	stream, err := b.Client.Start(c.alive, &sandboxv1.StartRequest{SessionId: b.sessionID, Spec: spec, ProtectedCopy: b.protected, OpenNetwork: c.open, Fence: b.Fence})
	if err != nil {
		return nil, err
	}
	started, err := stream.Recv()
	if err == nil && b.protected && started.GetProtectedChanges() == nil {
		return nil, errCannotProtect
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	c.id, b.notCounted = started.GetSandboxId(), started.GetProtectedChanges()
	return stream, err
}

func (b *Box) prepare(ctx context.Context) (*sandboxv1.PrepareResponse, error) {
	if prepared := b.prepared.Load(); prepared != nil {
		return prepared, nil
	}
	prepared, err := Prepare(ctx, b.Client, b.spec, func(*events.Event) {})
	if err == nil {
		b.prepared.Store(prepared)
	}
	return prepared, err
}

// Use waits for the container and calls work with its ID. If work finds it lost, the next Use makes another.
func (b *Box) Use(ctx context.Context, work func(id string) error) error {
	c := b.container()
	select {
	case <-c.ready:
	case <-ctx.Done():
		return ctx.Err()
	}
	if c.err != nil {
		return c.err
	}
	b.mu.Lock()
	b.replaced = b.replaced || b.used != "" && b.used != c.id
	b.used = c.id
	b.mu.Unlock()
	err := work(c.id)
	if IsLost(err) {
		c.end()
	}
	return err
}

// Touch keeps a container that has been used from being removed as idle. It starts none.
func (b *Box) Touch(ctx context.Context) {
	b.mu.Lock()
	id := b.used
	b.mu.Unlock()
	if id == "" {
		return
	}
	// If it is gone, the next Use finds that out.
	_, _ = b.exec(ctx, id, ":", time.Minute, io.Discard)
}

// WasUsed reports whether a container has been handed out.
func (b *Box) WasUsed() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.used != ""
}

// IsExisting reports whether the box works in a container that someone else has made.
func (b *Box) IsExisting() bool { return b.spec.GetContainer() != "" }

// IsLost reports whether err says that the container, or the service that held it, is gone.
func IsLost(err error) bool {
	_, neverStarted := errors.AsType[*StartError](err)
	return !neverStarted && (status.Code(err) == codes.Aborted || status.Code(err) == codes.Unavailable)
}

// Replaced reports, once, that a new container has taken the place of a lost one.
func (b *Box) Replaced() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	replaced := b.replaced
	b.replaced = false
	return replaced
}

// Close removes the container, and returns when it is gone.
func (b *Box) Close() {
	b.mu.Lock()
	c := b.current
	b.mu.Unlock()
	if c == nil {
		return
	}
	// Ending the stream removes the container too, but does not tell when.
	defer c.end()
	ctx, cancel := context.WithTimeout(c.alive, stopWithin)
	defer cancel()
	select {
	case <-c.ready:
		if c.err == nil {
			stopping, cancel := context.WithTimeout(context.Background(), stopWithin)
			defer cancel()
			_, _ = b.Client.Stop(stopping, &sandboxv1.StopRequest{SandboxId: c.id})
		}
	case <-ctx.Done():
	}
}
