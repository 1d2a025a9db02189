package compact

import (
	"errors"
	"slices"

	"github.com/longhaul/longhaul/internal/transcript"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// What pruning spares as far as the budget allows.
const sparedTurns, sparedOutput = 2, 40_000

// Pruned turns calls and results before the cut into stubs, oldest first: all that
// are not spared, and then as many more as it takes.
func (c Cut) Pruned() (*transcriptv1.Compaction, error) {
	j := c.job
	excess := j.Excess(j.Keeping(transcriptv1.Strategy_STRATEGY_PRUNE, j.messages))
	kept, spared := slices.Clone(j.messages), j.spared()
	for i, message := range j.messages[:c.At] {
		if i >= spared && excess <= 0 && !isResult(message) {
			break
		}
		if message.GetRole() != transcriptv1.Role_ROLE_USER && !IsSkill(message) && !IsUsersReply(message) && !asksUser(message) {
			kept[i] = Stub(message)
			excess -= message.GetTokens() - kept[i].GetTokens()
		}
	}
	switch {
	case excess > 0:
		return nil, errors.New("clearing old calls and results would not free enough")
	case slices.Equal(kept, j.messages):
		return nil, errors.New("no call or result is old enough to clear")
	}
	return j.Keeping(transcriptv1.Strategy_STRATEGY_PRUNE, kept), nil
}

// spared is where the messages start that are in the last turns or the newest output.
func (j *Job) spared() int {
	var turns, output int32
	for i, message := range slices.Backward(j.messages) {
		if turns >= sparedTurns && output >= j.Estimated(sparedOutput) {
			return i + 1
		}
		if transcript.IsPrompt(message) && !isPin(message) {
			turns++
		} else if isResult(message) {
			output += message.GetTokens()
		}
	}
	return 0
}
