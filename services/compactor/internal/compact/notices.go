package compact

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// maxNamed is how many messages a notice names by number.
const maxNamed = 8

// notices tell the user what of theirs the model no longer sees whole.
// cutInView are the user's messages that were shortened where they stand.
func (l *layout) notices(stored *transcriptv1.Checkpoint, cutInView []int32) (notices []string) {
	var pins, cut []int32
	for i, message := range l.users {
		if message.GetPinned() && !l.messages[i].shown {
			pins = append(pins, message.GetNumber())
		}
	}
	omittedPins := slices.Clone(pins)
	for _, entry := range stored.GetUserWords() {
		switch {
		case !entry.GetShortened():
		case entry.GetPinned():
			pins = append(pins, entry.GetNumber())
		default:
			cut = append(cut, entry.GetNumber())
		}
	}
	cut = append(cut, cutInView...)
	omitted := slices.DeleteFunc(slices.Clone(l.omitted), func(number int32) bool { return slices.Contains(omittedPins, number) })

	tell := func(count int, what string, numbers []int32, advice string) {
		if count > 0 {
			notices = append(notices, fmt.Sprintf(what, count)+named(numbers, count)+"; "+advice)
		}
	}
	const searchable = "it can still look them up, and /pin keeps a rule in view"
	tell(len(pins), "the window is too small to show %d of your pins whole", pins, "use a larger window")
	tell(len(cut), "the model sees only the start and the end of %d of your messages", cut, "it can still read the rest")
	tell(int(stored.GetOmittedUserMessages())-len(omittedPins), "the model no longer sees %d of your messages", omitted, searchable)
	tell(len(l.openTodos)-len(shownLines(l.openTodos)), "the window is too small to show %d of the open todo items", nil, "use a larger window")
	return notices
}

// named lists the newest of `count` messages by number.
func named(numbers []int32, count int) string {
	var names []string
	for _, number := range last(slices.Sorted(slices.Values(numbers)), maxNamed) {
		names = append(names, strconv.Itoa(int(number)))
	}
	switch {
	case len(names) == 0:
		return ""
	case len(names) < count:
		return " (the newest are numbers " + strings.Join(names, ", ") + ")"
	case count == 1:
		return " (number " + names[0] + ")"
	}
	return " (numbers " + strings.Join(names, ", ") + ")"
}
