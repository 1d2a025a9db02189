package llm

import (
	"cmp"

	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

const (
	// defaultOutputCap is modest, because some providers count the cap against the window, the balance or the rate limit.
	defaultOutputCap = 32_000
	// throttledCap is for Cerebras, which takes the cap from the minute's tokens and names no figure.
	throttledCap = 8192
	// leastAffordableCap is the shortest reply worth the last of a balance.
	leastAffordableCap = 1024
	// maxInputScale is how much higher than the model a gateway has been seen to count, rounded up.
	maxInputScale = 1.15
	noCap         = -1
)

// OutputCap is the most that one reply may take, where the window has room for it.
func OutputCap(model *transcriptv1.Model) int32 {
	return lowest(cmp.Or(model.GetOutputCap(), defaultOutputCap), model.GetMaxOutputTokens())
}

// lowest is the lowest of the limits that are set, or 0.
func lowest(limits ...int32) (least int32) {
	for _, limit := range limits {
		if limit > 0 && (least == 0 || limit < least) {
			least = limit
		}
	}
	return least
}

// capLimits are what a server's refusals have shown of the caps that it takes. The zero value limits nothing.
type capLimits struct {
	// highest is the model's own limit, or noCap if the server refused a cap and named none.
	highest int32
	// quota is a limit that may rise again, such as what the balance pays for.
	quota int32
	// total is the most that input and cap may take together. For that the
	// server counts inputScale times the estimated input, plus inputExtra.
	total, inputExtra int32
	inputScale        float64
	// why tells the user of the latest lowering.
	why string
}

// standing is the cap for a request that leaves room enough.
func (l capLimits) standing(model *transcriptv1.Model) int32 {
	return lowest(OutputCap(model), l.highest, l.quota)
}

// capFor is the cap to send; 0 for none.
func (l capLimits) capFor(model *transcriptv1.Model, request Request) int32 {
	if l.highest == noCap {
		return 0
	}
	var room int32
	if l.total > 0 {
		estimate, _ := estimateInput(request)
		room = max(l.total-int32(float64(estimate)*l.inputScale)-l.inputExtra, leastCap(l.total))
	}
	return lowest(l.standing(model), request.MaxOutput, room)
}

// leastCap is the least room that is worth a reply. With less, the context has to shrink.
func leastCap(total int32) int32 { return max(min(total/16, 8000), 1) }

// cutByWindow reports whether a reply that was cut off would have had more room after a smaller context.
func (l capLimits) cutByWindow(model *transcriptv1.Model, sent, written int32) bool {
	return sent > 0 && sent < l.standing(model) || written > 0 && written < sent*9/10
}

// learn lowers the cap if that would answer a refusal.
func (l *capLimits) learn(r *refusal, failure *Error, sent *encoder) bool {
	next, window, asked := *l, sent.model.GetContextWindow(), sent.outputCap
	perMinute, requested, overRate := r.overRateLimit()
	switch affordable := r.figure(`can only afford (\d+)`); {
	case asked == 0:
		return false
	case affordable >= leastAffordableCap:
		// The margin pays for the next few steps.
		next.quota, next.why = affordable*3/4, "the account's balance"
	case r.mentions("tokens per minute limit exceeded"):
		next.quota, next.why = throttledCap, "the account's rate limit"
	case overRate && next.share(perMinute, max(requested-asked, 0), sent.Request):
		next.why = "the account's rate limit"
	case failure.Kind == Overflow && failure.Sent > 0:
		// A window that is smaller than was thought is for the caller to learn.
		if failure.Window < window || !next.share(failure.Window, failure.Sent, sent.Request) {
			return false
		}
	case failure.Kind == Overflow && r.mentions("output tokens", "completion", "max_tokens"):
		// The cap is counted, and the input's share is not told.
		if next.quota = asked / 2; next.quota < leastCap(cmp.Or(failure.Window, window)) {
			return false
		}
	case failure.Kind == Fatal && r.isInvalidRequest() && r.refusesCap():
		next.highest, next.why = r.figure(`(?:at most|model limit of|less than or equal to|\d >|\[1,) ?\x60?(\d+)`), "the model's limit"
		if next.highest == 0 {
			next.highest = noCap
		}
	}
	if next == *l || next.capFor(sent.model, sent.Request) >= asked {
		return false
	}
	*l = next
	return true
}

// share records a limit on input and cap together, and reports whether the input leaves room for a reply.
func (l *capLimits) share(total, input int32, request Request) bool {
	estimate, _ := estimateInput(request)
	l.total, l.inputScale = total, min(max(float64(input)/float64(max(estimate, 1)), 1), maxInputScale)
	l.inputExtra = max(input-int32(float64(estimate)*l.inputScale), 0) + input/50
	return total-input >= leastCap(total)
}

func (r *refusal) refusesCap() bool {
	return r.mentions("max_tokens", "max_completion_tokens", "max_output_tokens", "maximum tokens you requested") &&
		(!r.mentions("max_completion_tokens") || !r.mentions("instead"))
}

// warning tells the user of a cap that is lower than the one that they chose, or than usual.
func (l capLimits) warning() string {
	switch {
	case l.highest == noCap:
		return "the server refuses the output cap, so its own limit applies"
	case l.why != "":
		return "the output cap was lowered to fit " + l.why + "; Model.output_cap sets one"
	}
	return ""
}
