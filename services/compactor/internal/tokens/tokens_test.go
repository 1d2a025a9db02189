package tokens

import (
	"strings"
	"testing"
)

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

func TestCountingInPiecesIsOffByAtMostTwoTokensAPiece(t *testing.T) {
	for name, text := range samples(50_000) {
		whole, err := o200k().Count(text)
		if got, slack := int(Count(text)), 2*len(text)/pieceBytes; err != nil || got < whole-slack || got > whole+slack {
			t.Errorf("%s: got %d, want %d (%v)", name, got, whole, err)
		}
	}
}

func TestBytesThatAreNoTextAreCounted(t *testing.T) {
	if got := Count(strings.Repeat("\x80", pieceBytes+10)); got < pieceBytes/16 {
		t.Errorf("got %d", got)
	}
}

// BenchmarkCount shows the same speed at both sizes, also for a megabyte without a space.
func BenchmarkCount(b *testing.B) {
	Load()
	for size, bytes := range map[string]int{"16kB": 16 << 10, "1MB": 1 << 20} {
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
