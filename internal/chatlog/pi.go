package chatlog

import (
	"fmt"

	"github.com/tidwall/gjson"
)

// piRecord is a line of pi's session file that belongs to the conversation.
type piRecord struct {
	Type    string `json:"type"`
	Summary string `json:"summary"`
	Content blocks `json:"content"`
	Message struct {
		Role       string `json:"role"`
		Content    blocks `json:"content"`
		ToolCallID string `json:"toolCallId"`
		IsError    bool   `json:"isError"`
		// A command that the user ran
		Command            string `json:"command"`
		Output             string `json:"output"`
		ExcludeFromContext bool   `json:"excludeFromContext"`
	} `json:"message"`

	line int
}

func (im *importer) readPi(data []byte) error {
	var nodes []node
	var records []piRecord
	err := im.eachLine(data, func(text []byte) error {
		head := gjson.GetManyBytes(text, "type", "id", "parentId")
		record, parent := piRecord{line: im.line}, head[2].Str
		switch head[0].Str {
		case "session":
			im.workIn(gjson.GetBytes(text, "cwd").Str)
			return nil
		case "message", "compaction", "branch_summary", "custom_message":
			if err := unmarshal(text, &record); err != nil {
				return err
			}
		default:
			im.passOver(text)
		}
		if !head[2].Exists() {
			parent = "the line before" // Version 1 has no IDs, and liveBranch takes that for a parent that it cannot find.
		}
		nodes, records = append(nodes, node{head[1].Str, parent}), append(records, record)
		return nil
	})
	if err != nil {
		return err
	}
	for i, live := range liveBranch(nodes, len(nodes)-1) {
		im.line = records[i].line
		if !live && records[i].Type != "" {
			im.mended[deadLeftOut]++
		} else if err := im.piRecord(records[i]); err != nil {
			return fmt.Errorf("line %d: %w", im.line, err)
		}
	}
	return nil
}

func (im *importer) piRecord(record piRecord) error {
	switch message := record.Message; message.Role {
	case "":
		im.summary(record.Summary)
		im.user(record.Content, byAgent)
	case "custom", "hookMessage":
		im.user(message.Content, byAgent)
	case "toolResult":
		im.toolResult(message.ToolCallID, statusOf(message.IsError), message.Content)
	case "bashExecution":
		if !message.ExcludeFromContext {
			im.notice("The user ran: " + message.Command + "\n" + message.Output)
		}
	default:
		return im.item(item{Role: message.Role, Content: message.Content})
	}
	return nil
}
