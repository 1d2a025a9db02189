package strategy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/longhaul/longhaul/internal/llm"
	"github.com/longhaul/longhaul/internal/transcript"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/compactor/internal/compact"
	"github.com/longhaul/longhaul/services/compactor/internal/tokens"
)

// summarize asks for a summary from the cache. Where that fails for a reason that lies in
// the request, it shows the history as plain text instead, with no tools and no images.
func (r *run) summarize(ctx context.Context, cut compact.Cut) (*transcriptv1.Compaction, error) {
	if reason := r.request.GetWithoutModel(); reason != "" {
		return nil, errors.New(reason)
	}
	settings, model := r.Context.GetSettings(), r.model()
	source := plainHistory{Context: transcript.Through(r.Context, cut.At), through: cut.Through(), window: model.GetContextWindow()}

	if model == settings.GetModel() {
		summary, err := r.fromCache(ctx, source.Context, source.through)
		refusal, _ := errors.AsType[*llm.Error](err)
		switch {
		case err == nil:
			return cut.Summarized(transcriptv1.Strategy_STRATEGY_SUMMARY, summary), nil
		case refusal != nil && refusal.Kind == llm.Overflow:
			source.window = min(source.window, cmp.Or(refusal.Window, source.window/2))
		case refusal != nil && refusal.Kind == llm.Fatal && !refusal.Lasting && hasImages(source.Context):
		case errors.Is(err, errThoughtTooLong):
			source.lowestEffort = true
		case !errors.Is(err, errNotSummary):
			return nil, err
		}
		r.recordFallback("summary in one request", err)
		r.announceRetry(err, 0)
	}

	summary, pieces, err := r.inPieces(ctx, source)
	if err != nil {
		return nil, err
	}
	if pieces == 1 && model != settings.GetModel() {
		return cut.Summarized(transcriptv1.Strategy_STRATEGY_SUMMARY, summary), nil
	}
	return cut.Summarized(transcriptv1.Strategy_STRATEGY_CHAINED, summary), nil
}

func hasImages(context *transcriptv1.Context) bool {
	return slices.ContainsFunc(transcript.Sent(context), func(message *transcriptv1.Message) bool { return len(message.GetImages()) > 0 })
}

// fromCache repeats the request that `replaced` once was, tools and all, and adds one instruction.
func (r *run) fromCache(ctx context.Context, replaced *transcriptv1.Context, through int32) (string, error) {
	settings := replaced.GetSettings()
	window, instruction := settings.GetModel().GetContextWindow(), r.instruction(r.Budget.GetSummary(), through)
	size := transcript.Size(replaced)
	if !transcript.Counted(replaced) {
		size = transcript.Scaled(transcript.Estimate(replaced), r.Scale)
	}
	size += transcript.Scaled(tokens.Count(instruction+reminder), r.Scale)
	if transcript.OutputRoom(window, size) < r.Budget.GetSummary()/2 {
		return "", &llm.Error{Kind: llm.Overflow, Window: window, Message: "the history is larger than the window"}
	}
	var history []*transcriptv1.Message
	for _, message := range transcript.Sent(replaced) {
		history = append(history, compact.WithoutEmptyImages(message))
	}
	ask := func(instruction string) (string, error) {
		return r.askForSummary(ctx, llm.Request{
			System:    settings.GetSystemPrompt(),
			Tools:     settings.GetTools(),
			Messages:  append(slices.Clip(history), transcript.Notice(instruction)),
			RebasedAt: transcript.RebasedAt(replaced),
			MaxOutput: transcript.OutputRoom(window, size),
			CacheKey:  r.request.GetSessionId(),
		}, r.Context.GetCompaction().GetCheckpoint().GetSummary(), r.Budget.GetSummary())
	}
	summary, err := ask(instruction)
	if errors.Is(err, errNotSummary) {
		r.announceRetry(err, 0)
		return ask(instruction + reminder)
	}
	return summary, err
}

// askForSummary gives a summary that is fit to replace `previous`. The request asks for at most `length` tokens.
func (r *run) askForSummary(ctx context.Context, request llm.Request, previous string, length int32) (string, error) {
	request.Purpose = llm.PurposeSummary
	reply, err := r.ask(ctx, request)
	if err != nil {
		return "", err
	}
	summary := strings.TrimSpace(reply.Message.GetText())
	switch thought := len(reply.Message.GetReasoning()) > 0 || reply.Message.GetUsage().GetReasoningTokens() > 0; {
	case len(reply.Message.GetToolCalls()) > 0 || reply.CutOffCall != "":
		return "", fmt.Errorf("%w: the model called a tool instead", errNotSummary)
	case reply.Finish == llm.FinishLength && thought:
		return "", errThoughtTooLong
	case reply.Finish == llm.FinishLength:
		return "", errors.New("the summary was cut off by the output limit")
	case reply.Finish == llm.FinishOther:
		return "", fmt.Errorf("the summary ended with %s", reply.Reason)
	case tokens.Count(summary) > r.maxSummary():
		return "", errTooLong
	}
	return summary, validateSummary(summary, previous, r.Estimated(length), r.Context.GetSettings().GetTools())
}
