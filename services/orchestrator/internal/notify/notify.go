// Package notify posts the end of a turn to a webhook. The URL is a secret, so no error here quotes any part of it.
package notify

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"syscall"
	"time"

	"github.com/longhaul/longhaul/internal/retry"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

const (
	// deliverWithin bounds all attempts at one message, and so the delay of an exit.
	deliverWithin = 10 * time.Second
	// attemptWithin leaves time for another attempt after one that hangs.
	attemptWithin = 6 * time.Second
	// stopWithin is what is left once the orchestrator stops, since its supervisor will not wait long.
	stopWithin = 5 * time.Second
)

// client follows no redirect, which could lead to a URL that is not allowed.
var client = &http.Client{
	Timeout:       attemptWithin,
	CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
}

// Webhook is where one session's messages go.
type Webhook struct {
	serving context.Context
	url     string
	warn    func(string)
	posting sync.WaitGroup
}

// New takes a URL that has been checked. ctx ends when the orchestrator stops.
func New(ctx context.Context, url string, warn func(warning string)) *Webhook {
	return &Webhook{serving: ctx, url: url, warn: warn}
}

// TurnEnded does not wait.
func (w *Webhook) TurnEnded(session *transcriptv1.Session, spec *sandboxv1.Spec, end *orchestratorv1.TurnEnd) {
	if w.url == "" {
		return
	}
	body, err := json.Marshal(newMessage(session, spec, end))
	w.posting.Go(func() {
		if err == nil {
			err = w.deliver(body)
		}
		if err != nil {
			slog.DebugContext(w.serving, "a notification was not delivered", "error", err)
			w.warn(fmt.Sprintf("the message to Options.notify_url was not delivered: %v", err))
		}
	})
}

// Close returns when every message has been delivered or given up.
func (w *Webhook) Close() {
	w.posting.Wait()
}

func (w *Webhook) deliver(body []byte) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(w.serving), deliverWithin)
	defer cancel()
	defer context.AfterFunc(w.serving, func() { time.AfterFunc(stopWithin, cancel) })()
	var last failure
	_, err := retry.Do(ctx, retry.Policy{
		First: 500 * time.Millisecond, Longest: 4 * time.Second, Patience: deliverWithin,
		Retryable: func(error) bool { return last.mayPass },
		AtLeast:   func(error) time.Duration { return last.wait },
	}, func() (struct{}, error) {
		err := w.post(ctx, body)
		errors.As(err, &last)
		return struct{}{}, err
	})
	if err != nil {
		// It says more than that the time is up.
		return last
	}
	return nil
}

// failure is one attempt that failed.
type failure struct {
	why     string
	mayPass bool
	// wait is what the server asked for.
	wait time.Duration
}

func (f failure) Error() string { return f.why }

func (w *Webhook) post(ctx context.Context, body []byte) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, w.url, bytes.NewReader(body))
	if err != nil {
		return failure{why: "it is not a valid URL"}
	}
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("User-Agent", "longhaul")
	response, err := client.Do(request)
	if err != nil {
		return unreachable(err)
	}
	// The body is not read: an error page may repeat the URL.
	defer response.Body.Close()
	code := response.StatusCode
	answered := fmt.Sprintf("the server answered %d %s", code, http.StatusText(code))
	switch code / 100 {
	case 2:
		return nil
	case 3:
		return failure{why: answered + ", and redirects are not followed; give the final URL"}
	}
	wait, _ := time.ParseDuration(response.Header.Get("Retry-After") + "s")
	return failure{why: answered, mayPass: code >= 500 || code == http.StatusTooManyRequests || code == http.StatusRequestTimeout, wait: wait}
}

// unreachable puts a network's error in words of its own.
func unreachable(err error) failure {
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	_, unresolved := errors.AsType[*net.DNSError](err)
	switch {
	case untrusted:
		return failure{why: "the server's certificate is not trusted; SSL_CERT_FILE can name its authority"}
	case errors.Is(err, http.ErrSchemeMismatch):
		return failure{why: "the server does not speak TLS"}
	case unresolved:
		return failure{why: "its host was not found", mayPass: true}
	case errors.Is(err, syscall.ECONNREFUSED):
		return failure{why: "the connection was refused", mayPass: true}
	case errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled):
		return failure{why: "the server did not answer in time", mayPass: true}
	}
	return failure{why: "the connection failed", mayPass: true}
}
