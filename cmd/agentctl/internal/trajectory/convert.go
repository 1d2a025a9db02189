package trajectory

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/longhaul/longhaul/cmd/agentctl/internal/display"
	"github.com/longhaul/longhaul/internal/atif"
	"github.com/longhaul/longhaul/internal/transcript"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// converter makes steps of one log's records.
type converter struct {
	session *transcriptv1.Session
	image   func(*transcriptv1.Image) atif.Part

	steps    []atif.Step
	settings *transcriptv1.Settings
	// stepOf gives the ID of the step that holds a message, by the message's number.
	stepOf map[int32]int
	// reply is the ID of the latest reply's step, and lastMessage the number of the latest message.
	reply       int
	lastMessage int32
}

// convert refers to the children, and leaves it to the caller to embed them.
func convert(log Log, children []*transcriptv1.Session, version string, image func(*transcriptv1.Image) atif.Part) atif.Trajectory {
	session := log.Session
	c := converter{session: session, image: image, stepOf: map[int32]int{}}
	for _, record := range log.Records {
		switch {
		case record.GetSettings() != nil:
			c.addSettings(record)
		case record.GetMessage() != nil:
			c.addMessage(record)
		case record.GetCompaction() != nil:
			c.addCompaction(record)
		}
	}
	for _, child := range children {
		c.referTo(child)
	}
	bill := metricsOf(session.GetTotals())
	converted := atif.Trajectory{
		SchemaVersion: atif.Version,
		SessionID:     session.GetId(),
		TrajectoryID:  session.GetId(),
		Agent:         atif.Agent{Name: "longhaul", Version: version, ModelName: session.GetModel()},
		Steps:         c.steps,
		FinalMetrics: &atif.FinalMetrics{
			TotalPromptTokens: bill.PromptTokens, TotalCompletionTokens: bill.CompletionTokens, TotalCachedTokens: bill.CachedTokens,
			TotalCostUSD: bill.CostUSD, TotalSteps: len(c.steps),
		},
	}
	converted.Extra.Longhaul.Session = &atif.Session{
		Child: word(session.GetParent().GetKind()), ForkedFrom: session.GetForkedFrom(), ContextWindow: c.settings.GetModel().GetContextWindow(),
		Outcome: word(session.GetOutcome()), Reason: session.GetOutcomeReason(),
	}
	for _, tool := range c.settings.GetTools() {
		function := atif.Function{Name: tool.GetName(), Description: tool.GetDescription(), Parameters: object(tool.GetParameters())}
		converted.Agent.ToolDefinitions = append(converted.Agent.ToolDefinitions, atif.ToolDefinition{Type: "function", Function: function})
	}
	return converted
}

// add begins a step. The pointer is good until the next one.
func (c *converter) add(record *transcriptv1.Record, source atif.Source, message atif.Content) *atif.Step {
	step := atif.Step{StepID: len(c.steps) + 1, Source: source, Message: message, IsCopiedContext: record.GetNumber() <= c.session.GetForkedAt()}
	if record.GetTime() != nil {
		step.Timestamp = record.GetTime().AsTime().Format(time.RFC3339Nano)
	}
	c.steps = append(c.steps, step)
	return &c.steps[len(c.steps)-1]
}

func (c *converter) addSettings(record *transcriptv1.Record) {
	if prompt := record.GetSettings().GetSystemPrompt(); prompt != c.settings.GetSystemPrompt() {
		c.add(record, atif.SourceSystem, atif.Text(prompt)).Extra.Longhaul.Kind = atif.KindSystemPrompt
	}
	c.settings = record.GetSettings()
}

func (c *converter) addMessage(record *transcriptv1.Record) {
	message := record.GetMessage()
	c.lastMessage = record.GetNumber()
	switch {
	case message.GetRole() == transcriptv1.Role_ROLE_TOOL:
		c.addResult(message)
		c.stepOf[record.GetNumber()] = c.reply
		return
	case message.GetRole() == transcriptv1.Role_ROLE_ASSISTANT:
		c.addReply(record)
	case message.GetOrigin() == transcriptv1.Origin_ORIGIN_NOTICE:
		c.add(record, atif.SourceSystem, c.content(message)).Extra.Longhaul.Kind = atif.KindNotice
	case message.GetOrigin() == transcriptv1.Origin_ORIGIN_PIN:
		c.add(record, atif.SourceUser, c.content(message)).Extra.Longhaul.Kind = atif.KindPin
	default:
		c.add(record, atif.SourceUser, c.content(message))
	}
	c.stepOf[record.GetNumber()] = len(c.steps)
}

func (c *converter) addReply(record *transcriptv1.Record) {
	message := record.GetMessage()
	step := c.add(record, atif.SourceAgent, c.content(message))
	c.reply = step.StepID
	step.ModelName, step.ReasoningEffort = message.GetModel(), atif.Effort(c.settings.GetModel().GetReasoningEffort())
	var thoughts []string
	for _, block := range message.GetReasoning() {
		if block.GetText() != "" {
			thoughts = append(thoughts, block.GetText())
		}
	}
	step.ReasoningContent = strings.Join(thoughts, "\n\n")
	for _, call := range message.GetToolCalls() {
		step.ToolCalls = append(step.ToolCalls, atif.ToolCall{ToolCallID: call.GetId(), FunctionName: call.GetName(), Arguments: object(call.GetArguments())})
	}
	// What a fork copied is on its source's bill.
	if message.GetUsage().GetInputTokens() > 0 && !step.IsCopiedContext {
		var totals transcriptv1.Totals
		transcript.Add(&totals, &transcriptv1.Charge{Usage: message.GetUsage()})
		step.Metrics = metricsOf(&totals)
	}
}

// addResult relies on the log's rule that results follow their reply.
func (c *converter) addResult(message *transcriptv1.Message) {
	result := atif.Result{SourceCallID: message.GetToolCallId(), Content: c.content(message)}
	switch message.GetToolStatus() {
	case transcriptv1.ToolStatus_TOOL_STATUS_ERROR:
		result.Extra.Longhaul.Status = atif.StatusError
	case transcriptv1.ToolStatus_TOOL_STATUS_INTERRUPTED:
		result.Extra.Longhaul.Status = atif.StatusInterrupted
	default:
	}
	observation := &c.steps[c.reply-1].Observation
	observation.Results = append(observation.Results, result)
}

func (c *converter) addCompaction(record *transcriptv1.Record) {
	compaction := record.GetCompaction()
	details := &atif.Compaction{Strategy: word(compaction.GetStrategy()), TokensBefore: compaction.GetTokensBefore(), TokensAfter: compaction.GetTokensAfter()}
	var kept []int32
	for _, message := range compaction.GetKept() {
		kept = append(kept, message.GetNumber())
	}
	// These came while the summary was being written.
	for number := compaction.GetSeenThrough() + 1; number <= c.lastMessage; number++ {
		kept = append(kept, number)
	}
	for _, number := range kept {
		if id, isMessage := c.stepOf[number]; isMessage {
			details.KeptSteps = append(details.KeptSteps, id)
		}
	}
	details.KeptSteps = slices.Compact(details.KeptSteps)

	step := c.add(record, atif.SourceSystem, atif.Text(fmt.Sprintf("Compacted the context from %d to %d tokens.", details.TokensBefore, details.TokensAfter)))
	if compaction.GetTotals().GetRequests() > 0 && !step.IsCopiedContext {
		details.Metrics = metricsOf(compaction.GetTotals())
	}
	if checkpoint := c.content(compaction.GetRendered()); len(checkpoint) > 0 {
		step.Observation.Results = []atif.Result{{Content: checkpoint}}
	}
	step.Extra = atif.Extra{ContextManagement: &atif.ContextManagement{Type: "compaction", Boundary: "replace"}, Longhaul: atif.Details{Compaction: details}}
}

// referTo names a child in the result of its call. A reviewer has no call, and a running sub-agent no result yet, so they get a result of their own.
func (c *converter) referTo(child *transcriptv1.Session) {
	id, found := c.stepOf[child.GetParent().GetReply()]
	if !found {
		return
	}
	results := &c.steps[id-1].Observation.Results
	at := slices.IndexFunc(*results, func(result atif.Result) bool { return result.SourceCallID == child.GetParent().GetToolCallId() })
	if at < 0 {
		at, *results = len(*results), append(*results, atif.Result{})
	}
	(*results)[at].Subagents = []atif.SubagentRef{{TrajectoryID: child.GetId(), SessionID: child.GetId()}}
}

func (c *converter) content(message *transcriptv1.Message) atif.Content {
	content := atif.Text(cmp.Or(message.GetFullText(), message.GetText()))
	for _, image := range message.GetImages() {
		content = append(content, c.image(image))
	}
	return content
}

// metricsOf gives no cost if a part of it is unknown, since the rest would pass for the whole.
func metricsOf(totals *transcriptv1.Totals) *atif.Metrics {
	metrics := &atif.Metrics{PromptTokens: totals.GetInputTokens(), CompletionTokens: totals.GetOutputTokens(), CachedTokens: totals.GetCachedTokens()}
	if totals.GetUnpricedRequests() == 0 {
		metrics.CostUSD = new(totals.GetCostUsd())
	}
	return metrics
}

// object wraps a text that is no JSON object, as an imported call's arguments may be, in one.
func object(text string) json.RawMessage {
	if strings.HasPrefix(strings.TrimSpace(text), "{") && json.Valid([]byte(text)) {
		return json.RawMessage(text)
	}
	wrapped, _ := json.Marshal(struct {
		Text string `json:"text,omitempty"`
	}{text})
	return wrapped
}

// word is empty for an unspecified value.
func word(value protoreflect.Enum) string {
	if value.Number() == 0 {
		return ""
	}
	return display.Enum(value)
}
