package telemetry

import (
	"context"
	"log/slog"
	"net/url"
	"time"

	"go.opentelemetry.io/contrib/instrumentation/google.golang.org/grpc/otelgrpc"
	"go.opentelemetry.io/contrib/instrumentation/google.golang.org/grpc/otelgrpc/filters"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

const sessionHeader = "longhaul-session"

// DialOptions make a client pass on the session and the trace of each call.
func DialOptions() []grpc.DialOption {
	options := []grpc.DialOption{grpc.WithPerRPCCredentials(sessionSender{})}
	if tracing.Load() {
		options = append(options, grpc.WithStatsHandler(otelgrpc.NewClientHandler(withoutProbes())))
	}
	return options
}

// ServerOptions make a server go on with its callers' traces.
func ServerOptions() []grpc.ServerOption {
	if !tracing.Load() {
		return nil
	}
	return []grpc.ServerOption{grpc.StatsHandler(otelgrpc.NewServerHandler(withoutProbes()))}
}

func withoutProbes() otelgrpc.Option { return otelgrpc.WithFilter(filters.Not(filters.HealthCheck())) }

// sessionSender uses the one hook by which gRPC adds a header to calls and streams alike.
type sessionSender struct{}

func (sessionSender) GetRequestMetadata(ctx context.Context, _ ...string) (map[string]string, error) {
	if id := sessionOf(ctx); id != "" {
		// An ID that a user mistyped may hold anything, and a header may not.
		return map[string]string{sessionHeader: url.PathEscape(id)}, nil
	}
	return nil, nil
}

func (sessionSender) RequireTransportSecurity() bool { return false }

// Call begins the record of a call that this service serves, and end completes it.
func Call(ctx context.Context, method string) (_ context.Context, end func(error)) {
	began, m := time.Now(), metrics.Load()
	if ids := metadata.ValueFromIncomingContext(ctx, sessionHeader); len(ids) > 0 {
		ctx = WithSession(ctx, ids[0])
	}
	if m != nil {
		m.openCalls.WithLabelValues(method).Inc()
	}
	return ctx, func(err error) {
		result, isStatus := status.FromError(err)
		if !isStatus {
			result = status.FromContextError(err) // As gRPC does before it answers.
		}
		if m != nil {
			m.openCalls.WithLabelValues(method).Dec()
			m.calls.WithLabelValues(method, result.Code().String()).Observe(time.Since(began).Seconds())
		}
		attributes := []slog.Attr{slog.String("method", method), slog.String("code", result.Code().String()), seconds(began)}
		if err != nil {
			attributes = append(attributes, slog.String("error", result.Message()))
		}
		log(ctx, levelOf(result.Code()), "call", attributes...)
	}
}

// levelOf keeps what is the caller's own affair out of the usual log.
func levelOf(code codes.Code) slog.Level {
	switch code {
	case codes.Unknown, codes.Internal, codes.DataLoss:
		return slog.LevelError
	case codes.Unavailable, codes.ResourceExhausted, codes.PermissionDenied:
		return slog.LevelWarn
	}
	return slog.LevelDebug
}

// Refused records a call without the right token. It is not told the method, which a stranger can make up.
func Refused(ctx context.Context, peer string) {
	log(ctx, slog.LevelDebug, "call refused: the token is missing or wrong", slog.String("peer", peer))
	if m := metrics.Load(); m != nil {
		m.calls.WithLabelValues("unknown", codes.Unauthenticated.String()).Observe(0)
	}
}
