package e2e

import (
	"bufio"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/longhaul/longhaul/internal/dockertest"
	"github.com/longhaul/longhaul/internal/llm/llmtest"
)

// BenchmarkBranchStart times a run from its launch to the result of its first command, in turns with `git worktree add`.
func BenchmarkBranchStart(b *testing.B) {
	dockertest.Require(b)
	agentctl, repository := binary(b, "agentctl"), dockertest.Workspace(b)
	firstResult := make(chan time.Time, 1)
	model := llmtest.Serve(b, llmtest.Options{}, func(r llmtest.Request) llmtest.Reply {
		if r.Purpose == "step" && r.Last().Role != "tool" {
			return chatCall("", "bash", map[string]any{"command": "true"})
		} else if r.Purpose == "step" {
			firstResult <- time.Now()
		}
		// No model answers within the second of the checkout, in which git cannot trust a file's time.
		return llmtest.Reply{Text: "Done.", Delay: time.Second}
	})
	env := []string{"PATH=" + os.Getenv("PATH"), "DOCKER_HOST=" + os.Getenv("DOCKER_HOST"), "HOME=" + b.TempDir(), "GIT_CONFIG_NOSYSTEM=1"}
	run := func(input io.Reader, program string, args ...string) (began time.Time) {
		// What the step before has written must not be charged to this one.
		if err := execute("sync"); err != nil {
			b.Fatal(err)
		}
		command := exec.Command(program, args...)
		command.Dir, command.Env, command.Stdin = repository, env, input
		began = time.Now()
		if result := finish(b, command); result.status != 0 {
			b.Fatalf("%s %q: %s", program, args, result.stderr)
		}
		return began
	}
	run(nil, "git", "init", "-q", "--initial-branch=main")
	run(nil, "git", "config", "user.name", "Someone")
	run(nil, "git", "config", "user.email", "someone@example.invalid")
	run(generatedHistory(50_000, 200), "git", "fast-import", "--quiet")
	run(nil, "git", "reset", "-q", "--hard")
	// Git reads again every file that is as young as the index, which in a repository in use is none.
	time.Sleep(time.Second)
	run(nil, "git", "status")

	var worktree, task []time.Duration
	var dataDir string
	for i := 0; b.Loop(); i++ {
		worktree = append(worktree, time.Since(run(nil, "git", "worktree", "add", "-q", "-b", fmt.Sprint("worktree", i), b.TempDir())))
		dataDir = b.TempDir()
		began := run(nil, agentctl, "run", "Go", "--branch", fmt.Sprint("task", i), "--data-dir", dataDir,
			"--image", dockertest.Debian, "--network", "none", "--base-url", model.URL, "--model", llmtest.ModelName)
		task = append(task, (<-firstResult).Sub(began))
	}
	b.Logf("git worktree add: %v\nfirst command: %v", worktree, task)
	clones, _ := filepath.Glob(filepath.Join(dataDir, "clones", "*", "files", ".git", "objects"))
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(median(worktree), "worktree-s")
	b.ReportMetric(median(task), "first-command-s")
	b.ReportMetric(median(task)/median(worktree), "ratio")
	b.ReportMetric(bytesIn(b, filepath.Join(repository, ".git", "objects")), "history-B")
	b.ReportMetric(bytesIn(b, clones[0]), "clone-objects-B")
}

// generatedHistory is input for `git fast-import`: files of about 2 kB, 50 to a folder, and then commits that each rewrite 50.
func generatedHistory(files, commits int) io.Reader {
	reader, writer := io.Pipe()
	go func() {
		out, random := bufio.NewWriter(writer), rand.New(rand.NewPCG(1, 0))
		write := func(n int) {
			var text strings.Builder
			for range 50 {
				fmt.Fprintf(&text, "const value%d = %d\n", random.Uint32(), random.Uint32())
			}
			fmt.Fprintf(out, "M 644 inline part%d/package%d/file%d.go\ndata %d\n%s\n", n/2500, n/50, n, text.Len(), &text)
		}
		const header = "commit refs/heads/main\ncommitter Someone <someone@example.invalid> 1700000000 +0000\ndata 7\nChange\n"
		fmt.Fprint(out, header)
		for n := range files {
			write(n)
		}
		for range commits {
			fmt.Fprint(out, header)
			for range 50 {
				write(random.IntN(files))
			}
		}
		writer.CloseWithError(out.Flush())
	}()
	return reader
}

func median(times []time.Duration) float64 {
	return slices.Sorted(slices.Values(times))[len(times)/2].Seconds()
}

func bytesIn(b *testing.B, folder string) (total float64) {
	err := filepath.Walk(folder, func(_ string, info fs.FileInfo, err error) error {
		if err == nil && !info.IsDir() {
			total += float64(info.Size())
		}
		return err
	})
	if err != nil {
		b.Fatal(err)
	}
	return total
}
