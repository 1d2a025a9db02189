package llm

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/anthropics/anthropic-sdk-go/v2"
	"github.com/anthropics/anthropic-sdk-go/v2/packages/param"

	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

const (
	// The API demands a cap. Every current model accepts the first, and every model the second.
	usualAnthropicOutput, safeAnthropicOutput = 32000, 4096
	minThinkingBudget                         = 1024
	maxAnthropicID                            = 64
)

// Models before 4.6 take a budget for their thinking in place of an effort.
var takesBudget = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`claude-3|claude-[a-z]+-4([-.][015])?(-\d{8}|[^-.\d]|$)`)
})

func encodeAnthropic(e *encoder) ([]byte, error) {
	limit := e.outputCap(e.model, e.Request)
	if e.outputLimit == noCap {
		limit = min(cmp.Or(e.MaxOutput, safeAnthropicOutput), safeAnthropicOutput)
	} else if e.model.GetMaxOutputTokens() == 0 {
		limit = min(cmp.Or(limit, usualAnthropicOutput), usualAnthropicOutput)
	}
	params := anthropic.MessageNewParams{Model: e.model.GetName(), MaxTokens: int64(limit)}
	if strings.TrimSpace(e.System) != "" {
		params.System = []anthropic.TextBlockParam{{Text: e.System, CacheControl: anthropic.NewCacheControlEphemeralParam()}}
	}
	for _, tool := range e.Tools {
		params.Tools = append(params.Tools, anthropic.ToolUnionParam{OfTool: &anthropic.ToolParam{
			Name: tool.GetName(), Description: anthropic.String(tool.GetDescription()),
			InputSchema: param.Override[anthropic.ToolInputSchemaParam](schemaOf(tool)),
		}})
	}
	e.setThinking(&params)

	var turns, blocks [][]byte
	user := e.marshal(anthropic.NewUserMessage())
	assistant := e.marshal(anthropic.NewAssistantMessage())
	replying := false
	endTurn := func() {
		if len(blocks) > 0 && replying {
			turns = append(turns, e.withList(assistant, "content", blocks))
		} else if len(blocks) > 0 {
			turns = append(turns, e.withList(user, "content", blocks))
		}
		blocks = blocks[:0]
	}
	stale, breakpoints := e.staleCount(), e.breakpoints()
	for i, message := range e.Messages {
		// A conversation may not begin with a reply, so one that does is told as text too.
		if i == stale && len(turns)+len(blocks) == 0 && message.GetRole() != transcriptv1.Role_ROLE_USER {
			stale = e.endOfStep(i)
		}
		key := form{message: message, stale: i < stale, breakpoint: slices.Contains(breakpoints, i)}
		items := e.items(key, e.anthropicBlocks)
		isReply := message.GetRole() == transcriptv1.Role_ROLE_ASSISTANT && !key.stale
		// Anthropic joins such turns again. In one turn, llama.cpp would move the words ahead of the results.
		followsResults := !e.alternate && i > stale && message.GetRole() == transcriptv1.Role_ROLE_USER && e.Messages[i-1].GetRole() == transcriptv1.Role_ROLE_TOOL
		if len(items) > 0 && (isReply != replying || followsResults) {
			endTurn()
			replying = isReply
		}
		blocks = append(blocks, items...)
	}
	endTurn()
	return e.streamed(params, "messages", turns)
}

// setThinking gives a step and its summary the same settings, since a change loses the cache.
func (e *encoder) setThinking(params *anthropic.MessageNewParams) {
	effort, name := e.effort(), e.model.GetName()
	switch {
	case effort == "none":
		params.Thinking.OfDisabled = new(anthropic.NewThinkingConfigDisabledParam())
	case takesBudget().MatchString(name):
		budget := map[string]int64{"minimal": 1024, "low": 2048, "medium": 8192, "high": 16384, "xhigh": 24576, "max": 24576}[effort]
		if budget >= params.MaxTokens {
			budget = params.MaxTokens / 2
		}
		if budget >= minThinkingBudget && !e.LowestEffort {
			params.Thinking.OfEnabled = &anthropic.ThinkingConfigEnabledParam{BudgetTokens: budget}
		}
	case effort != "" || strings.Contains(name, "claude") && !e.noReasoning:
		params.Thinking.OfAdaptive = &anthropic.ThinkingConfigAdaptiveParam{Display: anthropic.ThinkingConfigAdaptiveDisplaySummarized}
		params.OutputConfig.Effort = anthropic.OutputConfigEffort(strings.Replace(effort, "minimal", "low", 1))
	}
}

// staleCount is how many messages, from the first on, are sent as text. A signature binds
// thinking to all that came before it, and thinking may not be taken from the middle of
// a tool round. So once the prefix has changed, the replies from before are told, not replayed.
func (e *encoder) staleCount() int {
	last, signed := -1, false
	for i, message := range e.Messages {
		number := message.GetNumber()
		if message.GetRole() == transcriptv1.Role_ROLE_ASSISTANT && (number < e.refusedBelow() || number > 0 && number < e.RebasedAt) {
			last = i
			signed = signed || number < e.refusedBelow() || e.isOwn(message) && len(message.GetReasoning()) > 0
		}
	}
	if !signed {
		return 0
	}
	return e.endOfStep(last)
}

// endOfStep is the index after a reply's results.
func (e *encoder) endOfStep(reply int) int {
	end := reply + 1
	for end < len(e.Messages) && e.Messages[end].GetRole() == transcriptv1.Role_ROLE_TOOL {
		end++
	}
	return end
}

// breakpoints lists the messages that end a prefix worth caching. The cache has entries only
// where a request marked one, and looks back just 20 blocks for them. So each step marks its
// own end, and the end of the step before. A summary marks the end of the step that it
// extends, and not its instruction, which nothing will extend.
func (e *encoder) breakpoints() []int {
	end := len(e.Messages) - 1
	if e.Purpose != PurposeStep && e.Purpose != PurposePlan {
		end--
	}
	for i := end; i >= 0; i-- {
		if e.Messages[i].GetRole() == transcriptv1.Role_ROLE_ASSISTANT {
			return []int{i - 1, end}
		}
	}
	return []int{end}
}

func (e *encoder) anthropicBlocks(f form) []json.Marshaler {
	var blocks []anthropic.ContentBlockParamUnion
	text, images := e.content(f.message)
	switch role := f.message.GetRole(); {
	case role == transcriptv1.Role_ROLE_ASSISTANT && !f.stale:
		blocks, images = e.anthropicReply(f.message), nil
	case role == transcriptv1.Role_ROLE_TOOL && !f.stale:
		result := anthropic.NewToolResultBlock(anthropicID(f.message.GetToolCallId()), text,
			f.message.GetToolStatus() == transcriptv1.ToolStatus_TOOL_STATUS_ERROR)
		for _, image := range images {
			result.OfToolResult.Content = append(result.OfToolResult.Content,
				anthropic.ToolResultBlockParamContentUnion{OfImage: imageBlock(image).OfImage})
		}
		blocks, images = append(blocks, result), nil
	case role != transcriptv1.Role_ROLE_USER:
		blocks = append(blocks, anthropic.NewTextBlock(told(f.message, text)))
	case strings.TrimSpace(text) != "":
		blocks = append(blocks, anthropic.NewTextBlock(text))
	}
	for _, image := range images {
		blocks = append(blocks, imageBlock(image))
	}
	if f.breakpoint && len(blocks) > 0 {
		if control := blocks[len(blocks)-1].GetCacheControl(); control != nil {
			*control = anthropic.NewCacheControlEphemeralParam()
		}
	}
	items := make([]json.Marshaler, len(blocks))
	for i, block := range blocks {
		items[i] = block
	}
	return items
}

func (e *encoder) anthropicReply(message *transcriptv1.Message) (blocks []anthropic.ContentBlockParamUnion) {
	for _, part := range partsOf(message, e.isOwn(message)) {
		switch {
		case part.call != nil:
			blocks = append(blocks, anthropic.NewToolUseBlock(anthropicID(part.call.GetId()), json.RawMessage(argumentsOf(part.call)), part.call.GetName()))
		case part.thought == nil:
			blocks = append(blocks, anthropic.NewTextBlock(part.text))
		case part.thought.Encrypted != "":
			blocks = append(blocks, anthropic.NewRedactedThinkingBlock(part.thought.Encrypted))
		case part.thought.Signature != "":
			blocks = append(blocks, anthropic.NewThinkingBlock(part.thought.Signature, part.text))
		}
	}
	for len(blocks) > 0 && blocks[len(blocks)-1].OfText == nil && blocks[len(blocks)-1].OfToolUse == nil {
		// A reply may not end with thinking, as one does whose call was cut off.
		blocks = blocks[:len(blocks)-1]
	}
	return blocks
}

// told renders a reply or a result as a record. A result is escaped so that it cannot
// end its element and pass for the user, in whose turn it now stands.
func told(message *transcriptv1.Message, text string) string {
	quote := strings.NewReplacer("</earlier_", `<\/earlier_`).Replace
	if message.GetRole() == transcriptv1.Role_ROLE_TOOL {
		return fmt.Sprintf("<earlier_tool_result tool=%q>\n%s\n</earlier_tool_result>", message.GetToolName(), quote(text))
	}
	for _, call := range message.GetToolCalls() {
		text += fmt.Sprintf("\n(called %s with %s)", call.GetName(), call.GetArguments())
	}
	return fmt.Sprintf("<earlier_reply_of_yours>\n%s\n</earlier_reply_of_yours>", quote(strings.TrimSpace(text)))
}

func imageBlock(image *transcriptv1.Image) anthropic.ContentBlockParamUnion {
	return anthropic.NewImageBlockBase64(image.GetMediaType(), base64.StdEncoding.EncodeToString(image.GetData()))
}

func anthropicID(id string) string {
	if strings.ContainsFunc(id, func(r rune) bool { return !isAlphanumeric(r) && r != '_' && r != '-' }) {
		return hashID(id, maxChatID)
	}
	return fitID(id, maxAnthropicID)
}
