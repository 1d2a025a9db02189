package compact

import (
	"cmp"
	"slices"

	"github.com/longhaul/longhaul/internal/transcript"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/compactor/internal/tokens"
)

const maxQuestionBytes = 300

// userWords lists, in order, all that the user said and that will be out of view.
func (j *Job) userWords(leaving []*transcriptv1.Message) []*transcriptv1.UserWords {
	var words []*transcriptv1.UserWords
	add := func(number int32, text, question string, pinned bool) {
		words = append(words, &transcriptv1.UserWords{
			Number: number, Text: text, Question: question, Pinned: pinned, Answered: number < j.carried.GetLastAnswer(),
		})
	}
	for _, carried := range j.carried.GetUserWords() {
		add(carried.GetNumber(), carried.GetText(), carried.GetQuestion(), carried.GetPinned())
	}
	for _, message := range leaving {
		if transcript.IsPrompt(message) {
			add(message.GetNumber(), message.GetText(), "", message.GetOrigin() == transcriptv1.Origin_ORIGIN_PIN)
		}
	}
	for call, result := range calls(leaving) {
		if IsUsersReply(result) {
			question := transcript.Line(transcript.Clean(argumentsOf(call).Question), maxQuestionBytes)
			add(result.GetNumber(), result.GetText(), cmp.Or(question, "?"), false)
		}
	}
	slices.SortFunc(words, func(a, b *transcriptv1.UserWords) int { return cmp.Compare(a.GetNumber(), b.GetNumber()) })
	return words
}

// fitWords keeps the pins and the essential requests, cutting the longest alike only if
// it must. The pins are sure of pinShare. The other messages follow, newest first, as
// far as their share goes. It changes the texts of words.
func fitWords(words []*transcriptv1.UserWords, pinShare int32, left *int32) []*transcriptv1.UserWords {
	stays := map[*transcriptv1.UserWords]bool{}
	keep := func(entries []*transcriptv1.UserWords, share int32) {
		sizes := make([]int32, len(entries))
		for i, entry := range entries {
			sizes[i] = tokens.Count(entry.GetText())
			share -= tags(entry)
		}
		each := max(fairShare(sizes, share), minText)
		for i, entry := range entries {
			entry.Text = fitText(entry.GetText(), entry.GetNumber(), sizes[i], each)
			stays[entry] = true
			*left -= tags(entry) + min(sizes[i], each)
		}
	}

	requests := essentialRequests(words)
	pins := slices.DeleteFunc(slices.Clone(words), func(entry *transcriptv1.UserWords) bool { return !entry.GetPinned() })
	pinShare = max(pinShare, *left-wordTokens(requests))
	keep(newest(pins, pinShare, new(int32), func(pin *transcriptv1.UserWords) int32 {
		return perEntry + min(tokens.Count(pin.GetText()), minText)
	}), pinShare)
	keep(requests, *left)

	others := slices.DeleteFunc(slices.Clone(words), func(entry *transcriptv1.UserWords) bool { return stays[entry] })
	share := min(*left*2/3, maxEarlierWordTokens)
	allFit := wordTokens(others) <= share
	for i, entry := range slices.Backward(others) {
		allowed, before := share, *left
		if !allFit && allowed < tags(entry)+minText {
			break
		}
		if !allFit && i > 0 {
			// One pasted log must not push out every instruction before it.
			allowed /= 2
		}
		keep(others[i:i+1], allowed)
		share -= before - *left
	}
	return slices.DeleteFunc(slices.Clone(words), func(entry *transcriptv1.UserWords) bool { return !stays[entry] })
}

// essentialRequests are the first request, the one that began the open turn, and the newest.
func essentialRequests(words []*transcriptv1.UserWords) []*transcriptv1.UserWords {
	requests := slices.DeleteFunc(slices.Clone(words), func(entry *transcriptv1.UserWords) bool {
		return entry.GetPinned() || entry.GetQuestion() != ""
	})
	if len(requests) == 0 {
		return nil
	}
	open := slices.IndexFunc(requests, func(entry *transcriptv1.UserWords) bool { return !entry.GetAnswered() })
	return slices.Compact([]*transcriptv1.UserWords{requests[0], requests[max(open, 0)], requests[len(requests)-1]})
}

// tags is the size of what is written around a message.
func tags(entry *transcriptv1.UserWords) int32 {
	return perEntry + tokens.Count(entry.GetQuestion())
}

func wordTokens(words []*transcriptv1.UserWords) (total int32) {
	for _, entry := range words {
		total += tags(entry) + tokens.Count(entry.GetText())
	}
	return total
}
