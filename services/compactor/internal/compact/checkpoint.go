package compact

import (
	"cmp"
	"slices"

	"github.com/longhaul/longhaul/internal/transcript"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/compactor/internal/tokens"
)

// The parts that could grow for ever are bounded in large windows too.
const (
	maxEarlierWordTokens = 20_000
	maxSkillTokens       = 25_000
	maxFileTokens        = 2_000
	maxDigestTokens      = 2_000
	maxImages            = 4
)

// frameTokens covers the fixed text of a rendered checkpoint, and perEntry the tags around one message or skill.
const frameTokens, perEntry = 150, 24

// draft is a checkpoint and the images that go with it.
type draft struct {
	*transcriptv1.Checkpoint
	images []*transcriptv1.Image
}

// checkpoint folds the messages that are not kept into the carried checkpoint. Its
// parts share three quarters of what a compaction retains, the most needed first.
// The summary's share is set aside whatever its length, so no other part depends on it.
func (j *Job) checkpoint(kept []*transcriptv1.Message, summary string, digest []string) draft {
	leaving := j.leaving(kept)
	summaryShare := j.Estimated(j.Budget.GetSummary())
	left := j.Estimated(j.Budget.GetRetained())*3/4 - summaryShare - frameTokens
	checkpoint := &transcriptv1.Checkpoint{Summary: transcript.Fit(summary, 0, summaryShare, tokens.Count), LastAnswer: j.carried.GetLastAnswer()}

	checkpoint.Todos = fitTodos(j.carried.GetTodos(), left/4, &left)
	words := j.userWords(leaving)
	checkpoint.UserWords = fitWords(words, j.Estimated(j.Budget.GetRetained()/4), &left)
	checkpoint.OmittedUserMessages = j.carried.GetOmittedUserMessages() + int32(len(words)-len(checkpoint.GetUserWords()))
	checkpoint.Skills = fitSkills(j.skills(leaving), min(left*3/4, maxSkillTokens), &left)

	images := slices.Clone(j.Context.GetCompaction().GetRendered().GetImages())
	for _, message := range leaving {
		if transcript.IsPrompt(message) {
			images = append(images, message.GetImages()...)
		}
	}
	images = newest(images, min(left*7/8, maxImages*tokens.PerImage), &left, func(*transcriptv1.Image) int32 { return tokens.PerImage })

	checkpoint.Files = newest(j.carried.GetFiles(), min(left/2, maxFileTokens), &left, func(file *transcriptv1.FileUse) int32 {
		return tokens.Count(showPath(file.GetPath())) + 1
	})
	checkpoint.Digest = newest(digest, min(left, maxDigestTokens), &left, func(line string) int32 { return tokens.Count(line) + 1 })
	return draft{checkpoint, images}
}

// newest keeps as many of the last items as fit in share, and takes their size from left.
func newest[T comparable](items []T, share int32, left *int32, size func(T) int32) []T {
	for i, item := range slices.Backward(items) {
		needs := size(item)
		if needs > share {
			return items[i+1:]
		}
		share -= needs
		*left -= needs
	}
	return items
}

// fitTodos drops what is done before what is not, and later items before earlier ones.
func fitTodos(todos []*transcriptv1.Todo, share int32, left *int32) []*transcriptv1.Todo {
	stays := map[*transcriptv1.Todo]bool{}
	for _, done := range []bool{false, true} {
		for _, todo := range todos {
			if (todo.GetStatus() == transcriptv1.TodoStatus_TODO_STATUS_DONE) != done {
				continue
			}
			if needs := tokens.Count(todoLine(todo)) + 1; needs <= share {
				stays[todo] = true
				share -= needs
				*left -= needs
			}
		}
	}
	return slices.DeleteFunc(slices.Clone(todos), func(todo *transcriptv1.Todo) bool { return !stays[todo] })
}

// skills lists the loaded skills that are out of view, each at its last loading.
func (j *Job) skills(leaving []*transcriptv1.Message) []*transcriptv1.LoadedSkill {
	skills := slices.Clone(j.carried.GetSkills())
	for call, result := range calls(leaving) {
		if IsSkill(result) {
			name := transcript.Clean(argumentsOf(call).Name)
			skills = slices.DeleteFunc(skills, func(skill *transcriptv1.LoadedSkill) bool { return skill.GetName() == name })
			skills = append(skills, &transcriptv1.LoadedSkill{Number: result.GetNumber(), Name: name, Text: result.GetText()})
		}
	}
	slices.SortFunc(skills, func(a, b *transcriptv1.LoadedSkill) int { return cmp.Compare(a.GetNumber(), b.GetNumber()) })
	return skills
}

// fitSkills cuts the longest skills alike where they do not all fit.
func fitSkills(skills []*transcriptv1.LoadedSkill, share int32, left *int32) []*transcriptv1.LoadedSkill {
	skills = skills[max(len(skills)-int(max(share, 0)/(perEntry+minText)), 0):]
	sizes := make([]int32, len(skills))
	for i, skill := range skills {
		sizes[i] = tokens.Count(skill.GetText())
	}
	each := fairShare(sizes, share-perEntry*int32(len(skills)))
	var fitted []*transcriptv1.LoadedSkill
	for i, skill := range skills {
		fitted = append(fitted, &transcriptv1.LoadedSkill{
			Number: skill.GetNumber(), Name: skill.GetName(), Text: fitText(skill.GetText(), skill.GetNumber(), sizes[i], each),
		})
		*left -= perEntry + min(sizes[i], each)
	}
	return fitted
}

func fitText(text string, number, size, limit int32) string {
	if size <= limit {
		return text
	}
	return transcript.Fit(text, number, limit, tokens.Count)
}
