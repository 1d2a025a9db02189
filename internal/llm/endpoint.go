package llm

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"unicode"

	"github.com/anthropics/anthropic-sdk-go/v2"
	anthropicoption "github.com/anthropics/anthropic-sdk-go/v2/option"
	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"github.com/openai/openai-go/v3/packages/ssestream"

	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

const (
	// A local server is silent for as long as it reads a prompt, and a model while it reasons.
	defaultIdleTimeout = 10 * time.Minute
	// A connection can be used again only once its body has been read to the end.
	drainTimeout = 50 * time.Millisecond
	maxErrorBody = 64 << 10
	maxStream    = 256 << 20
	maxRedirects = 5

	maxIdleConnections = 512
)

var (
	errSilent = errors.New("the server went silent")

	httpClient = &http.Client{Transport: refusingTransport{}, CheckRedirect: stayOnOrigin}

	// Go keeps two idle connections to a host, so that many sessions would each connect anew for every step.
	transport = sync.OnceValue(func() *http.Transport {
		t := http.DefaultTransport.(*http.Transport).Clone()
		t.MaxIdleConns, t.MaxIdleConnsPerHost = maxIdleConnections, maxIdleConnections
		return t
	})
)

// refusingTransport turns an error status into a *refusal, because the SDKs
// lose the provider's words when a body has an unusual shape.
type refusingTransport struct{}

func (refusingTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := transport().RoundTrip(request)
	if err != nil || response.StatusCode < http.StatusBadRequest {
		return response, err
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(io.LimitReader(response.Body, maxErrorBody)) // The status says enough without it.
	return nil, newRefusal(response.StatusCode, response.Header, body)
}

func stayOnOrigin(next *http.Request, via []*http.Request) error {
	if len(via) < maxRedirects && sameOrigin(next.URL, via[0].URL) {
		return nil
	}
	return &Error{Message: fmt.Sprintf("%s redirects to %s://%s, which was not followed; if you trust it, name it with Model.base_url",
		via[0].URL.Host, next.URL.Scheme, next.URL.Host)}
}

// endpoint is a server, with the key that was meant for it.
type endpoint struct {
	api        transcriptv1.Api
	base, host string
	key        *string
	variable   string
	// keyHeader is set once the server has taken the key as X-Api-Key, and not as a bearer token.
	keyHeader *atomic.Bool
}

func newEndpoint(credentials Credentials, model *transcriptv1.Model) (endpoint, error) {
	base := baseOf(model)
	if err := checkBase(base); err != nil {
		return endpoint{}, err
	}
	parsed, _ := url.Parse(base) // checkBase has parsed it.
	key, variable := credentials.keyFor(model.GetApi(), base)
	switch {
	case key == "" && isOfficial(base):
		return endpoint{}, fmt.Errorf("no API key for %s: set %s, or name another server with Model.base_url", parsed.Host, variable)
	case strings.ContainsFunc(key, unicode.IsControl):
		return endpoint{}, fmt.Errorf("%s holds a line break or another control character; set it to the key alone", variable)
	}
	return endpoint{api: model.GetApi(), base: base, host: parsed.Host, key: &key, variable: variable, keyHeader: new(atomic.Bool)}, nil
}

// call makes one request. Some gateways to Anthropic's API read only X-Api-Key, which the SDK
// no longer sends. Others pass the headers on to Anthropic, which refuses a request that has both.
func (e endpoint) call(ctx context.Context, method, base, path string, body []byte, purpose Purpose) (*http.Response, error) {
	keyHeader := e.keyHeader.Load()
	response, err := e.execute(ctx, method, base, path, body, purpose, keyHeader)
	if !isDenied(err) || keyHeader || e.api != transcriptv1.Api_API_ANTHROPIC || *e.key == "" || isOfficial(e.base) {
		return response, err
	}
	response, again := e.execute(ctx, method, base, path, body, purpose, true)
	if again == nil {
		e.keyHeader.Store(true)
	} else if isDenied(again) {
		return nil, err
	}
	return response, again
}

func isDenied(err error) bool {
	refused, ok := errors.AsType[*refusal](err)
	return ok && (refused.status == http.StatusUnauthorized || refused.status == http.StatusForbidden)
}

// execute goes through the API's SDK. The clients are built from options
// alone, so that they take no key or header from the environment.
func (e endpoint) execute(ctx context.Context, method, base, path string, body []byte, purpose Purpose, keyHeader bool) (*http.Response, error) {
	var response *http.Response
	if e.api == transcriptv1.Api_API_ANTHROPIC {
		options := []anthropicoption.RequestOption{
			anthropicoption.WithBaseURL(base), anthropicoption.WithHTTPClient(httpClient), anthropicoption.WithMaxRetries(0),
		}
		if keyHeader {
			options = append(options, anthropicoption.WithHeader("X-Api-Key", *e.key))
		} else if *e.key != "" {
			options = append(options, anthropicoption.WithAPIKey(*e.key))
		}
		if body != nil {
			options = append(options, anthropicoption.WithRequestBody("application/json", body))
		}
		if purpose != "" {
			options = append(options, anthropicoption.WithHeader("X-Request-Purpose", string(purpose)))
		}
		err := (&anthropic.Client{Options: options}).Execute(ctx, method, path, nil, &response)
		return response, err
	}
	options := []option.RequestOption{option.WithBaseURL(base), option.WithHTTPClient(httpClient), option.WithMaxRetries(0)}
	if *e.key != "" {
		options = append(options, option.WithAPIKey(*e.key))
	}
	if body != nil {
		options = append(options, option.WithRequestBody("application/json", body))
	}
	if purpose != "" {
		options = append(options, option.WithHeader("X-Request-Purpose", string(purpose)))
	}
	err := (&openai.Client{Options: options}).Execute(ctx, method, path, nil, &response)
	return response, err
}

// stream posts a body and hands each event to read, until read says that it was the last.
func (e endpoint) stream(ctx context.Context, body []byte, purpose Purpose, idle time.Duration, read func(data []byte) (last bool, err error)) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	watchdog := time.AfterFunc(idle, func() { cancel(fmt.Errorf("%w for %s", errSilent, idle)) })
	defer watchdog.Stop()
	explain := func(err error) error {
		if cause := context.Cause(ctx); errors.Is(cause, errSilent) {
			return cause
		}
		return err
	}

	base, path := e.base, "chat/completions"
	switch e.api {
	case transcriptv1.Api_API_RESPONSES:
		path = "responses"
	case transcriptv1.Api_API_ANTHROPIC:
		base, path = rootOf(e.base), "v1/messages"
	}
	response, err := e.call(ctx, http.MethodPost, base, path, body, purpose)
	if err != nil {
		return explain(err)
	}
	unwatched := response.Body
	defer unwatched.Close()
	watched := &watchedBody{ReadCloser: unwatched, alive: func() { watchdog.Reset(idle) }}
	response.Body = watched

	events, seen := ssestream.NewDecoder(response), false
	for events.Next() {
		seen = true
		data := bytes.TrimSpace(events.Event().Data)
		last := string(data) == "[DONE]"
		switch {
		case isErrorBody(data):
			return newRefusal(0, nil, data)
		case len(data) > 0 && !last:
			if last, err = read(data); err != nil {
				return err
			}
		}
		if last {
			watchdog.Reset(drainTimeout)
			_, _ = io.Copy(io.Discard, unwatched) // The reply is whole, whatever follows it.
			return nil
		}
	}
	if err := events.Err(); err != nil {
		return explain(err)
	}
	if !seen {
		return notAStream(watched.start)
	}
	return nil
}

// watchedBody reports every sign of life, comments included, and keeps the start of what it reads.
type watchedBody struct {
	io.ReadCloser
	alive func()
	start []byte
	size  int
}

func (b *watchedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	b.alive()
	if b.size < maxErrorBody {
		b.start = append(b.start, p[:n]...)
	}
	if b.size += n; b.size > maxStream {
		return n, &Error{Message: fmt.Sprintf("the server's reply is over the limit of %d MiB", maxStream>>20)}
	}
	return n, err
}

// failure explains whatever went wrong with a call, and keeps the key out of it.
func (e endpoint) failure(err error) *Error {
	var failure Error
	if refused, ok := errors.AsType[*refusal](err); ok {
		failure = e.classify(refused)
	} else if known, ok := errors.AsType[*Error](err); ok {
		failure = *known
	} else {
		failure = e.connectionFailure(err)
	}
	failure.Message = e.printable(failure.Message)
	return &failure
}

// printable is a text on one line, without the key.
func (e endpoint) printable(text string) string {
	// Local servers take placeholders such as "x" or "none", which are also parts of words.
	const shortestKey = 8
	if len(*e.key) >= shortestKey {
		text = strings.ReplaceAll(text, *e.key, "[key]")
	}
	return oneLine(text)
}

func (e endpoint) connectionFailure(err error) Error {
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		err = wrapped.Err
	}
	if failed, ok := errors.AsType[*net.OpError](err); ok && (failed.Op == "dial" || failed.Op == "proxyconnect") {
		return Error{Kind: Transient, Unreachable: true,
			Message: fmt.Sprintf("cannot reach %s: %v; check that the server is running and that Model.base_url is right", e.host, failed.Err)}
	}
	if untrusted(err) {
		return Error{Message: fmt.Sprintf("no secure connection to %s: %v; check the base URL's scheme and the server's certificate; SSL_CERT_FILE names a private authority's", e.host, err), Lasting: true}
	}
	return Error{Kind: Transient, Message: fmt.Sprintf("the reply from %s broke off: %v", e.host, err)}
}
