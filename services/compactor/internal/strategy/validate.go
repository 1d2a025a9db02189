package strategy

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/longhaul/longhaul/internal/transcript"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/compactor/internal/tokens"
)

// errNotSummary is a whole reply that is something else than was asked for.
var errNotSummary = errors.New("the reply was no summary")

// minProse is the fewest tokens in which a text without headings can pass for a summary.
const minProse = 40

var (
	// askedHeading matches one of the headings, however it is marked up, and a colon after it.
	askedHeading = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`(?im)^[ \t#*_\d.)-]*(` + strings.Join(headings, "|") + `)s?[ \t*_\r]*(?::[*_]*|$)`)
	})
	// anyHeading matches a Markdown heading with something under it.
	anyHeading = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`(?m)^#{1,6} \S.*\n\s*[^#\s]`) })
	// labelled matches a text that calls itself a summary, and goes on to say something.
	labelled  = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`(?is)^\W*summary\b(?:\W+\w+){3}`) })
	codeBlock = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile("(?s)\n```.*?```") })
	longWord  = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`[\pL\pN_]{5,}`) })
	// nextStep matches how a model opens a reply in which it goes on with its task, or declines.
	nextStep = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`(?i)^(?:(?:ok|okay|sure|good|great|alright|understood|now|next|first|so)\b\W*)*` +
			`(?:let me|let['’]s|i['’]ll|i will|i['’]m going to|i am going to|i need to|i should|i['’]m sorry|sorry|i cannot|i can['’]t)\b`)
	})
)

// validateSummary refuses a reply that must not replace the previous summary. One in the form that was
// asked for is taken. A model may also use a form of its own, or another language, so other
// replies are refused only for signs that they are something else.
func validateSummary(text, previous string, length int32, tools []*transcriptv1.Tool) error {
	refuse := func(why string) error { return fmt.Errorf("%w: %s", errNotSummary, why) }
	said := text[:transcript.Repetition(text)]
	filled := filledSections(said)
	opening, _, _ := strings.Cut(text, "\n")
	saysSummary := strings.Contains(strings.ToLower(opening), "summar")
	switch {
	case text == "":
		return refuse("it was empty")
	case len(said) < len(text) && len(filled) > 0 && !filled[strings.ToLower(nextStepsHeading)]:
		return refuse("it repeated itself before it was complete")
	case hasAskedHeadings(said):
		return nil
	case transcript.CallAsText(text, tools) != "":
		return refuse("it was a tool call, written as text")
	case nextStep().MatchString(opening) && !saysSummary:
		return refuse("it went on with the task")
	case len(filled) < len(askedHeading().FindAllString(said, -1))/2:
		return refuse("it had the headings, and nothing under them")
	case !anyHeading().MatchString(said) && proseTokens(said) < minProse && !labelled().MatchString(said):
		return refuse("it said too little")
	case anyHeading().MatchString(previous) && !anyHeading().MatchString(said) && !carriesOn(said, previous):
		return refuse("it had neither the headings nor the content of the summary before it")
	}
	// A summary carries on the one before it, so it does not shrink much, unless the length
	// that was asked for has. Giving up the form is a second sign.
	least := min(proseTokens(previous[:transcript.Repetition(previous)]), length/2) / 3
	if hasAskedHeadings(previous) {
		least *= 2
	}
	if proseTokens(said) < least {
		return refuse("it said much less than the summary before it")
	}
	return nil
}

// carriesOn reports whether a text has at least a quarter of the previous summary's longer words.
func carriesOn(text, previous string) bool {
	words := slices.Compact(slices.Sorted(slices.Values(longWord().FindAllString(strings.ToLower(previous), -1))))
	text, shared := strings.ToLower(text), 0
	for _, word := range words {
		if strings.Contains(text, word) {
			shared++
		}
	}
	return shared*4 >= len(words)
}

func hasAskedHeadings(text string) bool { return len(filledSections(text)) > len(headings)/2 }

// filledSections has the headings, in lower case, under which a text says something.
func filledSections(text string) map[string]bool {
	filled := map[string]bool{}
	matches := askedHeading().FindAllStringSubmatchIndex(text, -1)
	for i, match := range matches {
		end := len(text)
		if i+1 < len(matches) {
			end = matches[i+1][0]
		}
		if strings.TrimSpace(text[match[1]:end]) != "" {
			filled[strings.ToLower(text[match[2]:match[3]])] = true
		}
	}
	return filled
}

// proseTokens leaves out blocks of code, which a reply that goes on with the task may be full of.
func proseTokens(text string) int32 {
	return tokens.Count(codeBlock().ReplaceAllString(text, ""))
}
