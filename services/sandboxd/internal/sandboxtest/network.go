//go:build unix

package sandboxtest

import (
	"crypto/rand"
	"fmt"
	mathrand "math/rand/v2"
	"os/exec"
	"strings"
	"testing"

	"github.com/longhaul/longhaul/internal/dockertest"
)

// Network is a network of the engine that is one test's own.
type Network struct{ Name string }

// PrivateNetwork has addresses of the engine's choosing.
func PrivateNetwork(t testing.TB) Network {
	t.Helper()
	n := Network{"longhaul-test-" + rand.Text()}
	dockertest.Docker(t, "network", "create", n.Name)
	t.Cleanup(func() { n.remove(t) })
	return n
}

// PublicNetwork has addresses from the ranges for documentation, IPv6 too. They are not private, and lead nowhere else.
func PublicNetwork(t testing.TB) Network {
	t.Helper()
	n := Network{"longhaul-test-" + rand.Text()}
	var output []byte
	// Other tests have some of the subnets.
	for _, i := range mathrand.Perm(16) {
		var err error
		output, err = exec.Command("docker", "network", "create", "--subnet", fmt.Sprintf("203.0.113.%d/28", 16*i),
			"--ipv6", "--subnet", fmt.Sprintf("2001:db8:%x::/64", i+1), n.Name).CombinedOutput()
		if err == nil {
			t.Cleanup(func() { n.remove(t) })
			return n
		}
	}
	t.Fatalf("cannot make a network: %s", output)
	return n
}

func (n Network) remove(t testing.TB) {
	// Containers may still be removing themselves.
	Eventually(t, "the network is removed", func() bool { return exec.Command("docker", "network", "rm", n.Name).Run() == nil })
}

// Server is a container that a sandbox may try to reach.
type Server struct{ ID, IPv4, IPv6 string }

// Serve runs a container under some names until the test ends, and waits until it prints "ready". The arguments go to docker run.
func (n Network) Serve(t testing.TB, names []string, arguments ...string) Server {
	t.Helper()
	run := []string{"run", "--detach", "--network", n.Name}
	for _, name := range names {
		run = append(run, "--network-alias", name)
	}
	s := Server{ID: dockertest.Docker(t, append(run, arguments...)...)}
	t.Cleanup(func() { dockertest.Docker(t, "rm", "--force", s.ID) })
	Eventually(t, "the server is ready", func() bool { return strings.Contains(s.Log(t), "ready") })
	addresses := dockertest.Docker(t, "inspect", "--format", "{{range .NetworkSettings.Networks}}{{.IPAddress}} {{.GlobalIPv6Address}}{{end}}", s.ID)
	s.IPv4, s.IPv6, _ = strings.Cut(addresses, " ")
	return s
}

// Log is the server's standard output so far.
func (s Server) Log(t testing.TB) string {
	t.Helper()
	return dockertest.Docker(t, "logs", s.ID)
}
