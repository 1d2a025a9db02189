//go:build unix

package attachment

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/longhaul/longhaul/cmd/agentctl/internal/mention"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
)

func folderOf(t testing.TB, files map[string]string) string {
	folder := t.TempDir()
	for name, content := range files {
		path := filepath.Join(folder, name)
		err := os.MkdirAll(filepath.Dir(path), 0o700)
		if target, isLink := strings.CutPrefix(content, "-> "); err == nil && isLink {
			err = os.Symlink(target, path)
		} else if err == nil {
			err = os.WriteFile(path, []byte(content), 0o600)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	return folder
}

func TestWhatIsAMention(t *testing.T) {
	const odd = "a \"`b`\"\n.txt"
	folder := folderOf(t, map[string]string{"a.go": "", "example.com": "", "src/b(1)": "", "Makefile": "", odd: ""})
	for text, want := range map[string][]string{
		"@a.go, @./a.go and @Makefile?!":                      {"a.go", "Makefile"},
		"(@src/b(1)). @src/":                                  {"src/b(1)", "src"},
		"@a.go:12 and @Makefile's":                            {"a.go", "Makefile"},
		"@" + mention.Quote(odd) + ".":                        {odd},
		"@" + folder + "/a.go":                                {"a.go"},
		"me@example.com @Override @types/node @. @... @ a.go": nil,
		"`x @a.go`\n```\n@a.go\n```":                          nil,
		"@.. @../" + filepath.Base(folder) + "/a.go @/":       nil,
	} {
		if got := Mentioned(text, folder); !slices.Equal(got, want) {
			t.Errorf("%q mentions %q, want %q", text, got, want)
		}
	}
}

func TestAMentionThatCannotBeAttachedCostsOnlyAWarning(t *testing.T) {
	secret := file(t, "secret", "secret")
	folder := folderOf(t, map[string]string{
		"src/a.go": "\ufeffa\r\n", "src/deep/shot.png": png, "src/x.log": "", ".gitignore": "*.log", "same": "-> src/a.go",
		"out": "-> " + secret, "outside": "-> " + filepath.Dir(secret), "settings/key": "secret", "notes": "-> settings/key",
		"big": strings.Repeat("b", maxMentionedBytes), "binary": "a\x00",
	})
	if err := syscall.Mkfifo(filepath.Join(folder, "fifo"), 0o600); err != nil {
		t.Fatal(err)
	}
	const text = "@out @outside/secret @notes @fifo @big @binary @src/a.go @src/deep/shot.png @src @same"
	prompt := &orchestratorv1.Prompt{Text: text}
	warnings := AddMentioned(t.Context(), prompt, Mentioned(text, folder), folder, []string{filepath.Join(folder, "settings")})
	want := text + "\n\n<file name=\"src/a.go\">\na\n</file>\n\n<folder name=\"src/\">\nsrc/a.go\nsrc/deep/\nsrc/deep/shot.png\n</folder>\n\n<file name=\"same\">\na\n</file>"
	if images := prompt.GetImages(); prompt.GetText() != want || len(images) != 1 || images[0].GetName() != "src/deep/shot.png" {
		t.Errorf("the prompt is %v", prompt)
	}
	reasons := []string{"leads out", "leads out", "hidden", "neither a file", "32 KiB", "neither text"}
	if !slices.EqualFunc(warnings, reasons, strings.Contains) {
		t.Errorf("the warnings are %q", warnings)
	}
	if written, names := Split(prompt.GetText()); written != text || !slices.Equal(names, []string{"src/a.go", "src/", "same"}) {
		t.Errorf("it splits into %q and %q", written, names)
	}
}

func TestALargeFolderIsListedFromTheTop(t *testing.T) {
	files := map[string]string{"src/z": ""}
	for i := range maxFolderEntries {
		files[fmt.Sprint("src/deep/", i)] = ""
	}
	paths, _ := Paths(t.Context(), folderOf(t, files))
	if got := listing(paths, "src"); !strings.HasSuffix(got, "\nsrc/z\n[and 2 more]") {
		t.Errorf("the list is %q", got)
	}
}

func BenchmarkListingPaths(b *testing.B) {
	files := map[string]string{".gitignore": "*.log\nbuild/\n"}
	for i := range 100_000 {
		files[fmt.Sprintf("part%d/handler%d/request_%d.go", i/1000, i/20, i)] = ""
	}
	folder := folderOf(b, files)
	for b.Loop() {
		if _, complete := Paths(b.Context(), folder); !complete {
			b.Fatal("the list is not complete")
		}
	}
}
