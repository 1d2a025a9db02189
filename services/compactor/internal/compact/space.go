package compact

import (
	"math"
	"sort"

	"github.com/longhaul/longhaul/internal/transcript"
	"github.com/longhaul/longhaul/services/compactor/internal/tokens"
)

// whole is a cap that cuts nothing.
const whole = math.MaxInt32

// item is one piece of a checkpoint that can be shown, cut or left out.
type item struct {
	text string
	// number is the message that history_read has the whole text under; 0 for none.
	number int32
	// size is that of the text, and frame that of what is written around it.
	size, frame int32

	shown bool
	// limit is how many of the text's tokens are shown.
	limit int32
}

func newItem(text string, number, frame int32) *item {
	return &item{text: text, number: number, size: tokens.Count(text), frame: frame}
}

// lineItems makes an item of each value, on a line of its own.
func lineItems[T comparable](values []T, line func(T) string) []*item {
	items := make([]*item, len(values))
	for i, value := range values {
		items[i] = newItem(line(value), 0, 1)
	}
	return items
}

func (i *item) isCut() bool { return i.shown && i.limit < i.size }

// shownText keeps the start and the end of a text that is cut.
func (i *item) shownText() string {
	if !i.isCut() {
		return i.text
	}
	return transcript.Fit(i.text, i.number, i.limit, tokens.Count)
}

// taken is how many tokens the items have been given.
func taken(items []*item) (total int32) {
	for _, it := range items {
		if it.shown {
			total += it.frame + it.limit
		}
	}
	return total
}

// space hands out tokens to items. Each of its methods hands out at most `share`.
type space struct{ left int32 }

// show admits items in order, each cut to at most `upTo`, and stops at the first that does not fit.
func (s *space) show(items []*item, upTo, share int32) {
	for _, it := range items {
		if it.shown {
			continue
		}
		limit := min(it.size, upTo)
		if it.frame+limit > share {
			break
		}
		it.shown, it.limit = true, limit
		share -= it.frame + limit
		s.left -= it.frame + limit
	}
}

// grow lengthens the items that are shown, to at most `upTo`. The shortest become whole, and the rest are cut alike.
func (s *space) grow(items []*item, upTo, share int32) {
	gain := func(it *item, limit int32) int32 {
		if !it.shown {
			return 0
		}
		return max(min(it.size, limit)-it.limit, 0)
	}
	limit := int32(sort.Search(int(upTo), func(limit int) bool {
		var total int64
		for _, it := range items {
			total += int64(gain(it, int32(limit)+1))
		}
		return total > int64(share)
	}))
	for _, it := range items {
		more := gain(it, limit)
		it.limit += more
		s.left -= more
	}
}

// fit shows as many items as it can, and then as much of each.
func (s *space) fit(items []*item, share int32) {
	before := s.left
	s.show(items, minText, share)
	s.grow(items, whole, share-(before-s.left))
}
