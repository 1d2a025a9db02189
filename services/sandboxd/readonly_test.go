//go:build unix

package sandboxd_test

import (
	"os"
	"path/filepath"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	"github.com/longhaul/longhaul/internal/dockertest"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	"github.com/longhaul/longhaul/services/sandboxd"
	"github.com/longhaul/longhaul/services/sandboxd/internal/sandboxtest"
)

// place is a workspace of one kind, with the folder on the host that its sandboxes see.
type place struct {
	sandboxtest.Client
	spec         *sandboxv1.Spec
	data, folder string
}

// inEachPlace runs a test on a live folder, an upload and a clone, which the script fills. The session's ID is "one".
func inEachPlace(t *testing.T, script string, test func(*testing.T, place)) {
	t.Parallel()
	for _, kind := range []string{"folder", "upload", "clone"} {
		t.Run(kind, func(t *testing.T) {
			data, err := filepath.EvalSymlinks(t.TempDir())
			must(t, err)
			p := place{data: data}
			p.Client, p.spec = begin(t, sandboxd.Config{DataDir: data}, dockertest.Debian)
			switch p.folder = p.spec.GetWorkspace(); kind {
			case "upload":
				p.spec.Upload, p.folder = "one", filepath.Join(data, "uploads", "one")
				must(t, os.MkdirAll(p.folder, 0o755))
				t.Cleanup(func() { dockertest.Release(t, p.folder) })
			case "clone":
				p.spec.Branch, p.folder = &sandboxv1.Branch{Name: "task", Clone: "one"}, filepath.Join(data, "clones", "one", "files")
				_, err := sandboxv1.NewCloneServiceClient(p.Conn).CreateClone(t.Context(), &sandboxv1.CreateCloneRequest{Id: "one"})
				must(t, err)
			}
			onHost(t, p.folder, script)
			test(t, p)
		})
	}
}

func (p place) start(t testing.TB, request *sandboxv1.StartRequest) *sandboxtest.Sandbox {
	t.Helper()
	request.SessionId = "one"
	s, err := p.TryRequest(t, request)
	must(t, err)
	return s
}

func TestAReadOnlySandboxRunsBesideTheSessionsOwn(t *testing.T) {
	inEachPlace(t, "git init -q; echo old >file; git add .; "+commit, func(t *testing.T, p place) {
		given := t.TempDir()
		put(t, given+"/input", "given")
		p.spec.Mounts = []*sandboxv1.Mount{{Source: given, Target: "/workspace/given"}}
		view := proto.CloneOf(p.spec)
		view.ReadOnly, view.Mounts[0].ReadOnly = new(true), true

		writer := p.start(t, &sandboxv1.StartRequest{Spec: p.spec})
		reader := p.start(t, &sandboxv1.StartRequest{Spec: view})
		writer.Output(t, "echo new >file")
		reader.Expect(t, "cat file; git diff | tail -n 1; git log --format=%s; cat given/input", "new\n+new\nchange\ngiven")
		for _, path := range []string{"file", "other", ".git/config", "given/input"} {
			sandboxtest.WantError(t, reader.Write(t, path, "changed"), codes.PermissionDenied, "read-only")
		}
		stop(t, reader)
		writer.Expect(t, "echo newer >file; cat file", "newer")
	})
}
