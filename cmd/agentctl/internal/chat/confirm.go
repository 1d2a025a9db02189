package chat

import "strings"

// confirmation is a question of the chat's own, which waits for a yes.
type confirmation struct {
	// hint is shown in the empty input, and ifNot, unless it is empty, after any other answer.
	hint, ifNot string
	yes         func()
}

func (c *conversation) confirm(question string, waiting confirmation) {
	c.confirming = &waiting
	c.add(textBlock, c.paragraph("? ", strong, question)...)
}

// answerConfirmation takes anything but a yes for a no. It reports whether the text was just an answer.
func (c *conversation) answerConfirmation(text string) bool {
	waiting, answer := c.confirming, strings.ToLower(strings.TrimSpace(text))
	if c.confirming = nil; answer == "y" || answer == "yes" {
		waiting.yes()
		return true
	}
	if waiting.ifNot != "" {
		c.note(waiting.ifNot)
	}
	return answer == "n" || answer == "no"
}
