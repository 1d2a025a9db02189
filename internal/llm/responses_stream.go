package llm

import (
	"cmp"
	"encoding/json"
)

// responsesEvent is the little that is read of the SDK's union of all events,
// whose decoder is slow to build and to run.
type responsesEvent struct {
	Type         string        `json:"type"`
	OutputIndex  int           `json:"output_index"`
	SummaryIndex int           `json:"summary_index"`
	Delta        string        `json:"delta"`
	Item         responsesItem `json:"item"`
	Response     struct {
		Error             json.RawMessage `json:"error"`
		Output            []responsesItem `json:"output"`
		IncompleteDetails struct {
			Reason string `json:"reason"`
		} `json:"incomplete_details"`
		Usage struct {
			Input        int32 `json:"input_tokens"`
			Output       int32 `json:"output_tokens"`
			InputDetails struct {
				Cached     int32 `json:"cached_tokens"`
				CacheWrite int32 `json:"cache_write_tokens"`
			} `json:"input_tokens_details"`
			OutputDetails struct {
				Reasoning int32 `json:"reasoning_tokens"`
			} `json:"output_tokens_details"`
			reportedCost
		} `json:"usage"`
	} `json:"response"`
}

type responsesItem struct {
	Type      string `json:"type"`
	ID        string `json:"id"`
	CallID    string `json:"call_id"`
	Name      string `json:"name"`
	Arguments string `json:"arguments"`
	Encrypted string `json:"encrypted_content"`
	Phase     string `json:"phase"`
	Content   []struct {
		Text string `json:"text"`
	} `json:"content"`
}

func readResponses(d *draft, data []byte) (bool, error) {
	var event responsesEvent
	if err := json.Unmarshal(data, &event); err != nil {
		return false, err
	}
	switch event.Type {
	case "response.output_text.delta":
		d.addText(event.Delta)
	case "response.refusal.delta":
		d.addText(event.Delta)
		d.finish, d.reason = FinishOther, "refusal"
	case "response.reasoning_summary_part.added":
		if event.SummaryIndex > 0 {
			d.addReasoning("\n\n")
		}
	case "response.reasoning_summary_text.delta":
		d.addReasoning(event.Delta)
	case "response.reasoning_text.delta":
		d.currentThought().Field = rawReasoning
		d.addReasoning(event.Delta)
	case "response.function_call_arguments.delta":
		d.addArguments(d.callAt(event.OutputIndex), event.Delta)
	case "response.output_item.added":
		startResponsesItem(d, event.OutputIndex, event.Item)
	case "response.output_item.done":
		finishResponsesItem(d, event.OutputIndex, event.Item)
	case "response.failed":
		if !isSet(event.Response.Error) {
			return false, &refusal{words: "the response failed, and no reason was given"}
		}
		return false, newRefusal(0, nil, event.Response.Error)
	case "response.completed", "response.incomplete":
		usage := event.Response.Usage
		d.counts.input, d.counts.cached, d.counts.written = usage.Input, usage.InputDetails.Cached, usage.InputDetails.CacheWrite
		d.counts.output, d.counts.reasoning, d.counts.cost = usage.Output, usage.OutputDetails.Reasoning, usage.dollars()
		addEncryptedReasoning(d, event.Response.Output)
		switch reason := event.Response.IncompleteDetails.Reason; {
		case reason == "max_output_tokens":
			d.end(FinishLength, "")
		case event.Type == "response.incomplete":
			d.end(FinishOther, cmp.Or(reason, "incomplete"))
		default:
			d.end(FinishDone, "")
		}
		return true, nil
	}
	return false, nil
}

// addEncryptedReasoning is for Azure, which may give it only with the whole response.
func addEncryptedReasoning(d *draft, output []responsesItem) {
	for _, item := range output {
		for _, block := range d.thoughts {
			if block.ID == item.ID {
				block.Encrypted = cmp.Or(block.Encrypted, item.Encrypted)
			}
		}
	}
}

func startResponsesItem(d *draft, index int, item responsesItem) {
	switch item.Type {
	case "reasoning":
		d.startThought()
	case "function_call":
		d.startCall(index, item.CallID, item.Name)
	case "message":
		if d.text.size() > 0 {
			d.addText("\n\n")
		}
	}
}

// finishResponsesItem prefers the finished item to its pieces, which some servers do not send.
func finishResponsesItem(d *draft, index int, item responsesItem) {
	switch item.Type {
	case "reasoning":
		d.currentThought().ID, d.currentThought().Encrypted = item.ID, item.Encrypted
	case "function_call":
		call := d.callAt(index)
		// llama.cpp numbers no items, so there the ID tells the calls apart.
		for _, started := range d.calls {
			if started.index == index && started.id == item.CallID {
				call = started
			}
		}
		if call == nil {
			call = d.startCall(index, item.CallID, item.Name)
		}
		call.id, call.name = cmp.Or(item.CallID, call.id), cmp.Or(item.Name, call.name)
		if item.Arguments != "" {
			call.arguments.Reset()
			call.arguments.WriteString(item.Arguments)
		}
	case "message":
		d.phase = item.Phase
		if d.text.size() == 0 {
			for _, part := range item.Content {
				d.addText(part.Text)
			}
		}
	}
}
