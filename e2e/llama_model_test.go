package e2e

import (
	"bytes"
	bin "encoding/binary"
	"fmt"
	"maps"
	"slices"
)

// The parrot is a language model small enough to write out here. Its one layer is all zeros,
// so each token alone decides the next. After parrotCue it says parrotCall, after parrotSummaryCue
// parrotSummary, and after anything else parrotProse. Its chat template gives a cue when the last message asks for it.
const (
	parrotWidth      = 32
	parrotCue        = "<|act|>"
	parrotSummaryCue = "<|sum|>"
	parrotEnd        = "<|im_end|>"
	parrotTrigger    = "GO-ON"
)

var (
	parrotCall    = []string{"<tool_call>", `{"name":"bash",`, `"arguments":`, `{"command":`, `"sh▁`, `next.sh"}`, "}", "</tool_call>", parrotEnd}
	parrotSummary = []string{"##▁Done\nSome▁pages.", parrotEnd}
	parrotProse   = []string{"Every▁", "page▁", "was▁", "read.", parrotEnd}
)

const parrotTemplate = `
{%- if tools %}{{ '<|im_start|>tools\n' }}{{ tools | tojson }}{{ '<|im_end|>\n' }}{% endif %}
{%- for message in messages %}
	{{- '<|im_start|>' + message.role + '\n' + (message.content or '') }}
	{%- for call in message.tool_calls or [] %}
		{{- '<tool_call>{"name":"' + call.function.name + '","arguments":' }}{{ call.function.arguments | tojson }}{{ '}</tool_call>' }}
	{%- endfor %}
	{{- '<|im_end|>\n' }}
{%- endfor %}
{%- if add_generation_prompt %}
	{{- '<|im_start|>assistant\n' }}
	{%- if 'Pause the task' in (messages[-1].content or '') %}` + parrotSummaryCue + `
	{%- elif '` + parrotTrigger + `' in (messages[-1].content or '') %}` + parrotCue + `{% endif %}
{%- endif %}`

// parrotVocabulary lists the tokens, and the kind that GGUF gives each.
func parrotVocabulary() (tokens []string, kinds []int32) {
	const normal, unknown, control, userDefined, rawByte = 1, 2, 3, 4, 6
	add := func(kind int32, texts ...string) {
		for _, text := range texts {
			if !slices.Contains(tokens, text) {
				tokens, kinds = append(tokens, text), append(kinds, kind)
			}
		}
	}
	add(unknown, "<unk>")
	add(control, "<|im_start|>", parrotEnd, parrotCue, parrotSummaryCue)
	add(userDefined, "<tool_call>", "</tool_call>")
	for b := range 256 {
		add(rawByte, fmt.Sprintf("<0x%02X>", b))
	}
	add(normal, slices.Concat(parrotCall, parrotSummary, parrotProse)...)
	// Pairs of letters make prompts about twice as long as o200k does, which the agent has to learn.
	const letters = "▁abcdefghijklmnopqrstuvwxyz"
	for _, first := range letters {
		add(normal, string(first))
		for _, second := range letters {
			add(normal, string(first)+string(second))
		}
	}
	return tokens, kinds
}

// parrotWeights gives each token that has a successor a dimension of its own; all others share the first.
func parrotWeights(tokens []string) map[string][]float32 {
	embedding, output := make([]float32, len(tokens)*parrotWidth), make([]float32, len(tokens)*parrotWidth)
	row := func(token string) int { return slices.Index(tokens, token) * parrotWidth }
	for i := range tokens {
		embedding[i*parrotWidth] = 1
	}
	const certain = 20
	output[row(parrotProse[0])] = certain
	dimension := 0
	for _, chain := range [][]string{slices.Insert(slices.Clone(parrotCall), 0, parrotCue), slices.Insert(slices.Clone(parrotSummary), 0, parrotSummaryCue), parrotProse} {
		for i, token := range chain[:len(chain)-1] {
			dimension++
			embedding[row(token)], embedding[row(token)+dimension] = 0, 1
			output[row(chain[i+1])+dimension] = certain
		}
	}
	weights := map[string][]float32{"token_embd": embedding, "output": output}
	for _, name := range []string{"output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"} {
		weights[name] = slices.Repeat([]float32{1}, parrotWidth)
	}
	for _, name := range []string{"attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"} {
		weights["blk.0."+name] = make([]float32, parrotWidth*parrotWidth)
	}
	return weights
}

// parrotGGUF is the parrot in llama.cpp's file format, version 3.
func parrotGGUF() []byte {
	tokens, kinds := parrotVocabulary()
	weights := parrotWeights(tokens)
	metadata := map[string]any{
		"general.architecture":                   "llama",
		"llama.context_length":                   uint32(1 << 20),
		"llama.embedding_length":                 uint32(parrotWidth),
		"llama.feed_forward_length":              uint32(parrotWidth),
		"llama.block_count":                      uint32(1),
		"llama.attention.head_count":             uint32(1),
		"llama.attention.layer_norm_rms_epsilon": float32(1e-6),
		"tokenizer.ggml.model":                   "llama",
		"tokenizer.ggml.tokens":                  tokens,
		"tokenizer.ggml.token_type":              kinds,
		"tokenizer.ggml.eos_token_id":            uint32(slices.Index(tokens, parrotEnd)),
		"tokenizer.ggml.add_bos_token":           false,
		"tokenizer.ggml.add_space_prefix":        false,
		"tokenizer.chat_template":                parrotTemplate,
	}

	file := &ggufWriter{}
	file.put([]byte("GGUF"), uint32(3), uint64(len(weights)), uint64(len(metadata)))
	for _, key := range slices.Sorted(maps.Keys(metadata)) {
		file.put(key)
		file.putTyped(metadata[key])
	}
	names, offset := slices.Sorted(maps.Keys(weights)), 0
	for _, name := range names {
		const dimensions, float32Tensor = uint32(2), uint32(0)
		file.put(name+".weight", dimensions, uint64(parrotWidth), uint64(len(weights[name])/parrotWidth), float32Tensor, uint64(offset))
		offset += 4 * len(weights[name])
	}
	// Tensors start at multiples of 32 bytes, and every row is one.
	file.put(make([]byte, -file.Len()&31))
	for _, name := range names {
		file.put(weights[name])
	}
	return file.Bytes()
}

type ggufWriter struct{ bytes.Buffer }

func (w *ggufWriter) put(values ...any) {
	for _, value := range values {
		if text, ok := value.(string); ok {
			w.put(uint64(len(text)), []byte(text))
		} else if err := bin.Write(w, bin.LittleEndian, value); err != nil {
			panic(err)
		}
	}
}

func (w *ggufWriter) putTyped(value any) {
	const isUint32, isInt32, isFloat32, isBool, isString, isArray uint32 = 4, 5, 6, 7, 8, 9
	switch value := value.(type) {
	case uint32:
		w.put(isUint32, value)
	case float32:
		w.put(isFloat32, value)
	case bool:
		w.put(isBool, value)
	case string:
		w.put(isString, value)
	case []int32:
		w.put(isArray, isInt32, uint64(len(value)), value)
	case []string:
		w.put(isArray, isString, uint64(len(value)))
		for _, text := range value {
			w.put(text)
		}
	}
}
