//go:build unix

package sandboxd_test

import (
	"archive/tar"
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/longhaul/longhaul/internal/dockertest"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	"github.com/longhaul/longhaul/services/sandboxd"
	"github.com/longhaul/longhaul/services/sandboxd/internal/sandboxtest"
)

// registry serves the files that putImage writes.
const registry = `
Bun.serve({ port: 5000, async fetch(request) {
  const path = new URL(request.url).pathname, file = Bun.file("." + path)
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

// The registry runs in a sandbox, so this also shows that a published port can be reached.
func TestAMissingImageIsPulledWithProgress(t *testing.T) {
	client, spec := begin(t, sandboxd.Config{}, dockertest.Debian)
	size := putImage(t, spec.GetWorkspace()+"/v2/plain")
	put(t, spec.GetWorkspace()+"/registry.js", registry)
	spec.Network, spec.Publish = "", []string{"5000"}
	s := client.Start(t, spec)
	s.Output(t, "bun registry.js & until curl -s 127.0.0.1:5000/v2/; do sleep 0.05; done")
	address := dockertest.Docker(t, "port", s.ID, "5000")
	if !strings.HasPrefix(address, "127.0.0.1:") {
		t.Fatalf("the port is published at %q, not on loopback", address)
	}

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
