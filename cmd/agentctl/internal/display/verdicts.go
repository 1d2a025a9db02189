package display

import (
	"strings"

	"github.com/longhaul/longhaul/cmd/agentctl/internal/plain"
	"github.com/longhaul/longhaul/internal/shellquote"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// ProtectedChanges comes before the names of a turn's protected changes.
const ProtectedChanges = "changes to protected files remain, and do not count for the check: "

// Refused tells how to allow the hosts that a sandbox was refused. It is empty if there are none.
func Refused(hosts []string) string {
	if len(hosts) == 0 {
		return ""
	}
	return "to allow what was refused, add it to allow_host in the config file, or give the whole list again with " + AllowFlags(hosts)
}

// AllowFlags are the flags for these hosts, as a shell takes them.
func AllowFlags(hosts []string) string {
	var flags []string
	for _, host := range hosts {
		flags = append(flags, "--allow-host "+shellquote.IfNeeded(plain.Line(host)))
	}
	return strings.Join(flags, " ")
}

// Check gives the result of a check, and its command. Like Review, it is empty for nil.
func Check(check *transcriptv1.Check) string {
	switch {
	case check == nil:
		return ""
	case check.GetPassed():
		return "passed: " + plain.Line(check.GetCommand())
	default:
		return "failed: " + plain.Line(check.GetCommand())
	}
}

// Review gives a reviewer's verdict and then its findings, which keep their lines.
func Review(review *transcriptv1.Review) string {
	verdict := "rejected"
	switch {
	case review == nil:
		return ""
	case review.GetApproved():
		verdict = "approved"
	case review.GetRejections() > 1:
		verdict += " " + Count(review.GetRejections(), "time")
	}
	return strings.TrimSuffix(verdict+": "+strings.TrimSpace(plain.Text(review.GetFindings())), ": ")
}
