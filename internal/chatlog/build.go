package chatlog

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/longhaul/longhaul/internal/transcript"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

const (
	// unmarked is the status of a result in a format that has none.
	unmarked    = transcriptv1.ToolStatus_TOOL_STATUS_UNSPECIFIED
	succeeded   = transcriptv1.ToolStatus_TOOL_STATUS_OK
	failed      = transcriptv1.ToolStatus_TOOL_STATUS_ERROR
	interrupted = transcriptv1.ToolStatus_TOOL_STATUS_INTERRUPTED
)

// ImageTypes are those that every provider takes.
var ImageTypes = []string{"image/png", "image/jpeg", "image/gif", "image/webp"}

// MaxImageBytes is the 5 MiB of base64 that the strictest provider takes.
const MaxImageBytes = 3840 << 10

// builder pairs calls with their results and counts what it mends, for every format.
type builder struct {
	steps []*step
	// open holds the calls that wait for a result, by their ID in the file.
	open map[string]*exchange
	used map[string]bool
	// mended counts each kind of change.
	mended map[string]int
	// line is where in the file the reader is, and folder is where the agent worked at that point.
	line   int
	folder string
}

// step is a message and, for a reply, its calls.
type step struct {
	message *transcriptv1.Message
	line    int
	calls   []*exchange
	// answered has the calls in the order of their results.
	answered []*exchange
}

// exchange is a call and its result.
type exchange struct {
	step   *step
	folder string
	call   *transcriptv1.ToolCall
	result *transcriptv1.Message
	// patches are those that a script of Codex's applied during the call.
	patches []string
	// answers is what the user replied, if the call asked questions.
	answers string
}

func newBuilder() *builder {
	return &builder{open: map[string]*exchange{}, used: map[string]bool{}, mended: map[string]int{}}
}

func (b *builder) last() *step {
	if len(b.steps) == 0 {
		return &step{}
	}
	return b.steps[len(b.steps)-1]
}

// message joins parts into a user's message, which the caller may make into another kind.
func (b *builder) message(parts content, withImages bool) *transcriptv1.Message {
	message := &transcriptv1.Message{Role: transcriptv1.Role_ROLE_USER}
	const leftOut = "[an attachment that was not imported]"
	var texts []string
	for _, part := range parts {
		if part.Type == "text" || part.Type == "refusal" {
			texts = append(texts, part.Text+part.Refusal)
		} else if image := imageOf(part); image != nil && withImages {
			message.Images = append(message.Images, image)
		} else {
			if len(texts) == 0 || texts[len(texts)-1] != leftOut {
				texts = append(texts, leftOut)
			}
			b.mended["parts that are neither text nor a user's inline image, left out"]++
		}
	}
	message.Text = transcript.Clean(strings.Join(texts, "\n"))
	return message
}

func imageOf(part part) *transcriptv1.Image {
	_, encoded, _ := strings.Cut(part.ImageURL.URL, ";base64,")
	data, err := base64.StdEncoding.DecodeString(encoded)
	kind := http.DetectContentType(data)
	if err != nil || !slices.Contains(ImageTypes, kind) || len(data) > MaxImageBytes {
		return nil
	}
	return &transcriptv1.Image{MediaType: kind, Data: data}
}

func isEmpty(message *transcriptv1.Message) bool {
	return strings.TrimSpace(message.GetText()) == "" && len(message.GetImages()) == 0
}

func (b *builder) add(message *transcriptv1.Message) {
	if isEmpty(message) {
		b.mended["empty messages, left out"]++
		return
	}
	b.steps = append(b.steps, &step{message: message, line: b.line})
}

func (b *builder) addReply(message *transcriptv1.Message, calls []call) error {
	if len(calls) == 0 {
		b.add(message)
		return nil
	}
	b.steps = append(b.steps, &step{message: message, line: b.line})
	return b.addCalls(calls)
}

// addCalls adds to the last step, which is a reply.
func (b *builder) addCalls(calls []call) error {
	reply := b.last()
	for i, in := range calls {
		if same := b.open[in.ID]; in.ID == "" || in.Function.Name == "" || same != nil && same.step == reply {
			return fmt.Errorf(`call %d needs an "id" of its own and a "function" with a "name"`, i+1)
		}
		id := transcript.Clean(in.ID)
		if b.used[id] {
			b.mended["calls whose ID was used before, given a new one"]++
		}
		b.open[in.ID] = b.newExchange(reply, id, transcript.Clean(in.Function.Name), b.asObject(in.Function.Arguments))
	}
	return nil
}

func (b *builder) newExchange(reply *step, id, name, arguments string) *exchange {
	for b.used[id] {
		id = fmt.Sprintf("%s_%d", id, reply.line)
	}
	b.used[id] = true
	made := &exchange{step: reply, folder: b.folder, call: &transcriptv1.ToolCall{Id: id, Name: name, Arguments: arguments}}
	reply.calls = append(reply.calls, made)
	return made
}

// asObject makes arguments safe to send back: providers refuse all but a JSON object.
func (b *builder) asObject(arguments string) string {
	switch trimmed := strings.TrimSpace(arguments); {
	case trimmed == "":
		return "{}"
	case trimmed[0] == '{' && json.Valid([]byte(trimmed)):
		return arguments
	}
	b.mended[`arguments that are no JSON object, kept as {"input": ...}`]++
	quoted, _ := encode(arguments) // A string always encodes.
	return `{"input":` + string(quoted) + `}`
}

// result puts a result after its call's reply, wherever the file has it.
func (b *builder) result(id string, status transcriptv1.ToolStatus, body *transcriptv1.Message) {
	waiting := b.open[id]
	if waiting == nil {
		b.mended["results without a call, left out"]++
		return
	}
	delete(b.open, id)
	waiting.answer(status, body.GetText())
	waiting.result.Images = body.GetImages()
}

func (e *exchange) answer(status transcriptv1.ToolStatus, text string) {
	e.result = transcript.Result(e.call, status, text)
	e.step.answered = append(e.step.answered, e)
}

// finish gives the messages, in which every call has its result, and what was mended.
func (b *builder) finish() (messages []*transcriptv1.Message, notices []string) {
	for _, step := range b.steps {
		messages = append(messages, step.message)
		for _, made := range step.answered {
			made.result.ToolName = made.call.GetName()
			messages = append(messages, made.result)
		}
		for _, made := range step.calls {
			step.message.ToolCalls = append(step.message.ToolCalls, made.call)
			if made.result != nil {
				continue
			}
			messages = append(messages, transcript.Interrupted(made.call))
			if step == b.last() {
				b.mended["final calls without a result, marked as interrupted"]++
			} else {
				b.mended["earlier calls without a result, marked as interrupted"]++
			}
		}
	}
	for _, change := range slices.Sorted(maps.Keys(b.mended)) {
		notices = append(notices, fmt.Sprintf("%s: %d", change, b.mended[change]))
	}
	return messages, notices
}
