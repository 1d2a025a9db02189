package llmtest

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/tidwall/gjson"
)

var anthropicID = regexp.MustCompile(`^[a-zA-Z0-9_-]+$`)

// parseCommon reads what the three APIs share.
func parseCommon(r *Request, name, schema string) (gjson.Result, error) {
	if !json.Valid(r.Body) {
		return gjson.Result{}, errors.New("the body is not JSON")
	}
	body := gjson.ParseBytes(r.Body)
	r.Model, r.toolsText, r.wantsUsage = body.Get("model").Str, body.Get("tools").Raw, true
	for _, tool := range body.Get("tools").Array() {
		r.Tools, r.Schemas = append(r.Tools, tool.Get(name).Str), append(r.Schemas, tool.Get(schema).Raw)
	}
	if r.Model == "" || !body.Get("stream").Bool() {
		return body, errors.New("model and stream are required")
	}
	return body, nil
}

// content reads a string or a list of parts.
func (r *Request) content(value gjson.Result) (text string, images int) {
	if !value.IsArray() {
		return value.Str, 0
	}
	for _, part := range value.Array() {
		text += part.Get("text").Str
		if strings.Contains(part.Get("type").Str, "image") {
			images++
			r.addImage(part)
		}
	}
	return text, images
}

func parseChat(r *Request) error {
	body, err := parseCommon(r, "function.name", "function.parameters")
	if err != nil {
		return err
	}
	r.MaxOutput = int(cmp.Or(body.Get("max_completion_tokens").Int(), body.Get("max_tokens").Int()))
	r.Effort, r.wantsUsage = body.Get("reasoning_effort").Str, body.Get("stream_options.include_usage").Bool()
	r.settings = r.Effort
	for i, item := range body.Get("messages").Array() {
		message := Message{Role: item.Get("role").Str, CallID: item.Get("tool_call_id").Str, Reasoning: item.Get("reasoning_content").Str}
		message.Text, message.Images = r.content(item.Get("content"))
		if detail := item.Get("reasoning_details.0"); detail.Exists() && r.cachesOnRequest() {
			message.Reasoning, message.signature = detail.Get("text").Str, detail.Get("signature").Str
		}
		message.blocks = 1 + len(item.Get("tool_calls").Array())
		for _, call := range item.Get("tool_calls").Array() {
			if len(call.Get("id").Str) > 40 {
				return errors.New("a tool call's id is longer than 40 characters")
			}
			message.Calls = append(message.Calls, Call{call.Get("id").Str, call.Get("function.name").Str, call.Get("function.arguments").Str})
		}
		switch {
		case message.Role == "system" && i == 0:
			r.System = message.Text
		case message.Images > 0 && message.Role != "user":
			return errors.New("only a user's message may have images")
		default:
			r.Messages = append(r.Messages, message)
		}
		for _, part := range item.Get("content").Array() {
			r.readMark(part, len(r.Messages))
		}
	}
	if !strings.Contains(r.Model, "claude") {
		return nil
	}
	return checkSignatures(*r)
}

// reply is the reply that the next part belongs to.
func (r *Request) reply() *Message {
	if len(r.Messages) == 0 || r.Last().Role != "assistant" {
		r.Messages = append(r.Messages, Message{Role: "assistant"})
	}
	return &r.Messages[len(r.Messages)-1]
}

func parseResponses(r *Request) error {
	body, err := parseCommon(r, "name", "parameters")
	if err != nil {
		return err
	}
	r.System, r.MaxOutput, r.Effort = body.Get("instructions").Str, int(body.Get("max_output_tokens").Int()), body.Get("reasoning.effort").Str
	r.settings = r.Effort
	if r.MaxOutput > 0 && r.MaxOutput < 16 {
		return errors.New("max_output_tokens is below the minimum of 16")
	}
	for _, item := range body.Get("input").Array() {
		message := Message{Role: item.Get("role").Str, CallID: item.Get("call_id").Str}
		if len(message.CallID) > 64 {
			return errors.New("a call_id is longer than 64 characters")
		}
		switch kind := item.Get("type").Str; {
		case kind == "reasoning":
			if item.Get("encrypted_content").Str != sealed(r.Model, item.Get("id").Str) || !item.Get("summary").IsArray() {
				return errors.New("invalid_encrypted_content: the reasoning item could not be verified")
			}
			r.reply().Reasoning += item.Get("summary.0.text").Str
		case kind == "function_call":
			reply := r.reply()
			reply.Calls = append(reply.Calls, Call{message.CallID, item.Get("name").Str, item.Get("arguments").Str})
		case kind == "function_call_output":
			message.Role = "tool"
			message.Text, message.Images = r.content(item.Get("output"))
			r.Messages = append(r.Messages, message)
		case message.Role == "assistant":
			text, _ := r.content(item.Get("content"))
			r.reply().Text += text
		default:
			message.Text, message.Images = r.content(item.Get("content"))
			r.Messages = append(r.Messages, message)
		}
	}
	return nil
}

func parseAnthropic(r *Request) error {
	body, err := parseCommon(r, "name", "input_schema")
	if err != nil {
		return err
	}
	r.System, _ = r.content(body.Get("system"))
	r.MaxOutput, r.Effort = int(body.Get("max_tokens").Int()), body.Get("output_config.effort").Str
	r.settings = r.Effort + body.Get("thinking").Raw + body.Get("tool_choice").Raw
	if r.MaxOutput < 1 || int(body.Get("thinking.budget_tokens").Int()) >= r.MaxOutput {
		return errors.New("max_tokens is required, and must be above the thinking budget")
	}
	r.readMark(body.Get("system.0"), 0)
	for _, turn := range body.Get("messages").Array() {
		blocks := turn.Get("content").Array()
		if len(blocks) == 0 {
			return errors.New("a message has no content")
		}
		for _, block := range blocks {
			if err := r.addBlock(turn.Get("role").Str, block); err != nil {
				return err
			}
			r.Messages[len(r.Messages)-1].blocks++
			r.readMark(block, len(r.Messages))
		}
	}
	switch {
	case len(r.Messages) > 0 && r.Messages[0].Role != "user":
		return errors.New("the first message must be a user's")
	case len(r.Messages) > 0 && r.Last().Role == "assistant":
		return errors.New("the last message may not be an assistant's")
	}
	return checkSignatures(*r)
}

// addBlock gives each block of a user's turn a message of its own, as they were before they were merged.
func (r *Request) addBlock(role string, block gjson.Result) error {
	switch kind := block.Get("type").Str; {
	case kind == "text" && strings.TrimSpace(block.Get("text").Str) == "":
		return errors.New("text blocks must not be empty")
	case role+kind == "usertext":
		r.Messages = append(r.Messages, Message{Role: "user", Text: block.Get("text").Str})
	case role+kind == "userimage":
		if len(r.Messages) == 0 || r.Last().Role != "user" {
			r.Messages = append(r.Messages, Message{Role: "user"})
		}
		r.Messages[len(r.Messages)-1].Images++
		r.addImage(block)
	case role+kind == "usertool_result":
		result := Message{Role: "tool", CallID: block.Get("tool_use_id").Str}
		result.Text, result.Images = r.content(block.Get("content"))
		r.Messages = append(r.Messages, result)
	case role+kind == "assistanttext":
		r.reply().Text += block.Get("text").Str
	case role+kind == "assistantthinking":
		reply := r.reply()
		reply.Reasoning, reply.signature = block.Get("thinking").Str, cmp.Or(block.Get("signature").Str, "none")
	case role+kind == "assistanttool_use" && anthropicID.MatchString(block.Get("id").Str):
		reply := r.reply()
		reply.Calls = append(reply.Calls, Call{block.Get("id").Str, block.Get("name").Str, block.Get("input").Raw})
	default:
		return fmt.Errorf("this block is not valid in the %s's turn: %s", role, block.Raw)
	}
	return nil
}
