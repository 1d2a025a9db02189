package plain

import (
	"encoding/json"
	"flag"
	"os"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"pgregory.net/rapid"
)

func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

func TestTextKeepsOnlyWhatIsMeantToBeRead(t *testing.T) {
	for text, want := range map[string]string{
		"é 日本 👩\u200d💻\tb\n":                       "é 日本 👩\u200d💻\tb\n",
		"\x1b[1;31mred\x1b[0m":                     "red",
		"a\x1b[?1049hb":                            "ab",
		"a\x1b]52;c;cm0gLXJm\ab":                   "ab",
		"\x1b]8;;http://x\x1b\\link\x1b]8;;\x1b\\": "link",
		"a\x1bP+q544e\x1b\\b":                      "ab",
		"a\x1b(Bb\x1bcc":                           "abc",
		"a\u009b2Jb\u009d0;title\u009cc":           "abc",
		"a\r\nb\b\x00\x7f\a":                       "a\nb",
		"a\x1b]0;never ends\nb":                    "a\nb",
		"a\x1bé":                                   "aé",
		"photo\u202egpj.exe":                       "photogpj.exe",
		"a\x9b2J":                                  "a\uFFFD2J",
	} {
		if got := Text(text); got != want {
			t.Errorf("Text(%q) = %q, want %q", text, got, want)
		}
	}
}

func TestLine(t *testing.T) {
	if got := Line(" a\n\x1b[2J b\tc "); got != "a b c" {
		t.Errorf("got %q", got)
	}
}

var hostile = rapid.StringOf(rapid.RuneFrom([]rune("\x1b\x1b\x1b[]P\\(;0m2Ja é\n\r\t\a\x7f\u009b\u009d\u009c\u202e")))

func hasControl(text string) bool {
	return strings.ContainsFunc(text, func(r rune) bool { return r == '\u202e' || unicode.IsControl(r) && r != '\n' && r != '\t' })
}

func TestPiecesGiveTheSameSafeTextAsTheWhole(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		pieces := rapid.SliceOf(hostile).Draw(t, "pieces")
		var filter Filter
		var got string
		for _, piece := range pieces {
			got += filter.Next(piece)
		}
		if want := Text(strings.Join(pieces, "")); got != want || hasControl(got) || !utf8.ValidString(got) {
			t.Fatalf("in pieces %q, whole %q", got, want)
		}
	})
}

func TestJSONKeepsItsValue(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := hostile.Draw(t, "text")
		encoded, _ := json.Marshal(text)
		safe := JSON(string(encoded))
		var got string
		if err := json.Unmarshal([]byte(safe), &got); err != nil || got != text || hasControl(safe) {
			t.Fatalf("%q became %q (%v)", text, safe, err)
		}
	})
}
