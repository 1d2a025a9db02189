// Package report writes a session as one web page that needs no script and loads nothing.
package report

import (
	"cmp"
	_ "embed"
	"html/template"
	"io"
	"time"

	"github.com/longhaul/longhaul/cmd/agentctl/internal/display"
	"github.com/longhaul/longhaul/cmd/agentctl/internal/plain"
	"github.com/longhaul/longhaul/internal/transcript"
	"github.com/longhaul/longhaul/internal/workspace"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

const (
	gistWidth = 140
	// chapterSize is how many messages the browser lays out, or skips while they are off screen, as one.
	chapterSize = 100
	// mostUnfolded is the most compactions that are shown without a click.
	mostUnfolded = 8
)

var (
	//go:embed report.html
	layout string
	//go:embed report.css
	style string
)

// Input is what a report tells of.
type Input struct {
	Session *transcriptv1.Session
	Turns   []*transcriptv1.TurnTotals
	// Budget is the one in force now; nil for a session that has no model yet.
	Budget *transcriptv1.Budget
	Log    []*transcriptv1.Record
	// Task is nil if the orchestrator is too old to give it.
	Task     *orchestratorv1.Task
	Children []*transcriptv1.Session
	Diff     Diff
}

// Diff is the start of what has changed since the session began.
type Diff struct {
	Text string
	// OmittedBytes is how much longer it is.
	OmittedBytes int
	Notices      []string
	// Failure says why there is none, if it could not be had.
	Failure string
}

type page struct {
	Input
	Style       template.CSS
	Created     string
	Outcome     outcome
	Steps       int
	Peak        int32
	Plot        *plot
	Compactions []*compaction
	Chapters    [][]*entry
}

// entry is one line of the transcript: a message, or the place of a compaction.
type entry struct {
	Number              int32
	Kind, Speaker, Gist string
	Message             *transcriptv1.Message
	Compaction          *compaction
	Unfolded            bool
	// Children are those that a reply started, or that reviewed it.
	Children []*transcriptv1.Session
}

type compaction struct {
	*transcriptv1.Compaction
	Ordinal  int
	Record   int32
	Replaced []*entry
	// step is how many steps came before it.
	step int
}

// Write writes the page.
func Write(out io.Writer, input Input) error {
	parsed, err := template.New("report").Funcs(template.FuncMap{
		"text":       plain.Text,
		"readable":   transcript.Readable,
		"number":     display.Number[int32],
		"number64":   display.Number[int64],
		"messages":   func(entries []*entry) string { return display.Count(len(entries), "message") },
		"percent":    display.Percent[int64],
		"enum":       display.Enum,
		"cost":       display.Cost,
		"check":      display.Check,
		"review":     display.Review,
		"files":      workspace.NameFiles,
		"child":      display.Child,
		"childName":  display.ChildName,
		"compaction": display.Compaction,
		"few":        func(n int) bool { return n <= mostUnfolded },
	}).Parse(layout)
	if err != nil {
		return err
	}
	return parsed.Execute(out, newPage(input))
}

func newPage(input Input) *page {
	p := &page{Input: input, Style: template.CSS(style), Created: input.Session.GetCreatedAt().AsTime().Format(time.DateTime) + " UTC"}
	var (
		sizes    []int32
		byNumber = map[int32]*entry{}
		// size stands in where a provider gave no count, as in an imported session.
		size, prefix int32
	)
	for _, record := range input.Log {
		switch kind := record.GetKind().(type) {
		case *transcriptv1.Record_Settings:
			size, prefix = size-prefix+kind.Settings.GetPrefixTokens(), kind.Settings.GetPrefixTokens()
		case *transcriptv1.Record_Message:
			message := kind.Message
			if message.GetRole() == transcriptv1.Role_ROLE_ASSISTANT {
				size = cmp.Or(message.GetUsage().GetInputTokens(), message.GetEstimatedInputTokens(), size)
				sizes, p.Peak = append(sizes, size), max(p.Peak, size)
			}
			size += message.GetTokens()
			byNumber[record.GetNumber()] = p.add(messageEntry(record.GetNumber(), message))
		case *transcriptv1.Record_Compaction:
			c := &compaction{Compaction: kind.Compaction, Ordinal: len(p.Compactions) + 1, Record: record.GetNumber(), step: len(sizes)}
			for _, number := range c.GetCovered() {
				if replaced := byNumber[number]; replaced != nil {
					c.Replaced = append(c.Replaced, replaced)
				}
			}
			size, p.Compactions = c.GetTokensAfter(), append(p.Compactions, c)
			p.add(&entry{Number: record.GetNumber(), Compaction: c})
		}
	}
	for _, child := range input.Children {
		if reply := byNumber[child.GetParent().GetReply()]; reply != nil {
			reply.Children = append(reply.Children, child)
		}
	}
	p.Outcome = newOutcome(input)
	if p.Steps = len(sizes); p.Steps > 0 {
		p.Plot = newPlot(sizes, p.Compactions, input.Budget)
	}
	return p
}

func (p *page) add(next *entry) *entry {
	if len(p.Chapters) == 0 || len(p.Chapters[len(p.Chapters)-1]) == chapterSize {
		p.Chapters = append(p.Chapters, nil)
	}
	p.Chapters[len(p.Chapters)-1] = append(p.Chapters[len(p.Chapters)-1], next)
	return next
}

func messageEntry(number int32, message *transcriptv1.Message) *entry {
	kind := display.Enum(message.GetRole())
	if message.GetToolStatus() > transcriptv1.ToolStatus_TOOL_STATUS_OK {
		kind = "failed"
	}
	return &entry{
		Number: number, Kind: kind, Speaker: display.Speaker(message), Gist: display.Gist(message, gistWidth), Message: message,
		Unfolded: transcript.IsPrompt(message) || transcript.IsAnswer(message),
	}
}
