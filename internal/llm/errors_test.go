package llm

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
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
		{"OpenRouter with output", said("This endpoint's maximum context length is 8192 tokens. However, you requested about 9100 tokens (8300 of text input, 700 of tool input, 100 in the output)."), 8192, 9000},
		{"LiteLLM", said("litellm.ContextWindowExceededError: litellm.BadRequestError: No."), 0, 0},
		{"SGLang", said("Requested token count exceeds the model's maximum context length of 8192 tokens. You requested a total of 9100 tokens: 9000 tokens from the input messages and 100 tokens for the completion."), 8192, 9000},
		{"SGLang without parts", said("Requested token count exceeds the model's maximum context length of 8192 tokens."), 8192, 0},
		{"a proxy", said("Input length (9000) exceeds model's maximum context length (8192)."), 8192, 9000},
		{"Together", said("The input (9000 tokens) is longer than the model's context length (8192 tokens)."), 8192, 9000},
		{"Poolside", said("Input length 9000 exceeds the maximum allowed input length of 8192 tokens."), 8192, 9000},
		{"Copilot", said("prompt token count of 9000 exceeds the limit of 8192"), 8192, 9000},
		{"Kimi", said("Your request exceeded model token limit: 8192 (requested: 9000)"), 8192, 0},
		{"DS4", said("Prompt has 9,000 tokens, but the configured context size is 8,192 tokens"), 8192, 9000},
		{"Cerebras", said("Please reduce the length of the messages or completion. Current length is 9000 while limit is 8192"), 8192, 9000},
		{"DashScope", said("Range of input length should be [1, 8192]"), 8192, 0},
		{"MiniMax", said("invalid params, context window exceeds limit"), 0, 0},
		{"z.ai", `{"code":"1261","message":"Prompt exceeds max length"}`, 0, 0},
		{"Ollama's refusal", said("prompt too long; exceeded max context length by 808 tokens"), 0, 0},
		{"Ollama with Qwen", said("no user query found in messages"), 0, 0},
		{"bytes", `{"type":"error","error":{"type":"request_too_large","message":"Request exceeds the maximum size"}}`, 0, 0},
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
		{429, said("Request too large for gpt on tokens per min: Limit 30000, Requested 40000. Please reduce the length of the messages."), Fatal, "Model.context_window"},
		{413, said("Request too large for model on tokens per minute: Limit 6000, Requested 9000"), Fatal, "Limit 6000"},
		{429, said("Rate limit reached: Limit 30000, Used 29000, Requested 4000. See /account/billing"), Transient, "Used 29000"},
		{400, `{"message":"Too many tokens, please wait before trying again."}`, Transient, "please wait"},
		{429, `{"error":{"type":"rate_limit_error","message":"No more this month.","details":{"error_code":"enforced_spend_limit_reached"}}}`, Fatal, "spending limit"},
		{400, `{"error":{"message":"Failed to call a function.","type":"invalid_request_error","code":"tool_use_failed"}}`, Transient, "Failed to call"},
		{402, said("This request requires more credits, or fewer max_tokens."), Fatal, "more credits"},
		{429, `{"error":{"message":"You exceeded your current quota.","code":"insufficient_quota"}}`, Fatal, "balance"},
		{400, said("Your credit balance is too low."), Fatal, "too low"},
		{400, said("The maximum tokens you requested exceeds the model limit of 4096"), Fatal, "4096"},
		{400, said("Function tools with reasoning_effort are not supported"), Fatal, "Model.api to responses"},
		{404, said("The model `nope` does not exist"), Fatal, "ListModels"},
		{401, "", Fatal, "no key was sent"},
		{403, `{"error":{"message":"Region\r\nblocked \u001b[2J"}}`, Fatal, "Region blocked [2J"},
		{500, said("tools param requires --jinja flag"), Fatal, "--jinja"},
		{529, `{"type":"error","error":{"type":"overloaded_error","message":"Overloaded"}}`, Transient, "Overloaded"},
		{502, "<html>" + strings.Repeat("Bad gateway ", 9000), Transient, "Bad gateway"},
		{200, "<html>Sign in</html>", Fatal, "Model.base_url"},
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

func TestAFullPoolIsNoOverflow(t *testing.T) {
	const full = `{"error":{"code":500,"message":"Context size has been exceeded.","type":"server_error"}}`
	eachAPI(t, func(t *testing.T, api transcriptv1.Api) {
		for way, reply := range map[string]answer{
			"status": {Status: 500, Body: full}, "stream": {Events: []string{full}}, "LM Studio": {Status: 400, Body: `{"error":"Context size has been exceeded."}`},
		} {
			failure := newTalk(t, api, llmtest.Options{}, reply).fail()
			equal(t, way, []any{failure.Kind, failure.PoolFull}, []any{Transient, true})
		}
		equal(t, "another 500", newTalk(t, api, llmtest.Options{}, answer{Status: 500}).fail().PoolFull, false)
	})
}

func TestAMalformedCallIsAskedForAgainButNotForEver(t *testing.T) {
	for _, finish := range []string{`"function_call_filter: MALFORMED_FUNCTION_CALL"`, `"stop","native_finish_reason":"MALFORMED_FUNCTION_CALL"`} {
		malformed := answer{Events: []string{`{"choices":[{"delta":{},"finish_reason":` + finish + `}]}`}}
		c := newTalk(t, apiChat, llmtest.Options{}, malformed, answer{Calls: runLs}, malformed)
		equal(t, "the first", c.fail().Kind, Transient)
		c.step()
		for range maxMalformed {
			equal(t, "one of a few", c.fail().Kind, Transient)
		}
		equal(t, "one too many", c.fail().Kind, Fatal)
	}
}

func TestARefusalKeepsItsReason(t *testing.T) {
	reply := newTalk(t, apiAnthropic, llmtest.Options{}, answer{Events: []string{
		`{"type":"message_delta","delta":{"stop_reason":"refusal","stop_details":{"type":"refusal","category":"cyber","explanation":"Not this."}}}`,
	}}).step()
	equal(t, "reason", []any{reply.Finish, reply.Reason}, []any{FinishOther, "refusal: cyber: Not this."})
}

func TestAnUntrustedCertificateFailsAtOnce(t *testing.T) {
	server := httptest.NewUnstartedServer(nil)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	c := &talk{t: t}
	c.use(&model{Name: "m", BaseUrl: server.URL})
	failure := c.fail()
	equal(t, "kind", failure.Kind, Fatal)
	wantError(t, failure, "SSL_CERT_FILE")
}

func TestAGatewayThatReadsOnlyTheKeyHeader(t *testing.T) {
	var seen []string
	base := serve(t, func(w http.ResponseWriter, r *http.Request) {
		seen = append(seen, r.Header.Get("Authorization")+"|"+r.Header.Get("X-Api-Key"))
		if r.Header.Get("X-Api-Key") != "key" {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		fmt.Fprint(w, `data: {"type":"message_delta","delta":{"stop_reason":"end_turn"}}`+"\n\n")
	})
	client, err := New(Credentials{anthropicKey: new("key"), named: base}, &model{Name: "m", Api: apiAnthropic, BaseUrl: base})
	equal(t, "error", err, nil)
	c := &talk{t: t, client: client}
	c.step()
	c.step()
	equal(t, "headers", seen, []string{"Bearer key|", "|key", "|key"})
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
