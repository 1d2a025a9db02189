package llm

import (
	"maps"

	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// A memo's value is dropped once this many requests in a row have not used it.
const memoLifetime = 4

// memos keep the work done for earlier requests, so that a step works only on its new messages.
type memos struct {
	encodings memo[form, [][]byte]
	variants  memo[variant, *transcriptv1.Message]
	images    memo[*transcriptv1.Image, fittedImage]
	schemas   memo[schemaKey, repairedSchema]
}

func (m *memos) sweep() {
	m.encodings.sweep()
	m.variants.sweep()
	m.images.sweep()
	m.schemas.sweep()
}

type memo[K comparable, V any] struct {
	entries  map[K]*memoEntry[V]
	requests int
}

type memoEntry[V any] struct {
	value    V
	lastUsed int
}

func (m *memo[K, V]) get(key K, build func(K) V) V {
	kept := m.entries[key]
	if kept == nil {
		kept = &memoEntry[V]{value: build(key)}
		if m.entries == nil {
			m.entries = map[K]*memoEntry[V]{}
		}
		m.entries[key] = kept
	}
	kept.lastUsed = m.requests
	return kept.value
}

// sweep ends a request.
func (m *memo[K, V]) sweep() {
	maps.DeleteFunc(m.entries, func(_ K, kept *memoEntry[V]) bool { return m.requests-kept.lastUsed >= memoLifetime })
	m.requests++
}
