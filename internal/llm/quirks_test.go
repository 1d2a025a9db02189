package llm

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/longhaul/longhaul/internal/llm/llmtest"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

const stop = `{"choices":[{"delta":{},"finish_reason":"stop"}]}`

func chunk(delta string) string { return `{"choices":[{"delta":` + delta + `}]}` }

func piece(call string) string { return chunk(`{"tool_calls":[` + call + `]}`) }

func TestChatCallQuirks(t *testing.T) {
	a, b := `"function":{"name":"a","arguments":"{\"x\":1}"}`, `"function":{"name":"b","arguments":"{\"y\":2}"}`
	for name, c := range map[string]struct {
		pieces []string
		want   string
	}{
		"no index":            {[]string{`{"id":"1",` + a + `}`, `{"id":"2",` + b + `}`}, `a{"x":1}b{"y":2}`},
		"index always 0":      {[]string{`{"index":0,"id":"1",` + a + `}`, `{"index":0,"id":"2",` + a + `}`}, `a{"x":1}a{"x":1}`},
		"neither id or index": {[]string{`{` + a + `}`, `{` + a + `}`, `{` + b + `}`}, `a{"x":1}a{"x":1}b{"y":2}`},
		"one id for all":      {[]string{`{"index":0,"id":"1",` + a + `}`, `{"index":1,"id":"1",` + b + `}`}, `a{"x":1}b{"y":2}`},
		"huge index":          {[]string{`{"index":900,"id":"1",` + a + `}`}, `a{"x":1}`},
		"empty arguments":     {[]string{`{"id":"1","function":{"name":"a","arguments":""}}`}, `a{}`},
		"object arguments":    {[]string{`{"id":"1","function":{"name":"a","arguments":{"x":1}}}`}, `a{"x":1}`},
		"name on every piece": {[]string{`{"id":"1","function":{"name":"a","arguments":"{\"x\":"}}`, `{"id":"1","function":{"name":"a","arguments":"{}}"}}`}, `a{"x":{}}`},
		"interleaved": {[]string{`{"index":0,"id":"1","function":{"name":"a","arguments":"{"}}`, `{"index":1,"id":"2",` + b + `}`,
			`{"index":0,"function":{"arguments":"}"}}`}, `a{}b{"y":2}`},
	} {
		var events []string
		for _, call := range c.pieces {
			events = append(events, piece(call))
		}
		// The reply ends with "stop" in spite of its calls, and ends twice.
		talk := newTalk(t, apiChat, llmtest.Options{}, answer{Events: append(events, stop, stop, "[DONE]")})
		got := ""
		for _, call := range talk.step().Message.GetToolCalls() {
			got += call.GetName() + call.GetArguments()
		}
		equal(t, name, got, c.want)
		talk.step()
	}
}

func TestChatStreamQuirks(t *testing.T) {
	for cached, want := range map[string]*transcriptv1.Usage{
		`"prompt_tokens_details":{"cached_tokens":6,"cache_write_tokens":3}`: {InputTokens: 10, OutputTokens: 2, CachedTokens: 6, CacheWriteTokens: 3},
		`"prompt_cache_hit_tokens":6,"prompt_tokens_details":null`:           {InputTokens: 10, OutputTokens: 2, CachedTokens: 6},
		`"cached_tokens":6`: {InputTokens: 10, OutputTokens: 2, CachedTokens: 6},
		`"total_tokens":42`: {InputTokens: 10, OutputTokens: 32},
	} {
		reply := newTalk(t, apiChat, llmtest.Options{}, answer{Events: []string{
			`{"id":"","choices":[]}`,
			`{"error":null,"choices":[{"delta":{"content":"a"}}],"usage":{"prompt_tokens":10,"completion_tokens":1}}`,
			chunk(`{"content":[{"type":"text","text":"b"}]}`),
			`{"choices":[{"delta":{},"finish_reason":"length"}]}`,
			`{"choices":[{"delta":{},"finish_reason":null}],"usage":{"prompt_tokens":10,"completion_tokens":2,` + cached + `}}`,
		}}).step()
		equal(t, cached, []any{reply.Message.GetText(), reply.Finish, reply.Message.GetUsage()}, []any{"ab", FinishLength, want})
	}
	equal(t, "cut after the finish", newTalk(t, apiChat, llmtest.Options{}, answer{Events: []string{chunk(`{"content":"a"}`), stop}, Cut: true}).step().Message.GetText(), "a")
	equal(t, "filter", newTalk(t, apiChat, llmtest.Options{}, answer{Events: []string{`{"choices":[{"finish_reason":"content_filter"}]}`}}).step().Reason, "content_filter")
	equal(t, "no finish", newTalk(t, apiChat, llmtest.Options{}, answer{Events: []string{chunk(`{"content":"a"}`), "[DONE]"}}).fail().Kind, Transient)
}

func TestOpaquePartsGoBackOnlyToTheirModel(t *testing.T) {
	call := piece(`{"id":"1","function":{"name":"bash","arguments":"{}"},"extra_content":{"google":{"thought_signature":"sig"}}}`)
	for path, c := range map[string]struct {
		events []string
		want   string
	}{
		"reasoning": {[]string{chunk(`{"reasoning":"H"}`), chunk(`{"reasoning":"m"}`)}, `"Hm"`},
		"reasoning_details": {[]string{
			chunk(`{"reasoning":"H","reasoning_details":[{"type":"reasoning.text","index":0,"text":"H"}]}`),
			chunk(`{"reasoning_details":[{"type":"reasoning.text","index":0,"text":"m","signature":"s"},{"type":"reasoning.encrypted","data":"d"}]}`),
		}, `[{"type":"reasoning.text","index":0,"text":"Hm","signature":"s"},{"type":"reasoning.encrypted","data":"d"}]`},
		"tool_calls.0.extra_content": {nil, `{"google":{"thought_signature":"sig"}}`},
	} {
		talk := newTalk(t, apiChat, llmtest.Options{}, answer{Events: append(c.events, call, stop)}, answer{Calls: runLs})
		talk.step()
		talk.step()
		equal(t, path, gjson.GetBytes(talk.last().Body, "messages.2."+path).Raw, c.want)
		talk.use(&model{Name: "other", Api: apiChat, BaseUrl: talk.server.URL})
		talk.step()
		equal(t, path+" for another model", gjson.GetBytes(talk.last().Body, "messages.2."+path).Raw, "")
	}

	talk := newTalk(t, apiResponses, llmtest.Options{}, answer{Text: "Next.", Calls: runLs})
	talk.step()
	talk.step()
	equal(t, "Responses", gjson.GetBytes(talk.last().Body, "[input.1.phase,store,include,prompt_cache_key]").Raw,
		`["commentary",false,["reasoning.encrypted_content"],"session"]`)
}

func TestEncryptedReasoningThatComesOnlyAtTheEnd(t *testing.T) {
	c := newTalk(t, apiResponses, llmtest.Options{}, answer{Events: []string{
		`{"type":"response.output_item.added","item":{"type":"reasoning","id":"rs_1"}}`,
		`{"type":"response.output_item.done","item":{"type":"reasoning","id":"rs_1"}}`,
		`{"type":"response.output_item.done","output_index":1,"item":{"type":"function_call","call_id":"1","name":"bash","arguments":"{}"}}`,
		`{"type":"response.completed","response":{"output":[{"type":"reasoning","id":"rs_1","encrypted_content":"sealed-test-model-rs_1"}]}}`,
	}})
	c.step()
	c.step()
	equal(t, "sent back", gjson.GetBytes(c.last().Body, "input.1.encrypted_content").Str, "sealed-test-model-rs_1")
}

func TestThinkingKeepsItsPlaceAmongCalls(t *testing.T) {
	block := func(index int, block string) string {
		return fmt.Sprintf(`{"type":"content_block_start","index":%d,"content_block":%s}`, index, block)
	}
	c := newTalk(t, apiAnthropic, llmtest.Options{}, answer{Events: []string{
		block(0, `{"type":"redacted_thinking","data":"d"}`), block(1, `{"type":"text","text":"a"}`), block(2, `{"type":"tool_use","id":"1","name":"bash"}`),
		block(3, `{"type":"thinking","signature":"s"}`), block(4, `{"type":"tool_use","id":"2","name":"bash"}`),
		`{"type":"message_delta","delta":{"stop_reason":"tool_use"}}`,
	}})
	c.step()
	body, _, err := c.client.(*client).body(c.request, learned{})
	equal(t, "blocks", []any{gjson.GetBytes(body, "messages.1.content.#.type").Raw, err},
		[]any{`["redacted_thinking","text","tool_use","thinking","tool_use"]`, nil})
}

func TestRefusalsTeachTheClient(t *testing.T) {
	for _, c := range []struct {
		api                  transcriptv1.Api
		status               int
		words, path, thought string
		before, after        string
	}{
		{api: apiChat, status: 422, words: "Extra inputs are not permitted: stream_options", path: "stream_options.include_usage", before: "true"},
		{api: apiChat, words: "'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead.", path: "max_completion_tokens", after: "32000"},
		{api: apiChat, words: "max_tokens is too large: 50000. This model supports at most 16384 completion tokens", path: "max_tokens", before: "32000", after: "16384"},
		{api: apiChat, words: "Invalid max_tokens value, the valid range of max_tokens is [1, 8192]", path: "max_tokens", before: "32000", after: "8192"},
		{api: apiChat, words: "The maximum tokens you requested exceeds the model limit", path: "max_tokens", before: "32000"},
		{api: apiAnthropic, words: "max_tokens: 32000 > 8192, which is the maximum allowed", path: "max_tokens", before: "32000", after: "8192"},
		{api: apiResponses, words: "Unsupported parameter: 'temperature'", path: "temperature", before: "0.5"},
		{api: apiResponses, words: "Your organization must be verified to generate reasoning summaries.", path: "reasoning.summary", before: `"auto"`},
		{api: apiChat, words: "this model does not support thinking", path: "reasoning_effort", before: `"low"`},
		{api: apiChat, words: "The reasoning_content in the thinking mode must be passed back", path: "messages.2.reasoning_content", after: `""`},
		{api: apiChat, thought: "Hm.", words: "'messages.2': property 'reasoning_content' is unsupported", path: "messages.2.reasoning_content", before: `"Hm."`},
		{api: apiChat, words: "Function call is missing a thought_signature", path: "messages.2.tool_calls.0.extra_content", after: unsignedCall},
		{api: apiChat, words: "Unexpected role 'user' after role 'tool'", path: "messages.#.role",
			before: `["system","user","assistant","tool","user","user"]`, after: `["system","user","assistant","tool","assistant","user"]`},
		{api: apiChat, status: 500, words: "image input is not supported", path: "messages.5.content.1.type", before: `"image_url"`},
	} {
		talk := newTalk(t, c.api, llmtest.Options{}, answer{Reasoning: c.thought, Calls: runLs}, answer{Status: max(c.status, 400), Error: c.words}, answer{Calls: runLs})
		talk.step()
		talk.add(user("And this."), &message{Role: transcriptv1.Role_ROLE_USER, Text: "See.", Images: []*transcriptv1.Image{{MediaType: "image/png"}}})
		talk.request.MaxOutput, talk.request.Temperature, talk.request.LowestEffort = 50000, new(0.5), true
		talk.step()
		talk.step()
		var got []string
		for _, request := range talk.server.Requests()[1:] {
			got = append(got, gjson.GetBytes(request.Body, c.path).Raw)
		}
		if c.path == "messages.#.role" {
			got[2] = strings.Replace(got[2], `,"assistant","tool"]`, "]", 1)
		}
		equal(t, c.words, got, []string{c.before, c.after, c.after})
	}
}

func TestThinkingSettingsFollowTheModel(t *testing.T) {
	const adaptive = `{"display":"summarized","type":"adaptive"}`
	for _, c := range [][3]string{
		{"claude-sonnet-5", "", `[` + adaptive + `]`},
		{"claude-opus-4-6", "max", `[` + adaptive + `,{"effort":"max"}]`},
		{"claude-haiku-4-5-20251001", "", `[]`},
		{"claude-sonnet-4-20250514", "medium", `[{"budget_tokens":8192,"type":"enabled"}]`},
		{"claude-haiku-4-5", "low", `[{"budget_tokens":2048,"type":"enabled"}]`},
		{"claude-opus-5", "none", `[{"type":"disabled"}]`},
		{"minimax", "", `[]`},
	} {
		talk := newTalk(t, apiAnthropic, llmtest.Options{}, answer{Text: "Hi."})
		talk.use(&model{Name: c[0], ReasoningEffort: c[1], Api: apiAnthropic, BaseUrl: talk.server.URL})
		talk.step()
		equal(t, c[0], gjson.GetBytes(talk.last().Body, "[thinking,output_config]").Raw, c[2])
	}
}

func TestCommentsKeepAStreamAlive(t *testing.T) {
	const idle = 2 * time.Second
	t.Parallel()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		for range 25 {
			fmt.Fprint(w, ": PROCESSING\r\n\r\n")
			w.(http.Flusher).Flush()
			time.Sleep(idle / 20)
		}
		fmt.Fprintf(w, "data: %s\r\n\r\ndata: %s\r\n\r\n", chunk(`{"content":"a"}`), stop)
	}))
	defer server.Close()
	c := &talk{t: t, request: Request{IdleTimeout: idle}}
	c.use(&model{Name: "m", BaseUrl: server.URL})
	equal(t, "text", c.step().Message.GetText(), "a")
}

func TestWordsAfterResultsHaveATurnOfTheirOwnUnlessRolesMustAlternate(t *testing.T) {
	talk := newTalk(t, apiAnthropic, llmtest.Options{},
		answer{Calls: runLs}, answer{Status: 400, Error: "messages: roles must alternate"}, answer{Text: "Done."})
	talk.step()
	talk.add(user("Stop."))
	talk.step()
	requests := talk.server.Requests()
	equal(t, "at first", gjson.GetBytes(requests[1].Body, "messages.#.content.#.type").Raw, `[["text"],["tool_use"],["tool_result"],["text"]]`)
	equal(t, "once refused", gjson.GetBytes(requests[2].Body, "messages.#.content.#.type").Raw, `[["text"],["tool_use"],["tool_result","text"]]`)
}

func TestChatReasoningThatIsRefusedIsLeftOut(t *testing.T) {
	talk := newTalk(t, apiChat, llmtest.Options{}, answer{Reasoning: "signed thought", Text: "one"},
		answer{Status: 400, Error: "the block is bound to a different conversation"}, answer{Text: "two"})
	talk.step()
	talk.add(user("Go on."))
	talk.step()
	for i, want := range []bool{false, true, false} {
		equal(t, fmt.Sprint("reasoning in request ", i), strings.Contains(string(talk.server.Requests()[i].Body), "signed thought"), want)
	}
}

func TestChatJoinsRepliesInARow(t *testing.T) {
	talk := newTalk(t, apiChat, llmtest.Options{}, answer{Text: "one"}, answer{Text: "two", Calls: runLs}, answer{Text: "ok"})
	for range 3 {
		talk.step()
	}
	equal(t, "roles", gjson.Get(string(talk.last().Body), "messages.#.role").Raw, `["system","user","assistant","tool"]`)
	equal(t, "text", gjson.Get(string(talk.last().Body), "messages.2.content").String(), "one\n\ntwo")
}

func TestOnlyATitleIsTakenForOne(t *testing.T) {
	for reply, want := range map[string]string{
		"**Mend the parser.**\n":   "Mend the parser",
		`Title: "Mend the parser"`: "Mend the parser",
		"To mend the parser, first open the file, and then change the function that reads a line.": "",
	} {
		c := newTalk(t, apiChat, llmtest.Options{}, answer{Text: reply})
		title, err := Title(t.Context(), c.client, "The parser is broken.")
		equal(t, reply, []any{title, err, c.last().Purpose}, []any{want, nil, "title"})
	}
}
