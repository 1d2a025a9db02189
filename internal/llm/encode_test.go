package llm

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/longhaul/longhaul/internal/llm/llmtest"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

func TestEncodingsAreKeptWhileTheirMessagesAreSent(t *testing.T) {
	eachAPI(t, func(t *testing.T, api transcriptv1.Api) {
		c := newTalk(t, api, llmtest.Options{}, answer{Calls: runLs})
		for range 10 {
			c.step()
		}
		// Changing a message breaks the contract, which is how a kept encoding shows.
		c.request.Messages[0].Text = "Changed."
		c.step()
		equal(t, "first message", c.last().Messages[0].Text, "Start.")

		for range memoLifetime + 1 {
			c.request.Messages = []*message{user("Anew.")}
			c.step()
		}
		equal(t, "encodings", len(c.client.(*client).memos.encodings.entries), memoLifetime)
	})
}

func longRequest() Request {
	request := Request{Purpose: PurposeStep, System: strings.Repeat("Be brief. ", 300), Messages: []*message{user("Start.")}}
	for range 8 {
		request.Tools = append(request.Tools, bash)
	}
	for i := range 64 {
		call := &transcriptv1.ToolCall{Id: fmt.Sprint("call_", i), Name: "bash", Arguments: `{"command":"cat a"}`}
		request.Messages = append(request.Messages,
			&message{Role: transcriptv1.Role_ROLE_ASSISTANT, Text: "Next.", ToolCalls: []*transcriptv1.ToolCall{call}},
			result(call.GetId(), strings.Repeat("\tif err != nil { return \"a line of code\" }\n", 130)))
	}
	return request
}

// BenchmarkEncode builds a 400 kB request: afresh, and as a step does, with one new message.
func BenchmarkEncode(b *testing.B) {
	for _, api := range llmtest.APIs {
		for _, kind := range []string{"fresh", "step"} {
			b.Run(api.String()+"/"+kind, func(b *testing.B) {
				c := &talk{t: b, request: longRequest()}
				c.use(&model{Name: "m", Api: api, BaseUrl: "http://127.0.0.1/v1"})
				encoder := c.client.(*client)
				b.ReportAllocs()
				for b.Loop() {
					if kind == "fresh" {
						encoder.memos = memos{}
					}
					last := &c.request.Messages[len(c.request.Messages)-1]
					*last = result((*last).GetToolCallId(), (*last).GetText())
					body, _, err := encoder.body(c.request, encoder.learned)
					if err != nil {
						b.Fatal(err)
					}
					b.SetBytes(int64(len(body)))
				}
			})
		}
	}
}

// BenchmarkStream is a whole 400 kB request to a server on this machine that answers at once.
func BenchmarkStream(b *testing.B) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		fmt.Fprintf(w, "data: %s\n\ndata: %s\n\ndata: [DONE]\n\n", chunk(`{"content":"a"}`), stop)
	}))
	defer server.Close()
	c := &talk{t: b, request: longRequest()}
	c.use(&model{Name: "m", BaseUrl: server.URL})
	b.ReportAllocs()
	for b.Loop() {
		if _, err := c.client.Stream(b.Context(), c.request, nil); err != nil {
			b.Fatal(err)
		}
	}
}
