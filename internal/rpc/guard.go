package rpc

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"log/slog"
	"net"
	"runtime/debug"
	"strings"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/tap"

	"github.com/longhaul/longhaul/internal/telemetry"
)

// MaxCalls bounds the calls and streams that one service has open at once.
const MaxCalls = 4096

// A peer on TCP that is silent for pingAfter is pinged, and dropped pingTimeout later,
// which ends its streams and so its leases and sandboxes, in time for a takeover within 30 seconds.
// Other transports need no pings: the kernel closes them, and a suspended laptop must not lose its session.
const (
	pingAfter   = 10 * time.Second
	pingTimeout = 10 * time.Second

	// MaxSilence is the longest that it takes to drop a peer that is gone.
	MaxSilence = pingAfter + pingTimeout
)

// tcpOptions are the server's options that apply to TCP alone.
func tcpOptions(l net.Listener) ([]grpc.ServerOption, error) {
	if l.Addr().Network() != "tcp" {
		return nil, nil
	}
	guarded, ok := l.(*listener)
	if !ok {
		return nil, errors.New("refusing to serve TCP without a token: open the listener with rpc.Access.Listen")
	}
	options := []grpc.ServerOption{
		// A tap runs on the headers, so a stranger's message is never read.
		grpc.InTapHandle(requireToken(guarded.access.Token)),
		grpc.MaxHeaderListSize(64 << 10),
		grpc.ConnectionTimeout(pingTimeout),
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: pingAfter, Timeout: pingTimeout}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: pingAfter / 2, PermitWithoutStream: true}),
	}
	if guarded.tls != nil {
		options = append(options, grpc.Creds(credentials.NewTLS(guarded.tls)))
	}
	return options, nil
}

// requireToken admits calls that carry the token, and health checks, since probes have none.
func requireToken(token string) tap.ServerInHandle {
	want := sha256.Sum256([]byte(token)) // Hashes are compared, so that timing hides the length too.
	return func(ctx context.Context, call *tap.Info) (context.Context, error) {
		if call.FullMethodName == grpc_health_v1.Health_Check_FullMethodName {
			return ctx, nil
		}
		scheme, given, _ := strings.Cut(strings.Join(call.Header.Get("authorization"), ","), " ")
		got := sha256.Sum256([]byte(given))
		if !strings.EqualFold(scheme, "Bearer") || subtle.ConstantTimeCompare(got[:], want[:]) != 1 {
			if caller, ok := peer.FromContext(ctx); ok {
				telemetry.Refused(ctx, caller.Addr.String())
			}
			return nil, status.Error(codes.Unauthenticated, `the token is missing or wrong; set LONGHAUL_TOKEN or --token-file to the service's (other clients send "authorization: Bearer TOKEN")`)
		}
		return ctx, nil
	}
}

// gate is what every call passes through, on any transport.
type gate struct {
	open atomic.Int64
}

// pass records a call, and contains its panic. It refuses one past MaxCalls, which HTTP/2's own limit would leave waiting.
func (g *gate) pass(ctx context.Context, method string, handle func(context.Context) error) (err error) {
	// A full service is still healthy: a failed probe would get it killed.
	if method == grpc_health_v1.Health_Check_FullMethodName {
		return handle(ctx)
	}
	ctx, end := telemetry.Call(ctx, method)
	defer func() {
		g.open.Add(-1)
		if cause := recover(); cause != nil {
			slog.ErrorContext(ctx, "panic", "method", method, "cause", cause, "stack", string(debug.Stack()))
			err = status.Errorf(codes.Internal, "%s hit a bug; the service's log has the details", method)
		}
		end(err)
	}()
	if g.open.Add(1) > MaxCalls {
		return status.Errorf(codes.ResourceExhausted, "the service has its limit of %d calls open; try again later, or add a replica", MaxCalls)
	}
	return handle(ctx)
}

func (g *gate) unary(ctx context.Context, request any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (response any, err error) {
	if about, ok := request.(interface{ GetSessionId() string }); ok {
		ctx = telemetry.WithSession(ctx, about.GetSessionId())
	}
	err = g.pass(ctx, info.FullMethod, func(ctx context.Context) (err error) {
		response, err = handler(ctx, request)
		return err
	})
	return response, err
}

func (g *gate) stream(service any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	return g.pass(stream.Context(), info.FullMethod, func(ctx context.Context) error {
		return handler(service, streamIn{stream, ctx})
	})
}

// streamIn is a stream with another context.
type streamIn struct {
	grpc.ServerStream
	ctx context.Context
}

func (s streamIn) Context() context.Context { return s.ctx }
