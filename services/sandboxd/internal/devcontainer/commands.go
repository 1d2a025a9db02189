package devcontainer

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/longhaul/longhaul/internal/shellquote"
)

// commandKeys are in the order that the specification gives.
var commandKeys = []string{"onCreateCommand", "updateContentCommand", "postCreateCommand", "postStartCommand"}

var shellName = regexp.MustCompile(`^[A-Za-z_]\w*$`)

// addCommands takes an object's commands one after another, so that a failure and its output name one of them.
func (s *Setup) addCommands(key string, value gjson.Result, v *variables) error {
	all := []member{{key, value}}
	if value.IsObject() {
		all = members(value)
	}
	for _, m := range all {
		c := command{variables: v}
		text, wellFormed := c.write(m.value)
		switch {
		case !wellFormed:
			return fmt.Errorf("%s must be a string, an array of strings, or an object of those", key)
		case c.needsHost:
			s.Omitted = append(s.Omitted, Omission{key, ByContainer})
		case strings.TrimSpace(text) != "":
			s.Commands = append(s.Commands, text)
			s.Omitted = append(s.Omitted, c.omitted...)
		}
	}
	return nil
}

// command writes one command for a shell, and notes what it lacks.
type command struct {
	*variables
	omitted   []Omission
	needsHost bool
}

func (c *command) write(value gjson.Result) (text string, wellFormed bool) {
	if !value.IsArray() {
		return c.script(value.Str), value.Type == gjson.String || value.Type == gjson.Null
	}
	var words []string
	for _, argument := range value.Array() {
		if argument.Type == gjson.JSON {
			return "", false
		}
		words = append(words, c.argument(argument.String()))
	}
	return strings.Join(words, " "), true
}

// argument makes one word of a text in which only the references have a meaning.
func (c *command) argument(text string) string {
	if expanded, whole := c.expand(text); whole {
		return shellquote.IfNeeded(expanded)
	}
	var word string
	between := reference.Split(text, -1)
	for i, found := range reference.FindAllString(text, -1) {
		word += shellquote.IfNeeded(between[i]) + c.word(found)
	}
	return word + shellquote.IfNeeded(between[len(between)-1])
}

// script replaces the references in a shell's text. A value stays text, whichever quotes it stands in.
func (c *command) script(text string) string {
	var out strings.Builder
	var open string
	between := reference.Split(text, -1)
	for i, found := range reference.FindAllString(text, -1) {
		out.WriteString(between[i])
		open = quoteAfter(open, between[i])
		if word := c.word(found); shellquote.IfNeeded(word) == word {
			out.WriteString(word)
		} else {
			out.WriteString(open + word + open)
		}
	}
	return out.String() + between[len(between)-1]
}

// word is a reference as a shell's word. A variable of the host becomes the sandbox's of that name, which the user can set.
func (c *command) word(found string) string {
	value, name, known := c.lookUp(found)
	if known {
		return shellquote.IfNeeded(value)
	}
	if !shellName.MatchString(name) {
		c.needsHost = true
	}
	c.omitted = append(c.omitted, Omission{name, ByEnv})
	return `"$` + name + `"`
}

// quoteAfter gives the quotation mark that is open after a text, from the one that was open before it.
func quoteAfter(open, text string) string {
	for i := 0; i < len(text); i++ {
		switch mark := text[i : i+1]; {
		case mark == `\` && open != "'":
			i++
		case mark == open:
			open = ""
		case open == "" && (mark == "'" || mark == `"`):
			open = mark
		}
	}
	return open
}
