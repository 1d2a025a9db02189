package workspace

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
)

// scratchName is where a file is written before it gets its name. The lock keeps it to one writer.
const scratchName = "scratch"

func (w *Workspace) objectPath(hash string) string {
	return filepath.Join(w.dir, "objects", filepath.Base(hash))
}

// digest copies content, and gives its hash and size.
func digest(to io.Writer, content io.Reader) (hash string, size int64, err error) {
	sum := sha256.New()
	// A plain reader and a small buffer, or each of many small files would cost 32 kB.
	size, err = io.CopyBuffer(io.MultiWriter(sum, to), struct{ io.Reader }{content}, make([]byte, 8<<10))
	return hex.EncodeToString(sum.Sum(nil)), size, err
}

// has checks the size too, because a power cut can leave a new file empty.
func (w *Workspace) has(hash string, size int64) bool {
	info, err := os.Stat(w.objectPath(hash))
	return err == nil && info.Size() == size
}

// put stores content under its hash.
func (w *Workspace) put(content io.Reader) (hash string, size int64, err error) {
	scratch, err := os.OpenFile(filepath.Join(w.dir, scratchName), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return "", 0, err
	}
	hash, size, err = digest(scratch, content)
	if err = errors.Join(err, scratch.Close()); err != nil || w.has(hash, size) {
		return hash, size, errors.Join(err, os.Remove(scratch.Name()))
	}
	return hash, size, os.Rename(scratch.Name(), w.objectPath(hash))
}

// copyObject fails, once it has copied it, if an object is not what its name says.
func (w *Workspace) copyObject(to io.Writer, hash string) error {
	file, err := os.Open(w.objectPath(hash))
	if err != nil {
		return err
	}
	defer file.Close()
	got, _, err := digest(to, file)
	if err == nil && got != hash {
		return fmt.Errorf("the saved copy %s is damaged", file.Name())
	}
	return err
}

// text is the content of a file or the target of a link, and empty for anything else.
func (w *Workspace) text(e entry) (string, error) {
	if e.Hash == "" {
		return "", nil
	}
	var text strings.Builder
	err := w.copyObject(&text, e.Hash)
	return text.String(), err
}

// replaceOwn replaces one of the snapshot folder's own files in one step.
func (w *Workspace) replaceOwn(path string, content []byte) error {
	scratch := filepath.Join(w.dir, scratchName)
	if err := os.WriteFile(scratch, content, 0o600); err != nil {
		return err
	}
	return os.Rename(scratch, path)
}
