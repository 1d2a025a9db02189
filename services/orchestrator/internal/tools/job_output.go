package tools

import (
	"fmt"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/longhaul/longhaul/internal/transcript"
	"github.com/longhaul/longhaul/services/orchestrator/internal/sandbox"
)

const (
	// keptOutputBytes is how much of the start and of the end of a job's unread output is kept.
	keptOutputBytes = 256 << 10
	// recentBytes is how far back a prompt, or a match that spans two writes, is looked for.
	recentBytes = 1 << 10
)

// jobOutput is what a job has printed since it was last read. It is safe for concurrent use.
type jobOutput struct {
	mu   sync.Mutex
	head []byte
	// tail is trimmed only at twice the size that is kept, so that a flood costs few copies.
	tail []byte
	// unread counts the bytes that were dropped too.
	unread int64
	// recent is the end of the output, read or not.
	recent   string
	follower func(string)
}

// Write takes whole characters.
func (o *jobOutput) Write(chunk []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	text, start := string(chunk), ""
	if len(o.tail) == 0 {
		start = transcript.Head(text, keptOutputBytes-len(o.head))
	}
	o.head, o.tail = append(o.head, start...), append(o.tail, text[len(start):]...)
	if len(o.tail) > 2*keptOutputBytes {
		o.tail = append(o.tail[:0], o.tail[len(o.tail)-keptOutputBytes:]...)
	}
	o.unread += int64(len(text))
	o.recent = transcript.Tail(o.recent+text, recentBytes)
	if o.follower != nil {
		o.follower(text)
	}
	return len(chunk), nil
}

func (o *jobOutput) text() string {
	tail := transcript.Tail(string(o.tail), keptOutputBytes)
	if dropped := o.unread - int64(len(o.head)+len(tail)); dropped > 0 {
		tail = fmt.Sprintf(sandbox.NotKept, dropped) + tail
	}
	return string(o.head) + tail
}

// follow gives follower the unread output, and then each write until take is called.
func (o *jobOutput) follow(follower func(string)) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.follower = follower
	follower(o.text())
}

// take gives the unread output, and forgets it.
func (o *jobOutput) take() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	text := o.text()
	o.head, o.tail, o.unread, o.follower = nil, nil, 0, nil
	return text
}

func (o *jobOutput) end() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.recent
}

// liveBytesPerSecond spares the clients a flood, which may last for hours.
const liveBytesPerSecond = 64 << 10

// follower shows the clients a job's output while a call attends to it, and looks in it for `until`.
type follower struct {
	call Call
	// until is nil if there is nothing, or nothing more, to look for.
	until   *regexp.Regexp
	matched chan struct{}
	recent  string
	// shown is how many bytes have been published since second began.
	shown  int
	second time.Time
}

func newFollower(call Call, until string, matched chan struct{}) *follower {
	f := &follower{call: call, matched: matched}
	if until == "" {
		return f
	}
	// Models also give plain text, such as "ready (press h)", which then must not be missed.
	literal := regexp.QuoteMeta(until)
	var err error
	if f.until, err = regexp.Compile("(?m)" + literal + "|" + until); err != nil {
		f.until = regexp.MustCompile(literal)
	}
	return f
}

func (f *follower) see(text string) {
	if time.Since(f.second) >= time.Second {
		f.shown, f.second = 0, time.Now()
	}
	if room := liveBytesPerSecond - f.shown; len(text) <= room {
		f.call.PublishOutput(text)
	} else if room >= 0 {
		f.call.PublishOutput(transcript.Head(text, room) + "\n[…]\n")
	}
	f.shown += len(text)
	if f.until == nil || text == "" {
		return
	}
	f.recent = transcript.Tail(f.recent, recentBytes) + text
	if f.until.MatchString(withoutEscapes(f.recent)) {
		f.until = nil
		close(f.matched)
	}
}

// withoutEscapes takes out colours, and makes each frame of a progress display a line.
func withoutEscapes(output string) string {
	if !strings.ContainsAny(output, "\r\x1b") {
		return output
	}
	return control.ReplaceAllStringFunc(output, func(sequence string) string {
		if strings.ContainsAny(sequence, "\r\n") {
			return "\n"
		}
		return ""
	})
}
