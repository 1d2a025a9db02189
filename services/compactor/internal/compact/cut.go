package compact

import (
	"slices"

	"github.com/longhaul/longhaul/internal/transcript"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// Cut splits a job's messages into those that a summary or a digest replaces, and the tail.
type Cut struct {
	// At is how many messages are replaced. The one after them is never a result.
	At int
	// Saving is the least that the cut frees, in the provider's tokens.
	Saving int32

	job  *Job
	tail []*transcriptv1.Message
}

// Cut keeps the tail that the user asked for, as far as it fits beside the checkpoint.
func (j *Job) Cut() Cut {
	at, newest := j.WantedTail(), j.newestStep()
	checkpoint := j.checkpointBound(at)
	for at < newest && checkpoint+transcript.Tokens(j.messages[at:]) > j.allowance() {
		// A shorter tail folds more into the checkpoint, which is then sized anew.
		for tail := transcript.Tokens(j.messages[at:]); at < newest && (checkpoint+tail > j.allowance() || isResult(j.messages[at])); at++ {
			tail -= j.messages[at].GetTokens()
		}
		checkpoint = j.checkpointBound(at)
	}
	tail, fits := shortenStep(j.messages[at:], j.newestStepLimit()-checkpoint)
	if !fits {
		at, tail = len(j.messages), nil
		checkpoint = j.checkpointBound(at)
	}
	after := j.Context.GetSettings().GetPrefixTokens() + checkpoint + transcript.Tokens(tail)
	return Cut{At: at, Saving: j.Size - transcript.Scaled(after, j.Scale), job: j, tail: tail}
}

// Through is the number of the last message before the cut.
func (c Cut) Through() int32 {
	return c.job.messages[c.At-1].GetNumber()
}

// Summarized replaces the messages before the cut, and all that the last checkpoint told of them, by a summary.
func (c Cut) Summarized(strategy transcriptv1.Strategy, summary string) *transcriptv1.Compaction {
	past := narrative{summary: summary, through: c.Through()}
	return c.job.compaction(strategy, c.job.checkpoint(c.tail, past), c.tail)
}

// Digested replaces the messages before the cut by a line for each of the latest steps. It always fits.
func (c Cut) Digested() *transcriptv1.Compaction {
	return c.job.compaction(transcriptv1.Strategy_STRATEGY_DIGEST, c.job.checkpoint(c.tail, c.job.digested(c.At)), c.tail)
}

func (j *Job) digested(at int) narrative {
	past := j.previousNarrative()
	past.digest = last(slices.Concat(past.digest, digest(j.messages[:at])), maxDigestLines)
	return past
}

// checkpointBound is the most that the checkpoint will take, whatever summary is written.
func (j *Job) checkpointBound(at int) int32 {
	withDigest := j.checkpoint(j.messages[at:], narrative{digest: j.digested(at).digest})
	return withDigest.rendered.GetTokens() + summaryFrameTokens + j.Estimated(j.Budget.GetSummary())
}

// newestStepLimit is what the checkpoint and the newest step may take before that step is
// shortened. The model has not seen its results, so they get more than the
// allowance, unless a refusal has just shown that the sizes are not to be trusted.
func (j *Job) newestStepLimit() int32 {
	if j.Trigger == transcriptv1.Trigger_TRIGGER_OVERFLOW {
		return j.allowance()
	}
	return j.Estimated(j.Budget.GetLimit()) - j.Context.GetSettings().GetPrefixTokens()
}

// WantedTail is where the tail starts if it has both the messages and the tokens that the policy keeps.
func (j *Job) WantedTail() int {
	wantTokens := j.Estimated(j.Budget.GetKeepTokens()) - j.growthBeforeSwap()
	if policy := j.Context.GetSettings().GetPolicy(); j.Trigger == transcriptv1.Trigger_TRIGGER_MANUAL && (policy == nil || policy.KeepTokens == nil) {
		// The default tail could hold all of a small context, which would make the request do nothing.
		wantTokens = 0
	}
	at := min(max(len(j.messages)-int(j.Budget.GetKeepMessages()), 0), j.newestStep())
	for tail := transcript.Tokens(j.messages[at:]); at > 0 && (tail < wantTokens || isResult(j.messages[at])); {
		at--
		tail += j.messages[at].GetTokens()
	}
	return at
}

// newestStep is where the messages start that the model has still to respond to,
// with the calls that they answer.
func (j *Job) newestStep() int {
	for i, message := range slices.Backward(j.messages) {
		if message.GetRole() == transcriptv1.Role_ROLE_ASSISTANT {
			if transcript.IsAnswer(message) {
				break
			}
			return i
		}
	}
	return max(len(j.messages)-1, 0)
}
