package rpc

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/dns"
	"google.golang.org/grpc/test/bufconn"

	"github.com/longhaul/longhaul/internal/telemetry"
)

// Dial makes a client for "unix:PATH", "HOST:PORT" or "dns:///HOST:PORT". It connects on
// first use, and spreads its calls over all of the host's addresses.
func (a Access) Dial(address string, extra ...grpc.DialOption) (*grpc.ClientConn, error) {
	if path, ok := strings.CutPrefix(address, "unix:"); ok && path != "" {
		// gRPC reads its target as a URL, in which a path's "#", "?" and "%" would mean something else.
		return newClient("passthrough:///localhost", insecure.NewCredentials(), append(extra, grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", strings.TrimPrefix(path, "//"))
		}))...)
	}
	hostPort := strings.TrimPrefix(address, "dns:///")
	_, port, _ := net.SplitHostPort(hostPort)
	if _, err := strconv.ParseUint(port, 10, 16); err != nil || strings.ContainsAny(hostPort, "/ ") {
		return nil, fmt.Errorf("%q is no address; write HOST:PORT or unix:PATH", address)
	}
	transport, err := a.transport()
	if err != nil {
		return nil, fmt.Errorf("cannot call %s: %w", address, err)
	}
	return newClient("dns:///"+hostPort, transport, slices.Concat(extra, []grpc.DialOption{
		grpc.WithPerRPCCredentials(bearer{token: a.Token, mayBeClear: a.PrivateNetwork}),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: pingAfter, Timeout: pingTimeout}),
		grpc.WithResolvers(polling{resolver.Get("dns")}),
		grpc.WithDisableServiceConfig(), // DNS gives addresses, not policy.
		grpc.WithDefaultServiceConfig(`{"loadBalancingConfig":[{"round_robin":{}}]}`),
		// HTTPS_PROXY is there for the model's provider. A proxy is outside a private network.
		grpc.WithNoProxy(),
	})...)
}

// Dial is Access.Dial with the environment's access.
func Dial(address string, extra ...grpc.DialOption) (*grpc.ClientConn, error) {
	return AccessFromEnv().Dial(address, extra...)
}

// InMemory makes a listener and a client that reaches it without leaving the process.
func InMemory() (net.Listener, *grpc.ClientConn, error) {
	listener := bufconn.Listen(256 << 10)
	conn, err := newClient("passthrough:///embedded", insecure.NewCredentials(), grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
		return listener.DialContext(ctx)
	}))
	return listener, conn, err
}

func (a Access) transport() (credentials.TransportCredentials, error) {
	if err := a.checkToken(); err != nil {
		return nil, err
	}
	config, err := a.clientTLS()
	if err != nil {
		return nil, err
	}
	if config == nil {
		return insecure.NewCredentials(), nil
	}
	return credentials.NewTLS(config), nil
}

func newClient(target string, transport credentials.TransportCredentials, extra ...grpc.DialOption) (*grpc.ClientConn, error) {
	return grpc.NewClient(target, slices.Concat(telemetry.DialOptions(), []grpc.DialOption{
		grpc.WithTransportCredentials(transport),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(MaxMessageBytes), grpc.MaxCallSendMsgSize(MaxMessageBytes)),
		// gRPC's own backoff grows to two minutes, which a restarted peer should not cost.
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 50 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: 2 * time.Second},
			MinConnectTimeout: 20 * time.Second,
		}),
	}, extra)...)
}

// bearer puts the token on every call.
type bearer struct {
	token      string
	mayBeClear bool
}

func (b bearer) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	return map[string]string{"authorization": "Bearer " + b.token}, nil
}

func (b bearer) RequireTransportSecurity() bool { return !b.mayBeClear }

const resolveEvery = 5 * time.Second

// With gRPC's own 30 seconds, a rollout could replace every replica before the first new one was found.
func init() { dns.SetMinResolutionInterval(time.Second) }

// polling makes a resolver look again at intervals. By itself it does so only
// when a connection breaks, and so would never notice an added replica.
type polling struct{ resolver.Builder }

func (p polling) Build(target resolver.Target, conn resolver.ClientConn, options resolver.BuildOptions) (resolver.Resolver, error) {
	inner, err := p.Builder.Build(target, acceptsNone{conn}, options)
	if err != nil {
		return nil, err
	}
	r := polled{Resolver: inner, closed: make(chan struct{})}
	go func() {
		for tick := time.Tick(resolveEvery); ; {
			select {
			case <-tick:
				inner.ResolveNow(resolver.ResolveNowOptions{})
			case <-r.closed:
				return
			}
		}
	}()
	return r, nil
}

// acceptsNone keeps a name that has no address for a while from making the resolver back off, for up to two minutes.
type acceptsNone struct{ resolver.ClientConn }

func (c acceptsNone) UpdateState(state resolver.State) error {
	_ = c.ClientConn.UpdateState(state)
	return nil
}

type polled struct {
	resolver.Resolver
	closed chan struct{}
}

func (p polled) Close() {
	close(p.closed)
	p.Resolver.Close()
}
