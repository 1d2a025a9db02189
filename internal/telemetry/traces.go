package telemetry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"
)

// flushTimeout is the most that a collector which is down may delay an exit.
const flushTimeout = 2 * time.Second

var tracing atomic.Bool

// StartTraces exports spans over OTLP, if the standard OTEL_ variables ask for it. Call it before
// any service or client is made. flush, which is never nil, sends the last spans and says if any were lost.
func StartTraces(ctx context.Context, service string) (flush func() error, err error) {
	flush = func() error { return nil }
	exporter, err := configuredExporter(ctx)
	if exporter == nil || err != nil {
		return flush, err
	}
	described, err := resource.New(ctx,
		resource.WithAttributes(attribute.String("service.name", service)), resource.WithTelemetrySDK(), resource.WithFromEnv())
	if err != nil {
		return flush, fmt.Errorf("OTEL_RESOURCE_ATTRIBUTES is not a list of KEY=VALUE: %w", err)
	}
	var lost atomic.Pointer[error]
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) {
		lost.Store(&err)
		log(context.Background(), slog.LevelWarn, "spans were not exported", slog.Any("error", err))
	}))
	provider := sdktrace.NewTracerProvider(sdktrace.WithBatcher(exporter), sdktrace.WithResource(described))
	otel.SetTracerProvider(provider)
	otel.SetTextMapPropagator(propagation.TraceContext{})
	tracing.Store(true)
	return func() error {
		ctx, cancel := context.WithTimeout(context.Background(), flushTimeout)
		defer cancel()
		err := provider.Shutdown(ctx)
		if earlier := lost.Load(); earlier != nil {
			err = *earlier
		}
		if err != nil {
			return fmt.Errorf("some spans were not exported; check OTEL_EXPORTER_OTLP_ENDPOINT: %w", err)
		}
		return nil
	}, nil
}

// configuredExporter returns nil when traces are off.
func configuredExporter(ctx context.Context) (sdktrace.SpanExporter, error) {
	otlp := func(name string) string {
		return cmp.Or(os.Getenv("OTEL_EXPORTER_OTLP_TRACES_"+name), os.Getenv("OTEL_EXPORTER_OTLP_"+name))
	}
	switch kind := os.Getenv("OTEL_TRACES_EXPORTER"); {
	case strings.EqualFold(os.Getenv("OTEL_SDK_DISABLED"), "true"), kind == "none", kind == "" && otlp("ENDPOINT") == "":
		return nil, nil
	case kind != "" && kind != "otlp":
		return nil, errors.New("OTEL_TRACES_EXPORTER must be otlp or none")
	}
	switch otlp("PROTOCOL") {
	case "", "http/protobuf":
		return otlptracehttp.New(ctx)
	case "grpc":
		return otlptracegrpc.New(ctx)
	}
	return nil, errors.New("OTEL_EXPORTER_OTLP_PROTOCOL must be http/protobuf or grpc")
}

// startGenAI begins a span as OpenTelemetry's conventions for generative AI, version 1.41, name it.
func startGenAI(ctx context.Context, kind trace.SpanKind, operation, subject string, attributes ...attribute.KeyValue) (context.Context, trace.Span) {
	attributes = append(attributes, attribute.String("gen_ai.operation.name", operation))
	if id := sessionOf(ctx); id != "" {
		attributes = append(attributes, attribute.String("gen_ai.conversation.id", id))
	}
	return otel.Tracer("longhaul").Start(ctx, operation+" "+subject, trace.WithSpanKind(kind), trace.WithAttributes(attributes...))
}

func fail(span trace.Span, kind string) {
	span.SetAttributes(attribute.String("error.type", kind))
	span.SetStatus(codes.Error, "")
}
