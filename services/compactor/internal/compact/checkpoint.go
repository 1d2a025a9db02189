package compact

import (
	"cmp"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/longhaul/longhaul/internal/transcript"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/compactor/internal/tokens"
)

// What a checkpoint stores is bounded, whatever the window.
const (
	maxSkills         = 32
	maxSkillTokens    = 25_000
	maxImages         = 4
	maxJobs           = 32
	maxChildren       = 50
	maxOmittedNumbers = 200
)

// narrative is the summary and the digest, which stand for the steps that left the view.
type narrative struct {
	summary string
	// through is the last message that the summary covers, and digest has a line for each later step.
	through int32
	digest  []string
}

func (j *Job) previousNarrative() narrative {
	previous := j.Context.GetCompaction().GetCheckpoint()
	return narrative{previous.GetSummary(), previous.GetSummaryThrough(), previous.GetDigest()}
}

// draft is a checkpoint as it is stored, as the model reads it, and as the user is told of it.
type draft struct {
	stored   *transcriptv1.Checkpoint
	rendered *transcriptv1.Message
	notices  []string
}

// checkpoint stands for all but the kept messages, in three quarters of what a compaction retains.
// The summary's share is set aside whatever its length, so no other part depends on it.
func (j *Job) checkpoint(kept []*transcriptv1.Message, past narrative) draft {
	inView := byNumber(kept)
	leaving := slices.DeleteFunc(slices.Clone(j.messages), func(message *transcriptv1.Message) bool { return inView[message.GetNumber()] != nil })
	stored := &transcriptv1.Checkpoint{
		Summary: past.summary, SummaryThrough: past.through, Digest: past.digest,
		Files: j.files, Todos: transcript.Todos(j.Context), Skills: j.skills(leaving),
		LastAnswer: j.lastAnswer, Check: j.check, Environment: j.environment(leaving),
		Jobs: j.jobs, Children: j.children(),
	}
	images := j.images(leaving)
	lost, lostCount := j.lostMessages()

	retained, summaryShare := j.Estimated(j.Budget.GetRetained()), j.Estimated(j.Budget.GetSummary())
	l := j.newLayout(stored, inView, len(images))
	l.allocate(retained*3/4-summaryShare-summaryFrameTokens-frameTokens, retained/4, lost)
	l.storeMessages(stored, j.users)
	stored.OmittedUserMessages = int32(len(l.omitted)-len(lost)) + lostCount

	rendered := transcript.Notice(l.render(stored, transcript.Fit(past.summary, 0, summaryShare, tokens.Count), j.unlistedChanges))
	for i, image := range images {
		if l.images[i].shown {
			rendered.Images = append(rendered.Images, image)
		}
	}
	rendered.Tokens = tokens.Message(rendered)
	return draft{stored, rendered, l.notices(stored, j.cutInView(inView))}
}

// storeMessages stores the user's messages and the quotes as they are shown.
func (l *layout) storeMessages(stored *transcriptv1.Checkpoint, users []userMessage) {
	for i, message := range l.messages {
		if message.shown {
			entry := proto.CloneOf(l.users[i].UserWords)
			entry.Text = message.shownText()
			entry.Shortened = entry.GetShortened() || entry.GetText() != message.text
			stored.UserWords = append(stored.UserWords, entry)
		}
	}
	for _, message := range users {
		if quote := l.quotes[message.GetNumber()]; quote != nil && quote.shown {
			stored.Quotes = append(stored.Quotes, &transcriptv1.Quote{Number: quote.number, Text: quote.shownText(), AnsweredBy: message.GetNumber()})
		}
	}
	stored.OmittedNumbers = last(l.omitted, maxOmittedNumbers)
}

// lostMessages are those that the last checkpoint left out and the request did not bring
// back: the numbers that are known, and how many there are.
func (j *Job) lostMessages() (numbers []int32, count int32) {
	previous := j.Context.GetCompaction().GetCheckpoint()
	numbers = slices.DeleteFunc(slices.Clone(previous.GetOmittedNumbers()), func(number int32) bool {
		_, found := slices.BinarySearchFunc(j.users, number, func(m userMessage, number int32) int { return cmp.Compare(m.GetNumber(), number) })
		return found
	})
	if j.hasEarlier {
		return numbers, int32(len(numbers))
	}
	return numbers, previous.GetOmittedUserMessages()
}

// cutInView lists the user's messages that stay in view, but not whole.
func (j *Job) cutInView(inView map[int32]*transcriptv1.Message) (numbers []int32) {
	for _, message := range j.users {
		if kept := inView[message.GetNumber()]; kept != nil && len(kept.GetText()) < len(message.GetText()) {
			numbers = append(numbers, message.GetNumber())
		}
	}
	return numbers
}

// environment is the newest notice of the environment that is out of view.
func (j *Job) environment(leaving []*transcriptv1.Message) *transcriptv1.Message {
	newest := j.Context.GetCompaction().GetCheckpoint().GetEnvironment()
	for _, message := range leaving {
		if message.GetEnvironment() && message.GetNumber() > newest.GetNumber() {
			newest = message
		}
	}
	return newest
}

// children adds the sub-agents in view to those of the last checkpoint.
func (j *Job) children() []*transcriptv1.Child {
	children := slices.Clone(j.Context.GetCompaction().GetCheckpoint().GetChildren())
	for _, message := range j.messages {
		if child := message.GetChild(); child != nil && isResult(message) && message.GetNumber() > j.Context.GetCompaction().GetSeenThrough() {
			children = append(children, &transcriptv1.Child{
				SessionId: child.GetId(), Task: transcript.Line(child.GetTitle(), 200), Outcome: child.GetOutcome(), Result: message.GetNumber(),
			})
		}
	}
	return last(children, maxChildren)
}

// images are the newest that the user attached and that are out of view.
func (j *Job) images(leaving []*transcriptv1.Message) []*transcriptv1.Image {
	images := slices.Clone(j.Context.GetCompaction().GetRendered().GetImages())
	for _, message := range leaving {
		if transcript.IsPrompt(message) {
			images = append(images, message.GetImages()...)
		}
	}
	return last(slices.DeleteFunc(images, isEmptyImage), maxImages)
}

// skills lists the loaded skills that are out of view, each at its last loading.
// Where they are over maxSkillTokens, the longest are cut alike.
func (j *Job) skills(leaving []*transcriptv1.Message) (bounded []*transcriptv1.LoadedSkill) {
	skills := slices.Clone(j.Context.GetCompaction().GetCheckpoint().GetSkills())
	for call, result := range calls(leaving) {
		if IsSkill(result) {
			name := argument(call, "name")
			skills = slices.DeleteFunc(skills, func(skill *transcriptv1.LoadedSkill) bool { return skill.GetName() == name })
			skills = append(skills, &transcriptv1.LoadedSkill{Number: result.GetNumber(), Name: name, Text: result.GetText()})
		}
	}
	slices.SortFunc(skills, func(a, b *transcriptv1.LoadedSkill) int { return cmp.Compare(a.GetNumber(), b.GetNumber()) })
	skills = last(skills, maxSkills)
	items := skillItems(skills)
	new(space).fit(newestFirst(items), maxSkillTokens)
	for i, skill := range skills {
		bounded = append(bounded, &transcriptv1.LoadedSkill{Number: skill.GetNumber(), Name: skill.GetName(), Text: items[i].shownText()})
	}
	return bounded
}

func skillItems(skills []*transcriptv1.LoadedSkill) (items []*item) {
	for _, skill := range skills {
		items = append(items, newItem(skill.GetText(), skill.GetNumber(), tokens.Count(skillBlock(skill.GetName(), ""))+2))
	}
	return items
}
