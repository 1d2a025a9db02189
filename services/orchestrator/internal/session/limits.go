package session

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

const defaultMaxSteps = 1000

func limitsOf(options *orchestratorv1.Options) *transcriptv1.Limits {
	limits := &transcriptv1.Limits{
		MaxSteps: defaultMaxSteps, MaxCostUsd: options.GetMaxCostUsd(), MaxTime: options.GetMaxTime(),
		Until: options.GetUntil(), Protect: options.GetProtect(), Review: options.GetReview(), WithoutDelegate: options.GetWithoutDelegate(),
	}
	if options.MaxSteps != nil {
		limits.MaxSteps = options.GetMaxSteps()
	}
	for _, pair := range options.GetSandbox().GetEnv() {
		name, _, _ := strings.Cut(pair, "=")
		limits.EnvNames = append(limits.EnvNames, name)
	}
	return limits
}

// isJudged reports whether it takes more than an answer to end a turn.
func isJudged(limits *transcriptv1.Limits) bool {
	return limits.GetUntil() != "" || limits.GetReview()
}

// likelyLimits are those of the next turn, if that resumes an unfinished one.
func likelyLimits(options *orchestratorv1.Options, last *transcriptv1.Turn) *transcriptv1.Limits {
	limits := limitsOf(options)
	if last.GetOutcome() != transcriptv1.Outcome_OUTCOME_DONE {
		keepCheck(limits, last.GetLimits(), options)
	}
	return limits
}

// limitsFor are those of the turn that a prompt begins.
func (s *Session) limitsFor(prompt *orchestratorv1.Prompt) *transcriptv1.Limits {
	limits, before := limitsOf(s.options), s.lastTurn.GetLimits()
	if prompt.GetPlan() || prompt.GetSteers() && before.GetPlan() && !prompt.GetApprovesPlan() {
		asPlanning(limits)
	} else if prompt.GetSteers() {
		// It came too late for the last turn, and is held to the same standard.
		keepCheck(limits, before, s.options)
	} else if s.lastTurn.GetOutcome() != transcriptv1.Outcome_OUTCOME_DONE && isJudged(before) && !isJudged(limits) {
		s.history.Events.Notify("a prompt begins a new turn, which does not have the unfinished one's check or review; Options.until and Options.review give it one")
	}
	return limits
}

var errProtectAlone = errors.New("Options.protect guards a check, and there is none; add Options.until")

// checkLimits refuses a turn that could not be judged as the user has asked.
func (s *Session) checkLimits(limits *transcriptv1.Limits) error {
	switch {
	case len(limits.GetProtect()) > 0 && limits.GetUntil() == "":
		return errProtectAlone
	case limits.GetReview() && !s.history.KeepsChildren:
		return errors.New("the store is too old for Options.review; upgrade it")
	case limits.GetReview() && s.environment == nil:
		return errors.New("Options.review needs a sandbox; leave out Open.without_sandbox")
	}
	return nil
}

// keepCheck gives a resumed turn the check, the protection and the review that it had, unless an option
// that is no default replaces them. It tells which of the two it was, and what else the turn had and now lacks.
func keepCheck(limits, before *transcriptv1.Limits, options *orchestratorv1.Options) (notices []string) {
	defaults := options.GetDefaults()
	switch had := before.GetUntil(); {
	case had == "" || had == limits.GetUntil():
	case limits.GetUntil() == "" || defaults.GetUntil():
		limits.Until = had
		notices = append(notices, fmt.Sprintf("the turn keeps its check, %q; Options.until replaces it", had))
	default:
		notices = append(notices, fmt.Sprintf("Options.until replaces the turn's check, %q, with %q", had, limits.GetUntil()))
	}
	switch had := before.GetProtect(); {
	case len(had) == 0 || slices.Equal(had, limits.GetProtect()):
	case len(limits.GetProtect()) == 0 || defaults.GetProtect():
		limits.Protect = had
		notices = append(notices, fmt.Sprintf("the turn keeps protecting %q; Options.protect replaces that", had))
	default:
		notices = append(notices, fmt.Sprintf("Options.protect replaces what the turn protects, %q, with %q", had, limits.GetProtect()))
	}
	switch {
	case !before.GetReview() || limits.GetReview():
	case options.Review == nil || defaults.GetReview():
		limits.Review = true
		notices = append(notices, "the turn keeps its review; Options.review=false drops it")
	default:
		notices = append(notices, "Options.review=false drops the turn's review")
	}
	if before.GetWithoutDelegate() && !limits.GetWithoutDelegate() {
		notices = append(notices, "the turn had no sub-agents (Options.without_delegate), and may now start some")
	}
	if before.GetMaxTime() != nil && limits.GetMaxTime() == nil {
		notices = append(notices, fmt.Sprintf("the turn had Options.max_time %v, and goes on with no limit on its time", before.GetMaxTime().AsDuration()))
	}
	if before != nil && options.MaxSteps == nil && before.GetMaxSteps() != defaultMaxSteps {
		notices = append(notices, fmt.Sprintf("the turn had Options.max_steps %d, and goes on with the default of %d", before.GetMaxSteps(), defaultMaxSteps))
	}
	if before.GetMaxCostUsd() > 0 && limits.GetMaxCostUsd() == 0 {
		notices = append(notices, fmt.Sprintf("the turn had Options.max_cost_usd %g, and goes on with no limit on its cost", before.GetMaxCostUsd()))
	}
	for _, name := range before.GetEnvNames() {
		if !slices.Contains(limits.GetEnvNames(), name) {
			notices = append(notices, fmt.Sprintf("the turn had %q in Spec.env, and goes on without it, as values are never stored", name))
		}
	}
	return notices
}
