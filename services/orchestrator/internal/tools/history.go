package tools

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/longhaul/longhaul/internal/rpc"
	"github.com/longhaul/longhaul/internal/transcript"
	storev1 "github.com/longhaul/longhaul/proto/longhaul/store/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

const (
	// searchHits is more than a page holds, because near-duplicates are left out.
	searchHits      = 40
	searchPageBytes = 3900
	// The best hits come with what was said next, which is often the answer or the correction.
	hitsWithNext, nextBytes = 3, 400
	// nextRecords is how far after a hit that is looked for.
	nextRecords = 12
	// duplicateShare is the share of a snippet's words that an earlier one must have for it to be left out.
	duplicateShare = 0.7
)

func historySearch() Tool {
	type arguments struct {
		Query string `json:"query"`
	}
	return Define(transcript.ToolHistorySearch,
		"Search all of this session, including what was compacted or cut. Give words, a phrase, a path or an identifier.",
		`{"type":"object","properties":{"query":{"type":"string"}},"required":["query"]}`,
		func(ctx context.Context, call Call, args arguments) (Result, error) {
			request := &storev1.SearchRequest{SessionId: call.SessionID, Query: args.Query, Limit: searchHits, Before: call.Reply, WithChildren: true}
			found, err := call.Store.Search(ctx, request)
			if err != nil {
				return Result{}, err
			}
			if len(found.GetHits()) == 0 {
				return Result{Text: "Nothing matches. Try fewer or other words."}, nil
			}
			text, err := call.listHits(ctx, found.GetHits())
			// The best hits come first, so a small window cuts the worst.
			return Result{Text: call.page(text)}, err
		})
}

// listHits gives a line to each hit that says something new, as far as a page goes.
func (c Call) listHits(ctx context.Context, hits []*transcriptv1.SearchHit) (string, error) {
	var page strings.Builder
	var shown []*transcriptv1.SearchHit
	add := func(label string, hit *transcriptv1.SearchHit) bool {
		line := fmt.Sprintf("%s%s, offset %d: %s\n", label, c.locate(hit), hit.GetOffset(), hit.GetSnippet())
		if page.Len()+len(line) > searchPageBytes || slices.ContainsFunc(shown, func(earlier *transcriptv1.SearchHit) bool { return repeats(hit, earlier) }) {
			return false
		}
		page.WriteString(line)
		shown = append(shown, hit)
		return true
	}
	listed := 0
	for _, hit := range hits {
		if !add("", hit) {
			continue
		}
		if listed++; listed > hitsWithNext || hit.GetSessionId() != c.SessionID {
			continue
		}
		next, err := c.saidAfter(ctx, hit.GetNumber())
		if err != nil {
			return "", err
		}
		if next != nil {
			add("  then ", next)
		}
	}
	return page.String(), nil
}

// repeats reports whether a hit says nearly what an earlier one does.
func repeats(hit, earlier *transcriptv1.SearchHit) bool {
	words, earlierWords := wordSet(hit.GetSnippet()), wordSet(earlier.GetSnippet())
	common := 0
	for word := range words {
		if earlierWords[word] {
			common++
		}
	}
	if hit.GetRole() == transcriptv1.Role_ROLE_USER {
		return common == len(words) // One changed word may be a correction.
	}
	return float64(common) >= duplicateShare*float64(len(words))
}

func wordSet(text string) map[string]bool {
	words := map[string]bool{}
	for word := range strings.FieldsSeq(text) {
		words[word] = true
	}
	return words
}

// saidAfter gives the start of the next thing that the user or the model said after a message, or nil if there is none nearby.
func (c Call) saidAfter(ctx context.Context, number int32) (*transcriptv1.SearchHit, error) {
	last := min(number+nextRecords, c.Reply-1)
	if last <= number {
		return nil, nil
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	stream, err := c.Store.ReadLog(ctx, &storev1.ReadLogRequest{SessionId: c.SessionID, First: number + 1, Last: last})
	if err != nil {
		return nil, err
	}
	for response, err := range rpc.Each(stream) {
		if err != nil {
			return nil, err
		}
		message := response.GetRecord().GetMessage()
		if said := strings.Join(strings.Fields(transcript.Head(transcript.Prose(message), nextBytes)), " "); said != "" {
			return &transcriptv1.SearchHit{SessionId: c.SessionID, Number: response.GetRecord().GetNumber(), Role: message.GetRole(), ToolName: message.GetToolName(), Snippet: said}, nil
		}
	}
	return nil, nil
}

// locate names a message as history_read takes it, and says who wrote it.
func (c Call) locate(hit *transcriptv1.SearchHit) string {
	isOwn, author := hit.GetSessionId() == c.SessionID, "a sub-agent's"
	switch role := hit.GetRole(); {
	case role == transcriptv1.Role_ROLE_TOOL:
		author = hit.GetToolName() + " result"
	case isOwn && role == transcriptv1.Role_ROLE_ASSISTANT:
		author = "yours"
	case isOwn:
		author = "user"
	}
	if isOwn {
		return fmt.Sprintf("message %d (%s)", hit.GetNumber(), author)
	}
	return fmt.Sprintf("session %s, message %d (%s)", hit.GetSessionId(), hit.GetNumber(), author)
}

func historyRead() Tool {
	type arguments struct {
		Message int32  `json:"message"`
		Offset  int    `json:"offset"`
		Session string `json:"session"`
	}
	return Define(transcript.ToolHistoryRead,
		"Read an earlier message in full, a page at a time.",
		`{"type":"object","properties":{"message":{"type":"integer","description":"Its number"},"offset":{"type":"integer","description":"In bytes"},"session":{"type":"string"}},"required":["message"]}`,
		func(ctx context.Context, call Call, args arguments) (Result, error) {
			sessionID, err := call.ownOrChild(ctx, args.Session)
			if err != nil {
				return Result{}, err
			}
			message, err := call.message(ctx, sessionID, args.Message)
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
			where := call.locate(&transcriptv1.SearchHit{SessionId: sessionID, Number: args.Message, Role: message.GetRole(), ToolName: message.GetToolName()})
			footer := fmt.Sprintf("[%s, bytes %d-%d of %d", where, start, start+len(page), len(text))
			if len(page) < len(rest) {
				footer += fmt.Sprintf("; read on with offset %d", start+len(page))
			}
			return Result{Text: page + "\n" + footer + "]"}, nil
		})
}

// ownOrChild refuses the ID of any other session, whose words are not this one's to read. An empty one is its own.
func (c Call) ownOrChild(ctx context.Context, id string) (string, error) {
	if id == "" || id == c.SessionID {
		return c.SessionID, nil
	}
	found, err := c.Store.GetSession(ctx, &storev1.GetSessionRequest{SessionId: id})
	if code := status.Code(err); code != codes.OK && code != codes.NotFound && code != codes.InvalidArgument {
		return "", err
	}
	if found.GetSession().GetParent().GetSessionId() != c.SessionID {
		return "", refusal(fmt.Errorf("%q is none of your sub-agents; leave out session to read your own messages", transcript.Head(id, 64)))
	}
	return found.GetSession().GetId(), nil
}

// message is nil if the log has none of that number. A compaction's is its checkpoint.
func (c Call) message(ctx context.Context, sessionID string, number int32) (message *transcriptv1.Message, err error) {
	if number < 1 {
		return nil, nil
	}
	stream, err := c.Store.ReadLog(ctx, &storev1.ReadLogRequest{SessionId: sessionID, First: number, Last: number, WithFullText: true})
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
