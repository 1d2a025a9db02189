package llm

import (
	"cmp"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"sync"
)

// overflowPatterns match the ways in which servers say that a request is larger than the window.
// W is the window and N the request's input; where only their total T is given, M is the output cap.
// The more telling come first.
var overflowPatterns = sync.OnceValue(func() []*regexp.Regexp {
	groups := strings.NewReplacer("W", `(?P<window>\d[\d,]*)`, "N", `(?P<sent>\d[\d,]*)`, "T", `(?P<total>\d[\d,]*)`, "M", `(?P<cap>\d[\d,]*)`)
	var patterns []*regexp.Regexp
	for _, pattern := range []string{
		`maximum context length is W tokens.*\(N (?:in the messages|in your prompt)`,
		`maximum context length is W tokens.*(?:resulted in|request has|prompt contains) N`,
		`maximum context length is W tokens.*requested about T tokens.*\bM in the output`,
		`maximum context length of W tokens.*\bN tokens from the input`,
		`(?:input length \(N\) exceeds model's )?maximum context length (?:is |of |\()W`,
		`configured limit of W tokens(?:.*resulted in N)?`,
		`prompt is too long: N tokens > W`,
		`exceed context limit: N \+ \d+ > W`,
		`(?:count \(N\) )?exceeds the maximum number of tokens allowed \(W\)`,
		`request \(N tokens\) exceeds the available context size \(W`,
		`input \(N tokens\) is longer than the model's context length \(W`,
		`input length N exceeds the maximum allowed input length of W`,
		`prompt token count of N exceeds the limit of W`,
		`prompt has N tokens, but the configured context size is W`,
		`current length is N while limit is W`,
		`(?:context length of only|n_ctx:|exceeded model token limit:|range of input length should be \[1,) W`,
		`cannot be greater than max_model_len\D*W`,
		`maximum prompt length is W(?: but the request contains N)?`,
		`(?:prompt contains N tokens.*)?too large for model with W maximum context length`,
		`prompt N > W maximum context length`,
		`context[_ ]?(?:length|window)[_ ]?exceed|exceed_context_size_error|(?:prompt|input)(?: is)? too long|prompt exceeds max length`,
		`exceeds the (?:context window|available context size|maximum number of tokens allowed)`,
		`(?:longer|greater) than the context length|reduce the length of the messages`,
		// Ollama drops the oldest messages to fit, and Qwen's template then misses the user's.
		`no user query found in messages`,
	} {
		patterns = append(patterns, regexp.MustCompile("(?s)"+groups.Replace(pattern)))
	}
	return patterns
})

// overflow reports whether a smaller context would mend a refusal. The counts are 0 where it names none.
func (r *refusal) overflow() (window, sent int32, ok bool) {
	for _, pattern := range overflowPatterns() {
		match := pattern.FindStringSubmatch(r.text)
		if match == nil {
			continue
		}
		group := func(name string) int32 {
			if at := pattern.SubexpIndex(name); at >= 0 {
				return number(match[at])
			}
			return 0
		}
		return cmp.Or(r.window, group("window")), cmp.Or(r.sent, group("sent"), max(group("total")-group("cap"), 0)), true
	}
	return 0, 0, r.hasTooManyBytes()
}

func (r *refusal) hasTooManyBytes() bool {
	_, _, overRate := r.overRateLimit()
	return !overRate && (r.status == http.StatusRequestEntityTooLarge || r.mentions("request_too_large", "body exceeds", "payload size exceeds"))
}

// overRateLimit reports whether one request alone is over the tokens that a minute allows, so that waiting never helps.
func (r *refusal) overRateLimit() (limit, requested int32, ok bool) {
	if !r.mentions("request too large") || !r.mentions("requested") {
		return 0, 0, false
	}
	return r.figure(`limit:? (\d+)`), r.figure(`requested:? (\d+)`), true
}

// figure is the number that a pattern captures, or 0.
func (r *refusal) figure(pattern string) int32 {
	if match := regexp.MustCompile(pattern).FindStringSubmatch(r.text); match != nil {
		return number(match[1])
	}
	return 0
}

// number is 0 for what is no count.
func number(digits string) int32 {
	n, err := strconv.ParseInt(strings.ReplaceAll(digits, ",", ""), 10, 32)
	if err != nil || n < 0 {
		return 0
	}
	return int32(n)
}
