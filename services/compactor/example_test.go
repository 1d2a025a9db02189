package compactor_test

import (
	"bufio"
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

const example = "../../examples/compactor"

func TestThePythonExampleKeepsTheContract(t *testing.T) {
	python, stubs := examplePython(t), t.TempDir()
	runProgram(t, python, "-m", "grpc_tools.protoc", "-I", "../../proto", "--python_out="+stubs,
		"longhaul/compactor/v1/compactor.proto", "longhaul/transcript/v1/transcript.proto", "longhaul/sandbox/v1/sandbox.proto")

	// A socket's path must be short, which that of a test's own folder is not.
	folder := must(os.MkdirTemp("", "example"))
	t.Cleanup(func() { check(os.RemoveAll(folder)) })
	address := "unix:" + filepath.Join(folder, "sock")
	server := exec.CommandContext(t.Context(), python, "-B", example+"/compactor.py", address)
	server.Env, server.Stderr = append(os.Environ(), "PYTHONPATH="+stubs), t.Output()
	output := must(server.StdoutPipe())
	check(server.Start())
	t.Cleanup(func() { _ = server.Wait() }) // The end of the test's context has killed it.
	if _, err := bufio.NewReader(output).ReadString('\n'); err != nil {
		t.Fatalf("the example did not start: %v", err)
	}
	runContract(t, dial(t, address))
}

// examplePython has the example's requirements. They are installed once, in the user's cache folder.
func examplePython(t *testing.T) string {
	if testing.Short() {
		t.Skip("the first run installs Python packages")
	}
	if _, err := exec.LookPath("python3"); err != nil && os.Getenv("CI") == "" {
		t.Skip("this test needs python3, with its venv module")
	}
	requirements := example + "/requirements.txt"
	venv := filepath.Join(must(os.UserCacheDir()), "longhaul", fmt.Sprintf("example-%.6x", sha256.Sum256(must(os.ReadFile(requirements)))))
	python := filepath.Join(venv, "bin", "python")
	if exec.Command(python, "-c", "import grpc, grpc_tools.protoc, google.protobuf").Run() != nil {
		runProgram(t, "python3", "-m", "venv", "--clear", venv)
		runProgram(t, python, "-m", "pip", "install", "--quiet", "--only-binary", ":all:", "-r", requirements)
	}
	return python
}

func runProgram(t *testing.T, program string, args ...string) {
	t.Helper()
	if output, err := exec.Command(program, args...).CombinedOutput(); err != nil {
		t.Fatalf("%s %q: %v\n%s", program, args, err, output)
	}
}
