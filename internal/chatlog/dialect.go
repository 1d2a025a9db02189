package chatlog

import (
	"slices"
	"strings"
)

// dialect is what an agent puts of its own into messages with the user's role.
type dialect struct {
	// setup describes the agent or its machine, and is left out. The work may rest on context, which becomes a notice.
	setup, context []element
	// summaryStarts and noticeStarts begin a text that is the agent's to its end.
	summaryStarts, noticeStarts []string
	// claudeMarkup is set where there may be Claude Code's slash commands, steers and appended reminders.
	claudeMarkup bool
}

type element struct{ opening, closing string }

var (
	claudeDialect = dialect{
		setup: tags("system-reminder", "local-command-caveat", "ide_opened_file"),
		context: tags("local-command-stdout", "local-command-stderr", "bash-input", "bash-stdout", "bash-stderr",
			"task-notification", "teammate-message", "ide_selection", "user-prompt-submit-hook"),
		summaryStarts: []string{"This session is being continued from a previous conversation"},
		noticeStarts:  []string{"[Request interrupted by user", "Base directory for this skill:", "Stop hook feedback:", "<command-name>"},
		claudeMarkup:  true,
	}
	codexDialect = dialect{
		setup:         append(tags("environment_context", "user_instructions", "turn_aborted", "recommended_plugins"), element{"# AGENTS.md instructions", "</INSTRUCTIONS>"}),
		context:       append(tags("user_shell_command", "user_action", "subagent_notification", "hook_prompt", "skill"), element{"<image name=", "</image>"}),
		summaryStarts: []string{"Another language model started to solve this problem"},
	}
	piDialect = dialect{context: []element{{`<file name="`, "</file>\n"}, {`<skill name="`, "</skill>\n"}}}

	// anyDialect is for a file that does not name its agent.
	anyDialect = dialect{
		setup:   slices.Concat(claudeDialect.setup, codexDialect.setup),
		context: slices.Concat(claudeDialect.context, codexDialect.context, piDialect.context),
		// pi's summaries are the user's messages only in its requests.
		summaryStarts: slices.Concat(claudeDialect.summaryStarts, codexDialect.summaryStarts,
			[]string{"The conversation history before this point was compacted", "The following is a summary of a branch"}),
		noticeStarts: claudeDialect.noticeStarts,
		claudeMarkup: true,
	}
)

// tags gives each name's element, with and without attributes.
func tags(names ...string) (all []element) {
	for _, name := range names {
		all = append(all, element{"<" + name + ">", "</" + name + ">"}, element{"<" + name + " ", "</" + name + ">"})
	}
	return all
}

// leading gives the element with which a text begins, if it is closed.
func leading(text string, elements []element) (element, bool) {
	for _, e := range elements {
		if strings.HasPrefix(text, e.opening) && strings.Contains(text, e.closing) {
			return e, true
		}
	}
	return element{}, false
}

// cutElements parts the elements with which a text begins from the rest. Agents do not escape
// what they enclose, so any closing tag but the last may be a file's or a command's text.
func (d dialect) cutElements(text string) (added, rest string) {
	elements, ended, end := slices.Concat(d.setup, d.context), text+"\n", 0
	if _, ok := leading(ended, elements); !ok {
		return "", text
	}
	for _, e := range elements {
		if at := strings.LastIndex(ended, e.closing); at >= 0 {
			end = max(end, min(at+len(e.closing), len(text)))
		}
	}
	return text[:end], strings.TrimLeft(text[end:], "\r\n")
}

// onlySetup is false if anything lies between or after the elements, since the user may have written it.
func (d dialect) onlySetup(text string) bool {
	for text != "" {
		e, ok := leading(text, d.setup)
		if !ok {
			return false
		}
		_, text, _ = strings.Cut(text, e.closing)
		text = strings.TrimSpace(text)
	}
	return true
}
