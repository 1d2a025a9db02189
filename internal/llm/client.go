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

const (
	// maxAdaptations bounds how often one request is changed to suit a server.
	maxAdaptations = 64
	// maxMalformed bounds the malformed calls in a row that are asked for again, since each is billed.
	maxMalformed = 4
)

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

	mu        sync.Mutex
	learned   learned
	memos     memos
	warned    map[string]bool
	malformed int
}

// New makes a client for a model that Resolve has filled in. It makes no request.
func New(credentials Credentials, model *transcriptv1.Model) (Client, error) {
	endpoint, err := newEndpoint(credentials, model)
	if err != nil {
		return nil, err
	}
	c := &client{endpoint: endpoint, model: model, learned: learned{dialect: firstDialect(model)}, warned: map[string]bool{}}
	switch model.GetApi() {
	case transcriptv1.Api_API_CHAT, transcriptv1.Api_API_UNSPECIFIED:
		c.adapter = adapter{encodeChat, readChat}
	case transcriptv1.Api_API_RESPONSES:
		c.adapter = adapter{encodeResponses, readResponses}
	case transcriptv1.Api_API_ANTHROPIC:
		c.adapter = adapter{encodeAnthropic, readAnthropic}
	default:
		return nil, fmt.Errorf("API %d is not known to this version; set Model.api to chat, responses or anthropic", model.GetApi())
	}
	return c, nil
}

func (c *client) Stream(ctx context.Context, request Request, onDelta func(Delta)) (Reply, error) {
	if onDelta == nil {
		onDelta = func(Delta) {}
	}
	ctx, end := c.describe(request).Begin(ctx)
	reply, err := c.stream(ctx, request, onDelta)
	end(resultOf(reply, err))
	return reply, err
}

// stream sends a request again at once for as long as a refusal shows how to change it.
func (c *client) stream(ctx context.Context, request Request, onDelta func(Delta)) (Reply, error) {
	c.mu.Lock()
	known := c.learned
	c.mu.Unlock()
	for adaptations := 0; ; adaptations++ {
		body, sent, err := c.body(request, known)
		if err != nil {
			return Reply{}, &Error{Message: oneLine("cannot encode the request: " + err.Error())}
		}
		reply, err := c.send(ctx, body, sent, onDelta)
		if err == nil {
			return c.accepted(reply, sent), nil
		}
		if ctx.Err() != nil {
			return reply, ctx.Err()
		}
		failure := c.endpoint.failure(err)
		failure.MayBeBilled = reply.Message != nil
		refused, _ := errors.AsType[*refusal](err)
		if refused != nil && !failure.MayBeBilled && adaptations < maxAdaptations && known.learn(refused, failure, sent) {
			continue
		}
		return reply, c.failed(failure, refused, sent)
	}
}

func (c *client) body(request Request, known learned) ([]byte, *encoder, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	defer c.memos.sweep()
	e := newEncoder(request, c.model, known, &c.memos)
	body, err := c.encode(e)
	return body, e, err
}

// send makes one HTTP request. Beside an error, the reply has the usage that may be billed.
func (c *client) send(ctx context.Context, body []byte, sent *encoder, onDelta func(Delta)) (Reply, error) {
	reply := newDraft(sent, onDelta)
	var written atomic.Bool
	traced := httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{WroteRequest: func(info httptrace.WroteRequestInfo) { written.Store(info.Err == nil) }})
	err := c.endpoint.stream(traced, body, sent.Purpose, cmp.Or(sent.IdleTimeout, defaultIdleTimeout),
		func(data []byte) (bool, error) { return c.read(reply, data) })
	_, refused := errors.AsType[*refusal](err)
	if reply.ended && !refused && ctx.Err() == nil {
		// What a broken stream loses after its finish reason is at most the usage.
		return reply.finished(sent)
	}
	err = cmp.Or(err, io.ErrUnexpectedEOF)
	if written.Load() && !refused || !reply.isEmpty() || reply.counts.input > 0 {
		return reply.unfinished(sent), err
	}
	return Reply{}, err
}

// accepted keeps the changes that led to a reply, and gives it the warnings that are new.
func (c *client) accepted(reply Reply, sent *encoder) Reply {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.learned, c.malformed = sent.learned, 0
	if reply.Finish == FinishLength {
		reply.CutByWindow = sent.caps.cutByWindow(c.model, sent.outputCap, reply.Message.GetUsage().GetOutputTokens())
		// The balance or the rate limit may allow more by now, and a refusal costs nothing.
		c.learned.caps.quota = 0
	}
	sent.checkCaching(reply.Message.GetUsage())
	for _, warning := range sent.warnings {
		if warning = c.endpoint.printable(warning); !c.warned[warning] {
			c.warned[warning], reply.Warnings = true, append(reply.Warnings, warning)
		}
	}
	return reply
}

// failed keeps the changes made for a request only if it may yet pass, so that a wrong guess does not last.
func (c *client) failed(failure *Error, refused *refusal, sent *encoder) *Error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if failure.Kind == Transient {
		c.learned = sent.learned
	}
	if refused != nil && refused.isMalformedCall() {
		if c.malformed++; c.malformed > maxMalformed {
			failure.Kind, failure.Message = Fatal, fmt.Sprintf("%s (%d times in a row)", failure.Message, c.malformed)
			c.malformed = 0
		}
	}
	return failure
}
