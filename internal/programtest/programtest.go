// Package programtest gives tests the other makers' programs that scripts/programs installs.
package programtest

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
)

// installing keeps two tests from filling one folder at once.
var installing sync.Mutex

// Path installs a set of programs if it is missing, and returns a PATH that finds them first.
// With -short, it skips the test.
func Path(t testing.TB, set string) string {
	t.Helper()
	if testing.Short() {
		t.Skip("-short leaves out the tests that need a download")
	}
	installing.Lock()
	defer installing.Unlock()
	_, source, _, _ := runtime.Caller(0)
	var failure bytes.Buffer
	install := exec.Command(filepath.Join(filepath.Dir(source), "..", "..", "scripts", "programs"), set)
	install.Stderr = &failure
	path, err := install.Output()
	if err != nil {
		t.Fatalf("scripts/programs %s: %v\n%s", set, err, &failure)
	}
	return strings.TrimSpace(string(path))
}

// Command runs a program of a set, with the environment of the test and that PATH.
func Command(t testing.TB, set, program string, args ...string) *exec.Cmd {
	t.Helper()
	// env looks the program up in the PATH that it is given, which exec.Command does not.
	command := exec.CommandContext(t.Context(), "env", append([]string{program}, args...)...)
	command.Env = append(os.Environ(), "PATH="+Path(t, set))
	return command
}
