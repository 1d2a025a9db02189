package pods

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"sync"
	"time"

	core "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/remotecommand"
	"k8s.io/client-go/rest"
	"k8s.io/streaming/pkg/httpstream"
	"k8s.io/streaming/pkg/httpstream/spdy"

	"github.com/longhaul/longhaul/internal/retry"
	"github.com/longhaul/longhaul/services/sandboxd/internal/box"
)

const (
	connectWithin = 30 * time.Second
	// pingEvery keeps proxies, and the node, from closing a quiet connection.
	pingEvery = 30 * time.Second
)

var errCut = errors.New("the connection to the pod was cut")

// whileBusy repeats a request that the API server has turned away, so that no process has begun.
var whileBusy = retry.Policy{
	First: 100 * time.Millisecond, Longest: 2 * time.Second, Patience: connectWithin / 2,
	Retryable: func(err error) bool { return apierrors.IsTooManyRequests(err) || apierrors.IsServiceUnavailable(err) },
}

// process implements box.Process on the streams of pods/exec or pods/attach. The client library's
// own executor takes a connection that was cut for an exit with code 0.
type process struct {
	conn                   net.Conn
	stdin                  io.WriteCloser
	stdout, stderr, resize io.ReadWriter
	// outcome is set before ended is closed. It is empty if the connection was cut.
	outcome []byte
	ended   chan struct{}
}

// open connects to a new process with this argv or, with none, to the container's first. The caller must call Output.
func (c *cluster) open(ctx context.Context, name string, argv []string, terminal bool) (*process, error) {
	action := "exec"
	if argv == nil {
		action = "attach"
	}
	target := c.api.RESTClient().Post().Namespace(c.Namespace).Resource("pods").Name(name).SubResource(action).URL()
	target.RawQuery = url.Values{
		"container": {containerName}, "command": argv, "stdin": {"true"}, "stdout": {"true"},
		"stderr": {strconv.FormatBool(!terminal)}, "tty": {strconv.FormatBool(terminal)},
	}.Encode()
	ctx, cancel := context.WithTimeout(ctx, connectWithin)
	defer cancel()
	return retry.Do(ctx, whileBusy, func() (*process, error) {
		u := &upgrade{spare: func() bool { return true }}
		p, err := u.open(ctx, c.rest, target, terminal)
		if !u.spare() {
			err = ctx.Err()
		}
		if err != nil && u.conn != nil {
			_ = u.conn.Close()
		}
		return p, err
	})
}

// upgrade is the transport for one request. It keeps the connection, whose closing ends every wait on the streams.
type upgrade struct {
	dialer *spdy.SpdyRoundTripper
	conn   net.Conn
	// spare keeps the end of the request's context from closing the connection, and reports whether it was in time.
	spare func() bool
}

func (u *upgrade) RoundTrip(request *http.Request) (*http.Response, error) {
	conn, err := u.dialer.Dial(request)
	if err != nil {
		return nil, err
	}
	u.conn, u.spare = conn, context.AfterFunc(request.Context(), func() { _ = conn.Close() })
	return http.ReadResponse(bufio.NewReader(conn), request)
}

func (u *upgrade) open(ctx context.Context, config *rest.Config, target *url.URL, terminal bool) (*process, error) {
	tls, err := rest.TLSConfigFor(config)
	if err != nil {
		return nil, err
	}
	if u.dialer, err = spdy.NewRoundTripperWithProxy(tls, config.Proxy); err != nil {
		return nil, err
	}
	transport, err := rest.HTTPWrappersForConfig(config, u)
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, target.String(), nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set(httpstream.HeaderConnection, httpstream.HeaderUpgrade)
	request.Header.Set(httpstream.HeaderUpgrade, spdy.HeaderSpdy31)
	request.Header.Set(httpstream.HeaderProtocolVersion, remotecommand.StreamProtocolV4Name)
	response, err := transport.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusSwitchingProtocols {
		body, _ := io.ReadAll(io.LimitReader(response.Body, 64<<10))
		refused := &apierrors.StatusError{ErrStatus: metav1.Status{Code: int32(response.StatusCode), Message: response.Status + ": " + string(body)}}
		// The API server answers with a status, and a node with plain text.
		_ = json.Unmarshal(body, &refused.ErrStatus)
		return nil, refused
	}
	return newProcess(u.conn, terminal)
}

// closable may be closed again. After an error from Close, the SPDY library would keep a goroutine for a second.
type closable struct{ net.Conn }

func (c closable) Close() error {
	_ = c.Conn.Close()
	return nil
}

func newProcess(conn net.Conn, terminal bool) (*process, error) {
	streams, err := spdy.NewClientConnectionWithPings(closable{conn}, pingEvery)
	if err != nil {
		return nil, err
	}
	create := func(kind string) (stream httpstream.Stream) {
		if err == nil {
			headers := http.Header{}
			headers.Set(core.StreamType, kind)
			stream, err = streams.CreateStream(headers)
		}
		return stream
	}
	outcome := create(core.StreamTypeError)
	p := &process{conn: conn, stdin: create(core.StreamTypeStdin), stdout: create(core.StreamTypeStdout), ended: make(chan struct{})}
	if terminal {
		p.resize = create(core.StreamTypeResize)
	} else {
		p.stderr = create(core.StreamTypeStderr)
	}
	if err != nil {
		return nil, err
	}
	go func() {
		defer close(p.ended)
		p.outcome, _ = io.ReadAll(outcome)
	}()
	return p, nil
}

// Write sends small frames, because the other end holds each in memory.
func (p *process) Write(data []byte) (written int, err error) {
	for frame := range slices.Chunk(data, maxFrameBytes) {
		if _, err := p.stdin.Write(frame); err != nil {
			return written, err
		}
		written += len(frame)
	}
	return written, nil
}

// maxFrameBytes is more than any line that two goroutines may send to one shell at once.
const maxFrameBytes = 64 << 10

func (p *process) CloseInput() { _ = p.stdin.Close() }
func (p *process) Close()      { _ = p.conn.Close() }

func (p *process) Output(stdout, stderr io.Writer) error {
	var writing sync.Mutex
	copyAll := func(to io.Writer, from io.Reader) error {
		if from == nil {
			return nil
		}
		_, err := io.Copy(lockedWriter{&writing, to}, from)
		if err != nil {
			p.Close()
			// A frame that nobody takes would hold up the end of the other streams.
			_, _ = io.Copy(io.Discard, from)
		}
		return err
	}
	second := make(chan error)
	go func() { second <- copyAll(stderr, p.stderr) }()
	return cmp.Or(copyAll(stdout, p.stdout), <-second)
}

type lockedWriter struct {
	mu *sync.Mutex
	to io.Writer
}

func (w lockedWriter) Write(data []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.to.Write(data)
}

func (p *process) ExitCode(ctx context.Context) (int, error) {
	select {
	case <-p.ended:
	case <-ctx.Done():
		return 0, ctx.Err()
	}
	var outcome metav1.Status
	if json.Unmarshal(p.outcome, &outcome) != nil {
		return 0, errCut
	}
	if outcome.Status == metav1.StatusSuccess {
		return 0, nil
	}
	if cause, found := apierrors.StatusCause(&apierrors.StatusError{ErrStatus: outcome}, remotecommand.ExitCodeCauseType); found {
		return strconv.Atoi(cause.Message)
	}
	return 0, errors.New(outcome.Message)
}

func (p *process) Resize(_ context.Context, size box.Size) {
	if p.resize != nil {
		_, _ = fmt.Fprintf(p.resize, `{"Width":%d,"Height":%d}`, min(size.Columns, math.MaxUint16), min(size.Rows, math.MaxUint16))
	}
}
