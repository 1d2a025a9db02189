package sandboxtest

import (
	"crypto/rand"
	"slices"
	"strings"
	"testing"

	"github.com/longhaul/longhaul/internal/dockertest"
)

// RunContainer starts a container as its owner would, until the test ends, and gives its name. The
// arguments are those of `docker run`, up to the image. Its first process reaps no zombies.
func RunContainer(t testing.TB, args ...string) string {
	t.Helper()
	dockertest.Require(t)
	name := "owned-" + strings.ToLower(rand.Text())
	dockertest.Docker(t, slices.Concat([]string{"run", "--detach", "--name", name, "--network", "none", "--stop-signal", "KILL"}, args, []string{"sleep", "3600"})...)
	t.Cleanup(func() { dockertest.Docker(t, "rm", "--force", "--volumes", name) })
	return name
}
