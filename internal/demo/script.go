package demo

import (
	"bytes"
	"embed"
	"encoding/json"
	"fmt"
	"regexp"
	"strings"

	"github.com/pelletier/go-toml/v2"
)

//go:embed script
var scriptFiles embed.FS

// script is script/script.toml, whose comments explain the fields.
type script struct {
	Goal        string
	Constraints string
	Steps       []step `toml:"step"`
}

type step struct {
	Told    []string
	Say     string
	Done    string
	Decided string
	Avoid   string
	Calls   []call `toml:"call"`
}

type call struct {
	arguments
	Tool   string
	Expect []string
	Fails  bool
}

type arguments struct {
	Command string `json:"command,omitempty"`
	Path    string `json:"path,omitempty"`
	Content string `json:"content,omitempty"`
	OldText string `json:"old_text,omitempty" toml:"old_text"`
	NewText string `json:"new_text,omitempty" toml:"new_text"`
	Query   string `json:"query,omitempty"`
	Items   []todo `json:"items,omitempty"`
}

type todo struct {
	Text   string `json:"text"`
	Status string `json:"status"`
}

// loadScript reads the first story.
func loadScript() (*script, error) { return readScript("script/script.toml") }

func readScript(name string) (*script, error) {
	text, err := scriptFiles.ReadFile(name)
	if err != nil {
		return nil, err
	}
	var s script
	if err := toml.NewDecoder(bytes.NewReader(text)).DisallowUnknownFields().Decode(&s); err != nil {
		return nil, err
	}
	for _, step := range s.Steps {
		for i, c := range step.Calls {
			if c.Tool != "write_file" || c.Content != "" {
				continue
			}
			content, err := scriptFiles.ReadFile("script/files/" + c.Path)
			if err != nil {
				return nil, err
			}
			step.Calls[i].Content = string(content)
		}
	}
	return &s, nil
}

// callID holds the step's number, from 1, so that a request shows how far the script has come.
const callID = "demo_%d_%d"

func (s *script) reply(number int) (message, error) {
	step := s.Steps[number-1]
	reply := message{Role: "assistant", Content: content(strings.TrimSpace(step.Say))}
	for i, c := range step.Calls {
		var encoded strings.Builder
		encoder := json.NewEncoder(&encoded)
		encoder.SetEscapeHTML(false)
		if err := encoder.Encode(c.arguments); err != nil {
			return message{}, err
		}
		reply.ToolCalls = append(reply.ToolCalls, toolCall{
			Index: i, ID: fmt.Sprintf(callID, number, i), Type: "function",
			Function: function{Name: c.Tool, Arguments: strings.TrimSpace(encoded.String())},
		})
	}
	return reply, nil
}

// next is the reply that follows messages. The model keeps no state: it knows only what a request shows it.
func (s *script) next(messages []message) (message, error) {
	last := max(s.earlierSummary(messages).steps, s.lastStep(messages))
	if err := s.check(last, messages); err != nil {
		return message{}, err
	}
	// An answer has no call to know it by. One that is not the last is followed by what the model was told of it.
	if last+2 <= len(s.Steps) && len(s.Steps[last].Calls) == 0 && messages[len(messages)-1].Role == "user" {
		last++
	}
	number := min(last+1, len(s.Steps))
	for _, text := range s.Steps[number-1].Told {
		if told := messages[len(messages)-1].Content; !strings.Contains(string(told), text) {
			return message{}, fmt.Errorf("the scripted model cannot go on: at step %d it expected to be told %q, and got: %s", number, text, told)
		}
	}
	return s.reply(number)
}

// lastStep is the number of the newest step whose calls are in view, or 0.
func (s *script) lastStep(messages []message) (last int) {
	for _, m := range messages {
		var number, index int
		if _, err := fmt.Sscanf(m.ToolCallID, callID, &number, &index); err == nil && number <= len(s.Steps) {
			last = max(last, number)
		}
	}
	return last
}

var failurePattern = regexp.MustCompile(`\AError: |\[(exit code \d+|killed after .*)\]\s*\z`)

// check compares the results of a step, as far as they are in view, with what the script expects.
func (s *script) check(number int, messages []message) error {
	if number == 0 {
		return nil
	}
	for i, c := range s.Steps[number-1].Calls {
		for _, m := range messages {
			if m.ToolCallID != fmt.Sprintf(callID, number, i) {
				continue
			}
			if wanted := c.unmet(string(m.Content)); wanted != "" {
				return fmt.Errorf("the scripted model cannot go on, and the app is unfinished: at step %d it expected %s to %s, and got: %s",
					number, c.Tool, wanted, m.Content)
			}
		}
	}
	return nil
}

// unmet names the first expectation that result fails, if any.
func (c call) unmet(result string) string {
	switch failed := failurePattern.MatchString(result); {
	case failed && !c.Fails:
		return "succeed"
	case !failed && c.Fails:
		return "fail"
	}
	for _, text := range c.Expect {
		if !strings.Contains(result, text) {
			return fmt.Sprintf("print %q", text)
		}
	}
	return ""
}
