package e2e

import (
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/longhaul/longhaul/internal/dockertest"
)

// realProject is another's code with its own tests. Its table may use $TOOLS and $GOROOT.
type realProject struct {
	name, table, ignored string
	// good is a text of the file, which the test turns into bad, and the model back.
	file, good, bad string
}

var realProjects = []realProject{
	{
		name: "go", file: "args.go", good: "len(args) < n", bad: "len(args) <= n",
		table: `mount = ["$GOROOT:/opt/go:ro"]
env = ["PATH=/opt/go/bin:$PATH", "GOPROXY=http://packages.example.com/go"]
setup = "go mod download"
until = "test -s .env && go test ./..."
allow_host = ["packages.example.com"]`,
	},
	{
		name: "python", file: "src/jinja2/filters.py", good: "return soft_str(s).upper()", bad: "return soft_str(s).casefold()", ignored: ".venv __pycache__",
		table: `mount = ["$TOOLS:/opt/tools:ro"]
env = ["PATH=/workspace/.venv/bin:$PATH", "PIP_NO_INDEX=1", "PIP_FIND_LINKS=http://packages.example.com/python/", "PIP_TRUSTED_HOST=packages.example.com"]
setup = "python3 -m venv --without-pip .venv && .venv/bin/python /opt/tools/pip.whl/pip install -e . pytest"
until = "test -s .env && pytest -q"
allow_host = ["packages.example.com"]`,
	},
	{
		name: "node", file: "lib/parse.js", good: "arrayLimit: 20", bad: "arrayLimit: 1", ignored: "node_modules coverage .nyc_output",
		table: `mount = ["$TOOLS:/opt/tools:ro"]
env = ["PATH=/opt/tools/bin:$PATH", "npm_config_registry=http://packages.example.com/node/", "npm_config_update_notifier=false"]
setup = "npm ci --no-audit"
until = "test -s .env && npm run tests-only"
allow_host = ["packages.example.com"]`,
	},
}

// TestRealProjects gives each project nothing but its table.
func TestRealProjects(t *testing.T) {
	fetched := os.Getenv("LONGHAUL_PROJECTS")
	if fetched == "" {
		t.Skip("scripts/check-projects fetches the projects and runs this test")
	}
	goroot, err := exec.Command("go", "env", "GOROOT").Output()
	if err != nil {
		t.Fatal(err)
	}
	network := servePackages(t, filepath.Join(fetched, "served"))
	paths := strings.NewReplacer("$TOOLS", filepath.Join(fetched, "tools"), "$GOROOT", strings.TrimSpace(string(goroot)))
	for _, project := range realProjects {
		t.Run(project.name, func(t *testing.T) {
			u := newGitUser(t)
			u.env = append(u.env, "AGENTCTL_IMAGE=", "AGENTCTL_NETWORK=")
			u.writeConfig(fmt.Sprintf("[project.%q]\nimage = %q\nnetwork = %q\nbranch_file = ['.env']\n%s",
				u.workspace, dockertest.Debian, network, paths.Replace(project.table)))
			u.sh(fmt.Sprintf(`git rm -qr .; cp -r '%s/%s/.' .; printf '\n%%s' .env %s >>.gitignore; echo KEY=value >.env; %s; git add .; git commit -qm 'Bring in a fault'`,
				fetched, project.name, project.ignored, replaceIn(project.file, project.good, project.bad)))
			project.try(t, u)
		})
	}
}

func (p realProject) try(t *testing.T, u *gitUser) {
	run := func(status int, args []string, texts ...string) {
		t.Helper()
		// A first build may take longer than patience.
		command := exec.CommandContext(t.Context(), u.binary("agentctl"), args...)
		command.Dir, command.Env = u.workspace, u.env
		result := finish(t, command)
		t.Logf("agentctl %q\n%s%s", args, result.stderr, result.stdout)
		if result.status != status {
			t.Fatalf("exit status %d, want %d", result.status, status)
		}
		requireText(t, result.stdout+result.stderr, texts...)
	}
	const fetch = "for host in packages other; do curl -fsS -o /dev/null http://$host.example.com/ && echo reached-$host || echo missed-$host; done"
	mend := "run: " + fetch + "; " + replaceIn(p.file, p.bad, p.good)

	run(0, argv("doctor"))
	// The project's tests must notice the fault.
	run(3, argv("run", "--max-steps", "2", "run: true"), "the check failed")
	run(0, argv("run", mend), "reached-packages", "missed-other", "--allow-host other.example.com")
	u.expectSh("git status --short", "M "+p.file)

	u.sh("git checkout -q .")
	run(0, argv("run", "--branch", "mend", mend), "reached-packages", "missed-other")
	u.sh("echo more >notes; git add notes; git commit -qm 'Go on meanwhile'")
	run(0, argv("land"), "the check passed")
	u.expectSh("git status --short; git diff --name-only HEAD@{1}", p.file)
}

func replaceIn(file, old, replacement string) string {
	return fmt.Sprintf("sed -i 's/%s/%s/' %s", old, replacement, file)
}

// servePackages serves a folder under two names, on a network of its own.
func servePackages(t *testing.T, folder string) (network string) {
	dockertest.Require(t)
	network = "longhaul-projects-" + strings.ToLower(rand.Text()[:8])
	dockertest.Docker(t, "network", "create", "--internal", network)
	t.Cleanup(func() { dockertest.Docker(t, "network", "rm", network) })
	server := dockertest.Docker(t, "run", "--detach", "--network", network, "--network-alias", "packages.example.com", "--network-alias", "other.example.com",
		"--volume", folder+":/served:ro", dockertest.Debian, "python3", "-m", "http.server", "--directory", "/served", "80")
	t.Cleanup(func() { dockertest.Docker(t, "rm", "--force", server) })
	eventually(t, "the packages are served", func() bool {
		return execute("docker", "exec", server, "curl", "-fsS", "--noproxy", "*", "http://127.0.0.1/") == nil
	})
	return network
}
