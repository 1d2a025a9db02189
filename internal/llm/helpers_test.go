package llm

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/testing/protocmp"

	"github.com/longhaul/longhaul/internal/llm/llmtest"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

const (
	apiChat      = transcriptv1.Api_API_CHAT
	apiResponses = transcriptv1.Api_API_RESPONSES
	apiAnthropic = transcriptv1.Api_API_ANTHROPIC
)

type (
	message = transcriptv1.Message
	model   = transcriptv1.Model
	answer  = llmtest.Reply
)

var (
	bash  = &transcriptv1.Tool{Name: "bash", Description: "Run.", Parameters: `{"type":"object","properties":{"z":{"type":"string"},"a":{"type":"string"}}}`}
	runLs = []llmtest.Call{{Name: "bash", Arguments: `{"command":"ls"}`}}
)

func eachAPI(t *testing.T, test func(*testing.T, transcriptv1.Api)) {
	for _, api := range llmtest.APIs {
		t.Run(api.String(), func(t *testing.T) {
			t.Parallel()
			test(t, api)
		})
	}
}

func user(text string) *message { return &message{Role: transcriptv1.Role_ROLE_USER, Text: text} }

func result(id, text string) *message {
	return &message{Role: transcriptv1.Role_ROLE_TOOL, ToolCallId: id, ToolName: "bash", Text: text}
}

// talk is a conversation that answers every call, as the agent loop does.
type talk struct {
	t       testing.TB
	server  *llmtest.Server
	client  Client
	request Request
	records int32
}

func newTalk(t testing.TB, api transcriptv1.Api, options llmtest.Options, replies ...answer) *talk {
	return scriptedTalk(t, api, options, llmtest.InOrder(replies...))
}

func scriptedTalk(t testing.TB, api transcriptv1.Api, options llmtest.Options, script func(llmtest.Request) answer) *talk {
	c := &talk{t: t, server: llmtest.Serve(t, options, script)}
	c.request = Request{Purpose: PurposeStep, System: "Be brief.", Tools: []*transcriptv1.Tool{bash}, CacheKey: "session"}
	c.use(c.server.Model(api))
	c.add(user("Start."))
	return c
}

func (c *talk) use(m *model) {
	c.t.Helper()
	var err error
	if c.client, err = New(Credentials{}, m); err != nil {
		c.t.Fatal(err)
	}
}

func (c *talk) add(messages ...*message) {
	for _, m := range messages {
		c.records++
		m.Number = c.records
		c.request.Messages = append(c.request.Messages, m)
	}
}

func (c *talk) rebase() {
	c.records++
	c.request.RebasedAt = c.records
}

func (c *talk) step() Reply {
	c.t.Helper()
	reply, err := c.client.Stream(c.t.Context(), c.request, nil)
	if err != nil {
		c.t.Fatal(err)
	}
	c.add(reply.Message)
	for _, call := range reply.Message.GetToolCalls() {
		c.add(result(call.GetId(), "output of "+call.GetId()))
	}
	return reply
}

func (c *talk) fail() *Error {
	c.t.Helper()
	_, err := c.client.Stream(c.t.Context(), c.request, nil)
	failure, ok := errors.AsType[*Error](err)
	if !ok {
		c.t.Fatalf("got %v, want an *Error", err)
	}
	return failure
}

func (c *talk) last() llmtest.Request {
	requests := c.server.Requests()
	return requests[len(requests)-1]
}

// words is a text of so many tokens.
func words(tokens int) string { return strings.Repeat(" cat", tokens) }

// wantWarnings checks that there is one warning for each part, in order.
func wantWarnings(t testing.TB, reply Reply, parts ...string) {
	t.Helper()
	if !slices.EqualFunc(reply.Warnings, parts, strings.Contains) {
		t.Errorf("the warnings are %q, want %q", reply.Warnings, parts)
	}
}

func equal[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, protocmp.Transform()); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}
