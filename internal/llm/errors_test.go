package llm

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/longhaul/longhaul/internal/llm/llmtest"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

func said(words string) string {
	return fmt.Sprintf(`{"error":{"message":%q,"type":"invalid_request_error"}}`, words)
}

func TestEveryOverflowDialect(t *testing.T) {
	dialects := []struct {
		name, body   string
		window, sent int32
	}{
		{"OpenAI", said("This model's maximum context length is 8192 tokens. However, your messages resulted in 9000 tokens."), 8192, 9000},
		{"GPT-5", said("Input tokens exceed the configured limit of 272,000 tokens. Your messages resulted in 280,001 tokens."), 272000, 280001},
		{"Responses", said("Your input exceeds the context window of this model."), 0, 0},
		{"code alone", `{"error":{"message":"No.","code":"context_length_exceeded"}}`, 0, 0},
		{"Anthropic", `{"type":"error","error":{"type":"invalid_request_error","message":"prompt is too long: 9000 tokens \u003e 8192 maximum"}}`, 8192, 9000},
		{"Anthropic with output", said("input length and `max_tokens` exceed context limit: 8000 + 4096 > 8192"), 8192, 8000},
		{"Gemini", `[{"error":{"code":400,"message":"The input token count (9000) exceeds the maximum number of tokens allowed (8192).","status":"INVALID_ARGUMENT"}}]`, 8192, 9000},
		{"Gemini without a count", said("The input token count exceeds the maximum number of tokens allowed (8192)."), 8192, 0},
		{"OpenRouter", `{"error":{"code":400,"message":"This endpoint's maximum context length is 8192 tokens. However, you requested about 9000 tokens"}}`, 8192, 0},
		{"OpenRouter upstream", `{"error":{"code":400,"message":"Provider returned error","metadata":{"raw":"{\"error\":{\"message\":\"prompt is too long: 9000 tokens \\u003e 8192 maximum\"}}"}}}`, 8192, 9000},
		{"vLLM", `{"error":{"type":"BadRequestError","code":400,"message":"This model's maximum context length is 8192 tokens. However, your prompt contains at least 8193 input tokens"}}`, 8192, 0},
		{"old vLLM", `{"object":"error","message":"This model's maximum context length is 8192 tokens. However, you requested 9100 tokens (9000 in the messages, 100 in the completion)."}`, 8192, 9000},
		{"llama.cpp", `{"error":{"code":400,"message":"the request exceeds the available context size","type":"exceed_context_size_error","n_prompt_tokens":9019,"n_ctx":8192}}`, 8192, 9019},
		{"Ollama", said("the prompt is longer than the context length"), 0, 0},
		{"LM Studio", `{"error":"Trying to keep the first 9000 tokens. However, the model is loaded with context length of only 4096 tokens"}`, 4096, 0},
		{"LM Studio n_ctx", `{"error":"The number of tokens to keep is greater than the context length (n_keep: 9000 >= n_ctx: 4096)"}`, 4096, 0},
		{"Groq", said("Please reduce the length of the messages or completion."), 0, 0},
		{"xAI", `{"code":"Client specified an invalid argument","error":"This model's maximum prompt length is 8192 but the request contains 9000 tokens."}`, 8192, 9000},
		{"Mistral", `{"object":"error","message":"Prompt contains 9000 tokens and 0 draft tokens, too large for model with 8192 maximum context length","code":"3051"}`, 8192, 9000},
		{"newer Mistral", `{"object":"error","message":"Prompt 9000 > 8192 maximum context length","code":"3059"}`, 8192, 9000},
		{"Bedrock", `{"message":"Input is too long for requested model."}`, 0, 0},
		{"plain text", `prompt is too long`, 0, 0},
	}
	eachAPI(t, func(t *testing.T, api transcriptv1.Api) {
		for _, d := range dialects {
			ways := map[string]answer{"400": {Status: 400, Body: d.body}, "500": {Status: 500, Body: d.body}}
			if d.name != "plain text" {
				ways["200"], ways["stream"] = answer{Body: d.body}, answer{Events: []string{d.body}}
			}
			for way, reply := range ways {
				f := newTalk(t, api, llmtest.Options{}, reply).fail()
				equal(t, d.name+" by "+way, []any{f.Kind, f.Window, f.Sent}, []any{Overflow, d.window, d.sent})
			}
		}
	})
}

func TestLookAlikesAreNoOverflow(t *testing.T) {
	for _, c := range []struct {
		status int
		body   string
		kind   ErrorKind
		shown  string
	}{
		{429, said("Request too large for gpt on tokens per min: Limit 30000, Requested 40000. Please reduce the length of the messages."), Fatal, "--context-window"},
		{413, said("Request too large for model on tokens per minute: Limit 6000, Requested 9000"), Fatal, "Limit 6000"},
		{429, said("Rate limit reached: Limit 30000, Used 29000, Requested 4000. See /account/billing"), Transient, "Used 29000"},
		{400, `{"message":"Too many tokens, please wait before trying again."}`, Transient, "please wait"},
		{413, `{"type":"error","error":{"type":"request_too_large","message":"Request exceeds the maximum size"}}`, Fatal, "maximum size"},
		{402, said("This request requires more credits, or fewer max_tokens."), Fatal, "more credits"},
		{429, `{"error":{"message":"You exceeded your current quota.","code":"insufficient_quota"}}`, Fatal, "balance"},
		{400, said("Your credit balance is too low."), Fatal, "too low"},
		{400, said("The maximum tokens you requested exceeds the model limit of 4096"), Fatal, "4096"},
		{400, said("Function tools with reasoning_effort are not supported"), Fatal, "--api responses"},
		{404, said("The model `nope` does not exist"), Fatal, "agentctl models"},
		{401, "", Fatal, "no key was sent"},
		{403, `{"error":{"message":"Region\r\nblocked \u001b[2J"}}`, Fatal, "Region blocked [2J"},
		{500, said("tools param requires --jinja flag"), Fatal, "--jinja"},
		{529, `{"type":"error","error":{"type":"overloaded_error","message":"Overloaded"}}`, Transient, "Overloaded"},
		{502, "<html>" + strings.Repeat("Bad gateway ", 9000), Transient, "Bad gateway"},
		{200, "<html>Sign in</html>", Fatal, "--base-url"},
		{200, `{"error":"Unexpected endpoint or method."}`, Fatal, "Unexpected endpoint"},
		{200, `{"error":{"code":502,"message":"Upstream failed"}}`, Transient, "Upstream failed"},
		{0, `{"type":"error","error":{"type":"overloaded_error","message":"Overloaded"}}`, Transient, "Overloaded"},
		{0, `{"error":{"code":402,"message":"No credits"}}`, Fatal, "No credits"},
		{0, said("Unknown field"), Fatal, "Unknown field"},
	} {
		reply := answer{Status: c.status, Body: c.body}
		if c.status == 0 {
			reply = answer{Events: []string{c.body}}
		}
		for _, api := range llmtest.APIs {
			f := newTalk(t, api, llmtest.Options{}, reply).fail()
			if f.Kind != c.kind || !strings.Contains(f.Message, c.shown) || len(f.Message) > 700 {
				t.Errorf("%v, %d %.80s: got %+v", api, c.status, c.body, f)
			}
		}
	}
}

func TestAnOverflowThatOnlyTheOutputCapCausedIsMended(t *testing.T) {
	refusal := answer{Status: 400, Body: said("maximum context length is 64000 tokens. However, you requested 70000 tokens (50000 in the messages, 20000 in the completion)")}
	c := newTalk(t, apiChat, llmtest.Options{Window: 64000}, refusal, answer{Text: "Hi."})
	c.request.MaxOutput = 20000
	c.step()
	equal(t, "cap", c.last().MaxOutput, 14000)

	c = newTalk(t, apiChat, llmtest.Options{Window: 128000}, refusal)
	c.request.MaxOutput = 20000
	equal(t, "a smaller window than was thought", c.fail().Window, 64000)
}

func TestRetryAfterForms(t *testing.T) {
	equal(t, "milliseconds", retryAfter(http.Header{"Retry-After-Ms": {"250"}, "Retry-After": {"1"}}), 250*time.Millisecond)
	equal(t, "junk", retryAfter(http.Header{"Retry-After": {"soon"}}), 0)
	synctest.Test(t, func(t *testing.T) {
		equal(t, "date", retryAfter(http.Header{"Retry-After": {time.Now().Add(time.Minute).UTC().Format(http.TimeFormat)}}), time.Minute)
	})
}

type failing struct {
	errs  []error
	calls int
}

func (f *failing) Stream(context.Context, Request, func(Delta)) (Reply, error) {
	f.calls++
	return Reply{}, f.errs[min(f.calls, len(f.errs))-1]
}

func TestRetry(t *testing.T) {
	busy, fatal := &Error{Kind: Transient}, &Error{}
	for name, c := range map[string]struct {
		errs        []error
		giveUp      bool
		timeout     time.Duration
		want        error
		least, most time.Duration
	}{
		"recovers":            {errs: []error{busy, busy, nil}, least: 500 * time.Millisecond, most: time.Second},
		"waits as told":       {errs: []error{&Error{Kind: Transient, RetryAfter: time.Minute}, nil}, least: time.Minute, most: time.Minute},
		"stops at a fatal":    {errs: []error{fatal, nil}, want: fatal},
		"runs out":            {errs: []error{busy}, want: busy, least: 29 * time.Minute, most: 30 * time.Minute},
		"is told to give up":  {errs: []error{busy, nil}, giveUp: true, want: busy},
		"ends with a context": {errs: []error{busy}, timeout: time.Second, want: context.DeadlineExceeded, least: time.Second, most: time.Second},
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, start := t.Context(), time.Now()
			if c.timeout > 0 {
				var cancel func()
				ctx, cancel = context.WithTimeout(ctx, c.timeout)
				defer cancel()
			}
			_, err := Retry(ctx, &failing{errs: c.errs}, Request{}, 30*time.Minute, nil, func(*Error, time.Duration) bool { return !c.giveUp })
			if took := time.Since(start); !errors.Is(err, c.want) || took < c.least || took > c.most {
				t.Errorf("%s: got %v after %v", name, err, took)
			}
		})
	}
}
