package strategy

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/longhaul/longhaul/internal/llm"
	"github.com/longhaul/longhaul/internal/transcript"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/compactor/internal/tokens"
)

const (
	// maxPieces bounds what one compaction can cost. Older messages are left to history_search.
	maxPieces = 32
	// pieceFrame covers the system prompt and the tags around a piece.
	pieceFrame = 100
	minPiece   = 500
)

// plainHistory is the part of a context that is to be summarized from plain text.
type plainHistory struct {
	*transcriptv1.Context
	// through is the number of its last message.
	through int32
	// window is the most that one request and its reply may take.
	window       int32
	lowestEffort bool
}

// inPieces summarizes the history as plain text, one window at a time, each
// summary carrying the one before it. It also says how many pieces that took.
func (r *run) inPieces(ctx context.Context, source plainHistory) (string, int, error) {
	window := source.window
	length := min(r.Budget.GetSummary(), window/12)
	instruction := r.instruction(length, source.through)
	// A request holds a summary and is answered by one. A quarter is left for reasoning and for error.
	room := r.Estimated(window*3/4-2*length) - tokens.Count(instruction) - pieceFrame
	if room < minPiece {
		return "", 0, errors.New("the window is too small for a summary request")
	}
	pieces, whole := split(source.Context, room)
	if !whole {
		r.recordFallback("the oldest messages", fmt.Errorf("a summary reads at most %d pieces", maxPieces))
	}

	summary := source.GetCompaction().GetCheckpoint().GetSummary()
	for i, piece := range pieces {
		var prompt strings.Builder
		if i > 0 {
			r.progress("\n\n")
			fmt.Fprintf(&prompt, "<summary_so_far>\n%s\n</summary_so_far>\n\n", transcript.Fit(summary, 0, r.Estimated(length), tokens.Count))
		}
		fmt.Fprintf(&prompt, "<conversation part=\"%d of %d\">\n%s\n</conversation>\n\n%s", i+1, len(pieces), piece, instruction)
		var err error
		summary, err = r.askForSummary(ctx, llm.Request{
			System:       summarizerRole,
			Messages:     []*transcriptv1.Message{transcript.Notice(prompt.String())},
			MaxOutput:    transcript.OutputRoom(window, window*3/4-length),
			LowestEffort: source.lowestEffort,
		}, summary, length)
		if err != nil {
			return "", 0, err
		}
	}
	return summary, len(pieces), nil
}

// split writes a context as texts of at most room tokens. The first begins with
// the last checkpoint. It reports whether every message found a place.
func split(replaced *transcriptv1.Context, room int32) (pieces []string, whole bool) {
	var piece []string
	var size int32
	flush := func() {
		slices.Reverse(piece)
		pieces, piece, size = append(pieces, strings.Join(piece, "\n")), nil, 0
	}
	add := func(text string) {
		needs := tokens.Count(text) + 1
		if size+needs > room && len(piece) > 0 {
			flush()
		}
		piece, size = append(piece, text), size+needs
	}
	whole = true
	for _, message := range slices.Backward(replaced.GetMessages()) {
		if whole = len(pieces) < maxPieces-2; !whole {
			break
		}
		add(fmt.Sprintf("[%d, %s]\n%s", message.GetNumber(), speaker(message),
			transcript.Fit(transcript.Readable(message), 0, room/2, tokens.Count)))
	}
	if checkpoint := replaced.GetCompaction().GetRendered().GetText(); checkpoint != "" {
		if tokens.Count(checkpoint) >= room {
			// Its summary is the one part that code cannot carry on.
			checkpoint = transcript.Fit(replaced.GetCompaction().GetCheckpoint().GetSummary(), 0, room-1, tokens.Count)
		}
		add(checkpoint)
	}
	flush()
	slices.Reverse(pieces)
	return pieces, whole
}

func speaker(message *transcriptv1.Message) string {
	switch {
	case transcript.IsPrompt(message):
		return "user"
	case message.GetRole() == transcriptv1.Role_ROLE_ASSISTANT:
		return "agent"
	case message.GetRole() == transcriptv1.Role_ROLE_TOOL:
		return "tool result"
	}
	return "notice"
}
