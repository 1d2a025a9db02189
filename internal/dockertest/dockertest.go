// Package dockertest helps tests that need a Docker engine. It drives the
// docker command, so that only sandboxd links the client library.
package dockertest

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"
)

// The images that scripts/engine makes.
const (
	// Debian has bash, git, ripgrep, curl, python3 and bun.
	Debian = "longhaul-test:debian"
	// Busybox has a POSIX shell and no bash.
	Busybox = "longhaul-test:busybox"
)

var probe = sync.OnceValue(func() error {
	_, err := docker("image", "inspect", "--format", "{{.Id}}", Debian, Busybox)
	return err
})

// Require stops a test that has no engine or no test images. It fails the test
// when CI or LONGHAUL_REQUIRE_DOCKER is set, and skips it otherwise.
// With -short, it skips the test whether there is an engine or not.
func Require(t testing.TB) {
	t.Helper()
	if testing.Short() {
		t.Skip("-short leaves out the tests that need Docker")
	}
	err := probe()
	if err == nil {
		return
	}
	stop := t.Skipf
	if os.Getenv("CI") != "" || os.Getenv("LONGHAUL_REQUIRE_DOCKER") != "" {
		stop = t.Fatalf
	}
	stop(`this test needs Docker and the test images: run scripts/engine up, then eval "$(scripts/engine env)" (%v)`, err)
}

// Docker runs the docker command and returns its trimmed output. A failure ends the test.
func Docker(t testing.TB, args ...string) string {
	t.Helper()
	output, err := docker(args...)
	if err != nil {
		t.Fatal(err)
	}
	return output
}

// Containers lists the IDs of the containers, running or not, that carry a
// label, written as KEY or KEY=VALUE.
func Containers(t testing.TB, label string) []string {
	t.Helper()
	return strings.Fields(Docker(t, "ps", "--all", "--quiet", "--no-trunc", "--filter", "label="+label))
}

// Workspace makes a temporary folder. The containers and the HOME volume that
// sandboxes made for it are removed when the test ends.
func Workspace(t testing.TB) string {
	t.Helper()
	folder, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { Release(t, folder) })
	return folder
}

// Release removes the containers and the HOME volume that sandboxes made for a folder.
func Release(t testing.TB, folder string) {
	if probe() != nil {
		return
	}
	// The engine may still be removing a container, which keeps its volume in use.
	deadline := time.Now().Add(30 * time.Second)
	for err := release(folder); err != nil; err = release(folder) {
		if time.Now().After(deadline) {
			t.Errorf("cleaning up after %s: %v", folder, err)
			return
		}
		time.Sleep(100 * time.Millisecond)
	}
}

func release(folder string) error {
	filter := "label=longhaul.workspace=" + folder
	volumes, err := docker("volume", "ls", "--quiet", "--filter", filter)
	if err != nil || volumes == "" {
		return err
	}
	if _, err = docker(append([]string{"volume", "rm", "--force"}, strings.Fields(volumes)...)...); err == nil {
		return nil
	}
	if containers, _ := docker("ps", "--all", "--quiet", "--filter", filter); containers != "" {
		_, _ = docker(append([]string{"rm", "--force"}, strings.Fields(containers)...)...)
	}
	return err
}

func docker(args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	defer cancel()
	var stderr bytes.Buffer
	command := exec.CommandContext(ctx, "docker", args...)
	command.Stderr = &stderr
	output, err := command.Output()
	if err != nil {
		return "", fmt.Errorf("docker %s: %w: %s", strings.Join(args, " "), err, bytes.TrimSpace(stderr.Bytes()))
	}
	return string(bytes.TrimSpace(output)), nil
}
