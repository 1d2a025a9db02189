package llm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http/httptrace"
	"sync"
	"sync/atomic"

	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// maxAdaptations bounds how often one request is changed to suit a server.
const maxAdaptations = 8

// adapter is what differs between the APIs.
type adapter struct {
	encode func(*encoder) ([]byte, error)
	// read adds one event to a draft, and reports whether it is the stream's last.
	read func(*draft, []byte) (bool, error)
}

type client struct {
	adapter
	endpoint endpoint
	model    *transcriptv1.Model

	mu      sync.Mutex
	dialect dialect
	cache   encodings
}

// New makes a client for a model that Resolve has filled in. It makes no request.
func New(credentials Credentials, model *transcriptv1.Model) (Client, error) {
	endpoint, err := newEndpoint(credentials, model)
	if err != nil {
		return nil, err
	}
	c := &client{endpoint: endpoint, model: model, dialect: firstDialect(model)}
	switch model.GetApi() {
	case transcriptv1.Api_API_CHAT, transcriptv1.Api_API_UNSPECIFIED:
		c.adapter = adapter{encodeChat, readChat}
	case transcriptv1.Api_API_RESPONSES:
		c.adapter = adapter{encodeResponses, readResponses}
	case transcriptv1.Api_API_ANTHROPIC:
		c.adapter = adapter{encodeAnthropic, readAnthropic}
	default:
		return nil, fmt.Errorf("API %d is not known to this version; use --api chat, responses or anthropic", model.GetApi())
	}
	return c, nil
}

func (c *client) Stream(ctx context.Context, request Request, onDelta func(Delta)) (Reply, error) {
	ctx, end := c.describe(request).Begin(ctx)
	reply, err := c.stream(ctx, request, onDelta)
	end(resultOf(reply, err))
	return reply, err
}

func (c *client) stream(ctx context.Context, request Request, onDelta func(Delta)) (Reply, error) {
	if onDelta == nil {
		onDelta = func(Delta) {}
	}
	for adaptations := 0; ; adaptations++ {
		body, used, err := c.body(request)
		if err != nil {
			return Reply{}, &Error{Message: oneLine("cannot encode the request: " + err.Error())}
		}
		reply := &draft{onDelta: onDelta}
		var sent atomic.Bool
		traced := httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{WroteRequest: func(info httptrace.WroteRequestInfo) { sent.Store(info.Err == nil) }})
		err = c.endpoint.stream(traced, body, request.Purpose, cmp.Or(request.IdleTimeout, defaultIdleTimeout),
			func(data []byte) (bool, error) { return c.read(reply, data) })
		refused, _ := errors.AsType[*refusal](err)
		var billed Reply
		if refused == nil && sent.Load() || !reply.isEmpty() || reply.counts.input > 0 {
			billed = reply.unfinished(c.model, request)
		}
		switch {
		case ctx.Err() != nil:
			return billed, ctx.Err()
		case reply.ended && refused == nil:
			// What a broken stream loses after its finish reason is at most the usage.
			return reply.finished(c.model, request)
		case err == nil:
			err = io.ErrUnexpectedEOF
		}
		failure := c.endpoint.failure(err)
		failure.MayBeBilled = billed.Message != nil
		if refused == nil || billed.Message != nil || adaptations == maxAdaptations {
			return billed, failure
		}
		if room, ok := c.smallerCap(failure, refused, used.outputCap(c.model, request)); ok {
			request.MaxOutput = room
		} else if failure.Kind == Overflow || !c.adapt(used, refused, request) {
			return Reply{}, failure
		}
	}
}

func (c *client) body(request Request) ([]byte, dialect, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	defer c.cache.sweep()
	body, err := c.encode(&encoder{Request: request, model: c.model, dialect: c.dialect, cache: &c.cache})
	return body, c.dialect, err
}

// smallerCap mends an overflow that only the output cap caused, on servers that count
// it against the window. A window smaller than was thought is left for the caller to learn.
func (c *client) smallerCap(failure *Error, refused *refusal, asked int32) (int32, bool) {
	room := failure.Window - failure.Sent
	if failure.Sent == 0 && refused.mentions("output tokens") {
		// vLLM stops counting the input once it is too large for the cap.
		room = asked / 2
	}
	return room, failure.Kind == Overflow && failure.Window >= c.model.GetContextWindow() &&
		room < asked && room >= min(failure.Window/16, 8000) && room > 0
}

// adapt learns from a refusal, and reports whether the request would now be another.
func (c *client) adapt(used dialect, refused *refusal, request Request) bool {
	learned := used.after(refused, c.model, request)
	if learned == used {
		return false
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.dialect = learned
	return true
}
