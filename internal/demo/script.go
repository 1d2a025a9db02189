package demo

import (
	"bytes"
	"embed"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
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
	if again, err := s.repeatLost(last, messages); err != nil || len(again.ToolCalls) > 0 {
		return again, err
	}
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

var (
	// Notes of the agent's, in brackets, may follow the exit code.
	failurePattern = regexp.MustCompile(`\AError: |\[(exit code \d+|killed after .*)\]\s*(\[.*\]\s*)*\z`)
	// lostPattern matches the result of a call that lost its sandbox or its orchestrator.
	lostPattern = regexp.MustCompile(`(?m)^\[(not run: |.* may or may not have taken effect)`)
)

// repeated is added to a call's ID each time that the call is made again.
const repeated = "_again"

// latestResult is the newest result in view of one call of a step.
func latestResult(number, index int, messages []message) (result message, found bool) {
	for _, m := range slices.Backward(messages) {
		if first, _, _ := strings.Cut(m.ToolCallID, repeated); first == fmt.Sprintf(callID, number, index) {
			return m, true
		}
	}
	return message{}, false
}

// repeatLost is a reply with those calls of a step whose results were lost, if any.
func (s *script) repeatLost(number int, messages []message) (message, error) {
	if number == 0 {
		return message{}, nil
	}
	first, err := s.reply(number)
	again := message{Role: "assistant", Content: "That was cut off, so I'll do it again."}
	for i, c := range first.ToolCalls {
		if result, _ := latestResult(number, i, messages); lostPattern.MatchString(string(result.Content)) {
			c.Index, c.ID = len(again.ToolCalls), result.ToolCallID+repeated
			again.ToolCalls = append(again.ToolCalls, c)
		}
	}
	return again, err
}

// check compares the results of a step, as far as they are in view, with what the script expects.
func (s *script) check(number int, messages []message) error {
	if number == 0 {
		return nil
	}
	for i, c := range s.Steps[number-1].Calls {
		result, found := latestResult(number, i, messages)
		if !found {
			continue
		}
		if wanted := c.unmet(result); wanted != "" {
			return fmt.Errorf("the scripted model cannot go on, and the app is unfinished: at step %d it expected %s to %s, and got: %s",
				number, c.Tool, wanted, result.Content)
		}
	}
	return nil
}

// unmet names the first expectation that result fails, if any.
func (c call) unmet(m message) string {
	result := string(m.Content)
	switch failed := failurePattern.MatchString(result); {
	case lostPattern.MatchString(result):
		return "finish"
	case c.Tool == "edit_file" && strings.HasSuffix(m.ToolCallID, repeated):
		// It fails if the first try took effect. The app's tests judge the file.
		return ""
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
