package cli

import (
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/longhaul/longhaul/cmd/agentctl/internal/display"
	"github.com/longhaul/longhaul/cmd/agentctl/internal/plain"
	"github.com/longhaul/longhaul/internal/transcript"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

const barWidth = 20

// progress tells a person what a session is doing. On a terminal it streams the
// model's text and redraws bars. Elsewhere it writes whole lines, fit for a log.
type progress struct {
	out *output
	// withPrompts shows the user's own words too.
	withPrompts bool
	// session is nil until it has been opened.
	session *transcriptv1.Session
	model   *transcriptv1.Model
	totals  *transcriptv1.Totals

	// unseen are the last reply's calls that have not been shown. A replay has no events for their start.
	unseen   []*transcriptv1.ToolCall
	children display.Children
	filter   plain.Filter
	// streamed is the text of the reply under way, and lastStreamed that of the one before.
	streamed     strings.Builder
	lastStreamed string
	// midLine is set while the cursor is after streamed text or a bar.
	midLine  bool
	sawReply bool
	// activity is what the last bar was for, and tenths how far it had come.
	activity string
	tenths   int64
}

func (p *progress) show(next *event) {
	switch {
	case next.GetOpened() != nil:
		opened := next.GetOpened()
		p.filter = plain.Filter{}
		p.session, p.model, p.totals = opened.GetSession(), opened.GetModel(), opened.GetSession().GetTotals()
		facts := []string{"session " + p.session.GetId(), opened.GetModel().GetName(), display.Number(opened.GetBudget().GetWindow()) + "-token window"}
		if opened.GetImage() != "" {
			facts = append(facts, opened.GetImage())
		}
		p.line(strings.Join(facts, " · "))
	case next.GetText() != "":
		p.stream(next.GetText())
	case next.GetReply() != nil:
		p.sawReply = true
		p.reply(next.GetReply())
	case next.GetPrompt().GetEnvironment():
		// The user knows the date and their own flags.
	case next.GetPrompt().GetOrigin() == transcriptv1.Origin_ORIGIN_NOTICE:
		p.child(&orchestratorv1.ChildProgress{Session: next.GetPrompt().GetChild()})
		p.line("· to the model: " + display.Short(next.GetPrompt().GetText(), p.out.width()-18))
	case next.GetPrompt() != nil && p.withPrompts:
		p.line("> " + display.Short(next.GetPrompt().GetText(), p.out.width()-4))
	case next.GetToolCall() != nil && !p.sawReply:
		// It is of a step that was begun earlier.
		p.line("→ " + display.Call(next.GetToolCall(), p.out.width()-4))
	case next.GetToolCall() != nil:
		p.call(next.GetToolCall().GetId())
	case next.GetToolResult() != nil:
		p.result(next.GetToolResult())
	case next.GetChild() != nil:
		p.child(next.GetChild())
	case next.GetCompactionStarted() != nil:
		p.line("◇ compacting " + display.Number(next.GetCompactionStarted().GetContextTokens()) + " tokens")
	case next.GetCompaction() != nil:
		p.line("◆ " + display.Compaction(next.GetCompaction()))
		for _, why := range next.GetCompaction().GetFallbacks() {
			p.line("  passed over: " + plain.Line(why))
		}
	case next.GetUsage() != nil:
		p.totals = next.GetUsage().GetSession()
	case next.GetNotice() != "":
		p.line("! " + next.GetNotice())
	case next.GetRetry() != nil:
		p.endReply()
		p.line("! " + display.Retry(next.GetRetry()))
	case next.GetProgress() != nil:
		p.bar(next.GetProgress())
	case next.GetSetup() != nil:
		p.setUp(next.GetSetup())
	}
}

func (p *progress) setUp(step *orchestratorv1.SetupProgress) {
	if command := step.GetCommand(); command != "" {
		p.filter = plain.Filter{}
		p.line("set-up: " + display.Short(command, p.out.width()-10))
	}
	p.write(p.filter.NextOutput(step.GetOutput()))
}

func (p *progress) call(id string) {
	if i := slices.IndexFunc(p.unseen, func(call *transcriptv1.ToolCall) bool { return call.GetId() == id }); i >= 0 {
		// Calls that run at once may tell of their start in any order.
		for _, call := range p.unseen[:i+1] {
			p.line("→ " + display.Call(call, p.out.width()-4))
		}
		p.unseen = p.unseen[i+1:]
	}
}

func (p *progress) result(result *transcriptv1.Message) {
	p.call(result.GetToolCallId())
	if result.GetChild() != nil {
		p.child(&orchestratorv1.ChildProgress{Session: result.GetChild()})
	} else if result.GetToolStatus() == transcriptv1.ToolStatus_TOOL_STATUS_ERROR {
		// A command's exit code, like most causes, comes last. But a list of the jobs follows a refusal of that tool.
		text := strings.TrimSpace(result.GetText())
		if result.GetToolName() == transcript.ToolJob && strings.HasPrefix(text, "Error: ") {
			text, _, _ = strings.Cut(text, "\n")
		}
		p.line("  ✗ " + display.Short(text[strings.LastIndex(text, "\n")+1:], p.out.width()-6))
	}
}

func (p *progress) child(news *orchestratorv1.ChildProgress) {
	if line := p.children.Update(news, p.out.width()-6); line != "" {
		p.line("  └ " + line)
	}
}

// summary is the last line of a turn or an analysis. work says how much was done, as in "3 steps".
func (p *progress) summary(outcome transcriptv1.Outcome, work string, totals *transcriptv1.Totals) {
	p.line(fmt.Sprintf("%s after %s: %s", display.Enum(outcome), work, display.Bill(totals)))
}

func (p *progress) line(text string) {
	p.endLine()
	p.out.say(text)
}

func (p *progress) endLine() {
	if p.midLine {
		fmt.Fprintln(p.out)
	}
	p.midLine = false
}

func (p *progress) stream(delta string) {
	if !p.out.isTerminal {
		return
	}
	if p.streamed.Len() == 0 {
		p.endLine()
	}
	p.streamed.WriteString(delta)
	p.write(p.filter.Next(delta))
}

// write shows a piece of text that has been filtered.
func (p *progress) write(text string) {
	if text != "" {
		fmt.Fprint(p.out, text)
		p.midLine = !strings.HasSuffix(text, "\n")
	}
}

func (p *progress) reply(reply *transcriptv1.Message) {
	p.unseen = slices.Clone(reply.GetToolCalls())
	// A reply without calls is the answer, which goes to standard output.
	if p.streamed.Len() == 0 && len(reply.GetToolCalls()) > 0 && strings.TrimSpace(reply.GetText()) != "" {
		p.line(reply.GetText())
	}
	p.endReply()
}

func (p *progress) endReply() {
	p.endLine()
	p.lastStreamed, p.filter = p.streamed.String(), plain.Filter{}
	p.streamed.Reset()
}

func (p *progress) bar(step *sandboxv1.Progress) {
	done, total := max(step.GetDoneBytes(), 0), step.GetTotalBytes()
	text, tenths := display.Short(step.GetActivity(), p.out.width()-2), int64(0)
	if total > 0 {
		tenths = 10 * done / total
		text = fmt.Sprintf("%s %s %s of %s", display.Short(step.GetActivity(), max(p.out.width()-barWidth-24, 10)),
			gauge(done, total), humanize.Bytes(uint64(done)), humanize.Bytes(uint64(total)))
	}
	same := step.GetActivity() == p.activity
	switch {
	case p.out.isTerminal && total > 0:
		if !same {
			p.endLine()
		}
		fmt.Fprintf(p.out, "\r%-*s", p.out.width()-1, text)
		p.midLine = true
	case !same || tenths != p.tenths:
		p.line(text)
	}
	p.activity, p.tenths = step.GetActivity(), tenths
}

func gauge(part, whole int64) string {
	filled := int(min(max(barWidth*part/max(whole, 1), 0), barWidth))
	return strings.Repeat("█", filled) + strings.Repeat("░", barWidth-filled)
}
