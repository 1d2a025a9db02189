package llmtest

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/tidwall/gjson"
	"github.com/tiktoken-go/tokenizer"
)

const (
	tokensPerMessage = 4
	tokensPerImage   = 1000
	// The tokenizer's time grows with the square of an unbroken run, so it is given pieces.
	countedPiece = 2048
)

// checkOrder applies the rules that all providers share.
func checkOrder(r Request) error {
	if len(r.Messages) == 0 {
		return errors.New("there are no messages")
	}
	var open []string
	seen := map[string]bool{"": true}
	for _, message := range r.Messages {
		switch {
		case message.Role == "tool":
			at := slices.Index(open, message.CallID)
			if at < 0 {
				return fmt.Errorf("the result for %q follows no such call", message.CallID)
			}
			open = slices.Delete(open, at, at+1)
		case len(open) > 0:
			return fmt.Errorf("the call %q has no result", open[0])
		case message.Role != "user" && message.Role != "assistant":
			return fmt.Errorf("the role %q is not allowed here", message.Role)
		case message.Role == "assistant" && message.Text == "" && len(message.Calls) == 0:
			return errors.New("a reply has neither text nor calls")
		}
		for _, call := range message.Calls {
			if seen[call.ID] {
				return fmt.Errorf("the call id %q is empty or not unique", call.ID)
			}
			if !gjson.Valid(call.Arguments) || !gjson.Parse(call.Arguments).IsObject() {
				return fmt.Errorf("the arguments of %q are no JSON object", call.ID)
			}
			seen[call.ID], open = true, append(open, call.ID)
		}
	}
	if len(open) > 0 {
		return fmt.Errorf("the call %q has no result", open[0])
	}
	return nil
}

type digest = [sha256.Size]byte

// prefixes identifies the request up to each message, starting with none.
func prefixes(r Request, settings string) []digest {
	chain := []digest{sha256.Sum256(fmt.Append(nil, r.API, r.Model, settings, r.toolsText, r.System))}
	for _, m := range r.Messages {
		chain = append(chain, sha256.Sum256(fmt.Appendf(nil, "%x %s %s %v %s %d %s",
			chain[len(chain)-1], m.Role, m.Text, m.Calls, m.CallID, m.Images, m.Reasoning)))
	}
	return chain
}

// BindingModel is a model whose signatures bind its thinking to all that came before it.
const BindingModel = "claude-sonnet-5-5"

func sign(model string, prefix digest, thinking string) string {
	if !strings.HasSuffix(model, BindingModel) {
		prefix = digest{}
	}
	return fmt.Sprintf("%x", sha256.Sum256(append(prefix[:], thinking...)))
}

func sealed(model, id string) string { return "sealed-" + model + "-" + id }

// thoughtMark ends the ID of a call that followed thinking, so that a server can tell when that is gone.
func thoughtMark(model string) string { return "_t" + sign("", digest{}, model)[:6] }

// checkSignatures holds thinking to the conversation that it was written in, and to the round of calls that is still open.
func checkSignatures(r Request) error {
	chain, last := prefixes(r, ""), Message{}
	for i, message := range r.Messages {
		if message.signature != "" && message.signature != sign(r.Model, chain[i], message.Reasoning) {
			return errors.New("Invalid `signature` in `thinking` block: it is bound to a different conversation") //nolint:staticcheck // The provider's spelling.
		}
		if message.Role == "assistant" {
			last = message
		}
	}
	if last.signature == "" && len(last.Calls) > 0 && strings.HasSuffix(last.Calls[0].ID, thoughtMark(r.Model)) {
		return errors.New("expected `thinking` before the `tool_use` of a tool round")
	}
	return nil
}

// meter counts tokens.
type meter struct{ counts map[string]int }

func (m meter) count(text string) int {
	total, ok := m.counts[text]
	if ok || text == "" {
		return total
	}
	for piece := range slices.Chunk([]rune(text), countedPiece) {
		n, err := o200k().Count(string(piece))
		if err != nil {
			panic(err)
		}
		total += n
	}
	m.counts[strings.Clone(text)] = total
	return total
}

var o200k = sync.OnceValue(func() tokenizer.Codec {
	codec, err := tokenizer.Get(tokenizer.O200kBase)
	if err != nil {
		panic(err)
	}
	return codec
})

// sizes gives the request's size up to each message, starting with none.
func (m meter) sizes(r Request) []int {
	sizes := []int{m.count(r.toolsText) + m.count(r.System)}
	for i, message := range r.Messages {
		size := sizes[i] + tokensPerMessage + m.count(message.Text) + m.count(message.Reasoning) + tokensPerImage*message.Images
		for _, call := range message.Calls {
			size += m.count(call.Name + call.Arguments)
		}
		sizes = append(sizes, size)
	}
	return sizes
}
