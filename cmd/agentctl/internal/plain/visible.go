package plain

import (
	"fmt"
	"strings"
	"unicode/utf8"
)

// Visible spells out what Text would drop, for text that is under review, such as a diff:
// ^[ for ESC, <U+202E> for other unsafe characters, and <E9> for a byte that is not UTF-8.
func Visible(text string) string {
	var shown strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		switch {
		case r == utf8.RuneError && size == 1:
			fmt.Fprintf(&shown, "<%02X>", text[0])
		case !unsafe(r):
			shown.WriteRune(r)
		case r < utf8.RuneSelf:
			fmt.Fprintf(&shown, "^%c", r^0x40)
		default:
			fmt.Fprintf(&shown, "<%U>", r)
		}
		text = text[size:]
	}
	return shown.String()
}
