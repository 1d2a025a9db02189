package compact

import (
	"cmp"
	"math/bits"
	"slices"
	"strconv"

	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/compactor/internal/tokens"
)

// Even a large window shows only so much of each part that could grow for ever.
const (
	maxOtherMessageTokens = 20_000
	maxQuoteTokens        = 4_000
	maxFileTokens         = 2_000
	maxDigestTokens       = 2_000
	maxNumberTokens       = 400
)

const (
	// A message that has to be cut keeps minMessage tokens. Up to ruleLength, it is made whole before any paste grows.
	minMessage, ruleLength = 64, 300
	// recentMessages of the user's are kept before shorter and older ones.
	recentMessages = 3
	// quoteEnd is how many bytes are quoted of a reply that an earlier turn's prompt answered.
	quoteEnd = 300
)

// layout decides how much of each part of a checkpoint the model is shown.
type layout struct {
	space
	key keyRequests

	// users are the user's messages that leave the view, and messages their items, in the same order.
	users    []userMessage
	messages []*item
	// quotes has the quoted replies, by the number of the message that answered each.
	quotes map[int32]*item
	// The items of these parts are in the order of the checkpoint's fields.
	todos, files, digest, skills, images []*item
	jobs, children                       []*item
	check, environment                   *item
	// omitted has the numbers of the user's messages that are not shown, and numbers their items.
	omitted []int32
	numbers []*item

	// The groups that are given space together, the most needed item first.
	requests, pins, others, proposals             []*item
	openTodos, doneTodos, changedFiles, readFiles []*item
}

// newLayout makes items of a checkpoint's parts, and shows none yet.
func (j *Job) newLayout(checkpoint *transcriptv1.Checkpoint, inView map[int32]*transcriptv1.Message, images int) *layout {
	l := &layout{
		key:         findKeyRequests(j.users),
		quotes:      map[int32]*item{},
		todos:       lineItems(checkpoint.GetTodos(), todoLine),
		files:       lineItems(checkpoint.GetFiles(), fileLine),
		digest:      lineItems(checkpoint.GetDigest(), func(line string) string { return line }),
		jobs:        lineItems(checkpoint.GetJobs(), jobLine),
		children:    lineItems(checkpoint.GetChildren(), childLine),
		skills:      skillItems(checkpoint.GetSkills()),
		check:       newItem(checkText(checkpoint.GetCheck()), 0, headingTokens),
		environment: newItem(checkpoint.GetEnvironment().GetText(), checkpoint.GetEnvironment().GetNumber(), headingTokens),
	}
	for _, message := range inView {
		if message.GetEnvironment() && message.GetNumber() > l.environment.number {
			l.environment = &item{number: message.GetNumber()}
		}
	}
	for range images {
		l.images = append(l.images, &item{frame: tokens.PerImage})
	}
	for i, todo := range checkpoint.GetTodos() {
		if todo.GetStatus() == transcriptv1.TodoStatus_TODO_STATUS_DONE {
			l.doneTodos = append(l.doneTodos, l.todos[i])
		} else {
			l.openTodos = append(l.openTodos, l.todos[i])
		}
	}
	for i, file := range slices.Backward(checkpoint.GetFiles()) {
		if file.GetAccess() == fileRead {
			l.readFiles = append(l.readFiles, l.files[i])
		} else {
			l.changedFiles = append(l.changedFiles, l.files[i])
		}
	}
	l.addMessages(j.users, inView)
	l.addQuotes(j.users, inView)
	return l
}

func (l *layout) addMessages(users []userMessage, inView map[int32]*transcriptv1.Message) {
	for _, message := range users {
		if inView[message.GetNumber()] == nil {
			frame := tokens.Count(messageBlock(message.GetNumber(), l.label(message), "")) + 2
			l.users = append(l.users, message)
			l.messages = append(l.messages, &item{text: message.GetText(), number: message.GetNumber(), size: message.size, frame: frame})
		}
	}
	var repeated []*item
	saidLater := map[string]bool{}
	for i, message := range slices.Backward(l.users) {
		switch it := l.messages[i]; {
		case l.key.has(message.GetNumber()):
			l.requests = append(l.requests, it)
		case message.GetPinned():
			l.pins = append(l.pins, it)
		case saidLater[message.GetQuestion()+it.text]:
			repeated = append(repeated, it)
		default:
			l.others = append(l.others, it)
		}
		saidLater[message.GetQuestion()+message.GetText()] = true
	}
	// Short messages cost least and are often rules. Among those of like length, the newest stay first.
	slices.SortStableFunc(l.others[min(recentMessages, len(l.others)):], func(a, b *item) int {
		return cmp.Compare(lengthClass(a), lengthClass(b))
	})
	l.others = append(l.others, repeated...)
}

// lengthClass is the same for texts within a factor of two, and for all that have under 16 tokens.
func lengthClass(it *item) int { return bits.Len32(uint32(it.size) / 16) }

func (l *layout) addQuotes(users []userMessage, inView map[int32]*transcriptv1.Message) {
	for _, message := range slices.Backward(users) {
		quote := message.quote
		if quote == nil || inView[quote.GetNumber()] != nil {
			continue
		}
		frame := tokens.Count(quoteBlock(quote.GetNumber(), quote.GetAnsweredBy(), "")) + 2
		text, inProgress := quote.GetText(), !message.GetAnswered() || message.GetNumber() == l.key.turn
		if !inProgress {
			text = endOf(text)
		}
		l.quotes[message.GetNumber()] = newItem(text, quote.GetNumber(), frame)
		if inProgress || inView[message.GetNumber()] != nil {
			l.proposals = append(l.proposals, l.quotes[message.GetNumber()])
		}
	}
}

// allocate hands out `room` tokens in two rounds. In the first, each part that the work
// depends on gets a bounded share, so that no large one starves the rest. In the second,
// the parts take what they still lack, in order of need. The pins get at least pinShare.
func (l *layout) allocate(room, pinShare int32, lost []int32) {
	l.left = room
	for _, part := range [][]*item{l.jobs, l.children} {
		// The frame has no room for the headings of these, and their counts of what is not shown.
		l.left -= 3 * headingTokens * int32(min(len(part), 1))
	}
	state := slices.DeleteFunc([]*item{l.environment, l.check}, func(it *item) bool { return it.text == "" })
	current, skills, digest := slices.Concat(l.requests, l.proposals), newestFirst(l.skills), newestFirst(l.digest)
	files := slices.Concat(l.changedFiles, l.readFiles)

	l.show(l.requests, minText, whole)
	l.fit(l.pins, max(l.left*3/4, pinShare))
	l.show(l.openTodos, whole, l.left*2/3)
	for _, request := range l.requests {
		if request.number == l.key.first && request.size-request.limit <= l.left*2/3 {
			l.grow([]*item{request}, whole, whole)
		}
	}
	l.fit(current, l.left/4)
	l.fit(state, l.left/4)
	l.show(newestFirst(l.jobs), whole, l.left/4)
	l.fit(skills, l.left/4)
	l.show(newestFirst(l.children), whole, l.left/6)
	l.show(digest, whole, min(l.left/4, maxDigestTokens))
	l.show(files, whole, min(l.left/8, maxFileTokens))

	// Room is held back for the numbers of the messages that find none.
	l.show(l.others, minMessage, min(l.left-min(l.left/8, maxNumberTokens), maxOtherMessageTokens))
	l.listOmitted(lost)
	l.show(newestFirst(l.numbers), whole, min(l.left, maxNumberTokens))
	l.grow(l.pins, whole, l.left)
	l.show(l.openTodos, whole, l.left)
	l.show(l.earlierQuotes(), whole, min(l.left/3, maxQuoteTokens))
	l.grow(l.others, ruleLength, min(l.left/2, maxOtherMessageTokens-taken(l.others)))
	l.fit(current, l.left)
	l.fit(state, l.left)
	l.show(newestFirst(l.jobs), whole, l.left)
	l.fit(skills, l.left*3/4)
	l.show(newestFirst(l.children), whole, l.left/2)
	l.show(newestFirst(l.images), whole, l.left*7/8)
	l.show(l.doneTodos, whole, l.left/2)
	l.show(files, whole, min(l.left/2, maxFileTokens-taken(files)))
	l.show(digest, whole, min(l.left/2, maxDigestTokens-taken(digest)))
	l.grow(l.others, whole, min(l.left, maxOtherMessageTokens-taken(l.others)))
}

// listOmitted adds the messages that are not shown to those that an earlier checkpoint lost.
func (l *layout) listOmitted(lost []int32) {
	l.omitted = slices.Clone(lost)
	for _, message := range l.messages {
		if !message.shown {
			l.omitted = append(l.omitted, message.number)
		}
	}
	slices.Sort(l.omitted)
	l.numbers = lineItems(last(l.omitted, maxNumberTokens), func(number int32) string { return " " + strconv.Itoa(int(number)) })
}

// earlierQuotes are those for the messages that are shown, in the same order of need.
func (l *layout) earlierQuotes() (quotes []*item) {
	for _, message := range slices.Concat(l.requests, l.others) {
		if quote := l.quotes[message.number]; quote != nil && message.shown && !slices.Contains(l.proposals, quote) {
			quotes = append(quotes, quote)
		}
	}
	return quotes
}

func newestFirst(items []*item) []*item {
	items = slices.Clone(items)
	slices.Reverse(items)
	return items
}
