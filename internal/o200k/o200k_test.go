package o200k

import (
	"flag"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/tiktoken-go/tokenizer/codec"
	"pgregory.net/rapid"
)

var (
	update  = flag.Bool("update", false, "write vocabulary.bin")
	library = codec.NewO200kBase()
)

func TestVocabularyIsTheLibrarys(t *testing.T) {
	var want []byte
	for id := uint(0); ; id++ {
		token, err := library.Decode([]uint{id})
		if err != nil {
			break
		}
		if len(token) > maxPiece {
			t.Fatalf("token %d has %d bytes", id, len(token))
		}
		want = append(append(want, byte(len(token))), token...)
	}
	if *update {
		if err := os.WriteFile("vocabulary.bin", want, 0o644); err != nil {
			t.Fatal(err)
		}
	} else if vocabulary != string(want) {
		t.Error("vocabulary.bin is out of date; run go generate")
	}
}

func libraryCount(text string) int {
	count, err := library.Count(text)
	if err != nil {
		panic(err)
	}
	return count
}

func TestRandomTextsCountAsInTheLibrary(t *testing.T) {
	if os.Getenv("RAPID_SEED") == "" {
		if err := flag.Set("rapid.seed", "1"); err != nil {
			t.Fatal(err)
		}
	}
	fragments := strings.Split("the|Go|HTTP|é|É|ǅ|ʰ|漢|字|\u0301|ि|7|42|½|٣| |  |\t|\n|\r\n|\u00a0|\u2028|/|//|.|(|'|'s|'LL|'re|🙂|\x00|<|endoftext", "|")
	// The encoding's pattern keeps a line of spaces in one piece with the line end before it. The library does not.
	blankLine := regexp.MustCompile(`\n[ \t\x{a0}\x{2028}]+\r?\n`)
	if got := pieceEnd("\n \nx"); got != 3 {
		t.Errorf("the piece has %d bytes", got)
	}
	text := rapid.SliceOfN(rapid.SampledFrom(fragments), 0, 14)
	rapid.Check(t, func(t *rapid.T) {
		for _, parts := range rapid.SliceOfN(text, 100, 100).Draw(t, "texts") {
			text := strings.Join(parts, "")
			if got, want := Count(text), libraryCount(text); got != want && !blankLine.MatchString(text) {
				t.Fatalf("%q: got %d, want %d", text, got, want)
			}
		}
	})
}

func TestSourceFilesCountAsInTheLibrary(t *testing.T) {
	files := 0
	err := filepath.WalkDir("..", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || filepath.Ext(path) != ".go" {
			return err
		}
		files++
		text, err := os.ReadFile(path)
		if got, want := Count(string(text)), libraryCount(string(text)); got != want {
			t.Errorf("%s: got %d, want %d", path, got, want)
		}
		return err
	})
	if err != nil || files < 10 {
		t.Errorf("read %d files: %v", files, err)
	}
}

// samples are ordinary code, and runs that have no break in them.
func samples(bytes int) map[string]string {
	texts := map[string]string{
		"code":    "func (s *Server) Close() error {\n\treturn s.listener.Close() // Serve then returns.\n}\n",
		"letters": "a", "capitals": "A", "spaces": " ", "digits": "7", "symbols": "=",
		"base64": "q7Xz0Lp+9fGh/2KdVb8RtYm3Nc", "han": "漢字のテキスト", "emoji": "🙂",
	}
	for name, text := range texts {
		texts[name] = strings.Repeat(text, bytes/len(text))
	}
	return texts
}

func TestLongRunsAreOffByAtMostOneTokenAPart(t *testing.T) {
	for name, text := range samples(20_000) {
		if got, want := Count(text), libraryCount(text); got < want-len(text)/maxPiece || got > want+len(text)/maxPiece {
			t.Errorf("%s: got %d, want %d", name, got, want)
		}
		if allocations := testing.AllocsPerRun(1, func() { Count(text) }); allocations > 0 {
			t.Errorf("%s: %v allocations", name, allocations)
		}
	}
	if got := Count(strings.Repeat("\x80", 1000)); got < 100 {
		t.Errorf("bytes that are no text count as %d", got)
	}
}

// BenchmarkCount should show the same speed at both sizes.
func BenchmarkCount(b *testing.B) {
	Load()
	for size, bytes := range map[string]int{"16kB": 16 << 10, "4MB": 4 << 20} {
		for name, text := range samples(bytes) {
			b.Run(name+"/"+size, func(b *testing.B) {
				b.SetBytes(int64(len(text)))
				for b.Loop() {
					Count(text)
				}
			})
		}
	}
}
