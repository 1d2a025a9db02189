package report

import (
	"fmt"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/longhaul/longhaul/cmd/agentctl/internal/display"
	"github.com/longhaul/longhaul/cmd/agentctl/internal/plain"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// outcome is what the page opens with: how the latest turn stands, and what has changed.
type outcome struct {
	State, Reason, Facts string
	Turn                 *transcriptv1.Turn
	Stat                 string
	Diff                 []display.DiffLine
	DiffNotes            []string
}

func newOutcome(input Input) outcome {
	o := outcome{State: display.State(input.Session), Reason: input.Session.GetOutcomeReason(), Turn: input.Session.GetLastTurn()}
	if task := input.Task; task != nil {
		o.State, o.Reason, o.Facts = display.Enum(task.GetState()), task.GetReason(), strings.Join(display.TaskFacts(task), " · ")
	}
	diff := input.Diff
	switch {
	case diff.Failure != "":
		o.DiffNotes = []string{"The diff could not be had: " + diff.Failure}
	case diff.Text == "":
		o.DiffNotes = []string{"Nothing has changed."}
	case diff.OmittedBytes > 0:
		o.DiffNotes = []string{fmt.Sprintf("… %s more; 'agentctl diff %s' prints it all.", humanize.IBytes(uint64(diff.OmittedBytes)), input.Session.GetId())}
	default:
		// The diff itself is there to read, if it cannot be counted.
		if files, _ := display.StatDiff([]byte(diff.Text)); len(files) > 0 {
			o.Stat = strings.Join(display.StatLines(files), "\n")
		}
	}
	if o.DiffNotes = append(o.DiffNotes, diff.Notices...); diff.Text != "" {
		o.Diff = display.DiffLines(plain.Visible(diff.Text))
	}
	return o
}
