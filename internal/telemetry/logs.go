// Package telemetry reports what the services do, as logs, traces and metrics. Each is off
// until its Start function is called. None holds a prompt, a reply, or a tool's input or output.
package telemetry

import (
	"context"
	"io"
	"log/slog"
	"sync/atomic"

	"go.opentelemetry.io/otel/trace"
)

// logging stays off where the services are embedded, since a person is reading the terminal.
var logging atomic.Bool

// StartLogs makes slog write one JSON object a line, with the session and the trace of a record's context.
func StartLogs(w io.Writer, service string, level slog.Level) {
	handler := slog.NewJSONHandler(w, &slog.HandlerOptions{Level: level})
	slog.SetDefault(slog.New(withContext{handler}).With("service", service))
	logging.Store(true)
}

func log(ctx context.Context, level slog.Level, message string, attributes ...slog.Attr) {
	if logging.Load() {
		slog.LogAttrs(ctx, level, message, attributes...)
	}
}

type sessionKey struct{}

// WithSession names the session that work is for, in this service and in those that it calls.
func WithSession(ctx context.Context, id string) context.Context {
	return context.WithValue(ctx, sessionKey{}, id)
}

func sessionOf(ctx context.Context) string {
	id, _ := ctx.Value(sessionKey{}).(string)
	return id
}

type withContext struct{ slog.Handler }

func (h withContext) Handle(ctx context.Context, record slog.Record) error {
	if id := sessionOf(ctx); id != "" {
		record.AddAttrs(slog.String("session", id))
	}
	if span := trace.SpanContextFromContext(ctx); span.IsValid() {
		record.AddAttrs(slog.String("trace", span.TraceID().String()))
	}
	return h.Handler.Handle(ctx, record)
}

func (h withContext) WithAttrs(attributes []slog.Attr) slog.Handler {
	return withContext{h.Handler.WithAttrs(attributes)}
}

func (h withContext) WithGroup(name string) slog.Handler {
	return withContext{h.Handler.WithGroup(name)}
}
