package deletion

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/longhaul/longhaul/internal/transcript"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

const (
	toolSearch     = "context_search_transcript"
	toolRead       = "context_read_entry"
	toolDelete     = "context_delete"
	toolGrepDelete = "context_grep_delete"

	maxHits, snippetBytes = 20, 160
	defaultLength         = 4000
	defaultMaxMatches     = 50
	maxPatternBytes       = 500
)

func definitions() []*transcriptv1.Tool {
	return []*transcriptv1.Tool{{
		Name:        toolSearch,
		Description: "List the entries that hold a text, in any case, with its offset in each.",
		Parameters:  `{"type":"object","properties":{"query":{"type":"string"}},"required":["query"]}`,
	}, {
		Name:        toolRead,
		Description: "Read part of an entry, divided into its blocks. Offset and length are in bytes.",
		Parameters:  `{"type":"object","properties":{"entry":{"type":"integer"},"offset":{"type":"integer"},"length":{"type":"integer"}},"required":["entry"]}`,
	}, {
		Name:        toolDelete,
		Description: "Delete whole entries, or only the given blocks of one. If one target is refused, nothing is deleted.",
		Parameters: `{"type":"object","properties":{"deletions":{"type":"array","items":{"type":"object","properties":` +
			`{"entry":{"type":"integer"},"blocks":{"type":"array","items":{"type":"integer"}}},"required":["entry"]}}},"required":["deletions"]}`,
	}, {
		Name: toolGrepDelete,
		Description: "Delete every entry, or block, that holds a literal text or matches a regular expression (RE2). Protected ones are skipped. " +
			"Nothing is deleted if more than max_matches (50) match, or other than expected_match_count.",
		Parameters: `{"type":"object","properties":{"pattern":{"type":"string"},"regex":{"type":"boolean"},"target":{"type":"string","enum":["entry","block"]},` +
			`"max_matches":{"type":"integer"},"expected_match_count":{"type":"integer"}},"required":["pattern"]}`,
	}}
}

// run carries out one of the planner's calls. Its errors are for the planner.
func (p *plan) run(call *transcriptv1.ToolCall) (string, error) {
	switch call.GetName() {
	case toolSearch:
		return decoded(call, p.search)
	case toolRead:
		return decoded(call, p.read)
	case toolDelete:
		return decoded(call, p.deleteTargets)
	case toolGrepDelete:
		return decoded(call, p.grepDelete)
	}
	return "", fmt.Errorf("there is no such tool; use %s, %s, %s or %s", toolSearch, toolRead, toolDelete, toolGrepDelete)
}

// decoded refuses unknown arguments: a misspelt guard must not widen a deletion.
func decoded[T searchArguments | readArguments | deleteArguments | grepArguments](call *transcriptv1.ToolCall, tool func(T) (string, error)) (string, error) {
	var arguments T
	decoder := json.NewDecoder(strings.NewReader(call.GetArguments()))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&arguments); err != nil {
		return "", fmt.Errorf("the arguments do not fit the tool's schema: %w", err)
	}
	return tool(arguments)
}

type searchArguments struct {
	Query string `json:"query"`
}

func (p *plan) search(arguments searchArguments) (string, error) {
	query, err := compile("query", arguments.Query, "(?i)"+regexp.QuoteMeta(arguments.Query))
	if err != nil {
		return "", err
	}
	var hits strings.Builder
	found := 0
	for i := range p.entries {
		e := &p.entries[i]
		text := e.text()
		match := query.FindStringIndex(text)
		if match == nil {
			continue
		}
		if found++; found <= maxHits {
			page := e.page()
			offset := max(strings.Index(page, text[match[0]:match[1]]), 0)
			around := transcript.Tail(text[:match[0]], snippetBytes/4) + text[match[0]:]
			fmt.Fprintf(&hits, "\n%s | offset %d | %s", e.heading(), offset, transcript.Line(around, snippetBytes))
		}
	}
	if found > maxHits {
		return fmt.Sprintf("%d entries match; these are the oldest %d.%s", found, maxHits, &hits), nil
	}
	return fmt.Sprintf("%d entries match.%s", found, &hits), nil
}

type readArguments struct {
	Entry  int32 `json:"entry"`
	Offset int   `json:"offset"`
	Length int   `json:"length"`
}

func (p *plan) read(arguments readArguments) (string, error) {
	e, err := p.find(arguments.Entry)
	if err != nil {
		return "", err
	}
	page := e.page()
	if arguments.Offset < 0 || arguments.Offset >= len(page) || arguments.Length < 0 {
		return "", fmt.Errorf("entry %d has %d bytes; give an offset within them and a length above 0", arguments.Entry, len(page))
	}
	rest := transcript.Tail(page, len(page)-arguments.Offset)
	shown := transcript.Head(rest, cmp.Or(arguments.Length, defaultLength))
	from := len(page) - len(rest)
	return fmt.Sprintf("%s | bytes %d to %d of %d\n%s", e.heading(), from, from+len(shown), len(page), shown), nil
}

// page is an entry as the planner reads it.
func (e *entry) page() string {
	var page strings.Builder
	for i, b := range e.blocks {
		if b.deleted {
			fmt.Fprintf(&page, "[block %d: deleted]\n", i+1)
		} else {
			fmt.Fprintf(&page, "[block %d: %s, %d tokens]\n%s\n", i+1, b.kind, b.tokens, strings.TrimSuffix(b.text, "\n"))
		}
	}
	return page.String()
}

type deleteArguments struct {
	Deletions []target `json:"deletions"`
}

func (p *plan) deleteTargets(arguments deleteArguments) (string, error) {
	if len(arguments.Deletions) == 0 {
		return "", errors.New(`name what to delete, as {"deletions":[{"entry":7},{"entry":9,"blocks":[1,2]}]}`)
	}
	if err := p.delete(arguments.Deletions); err != nil {
		return "", fmt.Errorf("nothing was deleted: %w", err)
	}
	return "Deleted.", nil
}

type grepArguments struct {
	Pattern    string `json:"pattern"`
	Regex      bool   `json:"regex"`
	Target     string `json:"target"`
	MaxMatches *int   `json:"max_matches"`
	Expected   *int   `json:"expected_match_count"`
}

func (p *plan) grepDelete(arguments grepArguments) (string, error) {
	expression := arguments.Pattern
	if !arguments.Regex {
		expression = regexp.QuoteMeta(expression)
	}
	pattern, err := compile("pattern", arguments.Pattern, expression)
	if err != nil {
		return "", err
	}
	if arguments.Target != "" && arguments.Target != "entry" && arguments.Target != "block" {
		return "", errors.New(`the target must be "entry" or "block"`)
	}
	matches, skipped := p.matching(pattern, arguments.Target == "block")
	limit := *cmp.Or(arguments.MaxMatches, new(defaultMaxMatches))
	count := fmt.Sprintf("%d match, and %d more were skipped as protected", len(matches), skipped)
	switch {
	case arguments.Expected != nil && *arguments.Expected != len(matches):
		return "", fmt.Errorf("nothing was deleted: %s; you expected %d", count, *arguments.Expected)
	case len(matches) > limit:
		return "", fmt.Errorf("nothing was deleted: %s; narrow the pattern, or raise max_matches from %d", count, limit)
	case len(matches) == 0:
		return "", fmt.Errorf("nothing was deleted: %s", count)
	}
	return "Deleted: " + count + ".", p.delete(matches)
}

// matching lists the entries or the blocks that match, and counts those that are protected.
func (p *plan) matching(pattern *regexp.Regexp, byBlock bool) (matches []target, skipped int) {
	add := func(t target) {
		if p.check(t) == nil {
			matches = append(matches, t)
		} else {
			skipped++
		}
	}
	for i := range p.entries {
		e := &p.entries[i]
		if !byBlock && !e.gone() && pattern.MatchString(e.text()) {
			add(target{Entry: e.number()})
		}
		for n, b := range e.blocks {
			if byBlock && !b.deleted && pattern.MatchString(b.text) {
				add(target{Entry: e.number(), Blocks: []int{n + 1}})
			}
		}
	}
	return matches, skipped
}

func compile(name, given, expression string) (*regexp.Regexp, error) {
	if given == "" || len(given) > maxPatternBytes {
		return nil, fmt.Errorf("the %s needs 1 to %d bytes", name, maxPatternBytes)
	}
	return regexp.Compile(expression)
}
