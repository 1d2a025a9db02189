//go:build unix

package trajectory

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"
)

func TestReplaceDoesNotOpenANamedPipe(t *testing.T) {
	folder := t.TempDir()
	root, err := os.OpenRoot(folder)
	if err != nil {
		t.Fatal(err)
	}
	defer root.Close()
	if err := syscall.Mkfifo(filepath.Join(folder, "trajectory.json"), 0o644); err != nil {
		t.Fatal(err)
	}
	// With a reader, a write to the pipe fails the test, and does not hang it.
	reader, err := root.OpenFile("trajectory.json", os.O_RDWR, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer reader.Close()
	if err := replace(root, "trajectory.json", []byte("{}")); err != nil {
		t.Fatal(err)
	}
	if left, _ := os.ReadDir(folder); len(left) != 1 || !left[0].Type().IsRegular() {
		t.Errorf("the folder has %v", left)
	}
}
