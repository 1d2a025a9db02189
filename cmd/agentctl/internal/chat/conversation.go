package chat

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/longhaul/longhaul/cmd/agentctl/internal/attachment"
	"github.com/longhaul/longhaul/cmd/agentctl/internal/display"
	"github.com/longhaul/longhaul/internal/rpc"
	"github.com/longhaul/longhaul/internal/transcript"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

const (
	maxInputBytes = attachment.MaxTextBytes
	// maxPending is below the orchestrator's own limit, so that its refusals come in the order of the requests.
	maxPending = 32
	maxUpdates = 4096
)

// conversation is the state of a chat, whatever shows it. It belongs to one
// goroutine, which runs the updates that the others post.
type conversation struct {
	page
	ctx     context.Context
	config  Config
	updates chan func()

	link *link
	// next are the sessions to try, in order, when the link ends.
	next []opening
	sitting
	attachments []string
	// errands counts the commands that wait for the orchestrator.
	errands int
	// held is what was typed while the session opened or a command ran. It takes effect in order.
	held []string
	// offers are the choices that a command has fetched, for the front end to take.
	offers []choice

	// stopped is the latest turn that was not done, or line that was refused.
	stopped *orchestratorv1.TurnEnd
	leaving bool
	ended   bool
	err     error
}

type opening struct {
	open     *orchestratorv1.Open
	warnings []string
}

// sitting is what is known of the session that is open.
type sitting struct {
	session     *transcriptv1.Session
	model       *transcriptv1.Model
	budget      *transcriptv1.Budget
	totals      *transcriptv1.Totals
	tokens      int32
	todos       []*transcriptv1.Todo
	hasMessages bool

	// pending are the requests that no event has answered yet, oldest first.
	pending []pending
	// began is zero between turns.
	began    time.Time
	question *orchestratorv1.Question
	// calls are those of the latest reply.
	calls []*transcriptv1.ToolCall
	now   activity
}

type requestKind int

const (
	promptRequest requestKind = iota
	pinRequest
	compactRequest
	configureRequest
)

type pending struct {
	kind requestKind
	gist string
}

// begin opens the first session. Its calls outlive ctx, so that leaving can wait for a whole log.
func begin(ctx context.Context, config Config, out page) (*conversation, context.CancelFunc) {
	ctx, end := context.WithCancel(context.WithoutCancel(ctx))
	c := &conversation{page: out, ctx: ctx, config: config, updates: make(chan func(), maxUpdates), attachments: config.Attachments}
	c.connect(config.Open, config.Warnings)
	if config.Prompt != "" {
		c.prompt(config.Prompt)
	}
	return c, end
}

func (c *conversation) post(update func()) {
	select {
	case c.updates <- update:
	case <-c.ctx.Done():
	}
}

// errand calls the orchestrator aside. The call must leave the conversation alone; what it returns may change it.
func (c *conversation) errand(call func() (show func(), err error)) {
	c.errands++
	go func() {
		show, err := call()
		c.post(func() {
			if c.errands--; err != nil {
				c.refuse(rpc.Message(err))
			} else {
				show()
			}
			c.release()
		})
	}()
}

func (c *conversation) working() bool { return !c.began.IsZero() || len(c.pending) > 0 }

func (c *conversation) ready() bool { return c.link.opened && !c.link.closed && c.errands == 0 }

func (c *conversation) release() {
	for len(c.held) > 0 && c.ready() {
		text := c.held[0]
		c.held = c.held[1:]
		c.enter(text)
	}
}

// enter takes what the user has typed: a command, an answer or a prompt.
func (c *conversation) enter(text string) {
	switch name, argument, isCommand := parseCommand(text); {
	case strings.TrimSpace(text) == "":
	case len(text) > maxInputBytes:
		c.refuse(tooLong)
	case !c.ready():
		c.held = append(c.held, text)
	case isCommand:
		c.command(name, argument)
	case c.question != nil:
		c.answer(text)
	default:
		c.prompt(text)
	}
}

const tooLong = "the message is larger than 8 MiB; put the text in a file in the workspace, and name that"

func (c *conversation) prompt(text string) {
	prompt, err := attachment.Prompt(text, c.attachments)
	if c.attachments = nil; err != nil {
		c.refuse(err.Error())
		return
	}
	c.ask(promptRequest, text, &request{Request: &orchestratorv1.SessionRequest_Prompt{Prompt: prompt}})
}

func (c *conversation) answer(text string) {
	answer := &orchestratorv1.Answer{ToolCallId: c.question.GetToolCallId(), Text: transcript.Clean(chosen(c.question.GetChoices(), text))}
	if c.link.send(&request{Request: &orchestratorv1.SessionRequest_Answer{Answer: answer}}) {
		c.question = nil
	}
}

func (c *conversation) ask(kind requestKind, gist string, next *request) {
	if len(c.pending) >= maxPending || !c.link.send(next) {
		c.refuse("the session cannot take more just now; send this again in a moment")
		return
	}
	c.pending = append(c.pending, pending{kind, display.Short(gist, 400)})
}

func (c *conversation) answered(kind requestKind) {
	if i := slices.IndexFunc(c.pending, func(p pending) bool { return p.kind == kind }); i >= 0 {
		c.pending = slices.Delete(c.pending, i, i+1)
	}
}

func (c *conversation) refuse(why string) {
	c.fail(why)
	if len(c.held) > 0 {
		// It may have been meant for another session.
		c.attach(faint.Render("  what you typed meanwhile was not sent; ↑ brings it back"))
		c.held = nil
	}
	c.stopped = &orchestratorv1.TurnEnd{Outcome: transcriptv1.Outcome_OUTCOME_FAILED, Reason: why}
}

func (c *conversation) interrupt() {
	if c.working() && !c.now.interrupted {
		c.now.interrupted = true
		c.link.interrupt()
	}
}

func (c *conversation) leave() {
	c.leaving, c.next = true, nil
	c.link.close()
}

func (c *conversation) disconnected(err error) {
	c.endText()
	switch opened := c.link.opened; {
	case len(c.next) > 0 && (c.link.closed || !opened):
		if err != nil {
			c.refuse(rpc.Message(err))
		}
		next := c.next[0]
		c.next, c.pending, c.now = c.next[1:], nil, activity{}
		c.connect(next.open, next.warnings)
	case c.leaving && (err == nil || !opened):
		c.ended = true
	case err == nil:
		c.ended, c.err = true, errors.New("the orchestrator ended the session")
	default:
		c.ended, c.err = true, err
	}
}

// resumable is the session's ID, unless it is empty: such a session is not kept.
func (c *conversation) resumable() string {
	if !c.hasMessages {
		return ""
	}
	return c.session.GetId()
}
