package chat

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/charmbracelet/x/ansi"

	"github.com/longhaul/longhaul/cmd/agentctl/internal/plain"
)

const lineModeWidth = 120

// Lines chats without a screen: each line of in is a prompt or a command, and is
// taken when the one before is done. Unless someone is there to see it, a line
// that fails ends the chat, since the next may rest on it.
func Lines(ctx context.Context, config Config, in io.Reader, out io.Writer) (Result, error) {
	c, end := begin(ctx, config, page{width: lineModeWidth, raw: true})
	defer end()
	var readErr error
	typed := make(chan string)
	go func() {
		defer close(typed)
		readErr = readLines(c.ctx, in, typed)
	}()

	// One line is read ahead, to see whether it is /detach. The end of the input waits its turn as a line does.
	var ahead struct {
		line        string
		held, isEnd bool
	}
	for cancelled := ctx.Done(); !c.ended; {
		var next <-chan string
		var due <-chan time.Time
		if !ahead.held {
			next = typed
		} else if c.takesLine(ahead.line) {
			due = time.After(0)
		}
		select {
		case update := <-c.updates:
			update()
		case line, more := <-next:
			ahead.line, ahead.held, ahead.isEnd = line, true, !more
		case <-due:
			if ahead.held = false; !ahead.isEnd {
				c.enter(ahead.line)
			} else if c.leave(); readErr != nil {
				c.refuse(readErr.Error())
			}
		case <-cancelled:
			cancelled = nil
			c.leave()
		}
		if config.Interactive {
			c.stopped = nil
		} else if c.stopped != nil {
			c.leave()
		}
		c.flush(out)
	}
	result := c.result()
	result.Stopped = c.stopped
	return result, c.err
}

// takesLine reports whether the line before is done. For /detach, it is enough that its turn has begun.
func (c *conversation) takesLine(line string) bool {
	name, _, isCommand := splitCommand(line)
	return c.ready() && (!c.working() || c.question != nil || isCommand && name == "detach" && len(c.pending) == 0)
}

func readLines(ctx context.Context, in io.Reader, typed chan<- string) error {
	scanner := bufio.NewScanner(in)
	scanner.Buffer(nil, maxInputBytes+len("\r\n"))
	for scanner.Scan() {
		select {
		case typed <- scanner.Text():
		case <-ctx.Done():
			return nil
		}
	}
	if errors.Is(scanner.Err(), bufio.ErrTooLong) {
		return errors.New(tooLong)
	}
	return scanner.Err()
}

func (c *conversation) flush(out io.Writer) {
	if len(c.offers) > 0 {
		c.add(textBlock)
	}
	for _, offer := range c.offers {
		c.attach(plain.Line(offer.text + " (" + offer.label + ") " + offer.detail))
	}
	for _, line := range c.lines {
		fmt.Fprintln(out, ansi.Strip(line))
	}
	c.lines, c.offers, c.alerts, c.returned = nil, nil, nil, nil
}
