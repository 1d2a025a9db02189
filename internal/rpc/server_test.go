package rpc

import (
	"context"
	"log/slog"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/balancer"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/manual"
	"google.golang.org/grpc/test/bufconn"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

func TestAPanicFailsOnlyItsCall(t *testing.T) {
	defer slog.SetDefault(slog.Default())
	slog.SetDefault(slog.New(slog.DiscardHandler))
	address, _ := listenEcho(t, private)
	conn := dial(t, private, address)
	err := say(t.Context(), conn, "panic")
	wantCode(t, err, codes.Internal)
	if strings.Contains(err.Error(), "secret") {
		t.Errorf("the caller was told the cause: %v", err)
	}
	wantCode(t, say(t.Context(), conn, "hello"), codes.OK)
}

func TestAMessagePastTheLimitIsRefused(t *testing.T) {
	address, service := listenEcho(t, private)
	conn, large := dial(t, private, address), strings.Repeat("x", MaxMessageBytes)
	wantCode(t, say(t.Context(), conn, large[:5<<20]), codes.OK)
	wantCode(t, say(t.Context(), conn, large), codes.ResourceExhausted)
	wantCode(t, say(t.Context(), conn, large, grpc.MaxCallSendMsgSize(2*MaxMessageBytes)), codes.ResourceExhausted)
	if n := service.calls.Load(); n != 1 {
		t.Errorf("%d calls were served, want 1", n)
	}
}

// fakeTCP passes for TCP, on a fake clock.
type fakeTCP struct{ *bufconn.Listener }

func (fakeTCP) Addr() net.Addr { return &net.TCPAddr{} }

// cuttable is a connection that can lose everything without being closed, as when a machine dies.
type cuttable struct {
	net.Conn
	cut *atomic.Bool
}

func (c cuttable) Write(p []byte) (int, error) {
	if c.cut.Load() {
		return len(p), nil
	}
	return c.Conn.Write(p)
}

func (c cuttable) Read(p []byte) (int, error) {
	for {
		if n, err := c.Conn.Read(p); !c.cut.Load() {
			return n, err
		} else if err != nil {
			return 0, err
		}
	}
}

func (c cuttable) Close() error {
	if c.cut.Load() {
		return c.SetReadDeadline(time.Now())
	}
	return c.Conn.Close()
}

func serveOnFakeTCP(t *testing.T, cut *atomic.Bool) (*echo, *grpc.ClientConn) {
	pipe := bufconn.Listen(1 << 20)
	service := serveEcho(t, &listener{Listener: fakeTCP{pipe}, access: private})
	return service, dial(t, private, "127.0.0.1:1", grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
		conn, err := pipe.DialContext(ctx)
		return cuttable{conn, cut}, err
	}))
}

func TestCallsPastTheLimitAreRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, conn := serveOnFakeTCP(t, &atomic.Bool{})
		last, release := context.WithCancel(t.Context())
		for range MaxCalls - 1 {
			must(hold(t.Context(), conn))
		}
		must(hold(last, conn))
		_, err := hold(t.Context(), conn)
		wantCode(t, err, codes.ResourceExhausted)
		wantCode(t, say(t.Context(), conn, "hello"), codes.ResourceExhausted)
		_, err = grpc_health_v1.NewHealthClient(conn).Check(t.Context(), &grpc_health_v1.HealthCheckRequest{})
		wantCode(t, err, codes.OK)

		release()
		synctest.Wait()
		wantCode(t, say(t.Context(), conn, "hello"), codes.OK)
	})
}

func TestAQuietPeerKeepsItsStreamAndADeadOneLosesIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var cut atomic.Bool
		service, conn := serveOnFakeTCP(t, &cut)
		stream := must(hold(t.Context(), conn))
		ended := make(chan error, 1)
		go func() { ended <- stream.RecvMsg(&wrapperspb.BytesValue{}) }()
		time.Sleep(time.Hour + time.Second)
		if service.held.Load() != 1 || len(ended) != 0 {
			t.Fatal("an idle stream was dropped")
		}

		cut.Store(true)
		time.Sleep(pingAfter + pingTimeout + 2*time.Second)
		if service.held.Load() != 0 || len(ended) != 1 {
			t.Fatalf("the service holds %d streams, and the caller has seen %d end", service.held.Load(), len(ended))
		}
		wantCode(t, <-ended, codes.Unavailable)
	})
}

func TestCallsAreSpreadOverReplicas(t *testing.T) {
	firstAddress, first := listenEcho(t, private)
	secondAddress, second := listenEcho(t, private)
	names := manual.NewBuilderWithScheme("dns")
	names.InitialState(resolver.State{Addresses: []resolver.Address{{Addr: firstAddress}, {Addr: secondAddress}}})
	conn := dial(t, private, "replicas:7403", grpc.WithResolvers(names))
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	for first.calls.Load() == 0 || second.calls.Load() == 0 {
		if err := say(ctx, conn, "hello"); err != nil {
			t.Fatal(err)
		}
	}
	before := first.calls.Load()
	for range 10 {
		wantCode(t, say(ctx, conn, "hello"), codes.OK)
	}
	if got := first.calls.Load() - before; got != 5 {
		t.Errorf("one of two replicas got %d of 10 calls", got)
	}
}

// refusesAll answers as a client does to a name without addresses.
type refusesAll struct{ resolver.ClientConn }

func (refusesAll) UpdateState(resolver.State) error { return balancer.ErrBadResolverState }

func TestANameWithoutAddressesIsNoReasonToBackOff(t *testing.T) {
	names := manual.NewBuilderWithScheme("test")
	names.UpdateStateCallback = func(err error) {
		if err != nil {
			t.Errorf("the resolver was told %q", err)
		}
	}
	defer must(polling{names}.Build(resolver.Target{}, refusesAll{}, resolver.BuildOptions{})).Close()
	names.UpdateState(resolver.State{})
}

func TestANameIsResolvedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var lookups atomic.Int32
		names := manual.NewBuilderWithScheme("test")
		names.ResolveNowCallback = func(resolver.ResolveNowOptions) { lookups.Add(1) }
		r := must(polling{names}.Build(resolver.Target{}, nil, resolver.BuildOptions{}))
		time.Sleep(2*resolveEvery + time.Second)
		r.Close()
		time.Sleep(time.Hour)
		if n := lookups.Load(); n != 2 {
			t.Errorf("%d lookups, want 2", n)
		}
	})
}
