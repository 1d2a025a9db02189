package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const (
	llamaWindow = 12288
	llamaPages  = 14
	llamaTask   = "Run next.sh until it says that there are no more pages. " + parrotTrigger
)

// llamaNextPage prints about a fourteenth of the window, and asks the parrot for another call until the last page.
var llamaNextPage = fmt.Sprintf(`echo >> pages
page=$(wc -l < pages)
for line in $(seq 1 32); do echo "page $page, line $line: nothing of note was found"; done
if [ $page -lt %d ]; then echo %s; else echo "no more pages"; fi
`, llamaPages, parrotTrigger)

// startLlama runs the parrot on a real llama-server, and returns its base URL.
func startLlama(t *testing.T) string {
	if _, err := exec.LookPath("llama-server"); err != nil {
		t.Skip("no llama-server on PATH; scripts/llama installs one and runs this test")
	}
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "parrot.gguf"), parrotGGUF(), 0o600); err != nil {
		t.Fatal(err)
	}
	return startLlamaServer(t, dir, "parrot.gguf", llamaWindow)
}

// llamaReadsEveryPage runs the task, which does not fit the window, and checks that it was done once.
func llamaReadsEveryPage(t *testing.T, flags ...string) (u *user, progress string) {
	u = newUser(t)
	if err := os.WriteFile(filepath.Join(u.workspace, "next.sh"), []byte(llamaNextPage), 0o644); err != nil {
		t.Fatal(err)
	}
	result := u.run(slices.Concat([]string{"run", "--max-steps", "40"}, flags, []string{llamaTask})...)
	if result.status != 0 || result.stdout != "Every page was read.\n" {
		t.Fatalf("exit status %d\n%s%s", result.status, result.stdout, result.stderr)
	}
	t.Log(result.stderr)
	results := query[string](u, `SELECT m.text FROM tool_calls c JOIN messages m ON m.tool_call_id = c.id
		WHERE c.name = 'bash' AND c.arguments ->> 'command' = 'sh next.sh' ORDER BY m.number`)
	if len(results) != llamaPages {
		t.Fatalf("%d calls have results, want %d", len(results), llamaPages)
	}
	for i, text := range results {
		if !strings.Contains(text, fmt.Sprintf("page %d, line 1:", i+1)) {
			t.Errorf("result %d is %.40q", i+1, text)
		}
	}
	return u, result.stderr
}

func TestLlamaServer(t *testing.T) {
	baseURL := startLlama(t)
	for _, api := range []string{"chat", "responses", "anthropic"} {
		t.Run(api+" finds the window and summarizes from the cache", func(t *testing.T) {
			u, _ := llamaReadsEveryPage(t, "--base-url", baseURL, "--api", api)
			if windows := query[int](u, "SELECT DISTINCT context_window FROM settings"); !slices.Equal(windows, []int{llamaWindow}) {
				t.Errorf("the windows were %v, want the server's %d", windows, llamaWindow)
			}
			if how := query[string](u, "SELECT DISTINCT triggered_by || ' ' || strategy FROM compactions"); !slices.Equal(how, []string{"threshold summary"}) {
				t.Errorf("the compactions were %q", how)
			}
			shares := query[float64](u, "SELECT 1.0 * cached_tokens / input_tokens FROM charges WHERE purpose = 'summary'")
			t.Logf("the cached shares of the summary requests: %.2f", shares)
			if len(shares) == 0 || slices.Min(shares) < 0.85 {
				t.Error("want each summary request to be cached, but for its instruction")
			}
		})

		t.Run(api+" recovers from an overflow", func(t *testing.T) {
			u, progress := llamaReadsEveryPage(t, "--base-url", baseURL, "--api", api, "--context-window", "100000")
			if !strings.Contains(progress, "exceeds the available context size") {
				t.Error("the server's refusal was not shown")
			}
			if windows := query[int](u, "SELECT context_window FROM settings ORDER BY number"); !slices.Equal(windows, []int{100000, llamaWindow}) {
				t.Errorf("the windows were %v, want the flag's and then the server's", windows)
			}
			if n := query[int](u, "SELECT count(*) FROM compactions WHERE triggered_by = 'overflow'")[0]; n != 1 {
				t.Errorf("%d overflows, want 1", n)
			}
		})
	}
}
