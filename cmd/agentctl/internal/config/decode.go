package config

import (
	"io"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Decoded reads a text that a user saved as valid UTF-8, honouring and dropping a byte order mark.
func Decoded(saved io.Reader) io.Reader {
	return transform.NewReader(saved, unicode.BOMOverride(unicode.UTF8.NewDecoder()))
}
