package chat

import (
	"context"
	"strings"
	"time"

	"github.com/longhaul/longhaul/cmd/agentctl/internal/attachment"
	"github.com/longhaul/longhaul/cmd/agentctl/internal/display"
	"github.com/longhaul/longhaul/cmd/agentctl/internal/sessionclient"
	"github.com/longhaul/longhaul/internal/rpc"
	"github.com/longhaul/longhaul/internal/transcript"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

const (
	maxInputBytes = attachment.MaxTextBytes
	// maxPending is below the orchestrator's own limit on waiting requests.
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

	conn *connection
	// candidates are the sessions to try, in order, when the connection ends.
	candidates []Target
	sessionState
	planning planState
	// firstPrompt waits for the session, which may turn out to be planning.
	firstPrompt string
	attachments []string
	material    material
	// callsInFlight counts the commands that wait for the orchestrator.
	callsInFlight int
	// queued is what was typed while the session opened or a command ran. It takes effect in order.
	queued []string
	// offers are the choices that a command has fetched, for the front end to take.
	offers []choice
	// returned is what the user had sent and gets back to edit, likewise.
	returned []string

	// stopped is the latest turn that was not done, or line that was refused.
	stopped *orchestratorv1.TurnEnd
	leaving bool
	// leftRunning is set if the chat has ended, and its turn has not.
	leftRunning bool
	ended       bool
	err         error
}

// sessionState is what is known of the session that is open.
type sessionState struct {
	session     *transcriptv1.Session
	model       *transcriptv1.Model
	budget      *transcriptv1.Budget
	totals      *transcriptv1.Totals
	tokens      int32
	todos       []*transcriptv1.Todo
	hasMessages bool
	mcpServers  []*orchestratorv1.McpStatus

	// pending are the requests that no event has answered yet, oldest first.
	pending []pending
	// resumeID is the ID of the latest /continue.
	resumeID string
	// began is zero between turns.
	began    time.Time
	question *orchestratorv1.Question
	// confirmingUndo is set while /undo waits for a yes.
	confirmingUndo bool
	// calls are those of the latest reply.
	calls    []*transcriptv1.ToolCall
	activity activity
	// setupLine is the set-up's output after its last line end.
	setupLine string
	children  display.Children
}

type pending struct {
	id string
	// label is what the user typed, shortened.
	label     string
	isCompact bool
	// typed and attachments are set for a prompt, which an interrupt withdraws.
	typed       string
	attachments []string
	withdrawn   bool
}

// begin opens the first session. Its calls outlive ctx, so that leaving can wait for a whole log.
func begin(ctx context.Context, config Config, out page) (*conversation, context.CancelFunc) {
	ctx, end := context.WithCancel(context.WithoutCancel(ctx))
	c := &conversation{page: out, ctx: ctx, config: config, updates: make(chan func(), maxUpdates), attachments: config.Attachments, firstPrompt: config.Prompt}
	c.connect(config.First)
	c.material.add(config.Piped)
	return c, end
}

func (c *conversation) post(update func()) {
	select {
	case c.updates <- update:
	case <-c.ctx.Done():
	}
}

// callAsync runs call on another goroutine, where it must not touch the conversation.
// The function that it returns runs as an update, and may.
func (c *conversation) callAsync(call func() (show func(), err error)) {
	c.callsInFlight++
	go func() {
		show, err := call()
		c.post(func() {
			if c.callsInFlight--; err != nil {
				c.refuse(rpc.Message(err))
			} else {
				show()
			}
			c.enterQueued()
		})
	}()
}

func (c *conversation) working() bool { return !c.began.IsZero() || len(c.pending) > 0 }

func (c *conversation) ready() bool { return c.conn.settled && !c.conn.closed && c.callsInFlight == 0 }

func (c *conversation) enterQueued() {
	if text := c.firstPrompt; text != "" && c.ready() {
		c.firstPrompt = ""
		c.prompt(text)
	}
	for len(c.queued) > 0 && c.ready() {
		text := c.queued[0]
		c.queued = c.queued[1:]
		c.enter(text)
	}
}

// enter takes what the user has typed: a command, an answer or a prompt.
func (c *conversation) enter(text string) {
	name, argument, isCommand := c.parseCommand(text)
	switch line, isShell := shellCommand(text); {
	case strings.TrimSpace(text) == "":
	case len(text) > maxInputBytes:
		c.refuse(tooLong)
	case !c.ready():
		c.queued = append(c.queued, text)
	case c.confirmingUndo && c.confirmUndo(text):
	case c.awaitsApproval() && c.answerPlan(text):
	case isCommand:
		c.command(name, argument)
	case isShell:
		c.send(text, sessionclient.Command(transcript.Clean(line)))
	case c.question != nil:
		c.answer(text)
	default:
		c.prompt(text)
	}
}

const tooLong = "the message is larger than 8 MiB; put the text in a file in the workspace, and name that"

func (c *conversation) prompt(text string) { c.sendPrompt(text, text, false) }

// sendPrompt sends the text that what was typed stands for.
func (c *conversation) sendPrompt(typed, text string, approvesPlan bool) {
	attached := c.attachments
	prompt, err := attachment.Prompt(text, attached, c.folder())
	if c.attachments = nil; err != nil {
		c.refuse(err.Error())
		return
	}
	prompt.Plan, prompt.ApprovesPlan = c.planning.on && !approvesPlan, approvesPlan
	c.withMentions(typed, prompt, func() {
		if sent := c.send(typed, sessionclient.Prompt(prompt)); sent != nil {
			sent.typed, sent.attachments = typed, attached
		}
	})
}

func (c *conversation) answer(text string) {
	c.conn.Send(sessionclient.Answer(c.question.GetToolCallId(), transcript.Clean(chosen(c.question.GetChoices(), text))))
	c.question = nil
}

// send shows a request as pending, until an event answers it. It gives nil if it refuses.
func (c *conversation) send(typed string, next *request) *pending {
	if len(c.pending) >= maxPending {
		c.refuse("the session cannot take more just now; send this again in a moment")
		return nil
	}
	c.pending = append(c.pending, pending{id: c.conn.Send(next), label: display.Short(typed, 400), isCompact: next.GetCompact() != nil})
	return &c.pending[len(c.pending)-1]
}

func (c *conversation) refuse(why string) {
	c.fail(why)
	if len(c.queued) > 0 {
		// The queued lines may rest on the one that failed, as a prompt does on /resume.
		c.attach(faint.Render("  what you typed meanwhile was not sent; ↑ brings it back"))
		c.queued = nil
	}
	c.stopped = &orchestratorv1.TurnEnd{Outcome: transcriptv1.Outcome_OUTCOME_FAILED, Reason: why}
}

func (c *conversation) interrupt() {
	if c.confirmingUndo {
		c.confirmUndo("no")
	}
	if c.firstPrompt != "" {
		c.returned, c.firstPrompt = append(c.returned, c.firstPrompt), ""
	}
	c.returned, c.queued = append(c.returned, c.queued...), nil
	if c.working() && !c.activity.interrupted {
		c.activity.interrupted = true
		for i := range c.pending {
			c.pending[i].withdrawn = c.pending[i].typed != ""
		}
		c.conn.Send(sessionclient.Withdraw())
	}
}

// giveBack follows the withdrawal of a prompt that the model had not read.
func (c *conversation) giveBack(prompt pending) {
	c.returned, c.attachments = append(c.returned, prompt.typed), append(c.attachments, prompt.attachments...)
	c.activity.interrupted = c.working()
	c.endText()
	c.note("your message was not sent, and is back in the input")
}

// leave stops the chat's own turn, but not one that it has only joined.
func (c *conversation) leave() {
	if c.conn.joined != nil || c.conn.syncID != "" {
		c.detach()
		return
	}
	c.leaving, c.candidates = true, nil
	c.conn.close()
}

func (c *conversation) result() Result {
	if c.leftRunning {
		// Its first prompt may not be stored yet.
		return Result{SessionID: c.session.GetId(), LeftRunning: true}
	}
	return Result{SessionID: c.resumable()}
}

// resumable is the session's ID, or "" if it has no messages: such a session is not kept.
func (c *conversation) resumable() string {
	if !c.hasMessages {
		return ""
	}
	return c.session.GetId()
}
