// Package display formats the parts of a session, each on one line that is safe for a terminal.
package display

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/longhaul/longhaul/cmd/agentctl/internal/plain"
	"github.com/longhaul/longhaul/internal/llm"
	"github.com/longhaul/longhaul/internal/transcript"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

const unknown = "unknown"

// Short is the start of a text, about width bytes of it.
func Short(text string, width int) string {
	// Only the start is cleaned, so that a huge text costs no more than a small one.
	return transcript.Line(plain.Line(transcript.Head(text, 64*width)), width)
}

// Number writes n with thousands separated.
func Number[N int | int32 | int64](n N) string {
	return humanize.Comma(int64(n))
}

// Count is "1 step" or "2 steps".
func Count[N int | int32 | int64](n N, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return Number(n) + " " + noun + "s"
}

// Percent is the share that part has of whole.
func Percent[N int32 | int64](part, whole N) string {
	return fmt.Sprintf("%.0f%%", 100*float64(part)/float64(max(whole, 1)))
}

// Enum is a value's own word: "done" for OUTCOME_DONE.
func Enum(value protoreflect.Enum) string {
	known := value.Descriptor().Values().ByNumber(value.Number())
	if known == nil || value.Number() == 0 {
		return unknown
	}
	name := string(known.Name())
	return strings.ToLower(name[strings.LastIndex(name, "_")+1:])
}

// Cost never passes off the requests that have a price as the whole bill.
func Cost(totals *transcriptv1.Totals) string {
	switch unpriced := totals.GetUnpricedRequests(); {
	case unpriced == 0:
		return dollars(totals.GetCostUsd())
	case unpriced < totals.GetRequests():
		return dollars(totals.GetCostUsd()) + " + " + unknown
	default:
		return unknown
	}
}

func dollars(amount float64) string {
	if 0 < amount && amount < 1 {
		return fmt.Sprintf("$%.4f", amount)
	}
	return fmt.Sprintf("$%.2f", amount)
}

// Bill gives the requests, tokens and cost of a turn or a session.
func Bill(totals *transcriptv1.Totals) string {
	return fmt.Sprintf("%s, %s tokens in (%s cached), %s out, cost %s",
		Count(totals.GetRequests(), "request"), Number(totals.GetInputTokens()),
		Percent(totals.GetCachedTokens(), totals.GetInputTokens()), Number(totals.GetOutputTokens()), Cost(totals))
}

// State tells how a session stands.
func State(session *transcriptv1.Session) string {
	switch {
	case session.GetInUse():
		return "running"
	case session.GetOutcome() == transcriptv1.Outcome_OUTCOME_UNSPECIFIED:
		return "open"
	default:
		return Enum(session.GetOutcome())
	}
}

// Compaction names the strategy that ran and what it saved.
func Compaction(compaction *transcriptv1.Compaction) string {
	return fmt.Sprintf("compacted by %s: %s → %s tokens, %s replaced", Enum(compaction.GetStrategy()),
		Number(compaction.GetTokensBefore()), Number(compaction.GetTokensAfter()), Count(len(compaction.GetCovered()), "message"))
}

// Speaker is who wrote a message: user, pin, notice, assistant, or the name of a tool.
func Speaker(message *transcriptv1.Message) string {
	if message.GetOrigin() != transcriptv1.Origin_ORIGIN_UNSPECIFIED {
		return Enum(message.GetOrigin())
	}
	return cmp.Or(Short(message.GetToolName(), 40), Enum(message.GetRole()))
}

// Gist is the start of a message: its calls if it has any, or else its text.
func Gist(message *transcriptv1.Message, width int) string {
	var calls []string
	for _, call := range message.GetToolCalls() {
		calls = append(calls, Call(call, width))
	}
	return Short(cmp.Or(strings.Join(calls, "; "), message.GetText()), width)
}

// Retry tells of a request that will be made again.
func Retry(retry *orchestratorv1.Retry) string {
	return fmt.Sprintf("retrying in %s: %s", retry.GetWait().AsDuration().Round(100*time.Millisecond), retry.GetReason())
}

// MeasuresContext reports whether a report gives the size of the session's context. A child's request was made from another.
func MeasuresContext(report *orchestratorv1.UsageReport) bool {
	purpose := llm.Purpose(report.GetCharge().GetPurpose())
	return purpose != llm.PurposeDelegate && purpose != llm.PurposeReview && report.GetBudget() != nil
}
