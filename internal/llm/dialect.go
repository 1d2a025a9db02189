package llm

import (
	"strings"

	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// learned is what a client knows of its server. It starts from what the model's
// name and host suggest, and grows by refusals. A copy can be changed on its own.
type learned struct {
	dialect
	caps   capLimits
	images imageLimits
	tools  toolLimits
	// thinksFirst is set while the model's replies begin inside their thinking, with no opening tag.
	thinksFirst bool
}

// learn finds a change that avoids a refusal, and reports whether there is one.
func (l *learned) learn(r *refusal, failure *Error, sent *encoder) bool {
	if l.caps.learn(r, failure, sent) || l.images.learnSize(r, sent) {
		return true
	}
	return failure.Kind != Overflow &&
		(l.dialect.learn(r, sent) || l.tools.learn(r, sent) || l.images.learn(r, sent) || l.images.suspect(r, failure, sent))
}

// dialect is how one server wants its API spoken.
type dialect struct {
	spelling
	noStreamOptions, noSampling bool
	// noLowestEffort leaves out an effort that the user did not choose.
	noLowestEffort bool
	// noReasoning asks for no reasoning to be returned; noSummary, for no readable part.
	noReasoning, noSummary bool
	// completionTokens names the cap max_completion_tokens.
	completionTokens bool
	// longestCache is the longest life that a cache mark may ask for.
	longestCache cacheLife
	// bindsReasoning is set for a model that refuses its reasoning after a changed prefix.
	bindsReasoning bool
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
}

func firstDialect(model *transcriptv1.Model) dialect {
	name := strings.ToLower(model.GetName())
	d := dialect{
		spelling:         spelling{alternate: strings.Contains(name, "stral")},
		completionTokens: sameEndpoint(baseOf(model), openAIURL),
		noReasoning:      strings.HasPrefix(name, "gpt-4") || strings.HasPrefix(name, "gpt-3"),
		bindsReasoning:   isClaude(name) && !claudeBefore(name, 5, 1),
	}
	if api := apiOf(model); api == transcriptv1.Api_API_ANTHROPIC || api == transcriptv1.Api_API_CHAT && isClaude(name) {
		d.longestCache = cacheForHour
	}
	return d
}

func (d *dialect) learn(r *refusal, sent *encoder) bool {
	before := *d
	switch {
	case r.mentions("roles must alternate", "after role 'tool'", "with a length of 9"):
		// llama.cpp gives the faults that its templates raise a 500.
		d.alternate = true
	case !r.isInvalidRequest():
	case r.mentions("stream_options", "include_usage"):
		d.noStreamOptions = true
	case r.mentions("max_completion_tokens") && r.mentions("instead"):
		d.completionTokens = true
	case r.mentions(".ttl", "'ttl'", `"ttl"`, "[ttl]", " ttl") && d.longestCache == cacheForHour:
		d.longestCache = cacheForMinutes
	case r.mentions("cache_control", "prompt caching"):
		d.longestCache = notCached
	case r.mentions("temperature", "top_p"):
		d.noSampling = d.noSampling || sent.Temperature != nil || sent.TopP != nil
	case r.mentions("thought_signature"):
		d.fillSignatures = true
	case r.mentions("reasoning_content") && r.mentions("passed back", "missing"):
		d.fillReasoning = true
	case r.mentions("different conversation", "`signature`", "cannot be modified", "invalid_encrypted_content", "expected `thinking`"):
		d.dropReasoning(sent)
	case r.mentions("reasoning.summary", "reasoning summaries") && !d.noSummary:
		d.noSummary = true
	case r.mentions("reasoning") && r.mentions("messages"):
		d.noEcho = true
	case r.mentions("reasoning", "thinking", "effort") && sent.LowestEffort && !d.noLowestEffort:
		d.noLowestEffort = true
	case r.mentions("encrypted content", "encrypted_content", "reasoning.summary", "adaptive") && sent.model.GetReasoningEffort() == "":
		d.noReasoning = true
	}
	return *d != before
}

// dropReasoning first blames the changed prefix. Every client of the session then
// leaves out the same reasoning, so a summary still finds its step in the cache.
func (d *dialect) dropReasoning(sent *encoder) {
	if !d.bindsReasoning && sent.RebasedAt > 0 {
		d.bindsReasoning = true
		return
	}
	if d.staleKey != sent.CacheKey {
		d.staleKey, d.staleBelow = sent.CacheKey, 0
	}
	for _, message := range sent.Messages {
		d.staleBelow = max(d.staleBelow, message.GetNumber()+1)
	}
}
