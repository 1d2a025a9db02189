//go:build unix

package sandboxd_test

import (
	"archive/tar"
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	"github.com/longhaul/longhaul/internal/dockertest"
	"github.com/longhaul/longhaul/internal/rpc"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	"github.com/longhaul/longhaul/services/sandboxd"
	"github.com/longhaul/longhaul/services/sandboxd/internal/sandboxtest"
)

// registry serves the files that putImage writes, to those who have LOGIN if that is set.
const registry = `
Bun.serve({ port: 5000, async fetch(request) {
  const path = new URL(request.url).pathname, file = Bun.file("." + path)
  if (process.env.LOGIN && request.headers.get("Authorization") != "Basic " + process.env.LOGIN)
    return Response.json({ errors: [{ code: "UNAUTHORIZED", message: "log in" }] }, { status: 401, headers: { "WWW-Authenticate": 'Basic realm="test"' } })
  if (path == "/v2/") return new Response("{}")
  if (!await file.exists()) return Response.json({ errors: [{ code: "MANIFEST_UNKNOWN", message: "manifest unknown" }] }, { status: 404 })
  return new Response(file, { headers: { "Content-Type": "application/vnd.docker.distribution.manifest.v2+json" } })
} })`

// putImage writes an image that has one layer and no shell, and returns the layer's size.
func putImage(t *testing.T, folder string) int64 {
	t.Helper()
	var layer bytes.Buffer
	content := strings.Repeat(rand.Text(), 100_000)
	archive := tar.NewWriter(&layer)
	must(t, archive.WriteHeader(&tar.Header{Name: "file", Mode: 0o644, Size: int64(len(content))}))
	_, _ = archive.Write([]byte(content))
	must(t, archive.Close())
	digest := func(text string) string { return fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(text))) }
	blob := func(kind, text string) string {
		put(t, folder+"/blobs/"+digest(text), text)
		return fmt.Sprintf(`{"mediaType":"application/vnd.docker.%s","size":%d,"digest":%q}`, kind, len(text), digest(text))
	}
	config := fmt.Sprintf(`{"architecture":%q,"os":"linux","rootfs":{"type":"layers","diff_ids":[%q]}}`, runtime.GOARCH, digest(layer.String()))
	manifest := fmt.Sprintf(`{"schemaVersion":2,"mediaType":"application/vnd.docker.distribution.manifest.v2+json","config":%s,"layers":[%s]}`,
		blob("container.image.v1+json", config), blob("image.rootfs.diff.tar", layer.String()))
	put(t, folder+"/manifests/latest", manifest)
	put(t, folder+"/manifests/"+digest(manifest), manifest)
	return int64(layer.Len())
}

// startRegistry serves the image "plain". It runs in a sandbox, so this also shows that a published port can be reached.
func startRegistry(t *testing.T, client sandboxtest.Client, spec *sandboxv1.Spec) (address string, size int64) {
	t.Helper()
	size = putImage(t, spec.GetWorkspace()+"/v2/plain")
	put(t, spec.GetWorkspace()+"/registry.js", registry)
	spec.Network, spec.Publish = "", []string{"5000"}
	s := client.Start(t, spec)
	s.Output(t, "bun registry.js & until curl -s 127.0.0.1:5000/v2/; do sleep 0.05; done")
	address = dockertest.Docker(t, "port", s.ID, "5000")
	if !strings.HasPrefix(address, "127.0.0.1:") {
		t.Fatalf("the port is published at %q, not on loopback", address)
	}
	return address, size
}

func TestAMissingImageIsPulledWithProgress(t *testing.T) {
	client, spec := begin(t, sandboxd.Config{}, dockertest.Debian)
	address, size := startRegistry(t, client, spec)
	wanted := &sandboxv1.Spec{Workspace: spec.GetWorkspace(), Image: address + "/plain"}
	if got, err := client.Check(t.Context(), &sandboxv1.CheckRequest{Spec: wanted}); err != nil || got.GetImagePresent() || got.GetImageProblem() != "" {
		t.Errorf("Check gave %v, %v", got, err)
	}
	_, err := client.TryStart(t, wanted)
	sandboxtest.WantError(t, err, codes.FailedPrecondition, "has no image")
	image, progress, err := client.Prepare(t, wanted)
	must(t, err)
	defer dockertest.Docker(t, "rmi", image)
	if last := progress[len(progress)-1]; last.GetDoneBytes() != size || last.GetTotalBytes() != size || last.GetActivity() != "pulling "+image {
		t.Errorf("the progress was %v, for %d bytes", progress, size)
	}
	if _, progress, err := client.Prepare(t, wanted); err != nil || len(progress) > 0 {
		t.Errorf("a second Prepare gave %v, %v", progress, err)
	}
	_, err = client.TryStart(t, wanted)
	sandboxtest.WantError(t, err, codes.FailedPrecondition, "needs a POSIX shell")

	wanted.Image = address + "/absent"
	_, _, err = client.Prepare(t, wanted)
	sandboxtest.WantError(t, err, codes.FailedPrecondition, "cannot pull the image "+wanted.GetImage(), "--image")
	if got, err := client.Check(t.Context(), &sandboxv1.CheckRequest{Spec: wanted}); !strings.Contains(got.GetImageProblem(), "manifest unknown") {
		t.Errorf("Check gave %v, %v", got, err)
	}
}

func TestADockerfileIsBuilt(t *testing.T) {
	client, spec := begin(t, sandboxd.Config{}, "")
	folder := spec.GetWorkspace() + "/image"
	spec.Dockerfile = folder + "/dev.Dockerfile"
	put(t, folder+"/tool", "copied")
	put(t, folder+"/secret", "ignored")
	put(t, folder+"/.dockerignore", "\ufeffsecret\r\n\r\n*.Dockerfile\r\n")
	// The image also lacks setsid, and has an entry point that must not run.
	put(t, spec.GetDockerfile(), "\ufeffFROM "+dockertest.Busybox+"\r\n\r\nCOPY . /opt/\r\nRUN rm /bin/setsid\r\nENTRYPOINT [\"false\"]\r\n")
	image, progress, err := client.Prepare(t, spec)
	must(t, err)
	if !slices.ContainsFunc(progress, func(p *sandboxv1.Progress) bool { return strings.Contains(p.GetActivity(), "COPY . /opt/") }) {
		t.Errorf("the progress was %v", progress)
	}
	s := client.Start(t, &sandboxv1.Spec{Workspace: spec.GetWorkspace(), Image: image, Network: "none"})
	s.Expect(t, "sleep 600 & echo $! >/tmp/job; echo $(ls /opt) $(cat /opt/tool)", "tool copied")
	if got, err := s.Try(t.Context(), "sleep 600", 300*time.Millisecond); err != nil || !got.TimedOut {
		t.Errorf("got %+v, %v", got, err)
	}
	s.Output(t, "kill $(cat /tmp/job)")
	stop(t, s)
	dockertest.Docker(t, "rmi", image)

	put(t, spec.GetDockerfile(), "FROM "+dockertest.Busybox+"\nRUN echo $((6 * 7)) is wrong; exit 3\n")
	_, _, err = client.Prepare(t, spec)
	sandboxtest.WantError(t, err, codes.FailedPrecondition, "cannot build", "42 is wrong")
}

// prepared returns Prepare's last message. An image that it built is removed when the test ends.
func prepared(t *testing.T, client sandboxtest.Client, spec *sandboxv1.Spec) (last *sandboxv1.PrepareResponse) {
	t.Helper()
	stream, err := client.SandboxServiceClient.Prepare(t.Context(), &sandboxv1.PrepareRequest{Spec: spec})
	must(t, err)
	for last, err = range rpc.Each(stream) {
		must(t, err)
	}
	if last.GetBuilt() {
		t.Cleanup(func() { dockertest.Docker(t, "rmi", "--force", last.GetImage()) })
	}
	return last
}

func TestBuildKitsSyntaxBuilds(t *testing.T) {
	client, spec := begin(t, sandboxd.Config{}, "")
	folder := spec.GetWorkspace()
	spec.Dockerfile, spec.Hidden = folder+"/Dockerfile", []string{folder + "/[my] settings"}
	put(t, folder+"/tool", "echo ran")
	put(t, folder+"/[my] settings/key", "secret")
	put(t, folder+"/.dockerignore", "!*/key\n")
	put(t, spec.GetDockerfile(), "FROM --platform=$BUILDPLATFORM "+dockertest.Busybox+`
ARG BUILDPLATFORM
COPY --chmod=755 tool /bin/
RUN --mount=target=/context echo $BUILDPLATFORM $(tool) $(ls /context) >/made
`)
	spec.Image, spec.Dockerfile = prepared(t, client, spec).GetImage(), ""
	client.Start(t, spec).Expect(t, "cat /made", "linux/"+runtime.GOARCH+" ran Dockerfile tool")
}

func TestAHeredocIsBuiltOrRefused(t *testing.T) {
	client, spec := begin(t, sandboxd.Config{}, "")
	spec.Dockerfile = spec.GetWorkspace() + "/Dockerfile"
	put(t, spec.GetDockerfile(), "FROM "+dockertest.Busybox+"\nRUN <<END\necho $((6 * 7)) is wrong; exit 3\nEND\n")
	want := "42 is wrong"
	if strings.HasPrefix(dockertest.Docker(t, "version", "--format", "{{.Server.Version}}"), "20.") {
		want = "# syntax=docker/dockerfile:1"
	}
	_, _, err := client.Prepare(t, spec)
	sandboxtest.WantError(t, err, codes.FailedPrecondition, want)

	fenced := sandboxtest.Serve(t, sandboxd.Config{Roots: []string{spec.GetWorkspace()}})
	_, _, err = fenced.Prepare(t, spec)
	sandboxtest.WantError(t, err, codes.FailedPrecondition, "heredoc", "network none", "Spec.image")
}

func TestWhatOnlyTheClassicBuilderTakesStillBuilds(t *testing.T) {
	client, spec := begin(t, sandboxd.Config{}, dockertest.Debian)
	address, _ := startRegistry(t, client, spec)
	for name, text := range map[string]string{
		"syntax": "# syntax=" + address + "/absent\nFROM " + dockertest.Busybox + "\nRUN echo $((1 << 2)) " + rand.Text(),
		"hosts":  "FROM " + dockertest.Busybox + "\nRUN echo 127.0.0.2 " + rand.Text() + " >>/etc/hosts",
	} {
		wanted := &sandboxv1.Spec{Workspace: spec.GetWorkspace(), Dockerfile: spec.GetWorkspace() + "/" + name + "/Dockerfile"}
		put(t, wanted.GetDockerfile(), text)
		prepared(t, client, wanted)
	}
}

func TestABuildStaysOnTheOperatorsNetwork(t *testing.T) {
	_, spec := begin(t, sandboxd.Config{}, "")
	network := "longhaul-test-" + rand.Text()
	dockertest.Docker(t, "network", "create", "--internal", network)
	t.Cleanup(func() { dockertest.Docker(t, "network", "rm", network) })
	subnet := dockertest.Docker(t, "network", "inspect", "--format", "{{(index .IPAM.Config 0).Subnet}}", network)
	spec.Dockerfile = spec.GetWorkspace() + "/Dockerfile"
	put(t, spec.GetDockerfile(), "FROM "+dockertest.Busybox+"\nRUN echo routes: $(ip route | cut -d' ' -f1) end; exit 1\n")
	for name, want := range map[string]string{"none": "routes: end", network: subnet + " end"} {
		client := sandboxtest.Serve(t, sandboxd.Config{Roots: []string{spec.GetWorkspace()}, Networks: []string{name}})
		_, _, err := client.Prepare(t, spec)
		sandboxtest.WantError(t, err, codes.FailedPrecondition, want)
	}
}

func TestBuildKitPullsAPrivateBaseWithTheStoredLogin(t *testing.T) {
	dockertest.Require(t)
	settings, login := t.TempDir(), base64.StdEncoding.EncodeToString([]byte("me:secret"))
	t.Setenv("DOCKER_HOST", "unix://"+sandboxtest.EngineSocket(t))
	t.Setenv("DOCKER_CONFIG", settings)
	client, folder := sandboxtest.Serve(t, sandboxd.Config{AnyFolder: true}), dockertest.Workspace(t)
	address, size := startRegistry(t, client, &sandboxv1.Spec{Workspace: folder, Image: dockertest.Debian, Env: []string{"LOGIN=" + login}})
	spec := &sandboxv1.Spec{Workspace: folder, Dockerfile: folder + "/image/Dockerfile"}
	// The classic builder, which has logins of its own, cannot do this one.
	put(t, spec.GetDockerfile(), "FROM "+address+"/plain\nCOPY --chmod=600 Dockerfile /\n")
	_, _, err := client.Prepare(t, spec)
	sandboxtest.WantError(t, err, codes.FailedPrecondition, "cannot build", address)

	put(t, settings+"/config.json", fmt.Sprintf(`{"auths": {%q: {"auth": %q}}}`, address, login))
	image, progress, err := client.Prepare(t, spec)
	must(t, err)
	dockertest.Docker(t, "rmi", image)
	if !slices.ContainsFunc(progress, func(p *sandboxv1.Progress) bool { return p.GetTotalBytes() >= size }) {
		t.Errorf("the progress was %v, for %d bytes", progress, size)
	}
}

func TestADevcontainerIsBuiltAndSetUp(t *testing.T) {
	client, spec := begin(t, sandboxd.Config{}, "")
	folder := spec.GetWorkspace()
	spec.Devcontainer = new(true)
	put(t, folder+"/app/tool", "echo tool $FLAVOUR")
	put(t, folder+"/.devcontainer/Dockerfile", "FROM "+dockertest.Busybox+` AS dev
ARG FLAVOUR
ENV FLAVOUR=$FLAVOUR
COPY --chmod=755 tool /opt/bin/
FROM dev
RUN false
`)
	put(t, folder+"/.devcontainer/devcontainer.json", `{
		"build": {"dockerfile": "Dockerfile", "context": "../app", "target": "dev", "args": {"FLAVOUR": "${localEnv:USER:plain}"}},
		"containerEnv": {"HOME": "/root", "BASH_ENV": "/exits", "DATA": "${containerWorkspaceFolder}/${containerEnv:FLAVOUR}"},
		"remoteEnv": {"PATH": "${containerEnv:PATH}:/opt/bin"},
		"postCreateCommand": "echo $DATA $HOME >>log",
		"onCreateCommand": ["sh", "-c", "tool >>log"],
		"initializeCommand": "touch on-the-host", "privileged": true,
	}`)
	got := prepared(t, client, spec)
	if len(got.GetNotices()) != 1 || !strings.Contains(got.GetNotices()[0], "initializeCommand, privileged") || !got.GetBuilt() {
		t.Errorf("Prepare gave %v", got)
	}
	checked, err := client.Check(t.Context(), &sandboxv1.CheckRequest{Spec: spec})
	if err != nil || !slices.Equal(checked.GetNotices(), got.GetNotices()) {
		t.Errorf("Check gave %v, %v", checked, err)
	}

	// A resumed session names the image, and no longer needs the Dockerfile.
	spec.Image = got.GetImage()
	must(t, os.Remove(folder+"/.devcontainer/Dockerfile"))
	again := prepared(t, client, spec)
	if got.Built = false; !proto.Equal(again, got) {
		t.Errorf("with the image named, Prepare gave %v, want %v", again, got)
	}
	spec.Env = again.GetEnv()
	s := client.Start(t, spec)
	for _, command := range again.GetSetup() {
		s.Output(t, command)
	}
	s.Expect(t, "cat log", "tool plain\n/workspace/plain /home/longhaul")
}
