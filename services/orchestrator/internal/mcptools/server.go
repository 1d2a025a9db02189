package mcptools

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	"github.com/longhaul/longhaul/services/orchestrator/internal/sandbox"
)

// server is the connection to one MCP server. It is for one goroutine at a time.
type server struct {
	config *orchestratorv1.McpServer
	box    *sandbox.Box

	session *mcp.ClientSession
	// ended is closed when the session's connection is.
	ended chan struct{}
	// process is set for a stdio server.
	process *sandbox.Process
}

// connect does nothing while the connection holds.
func (s *server) connect(ctx context.Context) error {
	if s.session != nil {
		select {
		case <-s.ended:
			s.disconnect()
		default:
			return nil
		}
	}
	transport, err := s.transport(ctx)
	if err != nil {
		return err
	}
	session, err := mcp.NewClient(&mcp.Implementation{Name: "longhaul", Version: "1"}, nil).Connect(ctx, transport, nil)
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
	client := &http.Client{Transport: withHeaders{endpoint: endpoint, lines: s.config.GetHeaders()}}
	return &mcp.StreamableClientTransport{Endpoint: endpoint.String(), HTTPClient: client, DisableStandaloneSSE: true}, nil
}

func (s *server) disconnect() {
	if s.process != nil {
		_ = s.process.Close()
	}
	if s.session != nil {
		_ = s.session.Close()
	}
	s.session, s.process = nil, nil
}

// explain gives a program's own last words, and no URL, which may hold a secret.
func (s *server) explain(err error) error {
	if errors.Is(err, context.DeadlineExceeded) {
		return errors.New("it did not answer in time")
	}
	if s.process != nil && s.process.Ending() != nil {
		return s.process.Ending()
	}
	if address := s.config.GetUrl(); address != "" {
		return fmt.Errorf("%s", strings.ReplaceAll(err.Error(), address, "its URL"))
	}
	return err
}

// withHeaders keeps the user's headers from any other host that a redirect leads to.
type withHeaders struct {
	endpoint *url.URL
	lines    []string
}

func (w withHeaders) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.URL.Scheme == w.endpoint.Scheme && request.URL.Host == w.endpoint.Host {
		request = request.Clone(request.Context())
		for _, line := range w.lines {
			name, value, _ := strings.Cut(line, ":")
			request.Header.Set(strings.TrimSpace(name), strings.TrimSpace(value))
		}
	}
	return http.DefaultTransport.RoundTrip(request)
}
