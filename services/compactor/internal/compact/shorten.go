package compact

import (
	"encoding/json"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/longhaul/longhaul/internal/transcript"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/compactor/internal/tokens"
)

const (
	// An argument this short, such as a path, costs little more than its stub and says much more.
	shortArgument = 120
	// minText is what a text that is cut down to its marker takes.
	minText = 40
)

// shortenStep fits the newest step into limit, if it can be done. The long arguments of its
// calls go first, as they have done their work; then the longest texts are cut alike.
// What the user wrote gets at least half of the room.
func shortenStep(step []*transcriptv1.Message, limit int32) ([]*transcriptv1.Message, bool) {
	if transcript.Tokens(step) <= limit {
		return step, true
	}
	step = slices.Clone(step)
	var prompts, others []int32
	room := limit
	for i, message := range step {
		if message.GetRole() == transcriptv1.Role_ROLE_ASSISTANT {
			step[i] = Stub(message)
		}
		size := tokens.Count(step[i].GetText())
		room -= step[i].GetTokens() - size
		if transcript.IsPrompt(message) {
			prompts = append(prompts, size)
		} else {
			others = append(others, size)
		}
	}
	promptShare := largestCap(prompts, max(room/2, room-sumCapped(others, room)))
	otherShare := largestCap(others, room-sumCapped(prompts, promptShare))
	for i, message := range step {
		share := otherShare
		if transcript.IsPrompt(message) {
			share = promptShare
		}
		if tokens.Count(message.GetText()) <= share {
			continue
		}
		if share < minText {
			return nil, false
		}
		step[i] = Changed(message, func(changed *transcriptv1.Message) {
			changed.Text = transcript.Fit(message.GetText(), message.GetNumber(), share, tokens.Count)
		})
	}
	return step, transcript.Tokens(step) <= limit
}

func sumCapped(sizes []int32, limit int32) (total int32) {
	for _, size := range sizes {
		total += min(size, limit)
	}
	return total
}

// largestCap is the largest cap on each of sizes under which they add up to at most room.
func largestCap(sizes []int32, room int32) int32 {
	left := room
	for i, size := range slices.Sorted(slices.Values(sizes)) {
		if share := left / int32(len(sizes)-i); size > share {
			return share
		}
		left -= size
	}
	return room
}

// Stub is a reply without its reasoning and long arguments, or a result without its
// text. It is the message itself where that would save nothing.
func Stub(message *transcriptv1.Message) *transcriptv1.Message {
	pointer := fmt.Sprintf("[cleared; history_read message %d has it]", message.GetNumber())
	stub := Changed(message, func(stub *transcriptv1.Message) {
		if isResult(stub) {
			stub.Text, stub.Images, stub.Diff = pointer, nil, ""
		}
		stub.Reasoning = nil
		for _, call := range stub.GetToolCalls() {
			call.Arguments = clearArguments(call.GetArguments(), pointer)
		}
	})
	if stub.GetTokens() >= message.GetTokens() {
		return message
	}
	return stub
}

// clearArguments keeps the arguments' names, so that the model sees no call that its tool would refuse.
func clearArguments(arguments, pointer string) string {
	var fields map[string]json.RawMessage
	if len(arguments) <= shortArgument || json.Unmarshal([]byte(arguments), &fields) != nil {
		return arguments
	}
	for name, value := range fields {
		if len(value) > shortArgument {
			fields[name] = json.RawMessage(`"` + pointer + `"`)
		}
	}
	cleared, err := json.Marshal(fields)
	if err != nil {
		return arguments
	}
	return string(cleared)
}

// WithoutEmptyImages has a note in place of each image that the request had no room for.
// It is the message itself if there is none.
func WithoutEmptyImages(message *transcriptv1.Message) *transcriptv1.Message {
	if !slices.ContainsFunc(message.GetImages(), isEmptyImage) {
		return message
	}
	return Changed(message, func(changed *transcriptv1.Message) {
		changed.Images = slices.DeleteFunc(changed.GetImages(), isEmptyImage)
		changed.Text += fmt.Sprintf("\n[images left out: %d]", len(message.GetImages())-len(changed.GetImages()))
	})
}

func isEmptyImage(image *transcriptv1.Image) bool { return len(image.GetData()) == 0 }

// Changed is a copy of a message, changed and measured anew.
func Changed(message *transcriptv1.Message, change func(*transcriptv1.Message)) *transcriptv1.Message {
	changed := proto.CloneOf(message)
	change(changed)
	changed.Tokens = tokens.Message(changed)
	return changed
}
