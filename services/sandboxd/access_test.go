//go:build linux

package sandboxd_test

import (
	"bytes"
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"os"
	"regexp"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/longhaul/longhaul/internal/dockertest"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	"github.com/longhaul/longhaul/services/sandboxd"
	"github.com/longhaul/longhaul/services/sandboxd/internal/sandboxtest"
)

// estrangingEngine selects a stand-in for the engine that describes itself so, and whose containers' user does not own the host's files.
func estrangingEngine(t *testing.T, info string) {
	socket := sandboxtest.EngineSocket(t)
	transport := &http.Transport{DisableKeepAlives: true, DialContext: func(context.Context, string, string) (net.Conn, error) { return net.Dial("unix", socket) }}
	proxy := &httputil.ReverseProxy{Transport: transport, Rewrite: func(r *httputil.ProxyRequest) {
		r.Out.URL.Scheme, r.Out.URL.Host = "http", "engine"
		if strings.HasSuffix(r.In.URL.Path, "/containers/create") {
			body, _ := io.ReadAll(r.In.Body)
			body = regexp.MustCompile(`"User":"[\d:]+"`).ReplaceAll(body, []byte(`"User":"4321:4321"`))
			r.Out.Body, r.Out.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
		}
	}}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, "/info") {
			_, _ = io.WriteString(w, info)
		} else {
			proxy.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(server.Close)
	t.Setenv("DOCKER_HOST", "tcp://"+server.Listener.Addr().String())
}

func TestAWorkspaceThatTheEngineDeniesIsRefusedWithTheCause(t *testing.T) {
	dockertest.Require(t)
	const selinux = `{"SecurityOptions": ["name=selinux"]}`
	for name, c := range map[string]struct {
		info     string
		mode     os.FileMode
		readOnly bool
		// words is empty for a sandbox that must start.
		words []string
	}{
		"Desktop":               {`{"OperatingSystem": "Docker Desktop"}`, 0o755, false, []string{"cannot write to", "Docker Desktop for Linux", "docker context use"}},
		"userns-remap":          {`{"SecurityOptions": ["name=userns"]}`, 0o755, false, []string{"cannot write to", "userns-remap", "rootless Docker"}},
		"SELinux":               {selinux, 0o700, true, []string{"cannot read", "SELinux", "chcon"}},
		"no known cause":        {`{}`, 0o711, false, []string{"cannot read", "owner, mode or file system"}},
		"open to all":           {selinux, 0o777, false, nil},
		"read-only on the host": {selinux, 0o555, false, nil},
		"mounted read-only":     {selinux, 0o755, true, nil},
	} {
		t.Run(name, func(t *testing.T) {
			spec := &sandboxv1.Spec{Workspace: dockertest.Workspace(t), Image: dockertest.Busybox, Network: "none", ReadOnly: &c.readOnly}
			must(t, os.Chmod(spec.GetWorkspace(), c.mode))
			estrangingEngine(t, c.info)
			s, err := sandboxtest.Serve(t, sandboxd.Config{AnyFolder: true}).TryStart(t, spec)
			if c.words != nil {
				sandboxtest.WantError(t, err, codes.FailedPrecondition, c.words...)
				return
			}
			must(t, err)
			s.Expect(t, "ls -A", "")
		})
	}
}
