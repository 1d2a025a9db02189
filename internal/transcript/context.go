package transcript

import (
	"slices"

	"google.golang.org/protobuf/proto"

	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// Apply advances a context by the next record of its log. It only appends to the
// list of messages or replaces it, so a copy of the list stays as it was.
func Apply(context *transcriptv1.Context, record *transcriptv1.Record) {
	switch kind := record.GetKind().(type) {
	case *transcriptv1.Record_Message:
		context.Messages = append(context.Messages, kind.Message)
	case *transcriptv1.Record_Settings:
		// An opening may be megabytes, and a context goes to the compactor whole.
		if context.Settings = kind.Settings; len(kind.Settings.GetOpening()) > 0 {
			context.Settings = proto.CloneOf(kind.Settings)
			context.Settings.Opening = nil
		}
	case *transcriptv1.Record_Compaction:
		context.Compaction = kind.Compaction
		context.Messages = survivors(context.GetMessages(), kind.Compaction)
	}
}

func survivors(messages []*transcriptv1.Message, compaction *transcriptv1.Compaction) []*transcriptv1.Message {
	kept := make(map[int32]*transcriptv1.Kept, len(compaction.GetKept()))
	for _, entry := range compaction.GetKept() {
		kept[entry.GetNumber()] = entry
	}
	var left []*transcriptv1.Message
	for _, message := range messages {
		switch entry := kept[message.GetNumber()]; {
		case entry.GetReplacement() != nil:
			left = append(left, entry.GetReplacement())
		case entry != nil || message.GetNumber() > compaction.GetSeenThrough():
			left = append(left, message)
		}
	}
	return left
}

// Through is the context as it was when it held only its first n messages.
func Through(context *transcriptv1.Context, n int) *transcriptv1.Context {
	return &transcriptv1.Context{
		Settings:   context.GetSettings(),
		Compaction: context.GetCompaction(),
		Messages:   slices.Clip(context.GetMessages()[:n]),
	}
}

// Sent lists the messages that a model is sent: the checkpoint, then the rest.
func Sent(context *transcriptv1.Context) []*transcriptv1.Message {
	if checkpoint := context.GetCompaction().GetRendered(); checkpoint != nil {
		return append([]*transcriptv1.Message{checkpoint}, context.GetMessages()...)
	}
	return slices.Clip(context.GetMessages())
}

// RebasedAt is the record at which the start of the request last changed.
func RebasedAt(context *transcriptv1.Context) int32 {
	return max(context.GetCompaction().GetNumber(), context.GetSettings().GetPrefixSince())
}

// OpenStep gives the last reply, and those of its calls that have no result.
func OpenStep(messages []*transcriptv1.Message) (reply *transcriptv1.Message, unanswered []*transcriptv1.ToolCall) {
	answered := map[string]bool{}
	for _, message := range slices.Backward(messages) {
		if message.GetRole() != transcriptv1.Role_ROLE_TOOL {
			return message, slices.DeleteFunc(slices.Clone(message.GetToolCalls()), func(call *transcriptv1.ToolCall) bool {
				return answered[call.GetId()]
			})
		}
		answered[message.GetToolCallId()] = true
	}
	return nil, nil
}

// Interrupted is the result of a call whose real result was never stored.
func Interrupted(call *transcriptv1.ToolCall) *transcriptv1.Message {
	return Result(call, transcriptv1.ToolStatus_TOOL_STATUS_INTERRUPTED,
		"[interrupted: this call may or may not have taken effect; check before you repeat it]")
}

// Result answers a call.
func Result(call *transcriptv1.ToolCall, status transcriptv1.ToolStatus, text string) *transcriptv1.Message {
	return &transcriptv1.Message{
		Role: transcriptv1.Role_ROLE_TOOL, ToolCallId: call.GetId(), ToolName: call.GetName(), ToolStatus: status, Text: text,
	}
}

// Notice is a message from Longhaul to the model.
func Notice(text string) *transcriptv1.Message {
	return &transcriptv1.Message{Role: transcriptv1.Role_ROLE_USER, Origin: transcriptv1.Origin_ORIGIN_NOTICE, Text: text}
}

// Add puts a charge on a bill.
func Add(totals *transcriptv1.Totals, charge *transcriptv1.Charge) {
	usage := charge.GetUsage()
	totals.Requests++
	totals.InputTokens += int64(usage.GetInputTokens())
	totals.CachedTokens += int64(usage.GetCachedTokens())
	totals.CacheWriteTokens += int64(usage.GetCacheWriteTokens())
	totals.OutputTokens += int64(usage.GetOutputTokens())
	totals.CostUsd += usage.GetCostUsd()
	if usage.GetEstimated() {
		totals.EstimatedRequests++
	}
	if usage == nil || usage.CostUsd == nil {
		totals.UnpricedRequests++
	}
}
