package mcptools

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	"github.com/longhaul/longhaul/services/orchestrator/internal/sandbox"
)

// server is the connection to one MCP server. It is for one goroutine at a time.
type server struct {
	config *orchestratorv1.McpServer
	box    *sandbox.Box

	session *mcp.ClientSession
	wire    *verbatim
	// ended is closed when the session's connection is.
	ended chan struct{}
	// process is set for a stdio server, and remote for one with a URL.
	process *sandbox.Process
	remote  *httpSession

	// progressMu guards onProgress, which the SDK calls from a goroutine of its own.
	progressMu sync.Mutex
	onProgress func(*mcp.ProgressNotificationParams)
}

// connect does nothing while the connection holds.
func (s *server) connect(ctx context.Context) error {
	if s.holds() {
		return nil
	}
	s.disconnect()
	transport, err := s.transport(ctx)
	if err != nil {
		return err
	}
	return s.open(ctx, transport)
}

func (s *server) holds() bool {
	select {
	case <-s.ended:
		return false
	default:
		return s.session != nil && !s.isForgotten()
	}
}

func (s *server) isForgotten() bool { return s.remote != nil && s.remote.forgotten.Load() }

func (s *server) open(ctx context.Context, transport mcp.Transport) error {
	client := mcp.NewClient(&mcp.Implementation{Name: "longhaul", Version: "1"}, &mcp.ClientOptions{
		// By default the SDK claims to have roots, and servers then offer tools that need them.
		Capabilities:                &mcp.ClientCapabilities{},
		ProgressNotificationHandler: s.reportProgress,
	})
	if s.remote != nil {
		client.AddSendingMiddleware(s.remote.noteVersion)
	}
	s.wire = &verbatim{Transport: transport}
	session, err := client.Connect(ctx, s.wire, nil)
	if err != nil {
		err = s.explain(err)
		s.disconnect()
		return err
	}
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		_ = session.Wait()
	}()
	s.session, s.ended = session, ended
	return nil
}

func (s *server) transport(ctx context.Context) (mcp.Transport, error) {
	if command := s.config.GetCommand(); len(command) > 0 {
		process, err := s.box.Attach(ctx, command, s.config.GetEnv())
		s.process = process
		return &mcp.IOTransport{Reader: process, Writer: process}, err
	}
	endpoint, err := url.Parse(s.config.GetUrl())
	if err != nil || endpoint.Scheme != "http" && endpoint.Scheme != "https" {
		return nil, errors.New("it needs a command, or a URL that starts with http:// or https://")
	}
	s.remote = &httpSession{endpoint: endpoint, headers: s.config.GetHeaders()}
	client := &http.Client{Transport: s.remote}
	return &mcp.StreamableClientTransport{Endpoint: endpoint.String(), HTTPClient: client, DisableStandaloneSSE: true}, nil
}

func (s *server) disconnect() {
	if s.process != nil {
		_ = s.process.Close()
	}
	if s.session != nil {
		_ = s.session.Close()
	}
	s.session, s.process, s.remote = nil, nil, nil
}

var anyURL = regexp.MustCompile(`(?i)https?://[^\s"]+`)

// explain gives a program's own last words, and no URL, which may hold a secret.
func (s *server) explain(err error) error {
	if errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled) {
		return errors.New("it did not answer in time")
	}
	if s.process != nil && s.wire.unreadable() != nil {
		return fmt.Errorf("its standard output had a message over %d MiB, or text that is no MCP message: %w", mcp.DefaultMaxLineLength>>20, s.wire.unreadable())
	}
	if s.process != nil && s.process.Ending() != nil {
		return s.process.Ending()
	}
	if s.config.GetUrl() != "" {
		// Go spells a URL anew, as when it hides a password and leaves the query.
		err = errors.New(anyURL.ReplaceAllString(err.Error(), "its URL"))
	}
	if s.session != nil && s.isForgotten() {
		return fmt.Errorf("%w; it seems to have lost the session, so the next call starts another", err)
	}
	return err
}
