package postgres

import (
	"strings"
	"testing"
	"unicode/utf8"
)

func TestAnyBytesAreStoredAsValidTextAndComeBack(t *testing.T) {
	parts := []string{"", "a", "00", "\x00", "\xff", "\xef", "\xbf", "\xef\xbf", escapeMark, "\ufffd", "é"}
	for _, a := range parts {
		for _, b := range parts {
			for _, c := range parts {
				text := a + b + c
				if stored := escape(text); !utf8.ValidString(stored) || strings.Contains(stored, "\x00") || unescape(stored) != text {
					t.Errorf("%q is stored as %q, and comes back as %q", text, stored, unescape(stored))
				}
			}
		}
	}
	if plain := `{"path":"é\\u0000\ufffd"}` + "\ufffd"; escape(plain) != plain {
		t.Errorf("%q is stored as %q", plain, escape(plain))
	}
}
