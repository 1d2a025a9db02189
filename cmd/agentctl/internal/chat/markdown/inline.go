package markdown

import (
	"strings"
	"sync"

	"charm.land/lipgloss/v2"
	"github.com/yuin/goldmark/ast"
	"github.com/yuin/goldmark/parser"
	"github.com/yuin/goldmark/text"
	"github.com/yuin/goldmark/util"
)

// inlineParser knows no HTML, so that List<T> stays as it is. Entities stay too: &#27; would be an escape.
var inlineParser = sync.OnceValue(func() parser.Parser {
	return parser.NewParser(
		parser.WithBlockParsers(util.Prioritized(parser.NewParagraphParser(), 1)),
		parser.WithInlineParsers(
			util.Prioritized(parser.NewCodeSpanParser(), 1),
			util.Prioritized(parser.NewLinkParser(), 2),
			util.Prioritized(parser.NewEmphasisParser(), 3),
		),
	)
})

// inline styles the emphasis, code and links of one line.
func inline(line string, style lipgloss.Style) string {
	out := spans{source: []byte(line)}
	out.write(inlineParser().Parse(text.NewReader(out.source)), style)
	return out.String()
}

type spans struct {
	strings.Builder
	source []byte
}

func (s *spans) write(node ast.Node, style lipgloss.Style) {
	var address []byte
	switch node := node.(type) {
	case *ast.Text:
		value := node.Value(s.source)
		if !node.IsRaw() {
			value = util.UnescapePunctuations(value)
		}
		s.WriteString(style.Render(string(value)))
	case *ast.CodeSpan:
		style = style.Foreground(lipgloss.Cyan)
	case *ast.Emphasis:
		if node.Level == 1 {
			style = style.Italic(true)
		} else {
			style = style.Bold(true)
		}
	case *ast.Link:
		address = node.Destination
	case *ast.Image:
		address = node.Destination
	}
	for child := node.FirstChild(); child != nil; child = child.NextSibling() {
		s.write(child, style)
	}
	if len(address) > 0 {
		// A link never hides where it leads.
		s.WriteString(" " + faint.Render("("+string(address)+")"))
	}
}
