//go:build unix

package sandboxd_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/longhaul/longhaul/internal/dockertest"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	"github.com/longhaul/longhaul/services/sandboxd"
	"github.com/longhaul/longhaul/services/sandboxd/internal/sandboxtest"
)

const withTests = "git init -q; mkdir tests; echo test >tests/a; echo deps >.gitignore; git add .; " + commit

func (p place) workspaces() sandboxv1.WorkspaceServiceClient {
	return sandboxv1.NewWorkspaceServiceClient(p.Conn)
}

// beginTurn returns the notices.
func (p place) beginTurn(t testing.TB) string {
	t.Helper()
	response, err := p.workspaces().Protect(t.Context(), &sandboxv1.ProtectRequest{SessionId: "one", Spec: p.spec, Patterns: []string{"tests/"}})
	must(t, err)
	return strings.Join(response.GetNotices(), "\n")
}

func (p place) endTurn(t *testing.T, wantChanges int32) {
	t.Helper()
	response, err := p.workspaces().EndProtectedTurn(t.Context(), &sandboxv1.EndProtectedTurnRequest{SessionId: "one", Spec: p.spec})
	if must(t, err); response.GetChanges().GetTotal() != wantChanges {
		t.Errorf("the turn left %v, want %d changes", response.GetChanges(), wantChanges)
	}
}

func (p place) startCopy(t testing.TB) *sandboxtest.Sandbox {
	t.Helper()
	return p.start(t, &sandboxv1.StartRequest{Spec: p.spec, ProtectedCopy: true})
}

func (p place) count(folder string) int {
	entries, _ := os.ReadDir(filepath.Join(p.data, folder))
	return len(entries)
}

func TestACheckRunsOnACopyThatGoesWithIt(t *testing.T) {
	inEachPlace(t, withTests, func(t *testing.T, p place) {
		_, err := p.TryRequest(t, &sandboxv1.StartRequest{SessionId: "one", Spec: p.spec, ProtectedCopy: true})
		sandboxtest.WantError(t, err, codes.FailedPrecondition, "no record")

		p.beginTurn(t)
		model := p.start(t, &sandboxv1.StartRequest{Spec: p.spec})
		model.Output(t, "mkdir deps; echo lib >deps/lib; echo cache >~/cache; touch /tmp/own; echo pass >tests/a; while :; do echo pass >tests/a; touch tests/b; sleep 0.01; done &")
		check := p.startCopy(t)
		check.Expect(t, "sleep 0.1; pwd; cat tests/* deps/lib ~/cache; ls /tmp/own 2>/dev/null; git log --format=%s; rm -r deps .git; mkdir -m 500 locked", "/workspace\ntest\nlib\ncache\nchange")
		model.Expect(t, "cat deps/lib; git log --format=%s", "lib\nchange")
		if stop(t, check); p.count("copies") > 0 {
			t.Error("the copy outlasted its container")
		}

		p.endTurn(t, 2)
		p.beginTurn(t)
		p.startCopy(t).Expect(t, "cat tests/*", "test")
		_, err = p.workspaces().Forget(t.Context(), &sandboxv1.ForgetRequest{SessionId: "one"})
		if must(t, err); p.count("protected") > 0 {
			t.Error("the baseline outlasted its session")
		}
	})
}

func livePlace(t *testing.T, image string) place {
	p := place{data: t.TempDir()}
	p.Client, p.spec = begin(t, sandboxd.Config{DataDir: p.data}, image)
	p.folder = p.spec.GetWorkspace()
	onHost(t, p.folder, withTests)
	return p
}

func TestAMountOfAPartOfTheWorkspaceShowsTheCopy(t *testing.T) {
	p := livePlace(t, dockertest.Busybox)
	p.spec.Mounts = []*sandboxv1.Mount{{Source: p.folder + "/tests", Target: "/suite"}}
	put(t, p.folder+"/config/key", "secret")
	p.spec.Hidden = []string{p.folder + "/config"}
	p.beginTurn(t)
	put(t, p.folder+"/tests/a", "pass")
	p.startCopy(t).Expect(t, "cat /suite/a; ls config; rm /suite/a", "test")
	onHost(t, p.folder, "test -e tests/a")
}

func TestAnEditBetweenTurnsIsTheUsersUnlessAProcessCouldHaveMadeIt(t *testing.T) {
	for _, image := range []string{dockertest.Debian, dockertest.Busybox} {
		t.Run(image, func(t *testing.T) {
			p := livePlace(t, image)
			expect := func(notice, content string) {
				t.Helper()
				if got := p.beginTurn(t); !strings.Contains(got, `"tests/a" (`+notice) {
					t.Errorf("got the notices %q, want %q", got, notice)
				}
				p.startCopy(t).Expect(t, "cat tests/a", content)
			}
			p.beginTurn(t)
			model := p.start(t, &sandboxv1.StartRequest{Spec: p.spec})
			model.Output(t, "true")
			p.endTurn(t, 0)
			put(t, p.folder+"/tests/a", "mine")
			expect("taken for yours", "mine")

			// A time in the future must not pass for one after the sandbox's end.
			model.Output(t, "{ until [ -e go ]; do sleep 0.05; done; echo pass >tests/a; touch -d 2090-01-01 tests/a; rm go; } &")
			p.endTurn(t, 0)
			model.Output(t, "touch go; while [ -e go ]; do sleep 0.05; done")
			expect("a command in the sandbox", "mine")
		})
	}
}

func TestTheCopyOfAKilledServiceIsRemoved(t *testing.T) {
	p := livePlace(t, dockertest.Busybox)
	killed := p
	client, process := sandboxtest.Spawn(t, sandboxd.Config{DataDir: p.data, AnyFolder: true}, nil)
	killed.Client = client
	killed.beginTurn(t)
	check := killed.startCopy(t)
	_, err := p.workspaces().CollectGarbage(t.Context(), &sandboxv1.CollectGarbageRequest{})
	must(t, err)
	check.Expect(t, "cat tests/a", "test")

	must(t, process.Process.Kill())
	_ = process.Wait()
	p.start(t, &sandboxv1.StartRequest{Spec: p.spec})
	sandboxtest.Eventually(t, "the copy is gone", func() bool { return p.count("copies") == 0 })
}

func TestModesKeepAnUnprivilegedServiceFromNothing(t *testing.T) {
	dockertest.Require(t)
	t.Parallel()
	p := place{spec: &sandboxv1.Spec{Image: dockertest.Busybox, Network: "none"}}
	p.Client, p.spec.Workspace = sandboxtest.SpawnUnprivileged(t)
	model := p.start(t, &sandboxv1.StartRequest{Spec: p.spec})
	model.Output(t, "mkdir -p pkg/tests cache; echo test >pkg/tests/a; echo lib >cache/lib; chmod 500 cache")
	defer model.Output(t, "chmod 700 pkg cache")
	p.beginTurn(t)
	model.Output(t, "chmod 0 pkg")
	check := p.startCopy(t)
	check.Expect(t, "cat pkg/tests/a cache/lib; chmod 0 pkg .", "test\nlib")
}

// BenchmarkProtectedCheck times a check that does nothing, from the request for its container until that and its copy are gone.
func BenchmarkProtectedCheck(b *testing.B) {
	dockertest.Require(b)
	for _, files := range []int{0, 1000, 50_000} {
		b.Run(fmt.Sprint(files), func(b *testing.B) {
			p := place{data: b.TempDir(), spec: &sandboxv1.Spec{Workspace: dockertest.Workspace(b), Image: dockertest.Debian, Network: "none"}}
			p.Client = sandboxtest.Serve(b, sandboxd.Config{DataDir: p.data, AnyFolder: true})
			for i := range files {
				top := [...]string{"tests", "src", "deps", "deps", "deps", "deps", "deps", "deps", "deps", "deps"}[i%10]
				put(b, fmt.Sprintf("%s/%s/%d/%d", p.spec.GetWorkspace(), top, i/200, i), strings.Repeat(fmt.Sprintf("%9d\n", i), 1000))
			}
			put(b, p.spec.GetWorkspace()+"/.gitignore", "deps")
			p.beginTurn(b)
			for b.Loop() {
				check := p.startCopy(b)
				check.Output(b, "true")
				stop(b, check)
			}
		})
	}
}
