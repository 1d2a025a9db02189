package config

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"

	"github.com/dustin/go-humanize"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Decoded reads a text as a user saved it, honouring and dropping a byte order mark.
func Decoded(saved io.Reader) io.Reader {
	return transform.NewReader(saved, unicode.BOMOverride(unicode.UTF8.NewDecoder()))
}

// ReadText decodes a whole text of at most limit bytes, and gives valid UTF-8 with line feeds.
func ReadText(saved io.Reader, limit int) (string, error) {
	text, err := io.ReadAll(io.LimitReader(Decoded(saved), int64(limit)+1))
	if err != nil {
		return "", err
	}
	if len(text) > limit {
		return "", fmt.Errorf("it is larger than %s", strings.Replace(humanize.IBytes(uint64(limit)), ".0", "", 1))
	}
	return strings.ToValidUTF8(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(text)), "\uFFFD"), nil
}

// WithoutPath is for a message that names the file itself, as the user wrote it.
func WithoutPath(err error) error {
	if failed, ok := errors.AsType[*fs.PathError](err); ok {
		return failed.Err
	}
	return err
}
