// Package compact decides what a compaction keeps. It is pure: it asks no model
// and no clock, and never changes the context that it is given.
package compact

import (
	"cmp"
	"maps"
	"slices"

	"github.com/longhaul/longhaul/internal/transcript"
	compactorv1 "github.com/longhaul/longhaul/proto/longhaul/compactor/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// Job is one context to be compacted. Its exported sizes are in the provider's
// tokens; everything inside this package is in estimated tokens.
type Job struct {
	Context *transcriptv1.Context
	Trigger transcriptv1.Trigger
	Budget  *transcriptv1.Budget
	Size    int32
	Scale   float64

	messages []*transcriptv1.Message
	// The fields below go into the checkpoint, whichever messages are kept.
	users      []userMessage
	lastAnswer int32
	files      []*transcriptv1.FileUse
	// unlistedChanges is how many changed files are not among files.
	unlistedChanges int
	check           *transcriptv1.Check
	jobs            []*transcriptv1.Job
	// hasEarlier is set when the request brought the user's earlier messages from the log.
	hasEarlier bool
}

// NewJob checks and measures a request's context.
func NewJob(request *compactorv1.CompactRequest) (*Job, error) {
	context := request.GetContext()
	if err := validate(context.GetMessages()); err != nil {
		return nil, err
	}
	budget, err := NewBudget(context.GetSettings())
	if err != nil {
		return nil, err
	}
	job := &Job{
		Context: context, Trigger: request.GetTrigger(), Budget: budget,
		Size: transcript.Size(context), Scale: transcript.Scale(context),
		messages: context.GetMessages(), lastAnswer: lastAnswer(context), hasEarlier: len(request.GetEarlier()) > 0,
		check: cmp.Or(request.GetCheck(), context.GetCompaction().GetCheckpoint().GetCheck()), jobs: last(request.GetJobs(), maxJobs),
	}
	job.users = userMessages(context, request.GetEarlier(), job.lastAnswer)
	job.files, job.unlistedChanges = listFiles(context, request.GetChanges())
	return job, nil
}

// MustShrink reports whether the next request cannot be sent as it is.
func (j *Job) MustShrink() bool {
	return j.Trigger == transcriptv1.Trigger_TRIGGER_OVERFLOW || j.Size > j.Budget.GetLimit()
}

// Estimated turns a size in the provider's tokens into estimated ones.
func (j *Job) Estimated(tokens int32) int32 {
	return int32(float64(tokens) / j.Scale)
}

// growthBeforeSwap is how much the context will still grow before a compaction begun in the background is swapped in.
func (j *Job) growthBeforeSwap() int32 {
	if j.Trigger != transcriptv1.Trigger_TRIGGER_THRESHOLD {
		return 0
	}
	return j.Estimated(j.Budget.GetThreshold() - min(max(j.Size, j.Budget.GetStart()), j.Budget.GetThreshold()))
}

// allowance is what the checkpoint and the kept messages may take together.
func (j *Job) allowance() int32 {
	return j.Estimated(j.Budget.GetRetained()) - j.growthBeforeSwap()
}

// Keeping makes the compaction that leaves `kept` in view: some of the job's
// messages in order, each either itself or a changed copy. The rest are folded
// into the checkpoint. The summary is carried on as it is.
func (j *Job) Keeping(strategy transcriptv1.Strategy, kept []*transcriptv1.Message) *transcriptv1.Compaction {
	return j.compaction(strategy, j.checkpoint(kept, j.previousNarrative()), kept)
}

func (j *Job) compaction(strategy transcriptv1.Strategy, checkpoint draft, kept []*transcriptv1.Message) *transcriptv1.Compaction {
	previous := j.Context.GetCompaction()
	compaction := &transcriptv1.Compaction{
		Trigger:      j.Trigger,
		Strategy:     strategy,
		Follows:      previous.GetNumber(),
		SeenThrough:  previous.GetSeenThrough(),
		Checkpoint:   checkpoint.stored,
		Rendered:     checkpoint.rendered,
		Notices:      checkpoint.notices,
		TokensBefore: j.Size,
		Scale:        j.Scale,
	}
	replacedBefore, stays := replacedBy(previous), byNumber(kept)
	for _, message := range j.messages {
		number := message.GetNumber()
		compaction.SeenThrough = max(compaction.GetSeenThrough(), number)
		if stays[number] != nil && (stays[number] != message || replacedBefore[number]) {
			// A replacement is stored, and so cannot have an image that came without its data.
			stays[number] = WithoutEmptyImages(stays[number])
		}
		if stays[number] != message {
			compaction.Covered = append(compaction.Covered, number)
		}
		switch {
		case stays[number] == nil:
		case stays[number] != message || replacedBefore[number]:
			compaction.Kept = append(compaction.Kept, &transcriptv1.Kept{Number: number, Replacement: stays[number]})
		default:
			compaction.Kept = append(compaction.Kept, &transcriptv1.Kept{Number: number})
		}
	}
	after := j.Context.GetSettings().GetPrefixTokens() + compaction.GetRendered().GetTokens() + transcript.Tokens(slices.Collect(maps.Values(stays)))
	compaction.TokensAfter = transcript.Scaled(after, j.Scale)
	return compaction
}

// Restored rebuilds the checkpoint and keeps every message, if that brings back something that the
// user was told is out of view, as a larger window does. Otherwise it is nil.
func (j *Job) Restored() *transcriptv1.Compaction {
	previous := j.Context.GetCompaction()
	if len(previous.GetNotices()) == 0 {
		return nil
	}
	rebuilt := j.Keeping(previous.GetStrategy(), j.messages)
	if slices.Equal(rebuilt.GetNotices(), previous.GetNotices()) || rebuilt.GetTokensAfter() >= j.Budget.GetStart() ||
		rebuilt.GetRendered().GetTokens() <= previous.GetRendered().GetTokens() {
		return nil
	}
	return rebuilt
}

// Excess is how many estimated tokens a compaction retains beyond what the budget allows.
func (j *Job) Excess(compaction *transcriptv1.Compaction) int32 {
	return j.Estimated(compaction.GetTokensAfter()) - j.Context.GetSettings().GetPrefixTokens() - j.allowance()
}

// replacedBy tells, by number, which messages a compaction kept in a changed form.
func replacedBy(compaction *transcriptv1.Compaction) map[int32]bool {
	replaced := map[int32]bool{}
	for _, entry := range compaction.GetKept() {
		replaced[entry.GetNumber()] = entry.GetReplacement() != nil
	}
	return replaced
}

func byNumber(messages []*transcriptv1.Message) map[int32]*transcriptv1.Message {
	index := make(map[int32]*transcriptv1.Message, len(messages))
	for _, message := range messages {
		index[message.GetNumber()] = message
	}
	return index
}
