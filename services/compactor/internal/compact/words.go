package compact

import (
	"cmp"
	"slices"

	"github.com/longhaul/longhaul/internal/transcript"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/compactor/internal/tokens"
)

// userWords lists, in order, all that the user said and that will be out of view.
func (j *Job) userWords(leaving []*transcriptv1.Message) []*transcriptv1.UserWords {
	var words []*transcriptv1.UserWords
	add := func(number int32, text string, pinned, answered bool) {
		words = append(words, &transcriptv1.UserWords{Number: number, Text: text, Pinned: pinned, Answered: answered || number < j.lastAnswer})
	}
	for _, carried := range j.carried.GetUserWords() {
		add(carried.GetNumber(), carried.GetText(), carried.GetPinned(), carried.GetAnswered())
	}
	for _, message := range leaving {
		if transcript.IsPrompt(message) {
			add(message.GetNumber(), message.GetText(), message.GetOrigin() == transcriptv1.Origin_ORIGIN_PIN, false)
		}
	}
	slices.SortFunc(words, func(a, b *transcriptv1.UserWords) int { return cmp.Compare(a.GetNumber(), b.GetNumber()) })
	return words
}

// fitWords keeps the essential messages, cutting the longest alike only if it must.
// The others follow, newest first, as far as their share goes. It changes the texts of words.
func fitWords(words []*transcriptv1.UserWords, left *int32) []*transcriptv1.UserWords {
	needed := essential(words)
	needed = needed[:min(len(needed), max(int(*left/(perEntry+minText)), 3))]
	sizes := make([]int32, len(needed))
	for i, entry := range needed {
		sizes[i] = tokens.Count(entry.GetText())
	}
	each := max(fairShare(sizes, *left-perEntry*int32(len(needed))), minText)
	stays := map[*transcriptv1.UserWords]bool{}
	for i, entry := range needed {
		entry.Text = fitText(entry.GetText(), entry.GetNumber(), sizes[i], each)
		stays[entry] = true
		*left -= perEntry + min(sizes[i], each)
	}

	share := min(*left*2/3, maxEarlierWordTokens)
	for _, entry := range slices.Backward(words) {
		if share < perEntry+minText {
			break
		}
		if !stays[entry] {
			// One pasted log must not push out every instruction before it.
			entry.Text = transcript.Fit(entry.GetText(), entry.GetNumber(), max((share-perEntry)/2, minText), tokens.Count)
			stays[entry] = true
			needs := perEntry + tokens.Count(entry.GetText())
			share -= needs
			*left -= needs
		}
	}
	return slices.DeleteFunc(slices.Clone(words), func(entry *transcriptv1.UserWords) bool { return !stays[entry] })
}

// essential lists, by weight: the newest request, the first, the one that began
// the open turn, and the pins.
func essential(words []*transcriptv1.UserWords) []*transcriptv1.UserWords {
	var requests, open, pins []*transcriptv1.UserWords
	for _, entry := range slices.Backward(words) {
		if entry.GetPinned() {
			pins = append(pins, entry)
			continue
		}
		requests = append(requests, entry)
		if !entry.GetAnswered() {
			open = append(open, entry)
		}
	}
	var ranked []*transcriptv1.UserWords
	if len(requests) > 0 {
		ranked = append(ranked, requests[0], requests[len(requests)-1])
	}
	if len(open) > 0 {
		ranked = append(ranked, open[len(open)-1])
	}
	listed := map[*transcriptv1.UserWords]bool{}
	return slices.DeleteFunc(slices.Concat(ranked, pins), func(entry *transcriptv1.UserWords) bool {
		defer func() { listed[entry] = true }()
		return listed[entry]
	})
}
