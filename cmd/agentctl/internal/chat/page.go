package chat

import (
	"strings"

	"charm.land/lipgloss/v2"
	"github.com/charmbracelet/x/ansi"

	"github.com/longhaul/longhaul/cmd/agentctl/internal/chat/markdown"
	"github.com/longhaul/longhaul/cmd/agentctl/internal/plain"
	"github.com/longhaul/longhaul/internal/transcript"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// Only the terminal's own sixteen colours are used, so that they suit its theme.
var (
	normal  = lipgloss.NewStyle()
	faint   = normal.Faint(true)
	strong  = normal.Bold(true)
	accent  = normal.Foreground(lipgloss.Cyan)
	good    = normal.Foreground(lipgloss.Green)
	bad     = normal.Foreground(lipgloss.Red)
	caution = normal.Foreground(lipgloss.Yellow)
	marked  = normal.Foreground(lipgloss.Magenta)
)

// blockKind decides the spacing: a blank line comes between blocks, except between two calls.
type blockKind int

const (
	noBlock blockKind = iota
	textBlock
	callBlock
)

// page collects the lines that are final, until the front end has printed them.
// The only escape sequences in them are the styles above.
type page struct {
	width int
	// raw leaves text as it was written: neither rendered nor wrapped.
	raw   bool
	lines []string
	last  blockKind
	// alerts say why the user is wanted, for a front end that can call them.
	alerts []string
	// latestOutput is the last result on the page, for a front end that can show it whole.
	latestOutput *transcriptv1.Message

	// streamed is the text under way, of which shown bytes have become raw lines.
	streamed []byte
	shown    int
	markdown markdown.Stream
	// inText is set while that text is the last block.
	inText bool
}

// add begins a block.
func (p *page) add(kind blockKind, lines ...string) {
	if p.last != noBlock && (kind != callBlock || p.last != callBlock) {
		p.attach("")
	}
	p.last, p.inText = kind, false
	p.attach(lines...)
}

// attach adds to the last block.
func (p *page) attach(lines ...string) { p.lines = append(p.lines, lines...) }

func (p *page) note(text string) { p.add(textBlock, p.paragraph("", faint, text)...) }
func (p *page) warn(text string) { p.add(textBlock, p.paragraph("! ", caution, text)...) }
func (p *page) fail(text string) { p.add(textBlock, p.paragraph("✗ ", bad, text)...) }

// paragraph cleans, wraps and styles a text, and hangs it from a mark.
func (p *page) paragraph(mark string, style lipgloss.Style, text string) []string {
	text = expandTabs(strings.TrimRight(plain.Text(text), "\n"))
	hang := strings.Repeat(" ", ansi.StringWidth(mark))
	lines := strings.Split(text, "\n")
	if !p.raw {
		lines = markdown.Wrap(text, max(p.width-len(hang), 10))
	}
	for i, line := range lines {
		lines[i], mark = style.Render(mark+line), hang
	}
	return lines
}

// clip makes one line of at most width columns of a text, and keeps its spacing.
func clip(text string, width int) string {
	text = plain.Text(transcript.Head(text, 64*max(width, 1)))
	return ansi.Truncate(expandTabs(strings.ReplaceAll(text, "\n", " ")), width, "…")
}

func expandTabs(text string) string { return strings.ReplaceAll(text, "\t", "    ") }

// stream takes the next piece of a reply or a summary.
func (p *page) stream(piece string) {
	p.streamed = append(p.streamed, piece...)
	if !p.raw {
		p.addText(p.markdown.Write(piece, p.width))
	} else if end := strings.LastIndexByte(piece, '\n'); end >= 0 {
		p.addRaw(len(p.streamed) - len(piece) + end)
	}
}

func (p *page) addRaw(end int) {
	p.addText(strings.Split(plain.Text(string(p.streamed[p.shown:end])), "\n"))
	p.shown = end + 1
}

func (p *page) addText(lines []string) {
	if len(lines) > 0 && !p.inText {
		p.add(textBlock)
		p.inText = true
	}
	p.attach(lines...)
}

// finishText completes the streamed text from the stored one: a client that falls behind is not sent every piece.
func (p *page) finishText(whole string) {
	if rest, ok := strings.CutPrefix(whole, string(p.streamed)); ok {
		p.stream(rest)
	} else if strings.TrimSpace(plain.Text(whole)) != strings.TrimSpace(plain.Text(string(p.streamed))) {
		p.endText()
		p.note("the reply again, as it was stored:")
		p.stream(whole)
	}
	p.endText()
}

func (p *page) endText() {
	if p.raw && p.shown < len(p.streamed) {
		p.addRaw(len(p.streamed))
	}
	p.addText(p.markdown.Close(p.width))
	p.streamed, p.shown, p.inText = nil, 0, false
}
