package mcptools

import (
	"context"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// httpSession carries the requests of one connection to a server that has a URL.
type httpSession struct {
	endpoint *url.URL
	// headers are the user's. They are kept from any other host that a redirect leads to.
	headers []string
	version atomic.Pointer[string]
	// forgotten is set once the server has refused the session's ID.
	forgotten atomic.Bool
}

func (h *httpSession) RoundTrip(request *http.Request) (*http.Response, error) {
	request = request.Clone(request.Context())
	if version := h.version.Load(); version != nil {
		request.Header.Set("Mcp-Protocol-Version", *version)
	}
	if request.URL.Scheme == h.endpoint.Scheme && request.URL.Host == h.endpoint.Host {
		for _, line := range h.headers {
			name, value, _ := strings.Cut(line, ":")
			request.Header.Set(strings.TrimSpace(name), strings.TrimSpace(value))
		}
	}
	response, err := http.DefaultTransport.RoundTrip(request)
	// The standard asks for 404, but the reference server answers 400.
	if err == nil && request.Header.Get("Mcp-Session-Id") != "" && (response.StatusCode == http.StatusNotFound || response.StatusCode == http.StatusBadRequest) {
		h.forgotten.Store(true)
	}
	return response, err
}

// noteVersion learns the protocol's version, which the SDK does not tell a transport that verbatim wraps.
func (h *httpSession) noteVersion(send mcp.MethodHandler) mcp.MethodHandler {
	return func(ctx context.Context, method string, request mcp.Request) (mcp.Result, error) {
		if session, ok := request.GetSession().(*mcp.ClientSession); ok && session.InitializeResult() != nil {
			h.version.Store(&session.InitializeResult().ProtocolVersion)
		}
		return send(ctx, method, request)
	}
}
