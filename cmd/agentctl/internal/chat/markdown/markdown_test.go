package markdown

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/charmbracelet/x/ansi"
	"pgregory.net/rapid"
)

func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

func render(width int, pieces ...string) (lines []string) {
	var stream Stream
	for _, piece := range pieces {
		lines = append(lines, stream.Write(piece, width)...)
		stream.Preview(width)
	}
	return append(lines, stream.Close(width)...)
}

func TestLayout(t *testing.T) {
	for source, want := range map[string]string{
		"\n\n# Title\r\n\r\n\r\nSome **bold** `a*b*c`\n\n": "Title\n\nSome bold a*b*c",
		"- one two three four five six\n  10. in":          "• one two three four\n  five six\n  10. in",
		"> said\n---":                                   "│ said\n────────────",
		"[docs](http://x) \\*":                          "docs (http://x) *",
		"List<T> &#27;[2J a_b_c":                        "List<T> &#27;[2J a_b_c",
		"#include 2 * 3 * 4":                            "#include 2 * 3 * 4",
		"  ````md\n  ```\n  \t# **x**\n\n  ````":        "````md\n```\n\t# **x**\n\n````",
		"|a|日本|\n|-|:-:|\n|x \\| y|z|\nend":             "a      日本\n─────  ────\nx | y  z\nend",
		"|k|v|\n|-|-|\n|a|one two three four five six|": "k  v\n─  " + strings.Repeat("─", 21) + "\na  one two three four\n   five six",
	} {
		if got := ansi.Strip(strings.Join(render(24, source), "\n")); got != want {
			t.Errorf("%q gave\n%s\nwant\n%s", source, got, want)
		}
	}
}

func TestEmphasisIsStyled(t *testing.T) {
	if got, want := render(80, "**a** *b* `c`")[0], "\x1b[1ma\x1b[m \x1b[3mb\x1b[m \x1b[36mc\x1b[m"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestALineThatNeverEndsIsShownWholeAndEarly(t *testing.T) {
	for _, word := range []string{"word ", "日", "x"} {
		var stream Stream
		source := strings.Repeat(word, 20_000)
		early := strings.Join(stream.Write(source, 80), "")
		whole := early + strings.Join(stream.Close(80), "")
		if len(early) < len(source)/2 || strings.Count(whole, strings.TrimSpace(word)) != 20_000 || !utf8.ValidString(whole) {
			t.Errorf("%q: %d bytes came early and %d in all, of %d", word, len(early), len(whole), len(source))
		}
	}
}

var styling = regexp.MustCompile("\x1b\\[[0-9;]*m")

func TestPiecesGiveTheSameSafeNarrowLinesAsTheWhole(t *testing.T) {
	parts := rapid.SampledFrom([]string{
		"\n", "\n", " ", "  ", "word", "well-known", "--", "日本語", "**", "*", "`", "# ", "- ", "1. ", "> ", "|", "|-|", "[a](b)", "\t",
		"\x1b[2J", "\x1b]0;", "\a", "&#27;", "\r", strings.Repeat("long", 9),
	})
	rapid.Check(t, func(t *rapid.T) {
		pieces, width := rapid.SliceOfN(parts, 20, 200).Draw(t, "pieces"), rapid.IntRange(20, 60).Draw(t, "width")
		source := strings.Join(pieces, "")
		lines := render(width, pieces...)
		if whole := render(width, source); !slices.Equal(lines, whole) {
			t.Fatalf("in pieces %q, whole %q", lines, whole)
		}
		for _, line := range lines {
			text := strings.ReplaceAll(styling.ReplaceAllString(line, ""), "\t", "")
			if strings.ContainsFunc(text, unicode.IsControl) || ansi.StringWidth(text) > width && !strings.Contains(source, "```") {
				t.Fatalf("the line %q is unsafe or too wide", line)
			}
		}
	})
}

func BenchmarkStream(b *testing.B) {
	for _, size := range []int{100_000, 1_000_000} {
		const paragraph = "Some **bold** words and `code`, in a line that is long enough to be wrapped at eighty columns.\n\n"
		source := strings.Repeat(paragraph, size/len(paragraph))
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			b.SetBytes(int64(len(source)))
			for b.Loop() {
				var stream Stream
				for i := 0; i < len(source); i += 4 {
					stream.Write(source[i:min(i+4, len(source))], 80)
				}
			}
		})
	}
}
