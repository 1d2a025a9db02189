package demo

import (
	"cmp"
	"fmt"
	"strings"
)

const progressLine = "Step %d of the script is done."

// summary is the part of a summary that the next one carries on.
type summary struct {
	decisions, done, avoid string
	steps                  int
}

// earlierSummary reads the summary in the checkpoint, if the request has one.
func (s *script) earlierSummary(messages []message) summary {
	for _, m := range messages {
		text := string(m.Content)
		found := summary{decisions: section(text, "Decisions"), done: section(text, "Done"), avoid: section(text, "Errors to avoid")}
		_, err := fmt.Sscanf(section(text, "Current state"), progressLine, &found.steps)
		if m.Role == "user" && err == nil && found.steps >= 0 && found.steps <= len(s.Steps) {
			return found
		}
	}
	return summary{}
}

// section is the lines between a heading and the next blank line or heading.
func section(text, heading string) string {
	_, rest, _ := strings.Cut(text, "## "+heading+"\n")
	var body strings.Builder
	for line := range strings.Lines(rest) {
		if line == "\n" || strings.HasPrefix(line, "#") {
			break
		}
		body.WriteString(strings.TrimSuffix(line, "\n") + "\n")
	}
	return body.String()
}

// summarize adds the steps in view to the earlier summary. What neither holds is lost, as with any model.
func (s *script) summarize(messages []message) message {
	sum := s.earlierSummary(messages)
	for _, m := range messages {
		number := s.lastStep([]message{m})
		if number <= sum.steps || s.check(number, messages) != nil {
			continue
		}
		step := s.Steps[number-1]
		sum = summary{sum.decisions + bullet(step.Decided), sum.done + bullet(step.Done), sum.avoid + bullet(step.Avoid), number}
	}
	var next string
	for _, step := range s.Steps[sum.steps:] {
		next = cmp.Or(next, step.Done)
	}
	text := strings.Join([]string{
		"## Goal\n" + s.Goal + "\n",
		"## Constraints\n" + s.Constraints + "\n",
		"## Decisions\n" + sum.decisions,
		"## Done\n" + sum.done,
		"## Current state\n" + fmt.Sprintf(progressLine, sum.steps) + "\n",
		"## Next steps\n" + bullet(next),
		"## Errors to avoid\n" + sum.avoid,
	}, "\n")
	return message{Role: "assistant", Content: content(text)}
}

func bullet(text string) string {
	if text == "" {
		return ""
	}
	return "- " + text + "\n"
}
