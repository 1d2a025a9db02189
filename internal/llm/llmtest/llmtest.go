// Package llmtest is a scripted model for tests. It speaks Chat Completions, Responses
// and Anthropic Messages, refuses what their providers refuse, and plays a prompt cache.
package llmtest

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// ModelName is the model that a server lists unless Options name another.
const ModelName = "test-model"

// APIs are the APIs that a server speaks.
var APIs = []transcriptv1.Api{transcriptv1.Api_API_CHAT, transcriptv1.Api_API_RESPONSES, transcriptv1.Api_API_ANTHROPIC}

// Options describe a server. The zero value takes any key and a request of any size.
type Options struct {
	Model string
	// Key is the only API key that is accepted, if it is set.
	Key string
	// Window refuses requests of more o200k tokens, in each API's own words.
	Window int
	// HideWindow keeps the window out of the list of models.
	HideWindow bool
	// Truncate accepts a request that is over the window, and counts only what fits, as Ollama does.
	Truncate bool
	// Prices are listed as OpenRouter lists them.
	Prices *transcriptv1.Prices
	// Slots is reported as llama.cpp reports it.
	Slots   int
	NoUsage bool
	// DropsCacheMarks is a gateway that does not pass cache_control on. NoLongCache refuses a mark for an hour.
	DropsCacheMarks, NoLongCache bool
	// AllowMalformed keeps a request that breaks a provider's rules from failing the test. It is still refused.
	AllowMalformed bool
}

// Request is a model request, whichever API it came by.
type Request struct {
	API     transcriptv1.Api
	Purpose string
	Model   string
	System  string
	// Tools and Schemas are the names and the schemas of the tools.
	Tools, Schemas []string
	Images         []Image
	Messages       []Message
	MaxOutput      int
	Effort         string
	// Tokens is the request's size, and Cached how much of it the cache had.
	Tokens, Cached int
	// Written is how much Claude's cache took in, and WrittenForHour the part of that at the higher price.
	Written, WrittenForHour int
	// Malformed is the rule that the request broke, and Overflowed is set if it was
	// over the window. The script is shown neither kind.
	Malformed  string
	Overflowed bool
	Header     http.Header
	Body       []byte

	toolsText, settings string
	wantsUsage          bool
	marks               []mark
}

// Message is a user's message, a reply, or one result.
type Message struct {
	// Role is user, assistant or tool.
	Role      string
	Text      string
	Reasoning string
	Calls     []Call
	// CallID is the call that a result answers.
	CallID string
	Images int

	signature string
	blocks    int
}

// Call is a tool call. In a Reply, an empty ID is filled in.
type Call struct{ ID, Name, Arguments string }

// Last is the request's last message.
func (r Request) Last() Message { return r.Messages[len(r.Messages)-1] }

// Contains reports whether the system prompt, a message or a call's arguments hold a text.
func (r Request) Contains(text string) bool {
	return strings.Contains(r.System, text) || slices.ContainsFunc(r.Messages, func(m Message) bool {
		return strings.Contains(m.Text, text) || slices.ContainsFunc(m.Calls, func(c Call) bool { return strings.Contains(c.Arguments, text) })
	})
}

// Reply is what the script answers.
type Reply struct {
	Text, Reasoning string
	Calls           []Call
	// Length ends the reply as the output limit does.
	Length bool

	// Delay and Wait hold the reply back: for a time, and until the channel is closed.
	Delay time.Duration
	Wait  <-chan struct{}
	// Status answers with an error. Error is its message, unless Body gives the whole body.
	Status      int
	Error, Body string
	RetryAfter  time.Duration
	// Cut drops the connection after the text; Hang goes silent there until the client leaves.
	Cut, Hang bool
	// Events are sent as the stream's data, in place of a reply.
	Events []string
}

// Server is a running model.
type Server struct {
	// URL is the base URL, for every API.
	URL string

	t       testing.TB
	options Options
	script  func(Request) Reply
	closing chan struct{}

	mu       sync.Mutex
	requests []Request
	calls    int
	meter    meter
	cache    promptCache
}

// Serve starts a server that ends with the test. The script is called concurrently
// for concurrent requests, so it may block one of them.
func Serve(t testing.TB, options Options, script func(Request) Reply) *Server {
	t.Helper()
	options.Model = cmp.Or(options.Model, ModelName)
	s := &Server{t: t, options: options, script: script, closing: make(chan struct{}), meter: meter{map[string]int{}}}
	s.cache.entries = map[digest]cacheEntry{}
	mux := http.NewServeMux()
	mux.HandleFunc("POST /v1/chat/completions", s.model(transcriptv1.Api_API_CHAT, parseChat, writeChat))
	mux.HandleFunc("POST /v1/responses", s.model(transcriptv1.Api_API_RESPONSES, parseResponses, writeResponses))
	mux.HandleFunc("POST /v1/messages", s.model(transcriptv1.Api_API_ANTHROPIC, parseAnthropic, writeAnthropic))
	mux.HandleFunc("GET /v1/models", s.list)
	if options.Slots > 0 {
		mux.HandleFunc("GET /props", func(w http.ResponseWriter, _ *http.Request) {
			writeJSON(w, http.StatusOK, encode(object{"total_slots": options.Slots}))
		})
	}
	server := httptest.NewServer(mux)
	t.Cleanup(func() {
		close(s.closing)
		server.Close()
	})
	s.URL = server.URL + "/v1"
	return s
}

// Model describes the server's model as llm.Resolve would, with a window of 128,000 if it has none.
func (s *Server) Model(api transcriptv1.Api) *transcriptv1.Model {
	return &transcriptv1.Model{
		Name: s.options.Model, Api: api, BaseUrl: s.URL, Prices: s.options.Prices, SingleSlot: s.options.Slots == 1 || s.options.Slots == 4,
		ContextWindow: int32(cmp.Or(s.options.Window, 128_000)), WindowSource: transcriptv1.WindowSource_WINDOW_SOURCE_FLAG,
	}
}

// Requests lists the model requests so far, refused ones included. Given purposes, it lists only those.
func (s *Server) Requests(purposes ...string) []Request {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(s.requests), func(r Request) bool {
		return len(purposes) > 0 && !slices.Contains(purposes, r.Purpose)
	})
}

// InOrder is a script that gives each reply once, and then repeats the last.
func InOrder(replies ...Reply) func(Request) Reply {
	var mu sync.Mutex
	return func(Request) Reply {
		mu.Lock()
		defer mu.Unlock()
		reply := replies[0]
		if len(replies) > 1 {
			replies = replies[1:]
		}
		return reply
	}
}

func (s *Server) authorized(w http.ResponseWriter, r *http.Request) bool {
	if key := s.options.Key; key != "" && r.Header.Get("Authorization") != "Bearer "+key {
		given := strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
		writeError(w, http.StatusUnauthorized, "Incorrect API key provided: "+given)
		return false
	}
	return true
}

func (s *Server) list(w http.ResponseWriter, r *http.Request) {
	if !s.authorized(w, r) {
		return
	}
	model := object{"id": s.options.Model}
	if s.options.Window > 0 && !s.options.HideWindow {
		model["max_model_len"] = s.options.Window
	}
	if prices := s.options.Prices; prices != nil {
		perToken := func(price float64) string { return fmt.Sprint(price / 1e6) }
		model["pricing"] = object{
			"prompt": perToken(prices.GetInput()), "completion": perToken(prices.GetOutput()),
			"input_cache_read": perToken(prices.GetCachedInput()), "input_cache_write": perToken(prices.GetCacheWrite()),
		}
	}
	writeJSON(w, http.StatusOK, encode(object{"data": []object{model}}))
}

func (s *Server) model(api transcriptv1.Api, parse func(*Request) error, write func(*stream)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		if err != nil || !s.authorized(w, r) {
			return
		}
		request := Request{API: api, Purpose: r.Header.Get("X-Request-Purpose"), Header: r.Header, Body: body}
		if err = parse(&request); err == nil {
			err = cmp.Or(checkOrder(request), checkItems(&request), checkMarks(request, s.options))
		}
		s.admit(&request, err)
		switch {
		case err != nil:
			if !s.options.AllowMalformed {
				s.t.Errorf("the model was sent a malformed %s request: %v", request.Purpose, err)
			}
			writeError(w, http.StatusBadRequest, err.Error())
		case request.Overflowed:
			writeOverflow(w, request, s.options.Window)
		default:
			s.answer(&stream{w: w, left: r.Context().Done(), closing: s.closing, request: request, Reply: s.script(request)}, write)
		}
	}
}

func (s *Server) admit(request *Request, fault error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	sizes := s.meter.sizes(*request)
	request.Tokens = sizes[len(request.Messages)]
	if s.options.DropsCacheMarks {
		request.marks = nil
	}
	over := s.options.Window > 0 && request.Tokens > s.options.Window
	switch {
	case fault != nil:
		request.Malformed = fault.Error()
	case over && !s.options.Truncate:
		request.Overflowed = true
	case !over:
		s.cache.admit(request, sizes)
	}
	s.requests = append(s.requests, *request)
}

func (s *Server) answer(out *stream, write func(*stream)) {
	delay := make(chan struct{})
	defer time.AfterFunc(out.Delay, func() { close(delay) }).Stop()
	out.await(delay)
	if out.Wait != nil {
		out.await(out.Wait)
	}
	if out.RetryAfter > 0 {
		out.w.Header().Set("Retry-After", fmt.Sprint(out.RetryAfter.Seconds()))
	}
	switch {
	case out.Body != "":
		writeJSON(out.w, cmp.Or(out.Status, http.StatusOK), out.Body)
	case out.Status != 0:
		writeError(out.w, out.Status, cmp.Or(out.Error, http.StatusText(out.Status)))
	case out.Events != nil:
		for _, data := range out.Events {
			out.send("", data)
		}
		out.fault()
	default:
		s.bill(out)
		write(out)
	}
}

// bill names the reply's calls and counts its tokens.
func (s *Server) bill(out *stream) {
	s.mu.Lock()
	defer s.mu.Unlock()
	out.Calls = slices.Clone(out.Calls)
	out.output = s.meter.count(out.Text) + s.meter.count(out.Reasoning)
	for i, call := range out.Calls {
		s.calls++
		out.Calls[i].ID = cmp.Or(call.ID, fmt.Sprint("call_", s.calls))
		out.output += s.meter.count(call.Name + call.Arguments)
	}
	out.input = out.request.Tokens
	if s.options.Window > 0 {
		out.input = min(out.input, s.options.Window)
	}
	out.withUsage = out.request.wantsUsage && !s.options.NoUsage
}
