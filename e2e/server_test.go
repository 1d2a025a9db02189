package e2e

import (
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"
)

// documentedWindow is the window in the commands of docs/providers.md.
const documentedWindow = "32768"

// documentedCommand is the first command in a provider's row of docs/providers.md,
// with each of the old strings replaced by the new one after it.
func documentedCommand(t *testing.T, provider string, oldNew ...string) string {
	t.Helper()
	doc, err := os.ReadFile("../docs/providers.md")
	row := regexp.MustCompile(`(?m)^\| ` + regexp.QuoteMeta(provider) + " \\| `([^`]+)`").FindSubmatch(doc)
	if row == nil {
		t.Fatalf("docs/providers.md has no command for %s (%v)", provider, err)
	}
	command := string(row[1])
	for i := 0; i < len(oldNew); i += 2 {
		requireText(t, command, oldNew[i])
	}
	return strings.NewReplacer(oldNew...).Replace(command)
}

func freePort(t *testing.T) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	return strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)
}

// startModelServer runs a command, which may start with variables and has no quotes, in dir
// until the test ends. It returns the base URL once the server on that port has loaded.
func startModelServer(t *testing.T, dir, port, command string, env ...string) string {
	t.Helper()
	t.Log("$", command)
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	if err != nil {
		t.Fatal(err)
	}
	server := exec.CommandContext(t.Context(), "env", strings.Fields(command)...)
	server.Dir, server.Env, server.Stdout, server.Stderr = dir, append(os.Environ(), env...), log, log
	// A killed Ollama would leave the process that holds the model.
	server.Cancel, server.WaitDelay = func() error { return server.Process.Signal(os.Interrupt) }, time.Minute
	if err := server.Start(); err != nil {
		t.Fatal(err)
	}
	ended := make(chan error, 1)
	go func() { ended <- server.Wait() }()
	t.Cleanup(func() {
		<-ended
		log.Close()
		if text, _ := os.ReadFile(log.Name()); t.Failed() {
			t.Logf("the end of the server's log:\n%s", text[max(len(text)-3000, 0):])
		}
	})
	baseURL := "http://127.0.0.1:" + port + "/v1"
	eventually(t, "the server is ready", func() bool {
		if len(ended) > 0 {
			t.Fatal("the server has ended")
		}
		response, err := http.Get(baseURL + "/models")
		return err == nil && response.Body.Close() == nil && response.StatusCode != http.StatusServiceUnavailable
	})
	return baseURL
}

// startLlamaServer serves the file named model in dir.
func startLlamaServer(t *testing.T, dir, model string, window int) string {
	t.Helper()
	port := freePort(t)
	command := documentedCommand(t, "llama.cpp", "MODEL.gguf", model, documentedWindow, strconv.Itoa(window))
	return startModelServer(t, dir, port, command, "LLAMA_ARG_PORT="+port)
}
