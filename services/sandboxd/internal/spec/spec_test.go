//go:build unix

package spec

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
)

// tree makes a folder by a shell script.
func tree(t *testing.T, script string) string {
	t.Helper()
	folder, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	command := exec.Command("sh", "-ec", script)
	command.Dir = folder
	command.Env = append(os.Environ(), "GIT_CONFIG_GLOBAL=/dev/null", "GIT_CONFIG_NOSYSTEM=1",
		"GIT_AUTHOR_NAME=test", "GIT_COMMITTER_NAME=test", "EMAIL=test@example.com")
	if output, err := command.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	return folder
}

func TestCallersStayWithinThePolicy(t *testing.T) {
	top := tree(t, `
		mkdir -p root/project/sub root/cache root/engine root/data/uploads/mine/sub root/data/uploads/theirs root-not outside/below
		touch root/project/Dockerfile root/data/uploads/mine/Dockerfile outside/Dockerfile root/engine/socket root/file
		ln -s ../outside root/escape
		ln -s project root/alias
		ln -s ../../outside/below root/project/link
		ln -s ../cache root/project/neighbour
		ln -s ../../outside/Dockerfile root/project/linked.Dockerfile
		ln -s ../theirs root/data/uploads/mine/link
		ln -s ../../../outside root/data/uploads/linked`)
	root, project := top+"/root", top+"/root/project"
	closed := Policy{Roots: []string{root}, Uploads: root + "/data/uploads", Networks: []string{"sandboxes"}}
	open := Policy{Open: true, Uploads: closed.Uploads}
	mounting := func(source string) []*sandboxv1.Mount { return []*sandboxv1.Mount{{Source: source, Target: "/extra"}} }
	const fine, invalid, denied, unknown = codes.OK, codes.InvalidArgument, codes.PermissionDenied, codes.FailedPrecondition
	for _, c := range []struct {
		spec         *sandboxv1.Spec
		closed, open codes.Code
	}{
		{&sandboxv1.Spec{}, fine, fine},
		{&sandboxv1.Spec{Workspace: root + "/alias"}, fine, fine},
		{&sandboxv1.Spec{Workspace: top + "/outside"}, denied, fine},
		{&sandboxv1.Spec{Workspace: top + "/root-not"}, denied, fine},
		{&sandboxv1.Spec{Workspace: root + "/escape"}, denied, fine},
		{&sandboxv1.Spec{Workspace: project + "/link/.."}, denied, fine},
		{&sandboxv1.Spec{Workspace: root + "/absent"}, denied, invalid},
		{&sandboxv1.Spec{Workspace: `C:\project`}, denied, invalid},
		{&sandboxv1.Spec{Workspace: root + "/file"}, invalid, invalid},
		{&sandboxv1.Spec{Workspace: root}, denied, fine},
		{&sandboxv1.Spec{Workspace: root + "/data"}, denied, invalid},
		{&sandboxv1.Spec{Workspace: root + "/data/uploads/theirs"}, denied, fine},

		{&sandboxv1.Spec{Workspace: "/client", Upload: "mine", Dockerfile: "/client/Dockerfile", Mounts: mounting("/client/sub")}, fine, fine},
		{&sandboxv1.Spec{Workspace: "/client", Upload: "mine", Mounts: mounting("/client/link")}, invalid, invalid},
		{&sandboxv1.Spec{Upload: "mine/../theirs"}, invalid, invalid},
		{&sandboxv1.Spec{Upload: ".."}, invalid, invalid},
		{&sandboxv1.Spec{Upload: "absent"}, unknown, unknown},
		{&sandboxv1.Spec{Upload: "linked"}, unknown, unknown},

		{&sandboxv1.Spec{Mounts: mounting(root + "/cache")}, fine, fine},
		{&sandboxv1.Spec{Mounts: mounting(top + "/outside")}, invalid, fine},
		{&sandboxv1.Spec{Mounts: mounting(root + "/escape")}, invalid, fine},
		{&sandboxv1.Spec{Mounts: mounting(root + "/alias/link/../below")}, invalid, invalid},
		{&sandboxv1.Spec{Mounts: mounting(project + "/neighbour")}, invalid, invalid},
		{&sandboxv1.Spec{Mounts: mounting(root + "/engine")}, invalid, invalid},
		{&sandboxv1.Spec{Mounts: mounting(root + "/engine/socket")}, invalid, invalid},
		{&sandboxv1.Spec{Mounts: []*sandboxv1.Mount{{Source: project, Target: "/workspace/./.git/"}}}, invalid, invalid},

		{&sandboxv1.Spec{Dockerfile: project + "/Dockerfile"}, fine, fine},
		{&sandboxv1.Spec{Dockerfile: top + "/outside/Dockerfile"}, invalid, fine},
		{&sandboxv1.Spec{Dockerfile: root + "/file"}, invalid, fine},
		{&sandboxv1.Spec{Dockerfile: project + "/linked.Dockerfile"}, invalid, invalid},
		{&sandboxv1.Spec{Dockerfile: project + "/sub"}, invalid, invalid},
		{&sandboxv1.Spec{Dockerfile: project + "/Dockerfile", Image: "both"}, invalid, invalid},
		{&sandboxv1.Spec{Image: "Not An Image"}, invalid, invalid},

		{&sandboxv1.Spec{Network: "none"}, fine, fine},
		{&sandboxv1.Spec{Network: "sandboxes", Publish: []string{"8080:80", "[::1]:81:81/udp"}}, fine, fine},
		{&sandboxv1.Spec{Network: "services"}, invalid, fine},
		{&sandboxv1.Spec{Network: "bridge"}, invalid, fine},
		{&sandboxv1.Spec{Network: "host"}, invalid, invalid},
		{&sandboxv1.Spec{Network: "container:other"}, invalid, invalid},
		{&sandboxv1.Spec{Publish: []string{"0.0.0.0:80:80"}}, invalid, fine},
		{&sandboxv1.Spec{Network: "none", Publish: []string{"80"}}, invalid, invalid},
		{&sandboxv1.Spec{Env: []string{"=value"}}, invalid, invalid},
	} {
		if c.spec.GetWorkspace() == "" {
			c.spec.Workspace = project
		}
		code := func(policy Policy) codes.Code {
			plan, err := policy.Check(c.spec, "unix://"+root+"/engine/socket")
			if err == nil {
				_, err = plan.Choose()
			}
			return status.Code(err)
		}
		if closedCode, openCode := code(closed), code(open); closedCode != c.closed || openCode != c.open {
			t.Errorf("%v: got %s and %s, want %s and %s", c.spec, closedCode, openCode, c.closed, c.open)
		}
	}
}

func TestMounts(t *testing.T) {
	const repository = "git init -q; git commit -q --allow-empty -m first; "
	const worktree = "mkdir ../main; cd ../main; " + repository + "git worktree add -q ../project"
	for name, c := range map[string]struct {
		script, data string
		confined     bool
		want         []string
	}{
		"no repository": {script: "true"},
		"a repository":  {script: repository, want: []string{"/workspace/.git ro"}},
		"husky": {
			script: repository + "mkdir -p .husky/_; git config core.hooksPath .husky/_",
			want:   []string{"/workspace/.git ro", "/workspace/.husky ro"},
		},
		"a linked hook and an included file": {
			script: repository + "mkdir -p bin .git/hooks; touch bin/hook team.cfg; ln -s ../../bin/hook .git/hooks/pre-push; git config include.path ../team.cfg",
			want:   []string{"/workspace/.git ro", "/workspace/bin", "/workspace/bin/hook ro", "/workspace/team.cfg ro"},
		},
		"a submodule": {
			script: repository + "mkdir lib; cd lib; " + repository + "cd ..; git add lib",
			want:   []string{"/workspace/.git ro", "/workspace/lib", "/workspace/lib/.git ro"},
		},
		"a worktree":                          {script: worktree, want: []string{"/workspace/.git ro", "TOP/main/.git ro"}},
		"a worktree of what is under no root": {script: worktree, confined: true, want: []string{"/workspace/.git ro"}},
		"a .git file that only claims to be a worktree": {
			script: "mkdir ../main; cd ../main; " + repository + "git worktree add -q ../other; cp ../other/.git ../project",
			want:   []string{"/workspace/.git ro"},
		},
		"the engine's socket": {script: "touch engine.sock", want: []string{"/workspace/engine.sock ro"}},
		"the data folder in .git": {
			script: repository + "mkdir -p .git/a/b", data: ".git/a/b",
			want: []string{"/workspace/.git ro", "/workspace/.git/a ro", "/workspace/.git/a/b ro"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			top := tree(t, "mkdir project; cd project; "+c.script)
			project := top + "/project"
			policy := Policy{Open: !c.confined, Roots: []string{project}}
			if c.data != "" {
				policy.Uploads = filepath.Join(project, c.data, "uploads")
			}
			plan, err := policy.Check(&sandboxv1.Spec{Workspace: project}, "unix://"+project+"/engine.sock")
			if err != nil {
				t.Fatal(err)
			}
			layout, err := plan.Layout()
			if err != nil {
				t.Fatal(err)
			}
			var got []string
			for _, m := range layout.Mounts[1:] {
				got = append(got, strings.Replace(m.Target, top, "TOP", 1)+map[bool]string{true: " ro"}[m.ReadOnly])
			}
			if slices.Sort(got); !slices.Equal(got, c.want) {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}

func TestImageChoice(t *testing.T) {
	const devcontainer = "touch go.mod; mkdir .devcontainer; printf '%s' >.devcontainer/devcontainer.json"
	for script, want := range map[string]string{
		"true":                        "longhaul-bun:1",
		"touch package.json":          "node:lts",
		"touch package.json bun.lock": "longhaul-bun:1",
		"touch package.json go.mod":   "golang:1",
		"touch go.mod .devcontainer":  "golang:1",
		"mkfifo .devcontainer.json":   "",

		fmt.Sprintf(devcontainer, `{"image": "named:1"}`):                                          "named:1",
		fmt.Sprintf(devcontainer, `\357\273\277// note\r\n\r\n{"image": "named:1", /* x */ }\r\n`): "named:1",
		fmt.Sprintf(devcontainer, `{"build": {"dockerfile": "Dockerfile"}}`):                       "golang:1",
		fmt.Sprintf(devcontainer, `\n`):                                                            "golang:1",
		fmt.Sprintf(devcontainer, `{"image": `):                                                    "",
		fmt.Sprintf(devcontainer, `{"image": "--privileged"}`):                                     "",
	} {
		plan, err := Policy{Open: true}.Check(&sandboxv1.Spec{Workspace: tree(t, script)}, "")
		if err != nil {
			t.Fatal(err)
		}
		var got string
		choice, err := plan.Choose()
		if err == nil {
			got = choice.Image
		}
		if got != want || (want == "") != strings.Contains(fmt.Sprint(err), "pass --image") {
			t.Errorf("%s: got %q, %v; want %q", script, got, err, want)
		}
	}
}
