package compact

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/longhaul/longhaul/internal/transcript"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/compactor/internal/tokens"
)

const introduction = "This checkpoint stands for earlier messages, which were set aside to make room. " +
	"history_search finds anything in them, and history_read opens one by its number. " +
	"Carry on from the messages that follow, and do not redo finished work."

// render writes the checkpoint as the model reads it.
func (d draft) render() *transcriptv1.Message {
	var text strings.Builder
	text.WriteString(introduction)
	section := func(heading string, lines []string) {
		if len(lines) > 0 {
			text.WriteString("\n\n# " + heading + "\n" + strings.Join(lines, "\n"))
		}
	}
	section("The user's messages, word for word", d.wordLines())
	if d.GetSummary() != "" {
		section("Summary of the work", []string{d.GetSummary()})
	}
	section("Latest steps, by message number", d.GetDigest())
	section("Files changed", d.paths(transcriptv1.FileAccess_FILE_ACCESS_CHANGED))
	section("Files read", d.paths(transcriptv1.FileAccess_FILE_ACCESS_READ))
	section("Files named in commands", d.paths(transcriptv1.FileAccess_FILE_ACCESS_MENTIONED))
	var todos, skills []string
	for _, todo := range d.GetTodos() {
		todos = append(todos, todoLine(todo))
	}
	for _, skill := range d.GetSkills() {
		skills = append(skills, fmt.Sprintf("<skill name=%q>\n%s\n</skill>", skill.GetName(), skill.GetText()))
	}
	section("Todo list", todos)
	section("Loaded skills", skills)

	message := transcript.Notice(text.String())
	message.Images = d.images
	message.Tokens = tokens.Message(message)
	return message
}

func (d draft) wordLines() []string {
	var lines []string
	for _, entry := range d.GetUserWords() {
		state := "not yet answered at this point"
		switch {
		case entry.GetPinned():
			state = "pinned, always applies"
		case entry.GetQuestion() != "":
			state = "reply to your question: " + entry.GetQuestion()
		case entry.GetAnswered():
			state = "earlier, answered"
		}
		lines = append(lines, fmt.Sprintf("<message number=\"%d\" state=%q>\n%s\n</message>", entry.GetNumber(), state, entry.GetText()))
	}
	if omitted := d.GetOmittedUserMessages(); omitted > 0 {
		lines = append(lines, fmt.Sprintf("(%d more are in the history.)", omitted))
	}
	return lines
}

func (d draft) paths(access transcriptv1.FileAccess) []string {
	var paths []string
	for _, file := range d.GetFiles() {
		if file.GetAccess() == access {
			paths = append(paths, showPath(file.GetPath()))
		}
	}
	return paths
}

// showPath quotes a path that would not stay on its line.
func showPath(path string) string {
	if strconv.CanBackquote(path) {
		return path
	}
	return strconv.Quote(path)
}

func todoLine(todo *transcriptv1.Todo) string {
	status := strings.ToLower(strings.TrimPrefix(todo.GetStatus().String(), "TODO_STATUS_"))
	return "- [" + status + "] " + strings.Join(strings.Fields(todo.GetText()), " ")
}
