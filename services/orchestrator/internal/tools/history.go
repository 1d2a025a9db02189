package tools

import (
	"context"
	"fmt"
	"strings"

	"google.golang.org/grpc"

	"github.com/longhaul/longhaul/internal/rpc"
	"github.com/longhaul/longhaul/internal/transcript"
	storev1 "github.com/longhaul/longhaul/proto/longhaul/store/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

func historySearch() Tool {
	type arguments struct {
		Query string `json:"query"`
	}
	return Define(transcript.ToolHistorySearch,
		"Search all of this session, including what was compacted or cut. Give words, a phrase, a path or an identifier.",
		`{"type":"object","properties":{"query":{"type":"string"}},"required":["query"]}`,
		func(ctx context.Context, call Call, args arguments) (Result, error) {
			found, err := call.Store.Search(ctx, &storev1.SearchRequest{SessionId: call.SessionID, Query: args.Query}, grpc.WaitForReady(true))
			if err != nil {
				return Result{}, err
			}
			if len(found.GetHits()) == 0 {
				return Result{Text: "Nothing matches. Try fewer or other words."}, nil
			}
			var text strings.Builder
			for _, hit := range found.GetHits() {
				fmt.Fprintf(&text, "message %d (%s), offset %d: %s\n", hit.GetNumber(), author(hit.GetRole(), hit.GetToolName()), hit.GetOffset(), hit.GetSnippet())
			}
			// The best hits come first, so it is the end that gives way.
			return Result{Text: call.page(text.String())}, nil
		})
}

func author(role transcriptv1.Role, tool string) string {
	switch role {
	case transcriptv1.Role_ROLE_TOOL:
		return tool + " result"
	case transcriptv1.Role_ROLE_ASSISTANT:
		return "yours"
	default:
		return "user"
	}
}

func historyRead() Tool {
	type arguments struct {
		Message int32 `json:"message"`
		Offset  int   `json:"offset"`
	}
	return Define(transcript.ToolHistoryRead,
		"Read an earlier message in full, a page at a time.",
		`{"type":"object","properties":{"message":{"type":"integer","description":"Its number"},"offset":{"type":"integer","description":"In bytes"}},"required":["message"]}`,
		func(ctx context.Context, call Call, args arguments) (Result, error) {
			message, err := call.message(ctx, args.Message)
			if err != nil {
				return Result{}, err
			}
			if message == nil {
				return Failure(fmt.Sprintf("there is no message %d; history_search gives numbers", args.Message)), nil
			}
			text := transcript.Readable(message)
			if args.Offset < 0 || args.Offset > len(text) {
				return Failure(fmt.Sprintf("message %d has %d bytes; give an offset within them", args.Message, len(text))), nil
			}
			rest := transcript.Tail(text, len(text)-args.Offset)
			page := call.page(rest)
			start := len(text) - len(rest)
			footer := fmt.Sprintf("[message %d (%s), bytes %d-%d of %d", args.Message, author(message.GetRole(), message.GetToolName()), start, start+len(page), len(text))
			if len(page) < len(rest) {
				footer += fmt.Sprintf("; read on with offset %d", start+len(page))
			}
			return Result{Text: page + "\n" + footer + "]"}, nil
		})
}

// message is nil if the log has none of that number. A compaction's is its checkpoint.
func (c Call) message(ctx context.Context, number int32) (message *transcriptv1.Message, err error) {
	if number < 1 {
		return nil, nil
	}
	stream, err := c.Store.ReadLog(ctx, &storev1.ReadLogRequest{SessionId: c.SessionID, First: number, Last: number, WithFullText: true}, grpc.WaitForReady(true))
	if err != nil {
		return nil, err
	}
	for response, err := range rpc.Each(stream) {
		if err != nil {
			return nil, err
		}
		if message = response.GetRecord().GetMessage(); message == nil {
			message = response.GetRecord().GetCompaction().GetRendered()
		}
	}
	return message, nil
}
