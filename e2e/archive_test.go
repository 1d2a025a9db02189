package e2e

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/longhaul/longhaul/internal/dockertest"
	"github.com/longhaul/longhaul/internal/llm/llmtest"
)

// TestArchive installs a release's archive as docs/install.md says, and works with it.
func TestArchive(t *testing.T) {
	archive := os.Getenv("LONGHAUL_ARCHIVE")
	if archive == "" {
		t.Skip("scripts/check-release builds the archive that this test needs")
	}
	u, downloads, home := newUser(t), t.TempDir(), t.TempDir()
	mustRun(t, u.env, "cp", archive, filepath.Join(filepath.Dir(archive), "checksums.txt"), downloads)
	install := exec.Command("sh", "-ec", docBlocks(t, "install.md", "From an archive", "sh")[0])
	install.Dir, install.Env = downloads, slices.Concat(u.env, []string{"HOME=" + home})
	if result := finish(t, install); result.status != 0 {
		t.Fatalf("installing: %s%s", result.stdout, result.stderr)
	}

	read := func(path ...string) []byte {
		data, err := os.ReadFile(filepath.Join(path...))
		if err != nil {
			t.Fatal(err)
		}
		return data
	}
	unpacked := filepath.Join(downloads, strings.TrimSuffix(filepath.Base(archive), ".tar.gz"))
	for file, texts := range map[string][]string{
		"LICENSE":     {"The Longhaul authors"},
		"NOTICES":     {"o200k_base", "Mario Zechner", "The Go Authors", "google.golang.org/grpc@"},
		"docs/cli.md": {"agentctl"},
		"proto/longhaul/orchestrator/v1/orchestrator.proto": {"service OrchestratorService"},
	} {
		requireText(t, string(read(unpacked, file)), texts...)
	}
	if clone, _ := filepath.Abs("../cmd"); bytes.Contains(read(unpacked, "agentctl"), []byte(clone)) {
		t.Errorf("the program knows the path %s", clone)
	}

	// The program's PATH has itself and git, and so no Go.
	bin := filepath.Join(home, ".local", "bin")
	mustRun(t, u.env, "sh", "-c", `ln -s "$(command -v git)" "$0"`, bin)
	agentctl := func(args ...string) string {
		command := exec.CommandContext(t.Context(), filepath.Join(bin, "agentctl"), args...)
		command.Dir, command.Env = u.workspace, slices.Concat(u.env, []string{"PATH=" + bin, "TMPDIR=" + t.TempDir()})
		result := finish(t, command)
		if result.status != 0 {
			t.Fatalf("agentctl %q: exit status %d\n%s%s", args, result.status, result.stdout, result.stderr)
		}
		return result.stdout + result.stderr
	}
	requireText(t, agentctl("--version"), "version v"+strings.Split(filepath.Base(archive), "_")[1]+"\n")

	shown := agentctl("demo", "--workspace", dockertest.Workspace(t))
	if second := regexp.MustCompile(`git -C (\S+) log`).FindStringSubmatch(shown); second != nil {
		defer dockertest.Release(t, second[1])
	}
	requireText(t, shown, "The flashcard app is ready", "Landed fix/leap")

	// The model claims success too soon, so only the check can make it write the file.
	u.serveModel(llmtest.Options{}, func(request llmtest.Request) llmtest.Reply {
		if last := request.Last(); last.Role == "user" && strings.Contains(last.Text, "No such file") {
			return chatCall("", "write_file", map[string]any{"path": "hello.txt", "content": "hello"})
		}
		return llmtest.Reply{Text: "Done."}
	})
	agentctl("run", "--until", "grep hello hello.txt", "Write hello.txt.")
	if got := u.lines("hello.txt"); !slices.Equal(got, []string{"hello"}) {
		t.Errorf("hello.txt holds %q", got)
	}
	u.requireNoContainer()
}
