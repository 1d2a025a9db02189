package llm

import (
	"regexp"
	"slices"
	"strings"

	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// dialect is how one server wants its API spoken. A client starts from what the
// model's name and host suggest, and learns the rest from refusals.
type dialect struct {
	spelling
	noStreamOptions, noSampling bool
	// noLowestEffort leaves out an effort that the user did not choose.
	noLowestEffort bool
	// noReasoning asks for no reasoning to be returned; noSummary, for no readable part.
	noReasoning, noSummary bool
	// completionTokens names the cap max_completion_tokens.
	completionTokens bool
	// outputLimit is the highest cap that the server takes: 0 if it refused none, and noCap if it names no limit.
	outputLimit int32
	// The reasoning in replies below staleBelow was refused, in the conversation with this cache key.
	staleKey   string
	staleBelow int32
}

// spelling is the part of a dialect that changes how a message is encoded.
type spelling struct {
	// alternate is for Mistral's rules: roles alternate, and call IDs are nine letters or digits.
	alternate bool
	// fillReasoning gives every reply a reasoning_content, and noEcho gives none its reasoning.
	fillReasoning, noEcho bool
	// fillSignatures marks the calls that Gemini did not write.
	fillSignatures bool
	noImages       bool
}

const noCap = -1

func firstDialect(model *transcriptv1.Model) dialect {
	name, base := strings.ToLower(model.GetName()), baseOf(model)
	return dialect{
		spelling:         spelling{alternate: strings.Contains(name, "stral")},
		completionTokens: sameEndpoint(base, openAIURL),
		noReasoning:      strings.HasPrefix(name, "gpt-4") || strings.HasPrefix(name, "gpt-3"),
	}
}

// outputCap is the cap to send; 0 for none.
func (d dialect) outputCap(model *transcriptv1.Model, request Request) int32 {
	if d.outputLimit == noCap {
		return 0
	}
	var lowest int32
	for _, limit := range []int32{request.MaxOutput, model.GetMaxOutputTokens(), d.outputLimit} {
		if limit > 0 && (lowest == 0 || limit < lowest) {
			lowest = limit
		}
	}
	return lowest
}

// after is the dialect that avoids a refusal, or the same one if none does.
func (d dialect) after(r *refusal, model *transcriptv1.Model, request Request) dialect {
	// llama.cpp gives the faults that its templates and its missing projector raise a 500.
	switch {
	case r.mentions("roles must alternate", "after role 'tool'", "with a length of 9"):
		d.alternate = true
	case r.mentions("image") && r.mentions("not support", "only supported", "unsupported content", "multimodal", "unknown variant", "support image"):
		d.noImages = slices.ContainsFunc(request.Messages, func(m *transcriptv1.Message) bool { return len(m.GetImages()) > 0 }) || d.noImages
	case !r.isInvalidRequest():
	case r.mentions("stream_options", "include_usage"):
		d.noStreamOptions = true
	case r.mentions("max_completion_tokens") && r.mentions("instead"):
		d.completionTokens = true
	case r.mentions("max_tokens", "max_completion_tokens", "max_output_tokens", "maximum tokens you requested"):
		d.outputLimit = namedOutputLimit(r.text)
	case r.mentions("temperature", "top_p"):
		d.noSampling = d.noSampling || request.Temperature != nil || request.TopP != nil
	case r.mentions("thought_signature"):
		d.fillSignatures = true
	case r.mentions("reasoning_content") && r.mentions("passed back", "missing"):
		d.fillReasoning = true
	case r.mentions("different conversation", "`signature`", "cannot be modified", "invalid_encrypted_content", "expected `thinking`"):
		d.staleKey = request.CacheKey
		for _, message := range request.Messages {
			d.staleBelow = max(d.staleBelow, message.GetNumber()+1)
		}
	case r.mentions("reasoning.summary", "reasoning summaries") && !d.noSummary:
		d.noSummary = true
	case r.mentions("reasoning") && r.mentions("messages"):
		d.noEcho = true
	case r.mentions("reasoning", "thinking", "effort") && request.LowestEffort && !d.noLowestEffort:
		d.noLowestEffort = true
	case r.mentions("encrypted content", "encrypted_content", "reasoning.summary", "adaptive") && model.GetReasoningEffort() == "":
		d.noReasoning = true
	}
	return d
}

func namedOutputLimit(text string) int32 {
	pattern := regexp.MustCompile(`(?:at most|model limit of|less than or equal to|\d >|\[1,) ?\x60?(\d+)`)
	if match := pattern.FindStringSubmatch(text); match != nil && number(match[1]) > 0 {
		return number(match[1])
	}
	return noCap
}
