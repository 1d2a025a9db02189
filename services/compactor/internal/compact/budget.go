package compact

import (
	"errors"
	"fmt"

	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

const (
	defaultShare        = 0.8
	defaultKeepMessages = 6
	// Models do worse and cost more long before a very large window is full.
	maxDefaultThreshold = 256_000
	maxReserve          = 16_000
	maxDefaultTail      = 16_000
	maxResult           = 8_000
	maxSummary          = 8_000
	// minRoom is the least space under the threshold in which a checkpoint and a step both fit.
	minRoom         = 1_500
	maxPlannerTurns = 100
)

// ErrNoRoom is a window that the system prompt and the tools leave no room in.
var ErrNoRoom = errors.New("the window is too small")

// NewBudget derives every size from the model's window, the policy and the prefix.
func NewBudget(settings *transcriptv1.Settings) (*transcriptv1.Budget, error) {
	window, prefix, policy := settings.GetModel().GetContextWindow(), max(settings.GetPrefixTokens(), 0), settings.GetPolicy()
	if err := checkPolicy(policy); err != nil {
		return nil, err
	}
	limit := window - min(window/8, maxReserve)
	usual := int32(defaultShare * float64(window))
	if int64(usual)-int64(prefix) < minRoom {
		return nil, fmt.Errorf("%w: it has %d tokens, and the system prompt and tools take %d; use a window of %d or more, or fewer instructions and tools",
			ErrNoRoom, window, prefix, int64((float64(prefix)+minRoom)/defaultShare)+2)
	}
	threshold := min(usual, maxDefaultThreshold)
	switch at := policy.GetCompactAt().(type) {
	case *transcriptv1.Policy_CompactAtShare:
		if !(at.CompactAtShare > 0 && at.CompactAtShare <= 1) {
			return nil, fmt.Errorf("Policy.compact_at_share %v is no share of the window; give one above 0 and at most 1", at.CompactAtShare)
		}
		threshold = min(int32(at.CompactAtShare*float64(window)), limit)
	case *transcriptv1.Policy_CompactAtTokens:
		threshold = min(max(at.CompactAtTokens, 0), limit)
	}
	room := threshold - prefix
	if room < minRoom {
		return nil, fmt.Errorf("Policy.compact_at comes to %d tokens, and the system prompt and tools take %d; raise it to %d or more",
			threshold, prefix, prefix+minRoom)
	}

	budget := &transcriptv1.Budget{
		Window:       window,
		Limit:        limit,
		Threshold:    threshold,
		Retained:     room / 2,
		KeepTokens:   min(window/10, maxDefaultTail),
		KeepMessages: defaultKeepMessages,
		StepResults:  min(window/3, (limit-prefix)/2),
		UserMessage:  (limit - prefix) / 2,
		Summary:      min(room/10, maxSummary),
		MinSaving:    room / 4,
	}
	budget.Result = min(maxResult, window/8, budget.GetStepResults())
	if policy != nil && policy.KeepTokens != nil {
		budget.KeepTokens = policy.GetKeepTokens()
	}
	if policy != nil && policy.KeepMessages != nil {
		budget.KeepMessages = policy.GetKeepMessages()
	}
	budget.Start = threshold - min(budget.GetKeepTokens(), room/4)
	return budget, nil
}

func checkPolicy(policy *transcriptv1.Policy) error {
	if policy.GetKeepMessages() < 0 || policy.GetKeepTokens() < 0 {
		return errors.New("Policy.keep_messages and Policy.keep_tokens cannot be negative")
	}
	if turns := policy.GetPlannerTurns(); policy != nil && policy.PlannerTurns != nil && (turns < 1 || turns > maxPlannerTurns) {
		return fmt.Errorf("Policy.planner_turns is %d; give 1 to %d", turns, maxPlannerTurns)
	}
	switch policy.GetStrategy() {
	case transcriptv1.Strategy_STRATEGY_UNSPECIFIED, transcriptv1.Strategy_STRATEGY_SUMMARY,
		transcriptv1.Strategy_STRATEGY_PRUNE, transcriptv1.Strategy_STRATEGY_DELETE:
		return nil
	}
	return errors.New("Policy.strategy must be summary, prune or delete")
}
