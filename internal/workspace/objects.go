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

var errDamaged = errors.New("the saved copy is damaged")

// scratchName is where a file is written before it gets its name. The lock keeps it to one writer.
const scratchName = "scratch"

func (s Snapshots) objectPath(hash string) string {
	return filepath.Join(s.dir, "objects", filepath.Base(hash))
}

func hashOf(content []byte) string {
	sum := sha256.Sum256(content)
	return hex.EncodeToString(sum[:])
}

// digest copies content, and gives its hash and size.
func digest(to io.Writer, content io.Reader) (hash string, size int64, err error) {
	sum := sha256.New()
	// A plain reader and a small buffer, or each of many small files would cost 32 kB.
	size, err = io.CopyBuffer(io.MultiWriter(sum, to), struct{ io.Reader }{content}, make([]byte, 8<<10))
	return hex.EncodeToString(sum.Sum(nil)), size, err
}

// has checks the size too, because a power cut can leave a new file empty.
func (s Snapshots) has(hash string, size int64) bool {
	info, err := os.Stat(s.objectPath(hash))
	return err == nil && info.Size() == size
}

// put stores content under its hash.
func (s Snapshots) put(content io.Reader) (hash string, size int64, err error) {
	scratch, err := os.OpenFile(filepath.Join(s.dir, scratchName), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return "", 0, err
	}
	hash, size, err = digest(scratch, content)
	if err = errors.Join(err, scratch.Close()); err != nil || s.has(hash, size) {
		return hash, size, errors.Join(err, os.Remove(scratch.Name()))
	}
	return hash, size, os.Rename(scratch.Name(), s.objectPath(hash))
}

// copyObject fails, once it has copied it, if an object is not what its name says.
func (s Snapshots) copyObject(to io.Writer, hash string) error {
	file, err := os.Open(s.objectPath(hash))
	if err != nil {
		return err
	}
	defer file.Close()
	got, _, err := digest(to, file)
	if err == nil && got != hash {
		return fmt.Errorf("%s: %w", file.Name(), errDamaged)
	}
	return err
}

// text is the content of a file or the target of a link, and empty for anything else.
func (s Snapshots) text(e entry) (string, error) {
	if e.Hash == "" {
		return "", nil
	}
	var text strings.Builder
	err := s.copyObject(&text, e.Hash)
	return text.String(), err
}

// ReplaceFile writes a private file in one step, and makes its folder. It suits one writer at a time.
func ReplaceFile(path string, content []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	draft := filepath.Join(filepath.Dir(path), "."+filepath.Base(path))
	if err := os.WriteFile(draft, content, 0o600); err != nil {
		return err
	}
	return os.Rename(draft, path)
}
