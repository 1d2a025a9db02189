package llm

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/tidwall/gjson"
)

const maxErrorRunes = 600

// refusal is an error that a server sent, as a status or inside a stream.
type refusal struct {
	// status is 0 for an error inside a 200 that gives none of its own.
	status int
	header http.Header
	// words are the provider's own.
	words string
	// text has the words, types and codes in lower case, to be matched.
	text string
	// window and sent are llama.cpp's fields.
	window, sent int32
}

func (r *refusal) Error() string { return r.words }

func (r *refusal) mentions(phrases ...string) bool {
	return slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(r.text, phrase) })
}

func (r *refusal) isInvalidRequest() bool {
	return r.status == http.StatusBadRequest || r.status == http.StatusUnprocessableEntity
}

// isMalformedCall reports whether the server could not parse a call that its model wrote. Another try may well pass.
func (r *refusal) isMalformedCall() bool {
	return r.mentions("malformed_function_call", "malformed_response", "tool_use_failed", "output_parse_failed", "error parsing tool call", "failed to parse input at pos")
}

// newRefusal reads an error body of any shape: wrapped or flat, an array, a string, or no JSON.
func newRefusal(status int, header http.Header, body []byte) *refusal {
	r := &refusal{status: status, header: header, words: strings.TrimSpace(string(body))}
	if !gjson.ValidBytes(body) {
		r.text = strings.ToLower(r.words)
		return r
	}
	outer := gjson.ParseBytes(body)
	if outer.IsArray() {
		outer = outer.Get("0")
	}
	inner := outer
	if wrapped := outer.Get("error"); wrapped.IsObject() {
		inner = wrapped
	}
	r.words = cmp.Or(inner.Get("message").String(), inner.Get("error").String(), inner.Get("detail").String(), r.words)
	if upstream := inner.Get("metadata.raw").String(); upstream != "" {
		r.words += ": " + newRefusal(status, nil, []byte(upstream)).words
	}
	r.text = strings.ToLower(strings.Join([]string{
		r.words, inner.Get("type").String(), inner.Get("code").String(), inner.Get("param").String(),
		inner.Get("details.error_code").String(), inner.Get("metadata.raw").String(),
	}, " "))
	r.window, r.sent = number(inner.Get("n_ctx").String()), number(inner.Get("n_prompt_tokens").String())
	if code := int(inner.Get("code").Int()); status < 400 && code >= 400 && code < 600 {
		r.status = code
	}
	return r
}

// isErrorBody tells an error of any shape from an event or a reply.
func isErrorBody(body []byte) bool {
	value := gjson.ParseBytes(body)
	if value.IsArray() {
		value = value.Get("0")
	}
	return value.Get("error").Type != gjson.Null || value.Get("message").Type == gjson.String
}

// notAStream explains a 200 that held no event.
func notAStream(body []byte) error {
	body = bytes.TrimSpace(body)
	// llama.cpp once sent its errors under a field name that is not part of SSE.
	if rest, ok := bytes.CutPrefix(body, []byte("error:")); ok {
		return newRefusal(0, nil, bytes.TrimSpace(rest))
	}
	switch {
	case gjson.ValidBytes(body) && isErrorBody(body):
		return newRefusal(http.StatusOK, nil, body)
	case bytes.HasPrefix(body, []byte("{")), bytes.HasPrefix(body, []byte("<")):
		return &Error{Message: fmt.Sprintf("the server did not answer with an event stream; check Model.base_url and Model.api. It sent: %s", body)}
	}
	return io.ErrUnexpectedEOF
}

// classify rules out the look-alikes before it looks for an overflow, because they share its words.
func (e endpoint) classify(r *refusal) Error {
	said := fmt.Sprintf("%s: %s", e.host, cmp.Or(r.words, http.StatusText(r.status)))
	if r.status >= http.StatusBadRequest {
		said = fmt.Sprintf("%s answered %d: %s", e.host, r.status, cmp.Or(r.words, http.StatusText(r.status)))
	}
	fatal := func(mend string) Error { return Error{Message: fmt.Sprintf("%s (%s)", said, mend), Lasting: true} }
	transient := Error{Kind: Transient, Message: said, RetryAfter: retryAfter(r.header)}

	switch _, _, overRate := r.overRateLimit(); {
	case r.status == http.StatusUnauthorized || r.mentions("authentication_error", "invalid_api_key"):
		if *e.key == "" {
			return fatal("no key was sent: set " + e.variable + " and name this server with Model.base_url")
		}
		return fatal("check " + e.variable)
	case r.status == http.StatusPaymentRequired || r.mentions("insufficient_quota", "credit balance", "insufficient balance", "billing_error", "spend_limit_reached"):
		return fatal("check the account's balance and spending limit")
	case overRate:
		return Error{Message: said + " (one request is over the account's rate limit: set Model.context_window below that limit)"}
	case r.status == http.StatusTooManyRequests || r.mentions("rate limit", "rate_limit", "too many tokens, please wait", "throttl"), r.isMalformedCall():
		return transient
	case r.mentions("context size has been exceeded", "free space in the kv cache", "failed to find a memory slot"):
		transient.PoolFull = true
		return transient
	}
	if window, sent, ok := r.overflow(); ok {
		return Error{Kind: Overflow, Message: said, Window: window, Sent: sent}
	}
	switch {
	case r.mentions("function tools with reasoning_effort"):
		return fatal("set Model.api to responses")
	case r.mentions("--jinja", "failed to parse tool call arguments"):
		// llama.cpp gives these a 500, though they never pass.
		return Error{Message: said}
	case r.status == http.StatusNotFound && r.mentions("model"), r.mentions("model_not_found"):
		return fatal("OrchestratorService.ListModels lists the models")
	case r.status == http.StatusNotFound || r.status == http.StatusMethodNotAllowed:
		if parsed, err := url.Parse(e.base); err == nil && strings.Trim(parsed.Path, "/") == "" {
			return fatal("a base URL usually ends in /v1")
		}
		return fatal("check Model.base_url and Model.api")
	case r.status == http.StatusRequestTimeout, r.status == http.StatusConflict,
		r.status >= http.StatusInternalServerError && r.status != http.StatusNotImplemented,
		r.status == 0 && !r.mentions("invalid", "validation", "permission", "not_found", "policy", "content_filter", "too_large"):
		return transient
	}
	return Error{Message: said}
}

func retryAfter(header http.Header) time.Duration {
	if wait, err := time.ParseDuration(header.Get("Retry-After-Ms") + "ms"); err == nil {
		return max(wait, 0)
	}
	if wait, err := time.ParseDuration(header.Get("Retry-After") + "s"); err == nil {
		return max(wait, 0)
	}
	if at, err := http.ParseTime(header.Get("Retry-After")); err == nil {
		return max(time.Until(at), 0)
	}
	return 0
}

func untrusted(err error) bool {
	_, unverified := errors.AsType[*tls.CertificateVerificationError](err)
	return unverified || errors.Is(err, http.ErrSchemeMismatch)
}

// oneLine makes a server's words fit for a terminal. It clips the middle, since the mend comes last.
func oneLine(text string) string {
	words := strings.FieldsFunc(text, func(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) })
	runes := []rune(strings.Join(words, " "))
	if len(runes) > maxErrorRunes {
		return string(runes[:maxErrorRunes*3/4]) + " … " + string(runes[len(runes)-maxErrorRunes/4:])
	}
	return string(runes)
}
