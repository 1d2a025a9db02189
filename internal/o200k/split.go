package o200k

import (
	"strings"
	"unicode"
	"unicode/utf8"
)

// class is a set of kinds of character.
type class uint8

const (
	upper class = 1 << iota
	lower
	number
	space
	newline
	symbol
)

// first gives the class and the size of a text's first character; 0 and 0 if it has none.
func first(text string) (class, int) {
	r, size := utf8.DecodeRuneInString(text)
	switch {
	case size == 0:
		return 0, 0
	case unicode.IsLower(r):
		return lower, size
	case r == '\n' || r == '\r':
		return space | newline, size
	case unicode.IsSpace(r):
		return space, size
	case unicode.IsUpper(r) || unicode.IsTitle(r):
		return upper, size
	case unicode.IsLetter(r):
		return upper | lower, size
	case unicode.IsNumber(r):
		return number, size
	case r >= utf8.RuneSelf && unicode.IsMark(r):
		return upper | lower | symbol, size
	}
	return symbol, size
}

// skip passes over the characters from `at` on that are of a class.
func skip(text string, at int, want class) int {
	for {
		kind, size := first(text[at:])
		if kind&want == 0 {
			return at
		}
		at += size
	}
}

// pieceEnd is where a text's first piece ends. No token spans two pieces. The encoding defines
// them by a regular expression, whose cases are a word, up to three digits, symbols, and spaces.
func pieceEnd(text string) int {
	kind, size := first(text)
	next, _ := first(text[size:])
	switch {
	case kind&(upper|lower) != 0:
		return wordEnd(text, 0)
	case next&(upper|lower) != 0 && kind&(number|newline) == 0:
		return wordEnd(text, size)
	case kind == number:
		for range 2 {
			if next, more := first(text[size:]); next == number {
				size += more
			}
		}
		return size
	case kind == symbol || text[0] == ' ' && next == symbol:
		return len(text) - len(strings.TrimLeft(text[skip(text, size, symbol):], "\r\n/"))
	}
	end := skip(text, 0, space)
	if last := strings.LastIndexAny(text[:end], "\r\n"); last >= 0 {
		return last + 1
	}
	if end < len(text) && end > size {
		// The last space goes with what follows.
		_, last := utf8.DecodeLastRuneInString(text[:end])
		return end - last
	}
	return end
}

var contractions = []string{"'s", "'t", "'re", "'ve", "'m", "'ll", "'d"}

// wordEnd takes capitals, then small letters, then a contraction. A letter
// without case is both, and a word ends on a small letter if it has one.
func wordEnd(text string, at int) int {
	end := 0
	for kind, size := first(text[at:]); kind&upper != 0; kind, size = first(text[at:]) {
		if at += size; kind&lower != 0 {
			end = at
		}
	}
	if after := skip(text, at, lower); after > at || end == 0 {
		end = after
	}
	if rest := text[end:]; strings.HasPrefix(rest, "'") {
		for _, contraction := range contractions {
			if len(rest) >= len(contraction) && strings.EqualFold(rest[:len(contraction)], contraction) {
				return end + len(contraction)
			}
		}
	}
	return end
}
