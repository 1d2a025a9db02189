package attachment

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const png = "\x89PNG\r\n\x1a\n\x00\x00"

func file(t *testing.T, name, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestContentDecidesWhatAFileIs(t *testing.T) {
	prompt, err := Prompt("Look", []string{file(t, "shot.txt", png), file(t, "log.png", "\ufeffone\r\ntwo\r\n"), file(t, "wide", "\xff\xfea\x00")}, "")
	if err != nil {
		t.Fatal(err)
	}
	if want := "Look\n\n<file name=\"log.png\">\none\ntwo\n</file>\n\n<file name=\"wide\">\na\n</file>"; prompt.GetText() != want {
		t.Errorf("the text is %q, want %q", prompt.GetText(), want)
	}
	if images := prompt.GetImages(); len(images) != 1 || images[0].GetName() != "shot.txt" || images[0].GetMediaType() != "image/png" || string(images[0].GetData()) != png {
		t.Errorf("the images are %v", images)
	}
}

func TestRefusals(t *testing.T) {
	half := file(t, "half", strings.Repeat("a", MaxTextBytes/2))
	for want, paths := range map[string][]string{
		"no such file":           {filepath.Join(t.TempDir(), "missing")},
		"is a directory":         {t.TempDir()},
		"a.out: it is neither":   {file(t, "a.out", "\x7fELF\x00")},
		"a.pdf: it is neither":   {file(t, "a.pdf", "%PDF-1.7")},
		"may have 3.75 MiB":      {file(t, "big.png", png+strings.Repeat("a", maxImageBytes))},
		"may have 8 images":      slices.Repeat([]string{file(t, "a.png", png)}, MaxImages+1),
		"half: a prompt and its": {half, half},
	} {
		if _, err := Prompt("Look", paths, ""); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestNoLinkLeadsOutOfTheWorkspace(t *testing.T) {
	outside, inside := file(t, "secret", "secret"), file(t, "notes", "notes")
	workspace, alias := filepath.Dir(inside), filepath.Join(t.TempDir(), "alias")
	for link, target := range map[string]string{
		alias: workspace, workspace + "/out": outside, workspace + "/folder": filepath.Dir(outside), workspace + "/in": inside,
	} {
		if err := os.Symlink(target, link); err != nil {
			t.Fatal(err)
		}
	}
	for path, refused := range map[string]bool{
		workspace + "/out": true, workspace + "/folder/secret": true, alias + "/out": true,
		outside: false, workspace + "/in": false, alias + "/notes": false,
	} {
		if _, err := Prompt("Look", []string{path}, workspace); (err != nil) != refused {
			t.Errorf("%s: %v", path, err)
		}
	}
}
