package deletion

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/longhaul/longhaul/internal/transcript"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/compactor/internal/tokens"
)

const (
	maxManifest = 80
	// The user's words say what is still needed, so more of them is shown.
	previewBytes, promptPreviewBytes, callPreviewBytes = 120, 400, 100
)

// manifest lists protected entries, up to half of its lines and of room, and then the largest.
func (p *plan) manifest(room int32) string {
	var prompts, others []*entry
	for i := range slices.Backward(p.entries) {
		if e := &p.entries[i]; transcript.IsPrompt(e.message) {
			prompts = append(prompts, e)
		} else if e.protection != "" {
			others = append(others, e)
		}
	}
	protected, used := list(append(prompts, others...), maxManifest/2, room/2)
	largest, _ := list(p.unlisted(), maxManifest-len(protected), room-used)
	return lines(append(protected, largest...))
}

// unlisted are the entries that could be deleted and that the planner has not been told of, largest first.
func (p *plan) unlisted() []*entry {
	var entries []*entry
	for i := range p.entries {
		if e := &p.entries[i]; e.protection == "" && !e.listed && !e.gone() {
			entries = append(entries, e)
		}
	}
	slices.SortStableFunc(entries, func(a, b *entry) int { return cmp.Compare(b.message.GetTokens(), a.message.GetTokens()) })
	return entries
}

// list takes the first entries, at most n and as many as have room, and marks them as listed.
func list(entries []*entry, n int, room int32) (taken []*entry, used int32) {
	for _, e := range entries[:min(n, len(entries))] {
		needs := tokens.Count(e.line()) + 1
		if used+needs > room {
			break
		}
		e.listed, taken, used = true, append(taken, e), used+needs
	}
	return taken, used
}

// lines describes entries in the order of the conversation.
func lines(entries []*entry) string {
	slices.SortFunc(entries, func(a, b *entry) int { return cmp.Compare(a.number(), b.number()) })
	var text strings.Builder
	for _, e := range entries {
		text.WriteString(e.line() + "\n")
	}
	return text.String()
}

func (e *entry) line() string {
	what, preview := "notice", previewBytes
	switch {
	case transcript.IsPrompt(e.message):
		what, preview = "user", promptPreviewBytes
	case e.call != nil:
		what = "result of " + transcript.Line(e.call.text, callPreviewBytes)
	case e.message.GetRole() == transcriptv1.Role_ROLE_ASSISTANT:
		what = "agent"
	}
	return fmt.Sprintf("%s | %s | %s", e.heading(), what, transcript.Line(e.text(), preview))
}

func (e *entry) heading() string {
	if e.protection != "" {
		return fmt.Sprintf("entry %d, protected (%s)", e.number(), e.protection)
	}
	return fmt.Sprintf("entry %d, %d tokens, %d blocks", e.number(), e.tokens(), len(e.blocks))
}
