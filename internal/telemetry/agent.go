package telemetry

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"

	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// Turn begins the record of a turn, and end completes it. One without an outcome has been handed over.
func Turn(ctx context.Context) (_ context.Context, end func(outcome transcriptv1.Outcome, steps int32)) {
	began := time.Now()
	ctx, span := startGenAI(ctx, trace.SpanKindInternal, "invoke_agent", "longhaul", attribute.String("gen_ai.agent.name", "longhaul"))
	log(ctx, slog.LevelInfo, "turn began")
	return ctx, func(outcome transcriptv1.Outcome, steps int32) {
		defer span.End()
		name, level := word(outcome), slog.LevelInfo
		if outcome == transcriptv1.Outcome_OUTCOME_UNSPECIFIED {
			name = "handed_over"
		}
		span.SetAttributes(attribute.String("longhaul.outcome", name), attribute.Int("longhaul.steps", int(steps)))
		if outcome == transcriptv1.Outcome_OUTCOME_FAILED {
			fail(span, name)
			level = slog.LevelWarn
		}
		log(ctx, level, "turn ended", slog.String("outcome", name), slog.Int("steps", int(steps)), seconds(began))
		if m := metrics.Load(); m != nil {
			m.turns.WithLabelValues(name).Observe(time.Since(began).Seconds())
		}
	}
}

// Tool begins the record of a tool call, and end completes it.
func Tool(ctx context.Context, call *transcriptv1.ToolCall) (_ context.Context, end func(transcriptv1.ToolStatus)) {
	began := time.Now()
	ctx, span := startGenAI(ctx, trace.SpanKindInternal, "execute_tool", call.GetName(), attribute.String("gen_ai.tool.type", "function"),
		attribute.String("gen_ai.tool.name", call.GetName()), attribute.String("gen_ai.tool.call.id", call.GetId()))
	return ctx, func(status transcriptv1.ToolStatus) {
		defer span.End()
		if status != transcriptv1.ToolStatus_TOOL_STATUS_OK {
			fail(span, word(status))
		}
		log(ctx, slog.LevelDebug, "tool call", slog.String("tool", call.GetName()), slog.String("status", word(status)), seconds(began))
		if m := metrics.Load(); m != nil {
			m.tools.WithLabelValues(m.toolNames.label(call.GetName()), word(status)).Observe(time.Since(began).Seconds())
		}
	}
}

// TookOver records that a turn goes on here which has lost its orchestrator.
func TookOver(ctx context.Context, attempt int32) {
	log(ctx, slog.LevelInfo, "took a turn over", slog.Int("attempt", int(attempt)))
	if m := metrics.Load(); m != nil {
		m.takeovers.WithLabelValues().Inc()
	}
}

// Compacted records a compaction that has been stored.
func Compacted(ctx context.Context, compaction *transcriptv1.Compaction) {
	trigger, strategy := word(compaction.GetTrigger()), word(compaction.GetStrategy())
	before, after := int(compaction.GetTokensBefore()), int(compaction.GetTokensAfter())
	trace.SpanFromContext(ctx).AddEvent("compacted", trace.WithAttributes(
		attribute.String("longhaul.trigger", trigger), attribute.String("longhaul.strategy", strategy),
		attribute.Int("longhaul.tokens_before", before), attribute.Int("longhaul.tokens_after", after)))
	log(ctx, slog.LevelInfo, "compacted",
		slog.String("trigger", trigger), slog.String("strategy", strategy), slog.Int("tokens_before", before), slog.Int("tokens_after", after))
	if m := metrics.Load(); m != nil {
		m.compactions.WithLabelValues(trigger, strategy).Inc()
	}
}

// ModelRequest describes one request to a model.
type ModelRequest struct {
	Provider, Host, Model, Purpose string
}

// ModelResult is how a request ended: with a Finish and its Usage, or with a Failure and its Message.
type ModelResult struct {
	Finish           string
	Usage            *transcriptv1.Usage
	Failure, Message string
}

// Begin begins the record of the request, and end completes it.
func (r ModelRequest) Begin(ctx context.Context) (_ context.Context, end func(ModelResult)) {
	began := time.Now()
	ctx, span := startGenAI(ctx, trace.SpanKindClient, "chat", r.Model, attribute.String("gen_ai.provider.name", r.Provider),
		attribute.String("gen_ai.request.model", r.Model), attribute.String("server.address", r.Host), attribute.String("longhaul.purpose", r.Purpose))
	return ctx, func(result ModelResult) {
		defer span.End()
		if m := metrics.Load(); m != nil {
			m.countRequest(r, result, time.Since(began))
		}
		model, purpose, usage := slog.String("model", r.Model), slog.String("purpose", r.Purpose), result.Usage
		if result.Failure != "" {
			fail(span, result.Failure)
			if ctx.Err() == nil {
				log(ctx, slog.LevelWarn, "model request failed", model, purpose, slog.String("kind", result.Failure), slog.String("error", result.Message), seconds(began))
			}
			return
		}
		span.SetAttributes(
			attribute.StringSlice("gen_ai.response.finish_reasons", []string{result.Finish}),
			attribute.Int("gen_ai.usage.input_tokens", int(usage.GetInputTokens())),
			attribute.Int("gen_ai.usage.cache_read.input_tokens", int(usage.GetCachedTokens())),
			attribute.Int("gen_ai.usage.cache_creation.input_tokens", int(usage.GetCacheWriteTokens())),
			attribute.Int("gen_ai.usage.output_tokens", int(usage.GetOutputTokens())),
			attribute.Int("gen_ai.usage.reasoning.output_tokens", int(usage.GetReasoningTokens())))
		log(ctx, slog.LevelDebug, "model request", model, purpose, slog.Int("input_tokens", int(usage.GetInputTokens())),
			slog.Int("cached_tokens", int(usage.GetCachedTokens())), slog.Int("output_tokens", int(usage.GetOutputTokens())), seconds(began))
	}
}

func (m *instruments) countRequest(request ModelRequest, result ModelResult, took time.Duration) {
	model, purpose, usage := m.modelNames.label(request.Model), request.Purpose, result.Usage
	m.requests.WithLabelValues(model, purpose, cmp.Or(result.Failure, result.Finish)).Observe(took.Seconds())
	if usage == nil {
		return
	}
	m.tokens.WithLabelValues(model, purpose, "input").Add(float64(usage.GetInputTokens()))
	m.tokens.WithLabelValues(model, purpose, "cached").Add(float64(usage.GetCachedTokens()))
	m.tokens.WithLabelValues(model, purpose, "cache_write").Add(float64(usage.GetCacheWriteTokens()))
	m.tokens.WithLabelValues(model, purpose, "output").Add(float64(usage.GetOutputTokens()))
	if cost := usage.GetCostUsd(); cost > 0 {
		m.cost.WithLabelValues(model, purpose).Add(cost)
	}
}

// word makes "done" of OUTCOME_DONE.
func word(value fmt.Stringer) string {
	name := value.String()
	return strings.ToLower(name[strings.LastIndexByte(name, '_')+1:])
}

func seconds(since time.Time) slog.Attr {
	return slog.Float64("seconds", float64(time.Since(since).Microseconds())/1e6)
}
