package llm

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"slices"
	"strings"

	"github.com/tidwall/sjson"

	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

const noOutput = "(no output)"

// form names one way to encode a message.
type form struct {
	message *transcriptv1.Message
	spelling
	// cache is the life of the prefix that ends with the message.
	cache cacheLife
}

// encoder builds the body of one request, and remembers what went into it. It keeps the first error that it meets.
type encoder struct {
	Request
	learned
	model *transcriptv1.Model
	memos *memos
	err   error

	// outputCap is 0 for none.
	outputCap  int32
	offered    toolSet
	sentImages []sentImage
	warnings   []string
}

func newEncoder(request Request, model *transcriptv1.Model, known learned, kept *memos) *encoder {
	e := &encoder{Request: request, learned: known, model: model, memos: kept, outputCap: known.caps.capFor(model, request)}
	e.offered = e.chooseTools()
	e.warn(known.caps.warning())
	return e
}

// warn notes what the user must be told if the request is accepted.
func (e *encoder) warn(warning string) {
	if warning != "" {
		e.warnings = append(e.warnings, warning)
	}
}

// items gives a message's entries in the request's list.
func (e *encoder) items(key form, build func(form) []json.Marshaler) [][]byte {
	key.spelling = e.spelling
	items := e.memos.encodings.get(key, func(key form) (items [][]byte) {
		for _, item := range build(key) {
			items = append(items, e.marshal(item))
		}
		return items
	})
	if e.err != nil {
		delete(e.memos.encodings.entries, key)
	}
	return items
}

func (e *encoder) marshal(value json.Marshaler) []byte {
	data, err := value.MarshalJSON()
	e.err = cmp.Or(e.err, err)
	return data
}

// withList adds encoded items to an encoded object that lacks the key. The SDKs
// can take raw items too, but they scan each again, which costs more than all the rest.
func (e *encoder) withList(object []byte, key string, items [][]byte) []byte {
	emptied, err := sjson.SetRawBytes(object, key, []byte("[]"))
	if err != nil {
		e.err = cmp.Or(e.err, err)
		return nil
	}
	// A new key goes last, so the object now ends with its empty list.
	end := bytes.LastIndexByte(emptied, ']')
	parts := make([][]byte, 0, 2*len(items)+2)
	parts = append(parts, emptied[:end])
	comma := []byte(",")
	for i, item := range items {
		if i > 0 {
			parts = append(parts, comma)
		}
		parts = append(parts, item)
	}
	return bytes.Join(append(parts, emptied[end:]), nil)
}

// streamed finishes the body of a request.
func (e *encoder) streamed(params json.Marshaler, key string, items [][]byte) ([]byte, error) {
	envelope, err := sjson.SetBytes(e.marshal(params), "stream", true)
	if err = cmp.Or(e.err, err); err != nil {
		return nil, err
	}
	return e.withList(envelope, key, items), e.err
}

// isOwn reports whether this model wrote a reply. Only then can it read the reply's opaque parts.
func (e *encoder) isOwn(message *transcriptv1.Message) bool {
	return message.GetModel() == e.model.GetName() && message.GetApi() == apiOf(e.model)
}

func apiOf(model *transcriptv1.Model) transcriptv1.Api {
	return cmp.Or(model.GetApi(), transcriptv1.Api_API_CHAT)
}

// effort is the reasoning effort to ask for; "" for the model's default.
func (e *encoder) effort() string {
	if !e.LowestEffort || e.noLowestEffort || e.noReasoning || e.model.GetReasoningEffort() == "none" {
		return e.model.GetReasoningEffort()
	}
	if entry, ok := catalogued(e.model); ok {
		return entry.lowestEffort
	}
	return "low"
}

// textOf fills in an empty result, which some providers refuse.
func textOf(message *transcriptv1.Message) string {
	if strings.TrimSpace(message.GetText()) == "" && message.GetRole() == transcriptv1.Role_ROLE_TOOL {
		return noOutput
	}
	return message.GetText()
}

func dataURL(image *transcriptv1.Image) string {
	return "data:" + image.GetMediaType() + ";base64," + base64.StdEncoding.EncodeToString(image.GetData())
}

// argumentsOf guards against imported calls, which no client of ours has checked.
func argumentsOf(call *transcriptv1.ToolCall) string {
	if isObject(call.GetArguments()) {
		return call.GetArguments()
	}
	return "{}"
}

func isObject(text string) bool {
	return strings.HasPrefix(strings.TrimSpace(text), "{") && json.Valid([]byte(text))
}

// fitID replaces an ID that is too long for a provider by one that depends on it alone.
func fitID(id string, limit int) string {
	if len(id) <= limit {
		return id
	}
	return hashID(id, limit)
}

func hashID(id string, length int) string {
	sum := sha256.Sum256([]byte(id))
	return hex.EncodeToString(sum[:])[:length]
}

func isAlphanumeric(r rune) bool {
	return 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9'
}

// thought is what a Reasoning's provider data holds.
type thought struct {
	// Field is the name under which the text came.
	Field string `json:"field,omitempty"`
	// Details are OpenRouter's reasoning_details.
	Details []json.RawMessage `json:"details,omitempty"`
	// ID and Encrypted are a Responses item's. Anthropic's redacted thinking is Encrypted too.
	ID        string `json:"id,omitempty"`
	Encrypted string `json:"encrypted,omitempty"`
	Signature string `json:"signature,omitempty"`
	// AfterText and AfterCalls place the block in its reply.
	AfterText  bool `json:"after_text,omitempty"`
	AfterCalls int  `json:"after_calls,omitempty"`
}

// part is one of a reply's reasoning block, text and call.
type part struct {
	thought *thought
	text    string
	call    *transcriptv1.ToolCall
}

// partsOf lists a reply's parts in the order that they were written in.
func partsOf(message *transcriptv1.Message, withReasoning bool) []part {
	var rest, parts []part
	if strings.TrimSpace(message.GetText()) != "" {
		rest = append(rest, part{text: message.GetText()})
	}
	texts := len(rest)
	for _, call := range message.GetToolCalls() {
		rest = append(rest, part{call: call})
	}
	placed := 0
	for _, block := range message.GetReasoning() {
		var data thought
		if !withReasoning || json.Unmarshal([]byte(block.GetProviderData()), &data) != nil {
			continue
		}
		at := data.AfterCalls
		if data.AfterText || at > 0 {
			at += texts
		}
		at = min(max(at, placed), len(rest))
		parts = append(append(parts, rest[placed:at]...), part{thought: &data, text: block.GetText()})
		placed = at
	}
	if len(rest) == 0 {
		// Providers refuse reasoning that leads to nothing.
		return nil
	}
	return slices.Concat(parts, rest[placed:])
}
