package ladder

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/longhaul/longhaul/internal/llm"
	"github.com/longhaul/longhaul/internal/transcript"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/compactor/internal/compact"
	"github.com/longhaul/longhaul/services/compactor/internal/tokens"
)

// A summary up to this many times its length is cut down; a longer one is refused.
const overrun = 2

var (
	errCalledTool = errors.New("the model called a tool instead")
	errTooLong    = errors.New("the summary ran far past its length")
)

// summarized asks for a summary from the cache if it can, and else in pieces.
func (c *climb) summarized(ctx context.Context, cut compact.Cut) (*transcriptv1.Compaction, error) {
	if reason := c.request.GetWithoutModel(); reason != "" {
		return nil, errors.New(reason)
	}
	settings := c.Context.GetSettings()
	replaced := transcript.Through(c.Context, cut.At)
	model := c.model()
	window := model.GetContextWindow()

	if model == settings.GetModel() {
		summary, err := c.fromCache(ctx, replaced)
		refusal, _ := errors.AsType[*llm.Error](err)
		switch {
		case err == nil:
			return cut.Summarized(transcriptv1.Strategy_STRATEGY_SUMMARY, summary), nil
		case refusal != nil && refusal.Kind == llm.Overflow:
			window = min(window, cmp.Or(refusal.Window, window/2))
		case !errors.Is(err, errCalledTool):
			return nil, err
		}
		c.passOver("summary in one request", err)
	}

	summary, pieces, err := c.inPieces(ctx, replaced, model, window)
	if err != nil {
		return nil, err
	}
	if pieces == 1 && model != settings.GetModel() {
		return cut.Summarized(transcriptv1.Strategy_STRATEGY_SUMMARY, summary), nil
	}
	return cut.Summarized(transcriptv1.Strategy_STRATEGY_CHAINED, summary), nil
}

// fromCache repeats the request that `replaced` once was, tools and all, and adds one instruction.
func (c *climb) fromCache(ctx context.Context, replaced *transcriptv1.Context) (string, error) {
	settings := replaced.GetSettings()
	window, instruction := settings.GetModel().GetContextWindow(), c.instruction(c.Budget.GetSummary())
	size := transcript.Size(replaced)
	if !transcript.Counted(replaced) {
		size = transcript.Scaled(transcript.Estimate(replaced), c.Scale)
	}
	size += transcript.Scaled(tokens.Count(instruction+noTools), c.Scale)
	if transcript.OutputRoom(window, size) < c.Budget.GetSummary()/2 {
		return "", &llm.Error{Kind: llm.Overflow, Window: window, Message: "the history is larger than the window"}
	}
	ask := func(instruction string) (string, error) {
		return c.ask(ctx, settings.GetModel(), llm.Request{
			System:    settings.GetSystemPrompt(),
			Tools:     settings.GetTools(),
			Messages:  append(transcript.Sent(replaced), transcript.Notice(instruction)),
			RebasedAt: transcript.RebasedAt(replaced),
			MaxOutput: transcript.OutputRoom(window, size),
			CacheKey:  c.request.GetSessionId(),
		})
	}
	summary, err := ask(instruction)
	if errors.Is(err, errCalledTool) {
		return ask(instruction + noTools)
	}
	return summary, err
}

// ask makes a summary request, and makes it again after a fault that may pass.
func (c *climb) ask(ctx context.Context, model *transcriptv1.Model, request llm.Request) (string, error) {
	client, err := c.connect(model)
	if err != nil {
		return "", err
	}
	request.Purpose = llm.PurposeSummary
	return persist(ctx, c.attempts(), func() (string, error) { return c.askOnce(ctx, client, model, request) })
}

func (c *climb) askOnce(ctx context.Context, client llm.Client, model *transcriptv1.Model, request llm.Request) (string, error) {
	limit := overrun * c.Estimated(c.Budget.GetSummary())
	ctx, abandon := context.WithCancelCause(ctx)
	defer abandon(nil)
	written := 0
	reply, err := client.Stream(ctx, request, func(delta llm.Delta) {
		// No prose has eight bytes to a token, so this much is over the limit already.
		if written += len(delta.Text); written > 8*int(limit) {
			abandon(errTooLong)
			return
		}
		c.progress(delta.Text)
	})
	if err != nil {
		return "", cmp.Or(context.Cause(ctx), err)
	}
	c.charge(llm.PurposeSummary, model, reply.Message.GetUsage())

	summary := strings.TrimSpace(reply.Message.GetText())
	switch {
	case len(reply.Message.GetToolCalls()) > 0 || reply.CutOffCall != "":
		return "", errCalledTool
	case reply.Finish == llm.FinishLength:
		return "", errors.New("the summary was cut off by the output limit")
	case reply.Finish == llm.FinishOther:
		return "", fmt.Errorf("the summary ended with %s", reply.Reason)
	case summary == "":
		return "", &llm.Error{Kind: llm.Transient, Message: "the summary was empty"}
	case tokens.Count(summary) > limit:
		return "", errTooLong
	}
	return summary, nil
}
