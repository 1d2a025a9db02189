package llmtest

import (
	"errors"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

const (
	// lookback is how many blocks before a mark Anthropic looks for a cache entry.
	lookback = 20
	maxMarks = 4
	// automaticLife is the least that OpenAI promises from GPT-5.6 on.
	automaticLife = 30 * time.Minute
)

// mark asks for the prefix with this many messages to be cached.
type mark struct {
	messages int
	life     time.Duration
}

// readMark notes a block's cache_control, as the end of a prefix with so many messages.
func (r *Request) readMark(block gjson.Result, messages int) {
	if control := block.Get("cache_control"); control.Get("ttl").Str == "1h" {
		r.marks = append(r.marks, mark{messages, time.Hour})
	} else if control.Exists() {
		r.marks = append(r.marks, mark{messages, 5 * time.Minute})
	}
}

// cachesOnRequest reports whether the model caches only where it is asked to, as Claude does through any API.
func (r Request) cachesOnRequest() bool {
	return r.API == transcriptv1.Api_API_ANTHROPIC || strings.Contains(r.Model, "claude")
}

func checkMarks(r Request, options Options) error {
	for i, m := range r.marks {
		switch {
		case i == maxMarks:
			return errors.New("at most 4 blocks may have cache_control")
		case !r.cachesOnRequest():
			return errors.New("unknown parameter: cache_control")
		case m.life == time.Hour && options.NoLongCache:
			return errors.New("cache_control.ttl: Extra inputs are not permitted")
		case i > 0 && m.life > r.marks[i-1].life:
			return errors.New("a longer cache_control must not come after a shorter one")
		}
	}
	return nil
}

// promptCache plays a provider's cache, on a clock that only Server.Advance moves.
type promptCache struct {
	now     time.Duration
	entries map[digest]cacheEntry
}

type cacheEntry struct{ used, life time.Duration }

// read finds a prefix, and renews it.
func (c *promptCache) read(prefix digest) bool {
	entry, ok := c.entries[prefix]
	if !ok || c.now-entry.used > entry.life {
		return false
	}
	c.entries[prefix] = cacheEntry{c.now, entry.life}
	return true
}

// admit enters a request, given its size up to each message. OpenAI caches every prefix;
// Claude only those that end at a mark, and finds them only near one.
func (c *promptCache) admit(r *Request, sizes []int) {
	chain := prefixes(*r, r.settings)
	if !r.cachesOnRequest() {
		for i, prefix := range chain {
			if c.read(prefix) {
				r.Cached = sizes[i]
			}
			c.entries[prefix] = cacheEntry{c.now, automaticLife}
		}
		return
	}
	for _, m := range r.marks {
		for i, blocks := m.messages, 0; i >= 0 && blocks < lookback; i-- {
			if c.read(chain[i]) {
				r.Cached = max(r.Cached, sizes[i])
			}
			if i > 0 {
				blocks += r.Messages[i-1].blocks
			}
		}
	}
	for _, m := range r.marks {
		if !c.read(chain[m.messages]) {
			c.entries[chain[m.messages]] = cacheEntry{c.now, m.life}
		}
		if r.Written = max(sizes[m.messages]-r.Cached, 0); m.life == time.Hour {
			r.WrittenForHour = r.Written
		}
	}
}

// Advance moves the prompt cache's clock on, as a slow command would.
func (s *Server) Advance(pause time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cache.now += pause
}
