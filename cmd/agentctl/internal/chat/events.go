package chat

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/longhaul/longhaul/cmd/agentctl/internal/display"
	"github.com/longhaul/longhaul/cmd/agentctl/internal/plain"
	"github.com/longhaul/longhaul/internal/transcript"
	"github.com/longhaul/longhaul/internal/workspace"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

const (
	// tailBytes is how much is kept of output that is shown only while it comes.
	tailBytes = 2048
	// recentMessages is how many messages a resumed session shows.
	recentMessages = 30
)

// activity is what goes on at the moment. None of it reaches the scrollback.
type activity struct {
	call       *transcriptv1.ToolCall
	compaction *orchestratorv1.CompactionStarted
	progress   *sandboxv1.Progress
	// tail is the end of the call's output, of the reasoning, or of a summary that no one asked for.
	tail        string
	filter      plain.Filter
	interrupted bool
}

func (a *activity) follow(piece string) {
	a.tail = transcript.Tail(a.tail+a.filter.NextOutput(piece), tailBytes)
}

func (c *conversation) receive(next *event) {
	c.activity.progress = next.GetProgress()
	id := next.GetRequestId()
	if id != "" && id == c.conn.syncID {
		c.synced()
		return
	}
	defer c.leaveJoined()
	if i := slices.IndexFunc(c.pending, func(p pending) bool { return p.id == id }); i >= 0 {
		answered := c.pending[i]
		if c.pending = slices.Delete(c.pending, i, i+1); answered.withdrawn && next.GetRejected() != "" {
			c.giveBack(answered)
			return
		}
	}
	switch next := next.GetEvent().(type) {
	case *orchestratorv1.SessionResponse_Opened:
		c.opened(next.Opened)
	case *orchestratorv1.SessionResponse_Setup:
		c.setUp(next.Setup)
	case *orchestratorv1.SessionResponse_Configured:
		c.describe(next.Configured)
		c.note("model: " + c.modelFacts())
	case *orchestratorv1.SessionResponse_Prompt:
		c.stored(next.Prompt)
	case *orchestratorv1.SessionResponse_Reasoning:
		c.activity.follow(next.Reasoning)
	case *orchestratorv1.SessionResponse_Text:
		c.activity.tail = ""
		c.stream(next.Text)
	case *orchestratorv1.SessionResponse_Reply:
		c.activity = activity{}
		c.message(next.Reply)
	case *orchestratorv1.SessionResponse_ToolCall:
		c.activity = activity{call: next.ToolCall}
	case *orchestratorv1.SessionResponse_ToolOutput:
		c.activity.follow(next.ToolOutput.GetText())
	case *orchestratorv1.SessionResponse_ToolResult:
		c.activity, c.question = activity{}, nil
		c.message(next.ToolResult)
	case *orchestratorv1.SessionResponse_Todos:
		c.todos = next.Todos.GetItems()
	case *orchestratorv1.SessionResponse_Question:
		c.question = next.Question
		c.showQuestion(next.Question)
		c.alerts = append(c.alerts, next.Question.GetText())
	case *orchestratorv1.SessionResponse_CompactionStarted:
		c.activity = activity{compaction: next.CompactionStarted}
	case *orchestratorv1.SessionResponse_SummaryText:
		if c.activity.compaction.GetTrigger() == transcriptv1.Trigger_TRIGGER_MANUAL {
			c.stream(next.SummaryText)
		} else {
			c.activity.follow(next.SummaryText)
		}
	case *orchestratorv1.SessionResponse_Compaction:
		c.compacted(next.Compaction)
	case *orchestratorv1.SessionResponse_CompactionSkipped:
		c.endActivity()
		c.note("not compacted: " + next.CompactionSkipped)
	case *orchestratorv1.SessionResponse_Usage:
		c.billed(next.Usage)
	case *orchestratorv1.SessionResponse_Child:
		c.childProgressed(next.Child)
	case *orchestratorv1.SessionResponse_Notice:
		c.warn(next.Notice)
	case *orchestratorv1.SessionResponse_Retry:
		c.endActivity()
		c.warn(display.Retry(next.Retry))
	case *orchestratorv1.SessionResponse_Rejected:
		if c.activity.compaction != nil {
			c.endActivity()
		}
		if c.activity.interrupted = false; id == c.resumeID {
			c.began = time.Time{}
		}
		c.refuse(next.Rejected)
	case *orchestratorv1.SessionResponse_TurnEnd:
		c.turnEnded(next.TurnEnd)
	}
}

func (c *conversation) billed(usage *orchestratorv1.UsageReport) {
	c.totals = usage.GetSession()
	if display.MeasuresContext(usage) {
		c.tokens, c.budget = usage.GetContextTokens(), usage.GetBudget()
	}
}

// childProgressed prints only what is shown nowhere else. A screen draws running children, and a sub-agent's end goes under its call.
func (c *conversation) childProgressed(progress *orchestratorv1.ChildProgress) {
	line, child := c.children.Update(progress, c.width-4), progress.GetSession()
	running, isReviewer := child.GetOutcome() == transcriptv1.Outcome_OUTCOME_UNSPECIFIED, child.GetParent().GetKind() == transcriptv1.ChildKind_CHILD_KIND_REVIEWER
	if line != "" && (running && c.raw || !running && isReviewer) {
		c.add(callBlock, childLine(line, c.width))
	}
}

// setUp prints a set-up command's output line by line, so that it stays in view if the command fails.
func (c *conversation) setUp(step *orchestratorv1.SetupProgress) {
	if command := step.GetCommand(); command != "" {
		c.endSetup()
		c.note("set-up: " + command)
	}
	c.setupLine += c.activity.filter.NextOutput(step.GetOutput())
	if end := strings.LastIndexByte(c.setupLine, '\n'); end >= 0 {
		c.attach(c.paragraph("  ", faint, c.setupLine[:end])...)
		c.setupLine = c.setupLine[end+1:]
	}
}

func (c *conversation) endSetup() {
	if c.setupLine != "" {
		c.attach(c.paragraph("  ", faint, c.setupLine)...)
	}
	c.setupLine, c.activity.filter = "", plain.Filter{}
}

// endActivity ends whatever was being streamed.
func (c *conversation) endActivity() {
	c.endText()
	c.activity = activity{}
}

func (c *conversation) opened(opened *orchestratorv1.Opened) {
	c.endSetup()
	session := opened.GetSession()
	c.conn.opened, c.candidates = true, nil
	c.sessionState = sessionState{session: session, totals: session.GetTotals(), hasMessages: session.GetMessages() > 0, pending: c.pending}
	c.describe(opened)
	c.mcpServers = slices.Concat(opened.GetMcpServers(), c.conn.mcpLeftOut)
	planned := session.GetLastTurn().GetLimits().GetPlan()
	c.planning = planState{on: c.planning.on || planned, lastTurn: planned, hasPlan: transcript.HasPlan(session.GetLastTurn()), heeded: opened.GetHeedsPlan()}
	if c.conn.joined != nil {
		c.join(c.conn.joined)
	} else if c.config.Opened != nil {
		if err := c.config.Opened(session.GetId()); err != nil {
			c.warn("other commands cannot reach this session: " + err.Error())
		}
	}
	if c.conn.quiet {
		return
	}
	c.add(textBlock, strong.Render("Longhaul")+" "+faint.Render(plain.Line(session.GetWorkspace())))
	c.attach(c.paragraph("", faint, strings.TrimSuffix(c.modelFacts()+" · "+opened.GetImage(), " · "))...)
	c.attach(c.paragraph("", faint, "session "+session.GetId())...)
}

func (c *conversation) describe(opened *orchestratorv1.Opened) {
	c.model, c.budget, c.tokens, c.todos = opened.GetModel(), opened.GetBudget(), opened.GetContextTokens(), opened.GetTodos()
}

func (c *conversation) modelFacts() string {
	name := c.model.GetName()
	if effort := c.model.GetReasoningEffort(); effort != "" {
		name += " · effort " + effort
	}
	return name + " · " + display.Number(c.budget.GetWindow()) + "-token window"
}

// showRecent shows where a resumed session left off.
func (c *conversation) showRecent(session *transcriptv1.Session, past *transcriptv1.Context) {
	messages := past.GetMessages()
	if c.conn.quiet {
		return
	} else if joined := c.conn.joined.GetSession(); joined != nil {
		// The later ones come as events.
		session, messages = joined, slices.DeleteFunc(messages, func(m *transcriptv1.Message) bool { return m.GetNumber() > joined.GetLastRecord() })
	}
	first := max(len(messages)-recentMessages, 0)
	for first > 0 && messages[first].GetRole() == transcriptv1.Role_ROLE_TOOL {
		first--
	}
	if earlier := int(session.GetMessages()) - len(messages[first:]); earlier > 0 {
		c.note("… " + display.Count(earlier, "earlier message"))
	}
	for _, message := range messages[first:] {
		c.message(message)
	}
	last := session.GetLastTurn()
	isOpen := last != nil && last.GetOutcome() != transcriptv1.Outcome_OUTCOME_DONE && len(messages) > 0 && !transcript.IsAnswer(messages[len(messages)-1])
	if c.conn.joined != nil {
		c.showJoined(messages)
	} else if isOpen && c.firstPrompt == "" {
		c.note("the last turn is not finished; /continue goes on with it")
	} else if c.awaitsApproval() && c.firstPrompt == "" {
		c.askToApprove()
	}
}

func (c *conversation) stored(message *transcriptv1.Message) {
	c.hasMessages = true
	switch {
	case message.GetOrigin() == transcriptv1.Origin_ORIGIN_UNSPECIFIED && c.began.IsZero():
		c.began, c.planning.lastTurn = time.Now(), c.planning.on
	case message.GetPlan():
		c.planning.on = false
	case message.GetCommand() != "":
		c.activity = activity{interrupted: c.activity.interrupted && !c.began.IsZero()}
	}
	c.message(message)
}

func (c *conversation) message(message *transcriptv1.Message) {
	switch message.GetRole() {
	case transcriptv1.Role_ROLE_ASSISTANT:
		c.calls = message.GetToolCalls()
		c.finishText(message.GetText())
	case transcriptv1.Role_ROLE_TOOL:
		call := &transcriptv1.ToolCall{Name: message.GetToolName()}
		if i := slices.IndexFunc(c.calls, func(call *transcriptv1.ToolCall) bool { return call.GetId() == message.GetToolCallId() }); i >= 0 {
			call = c.calls[i]
		}
		c.showResult(call, message)
	default:
		c.endText()
		c.childProgressed(&orchestratorv1.ChildProgress{Session: message.GetChild()})
		c.showPrompt(message)
	}
}

func (c *conversation) compacted(compaction *transcriptv1.Compaction) {
	c.endActivity()
	c.tokens = compaction.GetTokensAfter()
	c.add(textBlock, c.paragraph("◆ ", marked, display.Compaction(compaction))...)
	for _, why := range compaction.GetFallbacks() {
		c.attach(c.paragraph("  ", faint, "passed over: "+why)...)
	}
}

func (c *conversation) turnEnded(end *orchestratorv1.TurnEnd) {
	c.endActivity()
	took := time.Since(c.began).Round(time.Second)
	if c.began.IsZero() {
		// The turn failed before its prompt was stored.
		took = 0
	}
	c.began, c.question, c.children.Running = time.Time{}, nil, nil
	c.planning.hasPlan = c.planning.lastTurn && end.GetOutcome() == transcriptv1.Outcome_OUTCOME_DONE
	if review := display.Review(end.GetReview()); review != "" {
		c.add(textBlock, shorten(c.paragraph("◆ ", marked, "review "+review), promptLines)...)
	}
	if files := workspace.NameFiles(end.GetProtectedChanges()); files != "" {
		c.warn(display.ProtectedChanges + files)
	}
	if end.GetOutcome() != transcriptv1.Outcome_OUTCOME_INTERRUPTED {
		c.alerts = append(c.alerts, cmp.Or(end.GetReason(), end.GetAnswer(), "done"))
	}
	switch end.GetOutcome() {
	case transcriptv1.Outcome_OUTCOME_DONE:
		facts := []string{"done in " + took.String(), display.Count(end.GetSteps(), "step")}
		if end.GetTotals().GetUnpricedRequests() == 0 {
			facts = append(facts, display.Cost(end.GetTotals()))
		}
		if c.note(strings.Join(facts, " · ")); c.planning.hasPlan {
			c.askToApprove()
		}
		return
	case transcriptv1.Outcome_OUTCOME_FAILED:
		c.fail(end.GetReason())
	default:
		c.warn(end.GetReason())
	}
	c.stopped = end
	if !c.leaving {
		c.attach(faint.Render("  /continue goes on with the turn"))
	}
}
