package chatlog

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
)

// claudeRecord is a line of Claude Code's session file that belongs to the conversation.
type claudeRecord struct {
	Type             string `json:"type"`
	Cwd              string `json:"cwd"`
	IsMeta           bool   `json:"isMeta"`
	IsCompactSummary bool   `json:"isCompactSummary"`
	RowSource        string `json:"rowSource"`
	PromptSource     string `json:"promptSource"`
	Origin           origin `json:"origin"`
	// These two say who refused a call.
	ToolDenialKind     string `json:"toolDenialKind"`
	PermissionDecision struct {
		Source string `json:"source"`
	} `json:"permissionDecision"`
	Message struct {
		ID      string `json:"id"`
		Model   string `json:"model"`
		Content blocks `json:"content"`
	} `json:"message"`
	ToolUseResult json.RawMessage `json:"toolUseResult"`
	// Attachment is read only if it is a queued command: what was typed while the agent worked.
	Attachment struct {
		Prompt      blocks `json:"prompt"`
		CommandMode string `json:"commandMode"`
		IsMeta      bool   `json:"isMeta"`
		RowSource   string `json:"rowSource"`
		Origin      origin `json:"origin"`
	} `json:"attachment"`

	line int
}

type origin struct {
	Kind string `json:"kind"`
}

func (o origin) isUser() bool { return o.Kind == "" || o.Kind == "human" }

func (im *importer) readClaude(data []byte) error {
	var nodes []node
	var records []claudeRecord
	seen, leaf, sidechain := map[string]int{}, -1, false
	err := im.eachLine(data, func(text []byte) error {
		// Only known kinds are decoded: a later version may give the same fields other types.
		head := gjson.GetManyBytes(text, "type", "uuid", "parentUuid", "logicalParentUuid", "isSidechain", "attachment.type")
		kind, id := head[0].Str, head[1].Str
		if at, ok := seen[gjson.GetBytes(text, "leafUuid").Str]; ok && kind == "last-prompt" && gjson.GetBytes(text, "explicit").Bool() {
			leaf = at // A rewind that no prompt has followed yet.
		}
		sidechain = sidechain || head[4].Bool()
		if _, again := seen[id]; again || id == "" || head[4].Bool() {
			return nil
		}
		record := claudeRecord{line: im.line}
		if kind == "user" || kind == "assistant" || head[5].Str == "queued_command" {
			if err := unmarshal(text, &record); err != nil {
				return err
			}
			leaf = len(nodes)
		} else {
			im.passOver(text)
		}
		seen[id] = len(nodes)
		// A compaction starts a new tree, and names the message before it as its logical parent.
		nodes, records = append(nodes, node{id, cmp.Or(head[2].Str, head[3].Str)}), append(records, record)
		return nil
	})
	if err != nil {
		return err
	}
	if leaf < 0 && sidechain {
		return errors.New("it is a sub-agent's file; import the session that started it")
	}
	live, liveReplies := liveBranch(nodes, leaf), map[string]bool{}
	for i, record := range records {
		im.line = record.line
		// Parallel calls and their results are siblings, so only one of them leads to the leaf.
		isLive := live[i] || liveReplies[record.Message.ID] ||
			slices.ContainsFunc(record.Message.Content, func(b block) bool { return im.open[b.ToolUseID] != nil })
		if !isLive {
			if record.Type != "" {
				im.mended[deadLeftOut]++
			}
			continue
		}
		if record.Message.ID != "" {
			liveReplies[record.Message.ID] = true
		}
		if err := im.claudeRecord(record); err != nil {
			return fmt.Errorf("line %d: %w", im.line, err)
		}
	}
	return nil
}

func (im *importer) claudeRecord(record claudeRecord) error {
	im.workIn(record.Cwd)
	content := record.Message.Content
	switch queued := record.Attachment; {
	case record.Type == "attachment":
		added := cmp.Or(queued.CommandMode, "prompt") != "prompt" || queued.IsMeta || queued.RowSource == "harness" || !queued.Origin.isUser()
		im.user(queued.Prompt, authorOf(added, queued.RowSource == "local"))
	case record.Type == "assistant" && record.Message.Model != "<synthetic>":
		return im.reply(content, nil)
	case record.IsCompactSummary:
		im.summary(im.message(content.parts(), false).GetText())
	case record.Type == "user":
		if answers := gjson.GetBytes(record.ToolUseResult, "answers"); answers.IsObject() && len(content) > 0 {
			if asked := im.open[content[0].ToolUseID]; asked != nil && asked.call.GetName() == "AskUserQuestion" {
				asked.answers = texts(answers.Get("@values"))
			}
		}
		// A command and its output have no source of a prompt, and neither has any row of older versions.
		added := record.IsMeta || record.RowSource == "harness" || record.PromptSource == "system" || !record.Origin.isUser()
		im.user(content, authorOf(added, slices.Contains([]string{"typed", "queued", "sdk"}, record.PromptSource)))
		if words := record.refusal(); words != "" {
			im.prompt(words)
		}
	}
	// The file marks a command's text itself, so a prompt that follows the command is never taken for it.
	im.afterCommand = false
	return nil
}

// refusal gives what a user who refused a call said to do instead. A tool's error can have the same text, but not the marks.
func (r claudeRecord) refusal() string {
	if len(r.Message.Content) == 0 || r.ToolDenialKind != "user-rejected" && r.PermissionDecision.Source != "user_reject" {
		return ""
	}
	output := r.Message.Content[0].output()
	if len(output) == 0 || !strings.HasPrefix(output[0].Text, "The user doesn't want to") {
		return ""
	}
	_, words, _ := strings.Cut(output[0].Text, "the user said:\n")
	words, _, _ = strings.Cut(words, "\n"+reminderStart)
	return words
}

// texts joins a list of strings, one a line.
func texts(list gjson.Result) string {
	var all []string
	for _, text := range list.Array() {
		all = append(all, text.String())
	}
	return strings.Join(all, "\n")
}
