//go:build unix

package engine

import (
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

func TestBothBuildersGetTheSameFiles(t *testing.T) {
	e, recipe, outside := testEngine(t), newRecipe(t), t.TempDir()
	t.Chdir(recipe.Context)
	recipe.Hidden = []string{filepath.Join(recipe.Context, "hidden")}
	put(t, outside, "key", "secret")
	put(t, ".", "hidden/key", "secret")
	put(t, ".", "src/key", "open")
	put(t, ".", "é+", "accent")
	put(t, ".", ".dockerignore", "hid*\n!*/key\nDockerfile\n")
	must(t, os.Symlink(outside, "out"))
	must(t, os.Symlink("hidden", "in"))
	must(t, os.Symlink("src", "alias"))
	must(t, os.Link("src/key", "twin"))
	socket, err := net.Listen("unix", "socket")
	must(t, err)
	defer socket.Close()
	// The flag keeps the classic builder from covering for BuildKit.
	for network, instruction := range map[string]string{"bridge": "COPY --chmod=755", "none": "COPY"} {
		got := buildAndRun(t, e, recipe, network, instruction+" . /all/", "cd /all; echo $(find * | sort) $(cat twin) $(stat -c %u twin)")
		if want := "alias in out src src/key twin é+ open 0"; got != want {
			t.Errorf("on %s, the whole context is %q, want %q", network, got, want)
		}
		if got := buildAndRun(t, e, recipe, network, instruction+" alias/key é+ twin /some/", "cat /some/*"); got != "openopenaccent" {
			t.Errorf("on %s, the named files hold %q", network, got)
		}
	}
}

func TestANameThatIsNotUTF8IsCopied(t *testing.T) {
	e, recipe := testEngine(t), newRecipe(t)
	if err := os.WriteFile(recipe.Context+"/caf\xe9", []byte("latin"), 0o644); err != nil {
		t.Skip("this file system takes no such name")
	}
	if got := buildAndRun(t, e, recipe, "bridge", "COPY --chmod=755 . /all/", "cat /all/caf*"); got != "latin" {
		t.Errorf("got %q", got)
	}
}

func TestAnEditThatKeepsTheDockerfilesSizeIsBuilt(t *testing.T) {
	e, recipe := testEngine(t), newRecipe(t)
	for _, want := range []string{"1", "2"} {
		if got := buildAndRun(t, e, recipe, "bridge", "ENV EDIT="+want, "echo $EDIT"); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestAnUnreadableFileFailsTheBuild(t *testing.T) {
	e, recipe := testEngine(t), newRecipe(t)
	must(t, os.WriteFile(recipe.Context+"/locked", []byte("text"), 0))
	if _, err := os.ReadFile(recipe.Context + "/locked"); err == nil {
		t.Skip("this user reads every file")
	}
	put(t, recipe.Context, "Dockerfile", "FROM scratch\nCOPY . /")
	if _, err := e.Build(t.Context(), recipe, "bridge", ignore); err == nil || !strings.Contains(err.Error(), "locked: permission denied") {
		t.Errorf("got %v", err)
	}
}

// A command may replace a file after it was listed.
func TestOnlyARegularFileIsOpenedAndThroughNoLink(t *testing.T) {
	folder, outside := t.TempDir(), t.TempDir()
	put(t, outside, "key", "secret")
	put(t, folder, "hidden/key", "secret")
	put(t, folder, "src/key", "open")
	must(t, os.Symlink(outside, folder+"/out"))
	must(t, os.Symlink("hidden", folder+"/in"))
	must(t, os.Symlink("hidden/key", folder+"/key"))
	must(t, syscall.Mkfifo(folder+"/pipe", 0o644))
	files, err := (&buildContext{folder: folder, hidden: []string{"hidden"}}).files(nil, nil, nil)
	must(t, err)
	for name, want := range map[string]bool{"src/key": true, "out/key": false, "in/key": false, "key": false, "pipe": false} {
		file, err := files.Open(name)
		if (err == nil) != want {
			t.Errorf("%s: got %v", name, err)
		}
		if err == nil {
			must(t, file.Close())
		}
	}
}
