package tools

import (
	"encoding/binary"
	"math/rand/v2"
	"strings"
	"testing"
	"unicode/utf16"
)

func inUTF16(order binary.AppendByteOrder, s string) string {
	var encoded []byte
	for _, unit := range utf16.Encode([]rune(s)) {
		encoded = order.AppendUint16(encoded, unit)
	}
	return string(encoded)
}

func little(s string) string { return inUTF16(binary.LittleEndian, "\uFEFF"+s) }
func big(s string) string    { return inUTF16(binary.BigEndian, "\uFEFF"+s) }

func edited(content string, args editArguments) (string, error) {
	t := decodeText([]byte(content))
	body, _, err := args.apply(t)
	return string(t.encode(body)), err
}

func checkChange(t *testing.T, name, got string, err error, want, problem string) {
	t.Helper()
	if problem == "" && (err != nil || got != want) || problem != "" && (err == nil || !strings.Contains(err.Error(), problem)) {
		t.Errorf("%s: got %q, %v; want %q, %q", name, got, err, want, problem)
	}
}

func TestEdit(t *testing.T) {
	for _, test := range []struct {
		name, content, oldText, newText string
		all                             bool
		want, problem                   string
	}{
		{name: "LF edit of a CRLF file", content: "a\r\nb\r\nc\r\n", oldText: "a\nb", newText: "x\ny\nz", want: "x\r\ny\r\nz\r\nc\r\n"},
		{name: "a new line in a CRLF file", content: "a\r\nb\r\n", oldText: "b", newText: "b\nc", want: "a\r\nb\r\nc\r\n"},
		{name: "CRLF edit of an LF file", content: "a\nb\n", oldText: "a\r\nb", newText: "x\r\ny", want: "x\ny\n"},
		{name: "a match that starts at a line end", content: "a\r\nb", oldText: "\nb", newText: "\nc", want: "a\r\nc"},
		{name: "mixed ends elsewhere stay", content: "a\r\nb\nc\nd\r\ne\r\n", oldText: "b\nc", newText: "x\ny", want: "a\r\nx\ny\nd\r\ne\r\n"},
		{name: "mixed ends in the context stay", content: "a\r\nb\nc\n", oldText: "a\nb\nc\n", newText: "a\nb\nx\n", want: "a\r\nb\nx\n"},
		{name: "CR line ends", content: "a\rb\r", oldText: "a\nb", newText: "a\nx\ny", want: "a\rx\ry\r"},
		{name: "a BOM in the model's text", content: "\uFEFFa", oldText: "\uFEFFa", newText: "\uFEFFb", want: "\uFEFFb"},
		{name: "characters that share bytes", content: "éa世", oldText: "éa世", newText: "èa阖", want: "èa阖"},
		{name: "UTF-16LE", content: little("a=1\r\nb=😀\r\n"), oldText: "1\nb", newText: "é\nc", want: little("a=é\r\nc=😀\r\n")},
		{name: "UTF-16BE", content: big("a=1\n"), oldText: "1", newText: "2", want: big("a=2\n")},
		{name: "UTF-16 with half a pair", content: little("a") + "\x00\xd8", oldText: "a", newText: "b", problem: "not valid UTF-16"},
		{name: "UTF-16 without a BOM", content: little("abc")[2:], oldText: "b", newText: "xy", problem: "not UTF-8"},
		{name: "a NUL in UTF-8", content: "a\x00b c", oldText: "c", newText: "é", want: "a\x00b é"},
		{name: "ASCII in Latin-1", content: "caf\xe9 = 1", oldText: "= 1", newText: "= $2", want: "caf\xe9 = $2"},
		{name: "Latin-1 as context", content: "caf\xe9\xe8 = 1 \xa3", oldText: "caf� = 1 �", newText: "caf� = 2 �", want: "caf\xe9\xe8 = 2 \xa3"},
		{name: "an accent in Latin-1", content: "caf\xe9 = 1", oldText: "1", newText: "thé", problem: "another encoding"},
		{name: "an accent that the file has in UTF-8", content: "é \xff 1", oldText: "1", newText: "thé", want: "é \xff thé"},
		{name: "Latin-1 between two changes", content: "1 \xe9 1", oldText: "1 � 1", newText: "2 � 2", problem: "would be lost"},
		{name: "one of two lines that look alike", content: "\xe0\n\xe1\n", oldText: "�\n�\n", newText: "�\n", problem: "told apart"},
		{name: "the second byte of Shift JIS", content: "a\\b \x95\\", oldText: `\`, newText: "/", all: true, problem: "inside a character"},
		{name: "all", content: "a b\r\na b\r\n", oldText: "b\n", newText: "c\nb\n", all: true, want: "a c\r\nb\r\na c\r\nb\r\n"},
		{name: "all, overlapping", content: "aaa", oldText: "aa", newText: "b", all: true, want: "ba"},
		{name: "all, too large", content: strings.Repeat("a", 1<<14), oldText: "a", newText: strings.Repeat("b", 1<<11), all: true, problem: "16 MiB"},
		{name: "overlapping matches", content: "aaa", oldText: "aa", newText: "b", problem: "set replace_all"},
		{name: "nothing to match", content: "a", newText: "c", problem: "empty"},
		{name: "no match", content: "alpha", oldText: "beta", newText: "c", problem: "Nothing in the file is like it"},
		{name: "an invisible character", content: "intro\nwait 5\u00a0min here\n", oldText: "wait 5 min", newText: "x", problem: `Line 2 has "wait 5\u00a0min here" where you have "wait 5 min"`},
		{name: "wrong indentation", content: "if a {\n\tb()\n}\nif c {\n\tb()\n}\n", oldText: "if c {\n    b()\n}", newText: "x", problem: "lines 4-6:\nif c {\n\tb()\n}\nLine 5 has \"\\tb()\""},
		{name: "a wrong word", content: "total = 0\nreturn price * count\nreturn 0\n", oldText: "return price * amount", newText: "x", problem: "lines 2-2:\nreturn price * count"},
	} {
		got, err := edited(test.content, editArguments{OldText: test.oldText, NewText: test.newText, ReplaceAll: test.all})
		checkChange(t, test.name, got, err, test.want, test.problem)
	}
}

func TestRewrite(t *testing.T) {
	for _, test := range []struct{ name, content, body, want, problem string }{
		{name: "BOM and CRLF", content: "\uFEFFa\r\nb\r\n", body: "a\nc\nd\n", want: "\uFEFFa\r\nc\r\nd\r\n"},
		{name: "both already there", content: "\uFEFFa\r\n", body: "\uFEFFb\r\nc\n", want: "\uFEFFb\r\nc\r\n"},
		{name: "a BOM that is asked for", content: "a\n", body: "\uFEFFa\n", want: "\uFEFFa\n"},
		{name: "CRLF that is asked for", content: "a\n", body: "a\r\n", want: "a\r\n"},
		{name: "mixed ends", content: "a\r\nb\nc\r\nd\ne\r\n", body: "x\nb\nc\nd\ny\n", want: "x\r\nb\nc\r\nd\ny\r\n"},
		{name: "CR", content: "a\rb\r", body: "c\nd\n", want: "c\rd\r"},
		{name: "UTF-16", content: big("a\r\n"), body: "é\nb\n", want: big("é\r\nb\r\n")},
		{name: "Latin-1 outside the change", content: "caf\xe9\nsize=1\n", body: "caf�\nsize=2\n", want: "caf\xe9\nsize=2\n"},
		{name: "Latin-1 inside the change", content: "1\ncaf\xe9\n1\n", body: "2\ncaf�\n2\n", problem: "not UTF-8"},
		{name: "Latin-1 guessed", content: "caf\xe9\n", body: "café\n", problem: "not UTF-8"},
		{name: "ASCII over Latin-1", content: "caf\xe9\n", body: "tea\n", want: "tea\n"},
		{name: "text over a binary file", content: "\x00\xff\r\n", body: "é\n", want: "é\n"},
	} {
		got, _, err := (&file{content: []byte(test.content)}).rewritten(test.body)
		checkChange(t, test.name, string(got), err, test.want, test.problem)
	}
}

// Whatever a file holds, an edit that is not refused does to the model's view of it just what was asked.
func TestAnEditChangesOnlyWhatItNames(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(most int, pieces ...string) (s string) {
		for range random.IntN(most + 1) {
			s += pieces[random.IntN(len(pieces))]
		}
		return s
	}
	made := 0
	for range 20_000 {
		content := "\n" + pick(12, "a", "b", " ", "\n", "\r\n", "é", "世", "\xe9", "\xff", "�")
		view := []rune(decodeText([]byte(content)).view())
		start := random.IntN(len(view))
		oldText := string(view[start : start+1+random.IntN(len(view)-start)])
		newText := pick(1, oldText) + pick(3, "a", "c", "\n", "é") + pick(1, oldText)
		got, err := edited(content, editArguments{OldText: oldText, NewText: newText, ReplaceAll: true})
		if err != nil {
			continue
		}
		made++
		// Two runs of undecodable bytes that come to touch look like one.
		plain := strings.NewReplacer("�", "")
		if want := strings.ReplaceAll(string(view), oldText, newText); plain.Replace(decodeText([]byte(got)).view()) != plain.Replace(want) {
			t.Fatalf("%q with %q for %q gave %q", content, newText, oldText, got)
		}
		if !strings.Contains(oldText, "�") && strings.Count(got, "\xff") != strings.Count(content, "\xff") {
			t.Fatalf("%q with %q for %q lost bytes: %q", content, newText, oldText, got)
		}
	}
	if made < 5000 {
		t.Errorf("only %d edits were made", made)
	}
}
