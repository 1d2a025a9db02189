// Package o200k counts tokens in OpenAI's o200k_base encoding.
//
// It is tested against github.com/tiktoken-go/tokenizer.
// That library builds its vocabulary as a Go map, which takes too much of agentctl's
// start-up time and memory; this package indexes the vocabulary where it lies in the binary.
package o200k

import (
	_ "embed"
	"hash/maphash"
	"math"
	"slices"
	"sync"
	"unicode/utf8"
)

// vocabulary has each token's length and bytes, in the order of their ranks.
// It comes from OpenAI's tiktoken; see LICENSE in this folder.
//
//go:generate go test -run TestVocabulary -update
//go:embed vocabulary.bin
var vocabulary string

const (
	// maxPiece is the longest token. Merging takes quadratic time, so a longer piece is counted in parts.
	maxPiece = 128
	slots    = 1 << 19
	noToken  = math.MaxUint32
)

var (
	seed = maphash.MakeSeed()
	// index is a hash table of where each token's bytes start; 0 marks a free slot.
	index      [slots]uint32
	buildIndex sync.Once
)

// Load builds the index, which the first Count would otherwise wait for.
func Load() {
	buildIndex.Do(func() {
		clear(index[:]) // A fresh page that is read before it is written faults twice.
		for at := uint32(1); int(at) < len(vocabulary); at += uint32(vocabulary[at-1]) + 1 {
			slot := maphash.String(seed, tokenAt(at)) % slots
			for index[slot] != 0 {
				slot = (slot + 1) % slots
			}
			index[slot] = at
		}
	})
}

func tokenAt(at uint32) string { return vocabulary[at : at+uint32(vocabulary[at-1])] }

// rank orders tokens as the encoding does, by their place in the vocabulary.
func rank(text string) uint32 {
	for slot := maphash.String(seed, text) % slots; index[slot] != 0; slot = (slot + 1) % slots {
		if tokenAt(index[slot]) == text {
			return index[slot]
		}
	}
	return noToken
}

// Count is the number of tokens in text. It takes linear time and allocates nothing.
func Count(text string) (tokens int) {
	Load()
	for text != "" {
		end := pieceEnd(text)
		for piece := text[:end]; piece != ""; {
			cut := min(len(piece), maxPiece)
			for cut < len(piece) && cut > maxPiece-utf8.UTFMax && !utf8.RuneStart(piece[cut]) {
				cut--
			}
			tokens, piece = tokens+merged(piece[:cut]), piece[cut:]
		}
		text = text[end:]
	}
	return tokens
}

// merged starts from single bytes, and joins the two neighbours that make the
// lowest-ranked token until no two make one. It says how many parts are left.
func merged(piece string) int {
	if len(piece) == 1 || rank(piece) != noToken {
		return 1
	}
	// Part i is piece[starts[i]:starts[i+1]], and ranks[i] is that of parts i and i+1 joined.
	starts, ranks := make([]uint8, 0, maxPiece+1), make([]uint32, 0, maxPiece)
	for i := range len(piece) + 1 {
		starts = append(starts, uint8(i))
	}
	joined := func(i int) uint32 { return rank(piece[starts[i]:starts[i+2]]) }
	for i := range len(piece) - 1 {
		ranks = append(ranks, joined(i))
	}
	for len(ranks) > 0 {
		lowest := slices.Min(ranks)
		if lowest == noToken {
			break
		}
		i := slices.Index(ranks, lowest)
		starts, ranks = slices.Delete(starts, i+1, i+2), slices.Delete(ranks, i, i+1)
		if i > 0 {
			ranks[i-1] = joined(i - 1)
		}
		if i < len(ranks) {
			ranks[i] = joined(i)
		}
	}
	return len(ranks) + 1
}
