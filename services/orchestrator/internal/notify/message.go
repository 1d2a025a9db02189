package notify

import (
	"fmt"
	"strings"
	"time"
	"unicode"

	"github.com/longhaul/longhaul/internal/transcript"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

const (
	maxFieldBytes = 8000
	maxPaths      = 100
)

// message is what is posted. Text is for people, and the fields after the next two are for programs.
type message struct {
	Text string `json:"text"`
	// Both are false, which asks a chat service not to fetch an address that the model wrote.
	UnfurlLinks bool `json:"unfurl_links"`
	UnfurlMedia bool `json:"unfurl_media"`

	Session   string    `json:"session"`
	Turn      int32     `json:"turn"`
	Title     string    `json:"title,omitempty"`
	Workspace string    `json:"workspace"`
	EndedAt   time.Time `json:"ended_at"`
	Outcome   string    `json:"outcome"`
	Reason    string    `json:"reason,omitempty"`
	Answer    string    `json:"answer,omitempty"`
	Steps     int32     `json:"steps"`
	// CostUSD is absent if the price of a request is unknown.
	CostUSD          *float64  `json:"cost_usd,omitempty"`
	Branch           string    `json:"branch,omitempty"`
	FilesChanged     *int32    `json:"files_changed,omitempty"`
	Check            *check    `json:"check,omitempty"`
	Review           *review   `json:"review,omitempty"`
	ProtectedChanges *fileList `json:"protected_changes,omitempty"`
}

type check struct {
	Command string `json:"command"`
	Passed  bool   `json:"passed"`
}

type review struct {
	Approved   bool   `json:"approved"`
	Findings   string `json:"findings,omitempty"`
	Rejections int32  `json:"rejections"`
}

type fileList struct {
	Paths   []string `json:"paths"`
	Omitted int      `json:"omitted"`
}

func newMessage(session *transcriptv1.Session, spec *sandboxv1.Spec, end *orchestratorv1.TurnEnd) message {
	clip := func(text string) string { return transcript.Head(text, maxFieldBytes) }
	m := message{
		Session: session.GetId(), Turn: end.GetTurn(), Title: clip(session.GetTitle()), Workspace: session.GetWorkspace(), EndedAt: time.Now().UTC(),
		Outcome: strings.ToLower(strings.TrimPrefix(end.GetOutcome().String(), "OUTCOME_")), Reason: clip(end.GetReason()), Answer: clip(end.GetAnswer()),
		Steps: end.GetSteps(), Branch: spec.GetBranch().GetName(), FilesChanged: end.FilesChanged,
	}
	if totals := end.GetTotals(); totals.GetUnpricedRequests() == 0 {
		m.CostUSD = new(totals.GetCostUsd())
	}
	if ran := end.GetCheck(); ran != nil {
		m.Check = &check{Command: clip(ran.GetCommand()), Passed: ran.GetPassed()}
	}
	if verdict := end.GetReview(); verdict != nil {
		m.Review = &review{Approved: verdict.GetApproved(), Findings: clip(verdict.GetFindings()), Rejections: verdict.GetRejections()}
	}
	if files := end.GetProtectedChanges().GetFiles(); len(files) > 0 {
		m.ProtectedChanges = &fileList{Omitted: int(end.GetProtectedChanges().GetOmitted()) + max(len(files)-maxPaths, 0)}
		for _, file := range files[:min(len(files), maxPaths)] {
			m.ProtectedChanges.Paths = append(m.ProtectedChanges.Paths, file.GetPath())
		}
	}
	m.Text = m.text()
	return m
}

// text stays under 2,000 characters, which is all that some services take.
func (m message) text() string {
	lines := []string{fmt.Sprintf("Longhaul session %s: %s", m.Session, m.Outcome)}
	add := func(label, words string, limit int) {
		if words = inert(words, limit); words != "" {
			lines = append(lines, label+": `"+words+"`")
		}
	}
	add("Task", m.Title, 100)
	add("Folder", transcript.Tail(m.Workspace, 80), 80)
	add("Why", m.Reason, 300)
	add("Branch", m.Branch, 100)
	if m.Check != nil {
		add(either(m.Check.Passed, "Check passed", "Check failed"), m.Check.Command, 150)
	}
	if m.Review != nil {
		lines = append(lines, either(m.Review.Approved, "Review: approved", "Review: rejected"))
	}
	if m.ProtectedChanges != nil {
		add(fmt.Sprintf("Protected files changed (%d)", len(m.ProtectedChanges.Paths)+m.ProtectedChanges.Omitted), strings.Join(m.ProtectedChanges.Paths, ", "), 200)
	}
	work := fmt.Sprint("Steps: ", m.Steps)
	if m.FilesChanged != nil {
		work += fmt.Sprint(", files changed: ", *m.FilesChanged)
	}
	if m.CostUSD != nil {
		work += fmt.Sprintf(", cost: $%.2f", *m.CostUSD)
	}
	lines = append(lines, work)
	add("Answer", m.Answer, 700)
	return strings.Join(lines, "\n")
}

func either(condition bool, yes, no string) string {
	if condition {
		return yes
	}
	return no
}

// lookalikes replace what ends a code span, and what some services act on even inside one: mentions, tags and links.
var lookalikes = strings.NewReplacer("`", "'", "<", "‹", ">", "›", "@", "＠", "://", "[:]//", "](", "] (", "&#", "& #", "&lt", "& lt")

// inert is words on one line of about limit bytes, fit to stand between backticks.
func inert(words string, limit int) string {
	visible := strings.Map(func(r rune) rune {
		if unicode.IsGraphic(r) || unicode.IsSpace(r) {
			return r
		}
		return -1
	}, words)
	return transcript.Line(lookalikes.Replace(visible), limit)
}
