package display

import (
	"strings"
	"time"

	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
)

// TaskFacts gives what is known of a task's cost, time, changed files and branch.
func TaskFacts(task *orchestratorv1.Task) []string {
	cost := "cost " + Cost(task.GetTotals())
	if whole := task.GetSession().GetTotals(); Cost(whole) != Cost(task.GetTotals()) {
		cost += " (session " + Cost(whole) + ")"
	}
	facts := []string{cost}
	if task.GetWorked() != nil {
		facts = append(facts, "ran "+duration(task.GetWorked().AsDuration()))
	}
	if task != nil && task.FilesChanged != nil {
		facts = append(facts, Count(task.GetFilesChanged(), "file")+" changed")
	}
	if task.GetBranch() != "" {
		facts = append(facts, "branch "+task.GetBranch())
	}
	return facts
}

func duration(took time.Duration) string {
	if took >= time.Hour {
		return strings.TrimSuffix(took.Round(time.Minute).String(), "0s")
	}
	return took.Round(time.Second).String()
}
