package acp

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/base64"
	"strings"

	sdk "github.com/coder/acp-go-sdk"

	"github.com/longhaul/longhaul/cmd/agentctl/internal/attachment"
	"github.com/longhaul/longhaul/cmd/agentctl/internal/display"
	"github.com/longhaul/longhaul/cmd/agentctl/internal/plain"
	"github.com/longhaul/longhaul/cmd/agentctl/internal/sessionclient"
	"github.com/longhaul/longhaul/internal/transcript"
	"github.com/longhaul/longhaul/internal/workspace"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// lineWidth is the most that a title or another line of news takes.
const lineWidth = 200

// connection is the editor's side of the protocol, without its files and terminals.
type connection interface {
	SessionUpdate(context.Context, sdk.SessionNotification) error
	CreateElicitation(context.Context, sdk.CreateElicitationRequest) (sdk.CreateElicitationResponse, error)
}

// updates turns one session's events and records into the protocol's updates. It belongs to one goroutine.
type updates struct {
	editor       connection
	capabilities sdk.ClientCapabilities
	sessionID    sdk.SessionId
	paths        paths

	// held are the notices that wait until the editor knows the session, which released says.
	held     []string
	released bool
	// messageID is that of the reply under way, and text and thought are what has been sent of it.
	messageID     sdk.MessageId
	text, thought strings.Builder
	// reply is the latest, whose calls are the ones that run.
	reply *transcriptv1.Message
	// output is the end of what the running call has printed.
	output   string
	filter   plain.Filter
	children display.Children
	// compactionID is set while work waits for a compaction.
	compactionID sdk.CompactionId
	usage        sdk.SessionUsageUpdate
	title        string
}

func (u *updates) canAsk() bool {
	return u.capabilities.Elicitation != nil && u.capabilities.Elicitation.Form != nil
}

func (u *updates) send(update sdk.SessionUpdate) {
	// It fails only if the editor has gone, and then standard input ends too.
	_ = u.editor.SessionUpdate(context.Background(), sdk.SessionNotification{SessionId: u.sessionID, Update: update})
}

// show passes over the events that it does not know.
func (u *updates) show(event *sessionclient.Event) {
	switch event := event.GetEvent().(type) {
	case *orchestratorv1.SessionResponse_Prompt:
		u.message(event.Prompt)
	case *orchestratorv1.SessionResponse_Reasoning:
		u.streamThought(event.Reasoning)
	case *orchestratorv1.SessionResponse_Text:
		u.streamText(event.Text)
	case *orchestratorv1.SessionResponse_Reply:
		u.message(event.Reply)
	case *orchestratorv1.SessionResponse_ToolCall:
		u.callBegan(event.ToolCall)
	case *orchestratorv1.SessionResponse_ToolOutput:
		u.callPrinted(event.ToolOutput)
	case *orchestratorv1.SessionResponse_ToolResult:
		u.message(event.ToolResult)
	case *orchestratorv1.SessionResponse_Child:
		u.childProgressed(event.Child)
	case *orchestratorv1.SessionResponse_CompactionStarted:
		u.compactionBegan(event.CompactionStarted)
	case *orchestratorv1.SessionResponse_Compaction:
		u.compacted(event.Compaction)
	case *orchestratorv1.SessionResponse_Usage:
		u.billed(event.Usage)
	case *orchestratorv1.SessionResponse_Notice:
		u.notify(event.Notice)
	case *orchestratorv1.SessionResponse_Retry:
		u.retried(event.Retry)
	case *orchestratorv1.SessionResponse_TurnEnd:
		u.turnEnded(event.TurnEnd)
	}
}

func (u *updates) replay(record *transcriptv1.Record) {
	if message := record.GetMessage(); message != nil {
		u.message(message)
	} else if compaction := record.GetCompaction(); compaction != nil {
		u.compacted(compaction)
	}
}

// loaded follows the replay of a log.
func (u *updates) loaded(opened *orchestratorv1.Opened) {
	u.setTitle(opened.GetSession().GetTitle())
	u.billed(&orchestratorv1.UsageReport{Session: opened.GetSession().GetTotals(), ContextTokens: opened.GetContextTokens(), Budget: opened.GetBudget()})
	u.releaseNotices()
}

func (u *updates) message(message *transcriptv1.Message) {
	switch {
	case message.GetRole() == transcriptv1.Role_ROLE_ASSISTANT:
		u.finishReply(message)
		u.announceCalls(message)
	case message.GetRole() == transcriptv1.Role_ROLE_TOOL:
		u.callEnded(message)
	case transcript.IsPrompt(message):
		id := new(sdk.MessageId(rand.Text()))
		written, attached := attachment.Split(message.GetText())
		if len(attached) > 0 {
			written += "\n\n(attached: " + strings.Join(attached, ", ") + ")"
		}
		for _, block := range append([]sdk.ContentBlock{sdk.TextBlock(written)}, imageBlocks(message)...) {
			u.send(sdk.SessionUpdate{UserMessageChunk: &sdk.SessionUpdateUserMessageChunk{MessageId: id, Content: block}})
		}
	case !message.GetEnvironment():
		u.note("to the model: " + display.Short(message.GetText(), lineWidth))
	}
}

func imageBlocks(message *transcriptv1.Message) (blocks []sdk.ContentBlock) {
	for _, image := range message.GetImages() {
		blocks = append(blocks, sdk.ImageBlock(base64.StdEncoding.EncodeToString(image.GetData()), image.GetMediaType()))
	}
	return blocks
}

func (u *updates) replyID() *sdk.MessageId {
	if u.messageID == "" {
		u.messageID = sdk.MessageId(rand.Text())
	}
	return new(u.messageID)
}

func (u *updates) streamText(piece string) {
	if u.text.WriteString(piece); piece != "" {
		u.send(sdk.SessionUpdate{AgentMessageChunk: &sdk.SessionUpdateAgentMessageChunk{MessageId: u.replyID(), Content: sdk.TextBlock(piece)}})
	}
}

func (u *updates) streamThought(piece string) {
	if u.thought.WriteString(piece); piece != "" {
		id := *u.replyID() + "-thought"
		u.send(sdk.SessionUpdate{AgentThoughtChunk: &sdk.SessionUpdateAgentThoughtChunk{MessageId: &id, Content: sdk.TextBlock(piece)}})
	}
}

// finishReply sends what the editor lacks of a reply. It has none of a replayed one, and loses pieces if it falls behind.
func (u *updates) finishReply(reply *transcriptv1.Message) {
	if u.thought.Len() == 0 {
		for _, block := range reply.GetReasoning() {
			u.streamThought(block.GetText())
		}
	}
	if rest, ok := strings.CutPrefix(reply.GetText(), u.text.String()); ok {
		u.streamText(rest)
	} else if strings.TrimSpace(reply.GetText()) != strings.TrimSpace(u.text.String()) {
		u.endReply()
		u.note("the reply again, as it was stored:")
		u.streamText(reply.GetText())
	}
	u.endReply()
	u.abandonCompaction()
}

func (u *updates) endReply() {
	u.messageID = ""
	u.text.Reset()
	u.thought.Reset()
}

// retried marks text as void, since the protocol cannot take it back.
func (u *updates) retried(retry *orchestratorv1.Retry) {
	news := display.Retry(retry)
	if u.text.Len() > 0 {
		u.note("the reply above was discarded; " + news)
	} else {
		u.notify(news)
	}
	u.endReply()
}

// note puts Longhaul's own words into the thread, as a quotation that sets them apart from the model's.
func (u *updates) note(text string) {
	quoted := "\n\n> " + strings.ReplaceAll(strings.TrimSpace(plain.Text(text)), "\n", "\n> ") + "\n\n"
	u.send(sdk.SessionUpdate{AgentMessageChunk: &sdk.SessionUpdateAgentMessageChunk{MessageId: new(sdk.MessageId(rand.Text())), Content: sdk.TextBlock(quoted)}})
}

func (u *updates) notify(text string) {
	switch features := u.capabilities.Session; {
	case text == "":
	case !u.released:
		u.held = append(u.held, text)
	case features != nil && features.Notices != nil:
		u.send(sdk.SessionUpdate{Notice: &sdk.SessionUpdateNotice{Severity: sdk.NoticeSeverityWarning, Title: plain.Text(text)}})
	default:
		u.note(text)
	}
}

func (u *updates) releaseNotices() {
	u.released = true
	for _, text := range u.held {
		u.notify(text)
	}
	u.held = nil
}

func (u *updates) showsCompactions() bool {
	return u.capabilities.Session != nil && u.capabilities.Session.Compaction != nil
}

func (u *updates) compactionBegan(started *orchestratorv1.CompactionStarted) {
	if !u.showsCompactions() {
		u.notify("compacting " + display.Number(started.GetContextTokens()) + " tokens")
		return
	}
	u.compactionID = cmp.Or(u.compactionID, sdk.CompactionId(rand.Text()))
	u.send(sdk.SessionUpdate{CompactionUpdate: &sdk.SessionCompactionUpdate{CompactionId: u.compactionID, Status: sdk.CompactionStatusInProgress}})
}

func (u *updates) compacted(compaction *transcriptv1.Compaction) {
	if !u.showsCompactions() {
		u.note(display.Compaction(compaction))
		return
	}
	summary := strings.TrimSpace(display.Compaction(compaction) + "\n\n" + compaction.GetCheckpoint().GetSummary())
	u.send(sdk.SessionUpdate{CompactionUpdate: &sdk.SessionCompactionUpdate{
		CompactionId: cmp.Or(u.compactionID, sdk.CompactionId(rand.Text())), Status: sdk.CompactionStatusCompleted,
		Summary: sdk.PatchSet([]sdk.ContentBlock{sdk.TextBlock(summary)}),
	}})
	u.compactionID = ""
}

// abandonCompaction ends one that work no longer waits for, and that changed nothing.
func (u *updates) abandonCompaction() {
	if u.compactionID != "" {
		u.send(sdk.SessionUpdate{CompactionUpdate: &sdk.SessionCompactionUpdate{CompactionId: u.compactionID, Status: sdk.CompactionStatusCancelled}})
	}
	u.compactionID = ""
}

// billed leaves out a cost that is partly unknown.
func (u *updates) billed(report *orchestratorv1.UsageReport) {
	if display.MeasuresContext(report) {
		u.usage.Used, u.usage.Size = int64(report.GetContextTokens()), int64(report.GetBudget().GetWindow())
	}
	if u.usage.Cost = nil; report.GetSession().GetUnpricedRequests() == 0 {
		u.usage.Cost = &sdk.Cost{Amount: report.GetSession().GetCostUsd(), Currency: "USD"}
	}
	if u.usage.Size > 0 {
		u.send(sdk.SessionUpdate{UsageUpdate: new(u.usage)})
	}
}

func (u *updates) setTitle(title string) {
	if title != u.title {
		u.title = title
		u.send(sdk.SessionUpdate{SessionInfoUpdate: &sdk.SessionSessionInfoUpdate{Title: sdk.PatchSet(title)}})
	}
}

func (u *updates) turnEnded(end *orchestratorv1.TurnEnd) {
	u.endReply()
	u.abandonCompaction()
	if check := display.Check(end.GetCheck()); check != "" {
		u.note("check " + check)
	}
	if review := display.Review(end.GetReview()); review != "" {
		u.note("review " + review)
	}
	if files := workspace.NameFiles(end.GetProtectedChanges()); files != "" {
		u.note(display.ProtectedChanges + files)
	}
	u.notify(display.Refused(end.GetRefusedHosts()))
	if end.GetOutcome() == transcriptv1.Outcome_OUTCOME_INCOMPLETE {
		u.note(end.GetReason())
	}
}
