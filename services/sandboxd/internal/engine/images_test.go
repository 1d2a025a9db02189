package engine

import (
	"context"
	"crypto/rand"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/docker/docker/api/types/build"
	"github.com/docker/docker/client"

	"github.com/longhaul/longhaul/internal/dockertest"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
)

func ignore(*sandboxv1.Progress) {}

func testEngine(t *testing.T) *Engine {
	t.Helper()
	dockertest.Require(t)
	e, err := connect(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = e.Close() })
	return e
}

func newName() string { return "longhaul-test:" + rand.Text() }

// standIn makes an image for this test alone.
func standIn(t *testing.T, e *Engine, dockerfile string) string {
	t.Helper()
	name := newName()
	options := build.ImageBuildOptions{Tags: []string{name}, NetworkMode: "bridge"}
	if err := e.build(t.Context(), &buildContext{dockerfile: dockerfile, name: addedDockerfile}, options, ignore); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { dockertest.Docker(t, "rmi", name) })
	return name
}

// rebased adds a copy of one of Longhaul's images that starts from other images, and returns its name.
func rebased(t *testing.T, image string, bases ...string) string {
	t.Helper()
	name, own := newName(), ownImages[image]
	own.dockerfile = regexp.MustCompile(`(?m)^FROM \S+`).ReplaceAllStringFunc(own.dockerfile, func(string) string {
		base := bases[0]
		bases = bases[1:]
		return "FROM " + base
	})
	ownImages[name] = own
	t.Cleanup(func() {
		delete(ownImages, name)
		dockertest.Docker(t, "rmi", "--force", name)
	})
	return name
}

func TestLonghaulsOwnImagesAreBuiltOnce(t *testing.T) {
	e := testEngine(t)
	base := standIn(t, e, "FROM "+dockertest.Debian+"\nRUN rm /usr/local/bin/bun*")
	deno := standIn(t, e, "FROM "+dockertest.Busybox+"\nRUN printf '#!/bin/sh\\necho 42' >/deno && chmod 755 /deno")
	for _, c := range []struct{ image, runtime, network, command string }{
		{BunImage, dockertest.Debian, "bridge", "bunx --version >/dev/null && node -e 'console.log(String(6 * 7))'"},
		{DenoImage, deno, "none", "deno"},
	} {
		name := rebased(t, c.image, c.runtime, base)
		if obstacle := e.Obstacle(t.Context(), name); obstacle != "" {
			t.Errorf("%s: %s", c.image, obstacle)
		}
		if err := e.Ensure(t.Context(), name, c.network, ignore); err != nil {
			t.Fatal(err)
		}
		if got := dockertest.Docker(t, "run", "--rm", "--network=none", "--user=23456", name, "sh", "-c", c.command); got != "42" {
			t.Errorf("%s printed %q", c.image, got)
		}
		if err := e.Ensure(t.Context(), name, c.network, func(p *sandboxv1.Progress) { t.Errorf("a second time: %v", p) }); err != nil {
			t.Error(err)
		}
	}
}

func TestAnOwnImageThatCannotBeBuiltSaysWhatToDo(t *testing.T) {
	e := testEngine(t)
	withoutGit := standIn(t, e, "FROM "+dockertest.Debian+"\nRUN rm /usr/bin/git")
	err := e.Ensure(t.Context(), rebased(t, BunImage, dockertest.Debian, withoutGit), "bridge", ignore)
	if err == nil || !strings.Contains(err.Error(), "git: not found") || !strings.Contains(err.Error(), "such as oven/bun") {
		t.Errorf("got %v", err)
	}
	// With such a name, no registry is asked.
	if got := e.Obstacle(t.Context(), rebased(t, BunImage, dockertest.Debian, "no//name")); !strings.Contains(got, "is built from no//name") {
		t.Errorf("the obstacle is %q", got)
	}
}

// withoutBuildKit stands in for an engine that has none, and that describes itself so.
func withoutBuildKit(t *testing.T, info string) *Engine {
	whole := testEngine(t)
	proxy := &httputil.ReverseProxy{
		Rewrite:   func(r *httputil.ProxyRequest) { r.Out.URL.Scheme, r.Out.URL.Host = "http", client.DummyHost },
		Transport: &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) { return whole.Dialer()(ctx) }},
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/session" || r.URL.Query().Get("version") == string(build.BuilderBuildKit) {
			http.NotFound(w, r)
		} else if strings.HasSuffix(r.URL.Path, "/info") {
			_, _ = io.WriteString(w, info)
		} else {
			proxy.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(server.Close)
	api, err := client.NewClientWithOpts(client.WithHost("tcp://"+server.Listener.Addr().String()), client.WithAPIVersionNegotiation())
	if err != nil {
		t.Fatal(err)
	}
	return &Engine{api}
}

func TestAnEngineWithoutBuildKitBuilds(t *testing.T) {
	standIn(t, withoutBuildKit(t, "{}"), "FROM "+dockertest.Busybox+"\nLABEL made="+rand.Text())
}

func TestPodmanIsRefusedABuildOnAnOperatorsNetwork(t *testing.T) {
	recipe := &Recipe{Context: t.TempDir()}
	recipe.Dockerfile = filepath.Join(recipe.Context, "Dockerfile")
	if err := os.WriteFile(recipe.Dockerfile, []byte("FROM "+dockertest.Busybox), 0o644); err != nil {
		t.Fatal(err)
	}
	_, err := withoutBuildKit(t, `{"BuildahVersion": "1.28"}`).Build(t.Context(), recipe, "none", func(*sandboxv1.Progress) {})
	if err == nil || !strings.Contains(err.Error(), "cannot hold a build") {
		t.Errorf("got %v", err)
	}
}

func TestABuildsOutputIsShownAsText(t *testing.T) {
	if got := plain("\x1b[91mred\x1b[0m\r\n\x1b]0;title\a \xff\u202e."); got != "red ]0;title ? ." {
		t.Errorf("got %q", got)
	}
}
