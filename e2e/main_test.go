// Package e2e tests the built binaries as a user runs them. Only the model is scripted.
package e2e

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"
	"github.com/jmoiron/sqlx"
	_ "modernc.org/sqlite"

	"github.com/longhaul/longhaul/internal/dockertest"
	"github.com/longhaul/longhaul/internal/llm/llmtest"
)

// patience ends a wait that would hang. It is no judgement of speed.
const patience = 3 * time.Minute

var (
	binaries      string
	buildAgentctl = sync.OnceValue(func() error { return build("..", binaries, "./cmd/agentctl") })
	buildServices = sync.OnceValue(func() error { return build("..", binaries, "./services/.../cmd/...") })
)

func TestMain(m *testing.M) {
	var err error
	if binaries, err = os.MkdirTemp("", "longhaul-e2e-"); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	defer os.RemoveAll(binaries)
	m.Run()
}

// build compiles the packages of the module in source, into the folder target.
func build(source, target string, patterns ...string) error {
	// Leaving out the debugging tables halves the time to link.
	args := []string{"build", "-C", source, "-buildvcs=false", "-ldflags=-s -w", "-o", target + "/"}
	return execute("go", append(args, patterns...)...)
}

// execute runs a program, whose output goes into the error if it fails.
func execute(program string, args ...string) error {
	if output, err := exec.Command(program, args...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s %s: %w\n%s", program, strings.Join(args, " "), err, output)
	}
	return nil
}

// binary is the path of agentctl or of a service, built on first use.
func binary(t testing.TB, name string) string {
	t.Helper()
	built := buildServices
	if name == "agentctl" {
		built = buildAgentctl
	}
	if err := built(); err != nil {
		t.Fatal(err)
	}
	return filepath.Join(binaries, name)
}

// user has a workspace, a database and a config folder, and none of the real user's keys or settings.
type user struct {
	t                             *testing.T
	workspace, dataDir, configDir string
	// env is the whole environment. Of two values for a name, the later counts.
	env []string
	// released names the programs that the user has from the last release, not from this tree.
	released []string
	// postgres is the URL of the database that the user's stores have; empty for SQLite.
	postgres string
}

// binary is the path of the user's agentctl, or of one of the user's services.
func (u *user) binary(name string) string {
	u.t.Helper()
	if slices.Contains(u.released, name) {
		return releasedBinary(u.t, name)
	}
	return binary(u.t, name)
}

// newUser needs Docker. The user's image is dockertest.Debian.
func newUser(t *testing.T) *user {
	t.Helper()
	dockertest.Require(t)
	u := &user{t: t, workspace: dockertest.Workspace(t), dataDir: t.TempDir(), configDir: t.TempDir()}
	u.env = slices.DeleteFunc(os.Environ(), func(variable string) bool {
		return slices.ContainsFunc([]string{"AGENTCTL_", "OPENAI_", "ANTHROPIC_", "LONGHAUL_", "OTEL_"}, func(prefix string) bool {
			return strings.HasPrefix(variable, prefix)
		})
	})
	u.env = append(u.env, "XDG_CONFIG_HOME="+u.configDir, "AGENTCTL_DATA_DIR="+u.dataDir, "AGENTCTL_IMAGE="+dockertest.Debian)
	return u
}

// serveModel starts a scripted model, which the user's commands then talk to.
func (u *user) serveModel(options llmtest.Options, script func(llmtest.Request) llmtest.Reply) *llmtest.Server {
	server := llmtest.Serve(u.t, options, script)
	u.env = append(u.env, "AGENTCTL_BASE_URL="+server.URL, "AGENTCTL_MODEL="+server.Model(0).GetName())
	return server
}

// command prepares agentctl in the workspace. It is killed when the test ends, or when patience does.
func (u *user) command(args ...string) *exec.Cmd {
	u.t.Helper()
	path := u.binary("agentctl")
	ctx, cancel := context.WithTimeout(u.t.Context(), patience)
	u.t.Cleanup(cancel)
	command := exec.CommandContext(ctx, path, args...)
	command.Dir, command.Env = u.workspace, u.env
	return command
}

// exited is what a finished command left.
type exited struct {
	stdout, stderr string
	status         int
}

func finish(t testing.TB, command *exec.Cmd) exited {
	t.Helper()
	var stdout, stderr bytes.Buffer
	command.Stdout, command.Stderr = &stdout, &stderr
	var exit *exec.ExitError
	if err := command.Run(); err != nil && !errors.As(err, &exit) {
		t.Fatal(err)
	}
	return exited{stdout.String(), stderr.String(), command.ProcessState.ExitCode()}
}

// run runs agentctl to its end.
func (u *user) run(args ...string) exited {
	u.t.Helper()
	return finish(u.t, u.command(args...))
}

// ok runs agentctl, requires success, and returns the standard output.
func (u *user) ok(args ...string) string {
	u.t.Helper()
	result := u.run(args...)
	if result.status != 0 {
		u.t.Fatalf("agentctl %q: exit status %d\n%s%s", args, result.status, result.stdout, result.stderr)
	}
	return result.stdout
}

// query reads the user's database, into single values or into structs.
func query[T any](u *user, statement string, args ...any) []T {
	u.t.Helper()
	driver, source := "sqlite", "file:"+filepath.Join(u.dataDir, "agent.db")+"?mode=ro&_pragma=busy_timeout(10000)"
	if u.postgres != "" {
		driver, source = "pgx", u.postgres
	}
	db, err := sqlx.Open(driver, source)
	if err != nil {
		u.t.Fatal(err)
	}
	defer db.Close()
	var rows []T
	if err := db.Select(&rows, statement, args...); err != nil {
		u.t.Fatalf("%s: %v", statement, err)
	}
	return rows
}

// eventually waits for a condition, which what describes.
func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(25 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// requireNoContainer allows for the engine's own time to remove one.
func (u *user) requireNoContainer() {
	u.t.Helper()
	eventually(u.t, "no container is left", func() bool {
		return len(dockertest.Containers(u.t, "longhaul.workspace="+u.workspace)) == 0
	})
}
