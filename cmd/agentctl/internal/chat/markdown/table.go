package markdown

import (
	"slices"
	"strings"

	"charm.land/lipgloss/v2"
	"github.com/charmbracelet/x/ansi"
)

const (
	// maxRows is how many rows are aligned together.
	maxRows   = 100
	minColumn = 6
	columnGap = "  "
)

func (s *Stream) endTable(width int) []string {
	rows := s.rows
	if s.rows = nil; len(rows) == 0 {
		return nil
	}
	return table(rows, width)
}

func table(rows []string, width int) (lines []string) {
	hasHead := len(rows) > 1 && strings.Trim(rows[1], "|-: ") == ""
	var cells [][]string
	var widths []int
	for i, row := range rows {
		if hasHead && i == 1 {
			continue
		}
		texts := cellsOf(row, lipgloss.NewStyle().Bold(hasHead && i == 0))
		for column, text := range texts {
			if column == len(widths) {
				widths = append(widths, 1)
			}
			widths[column] = max(widths[column], min(ansi.StringWidth(text), width))
		}
		cells = append(cells, texts)
	}
	if !narrow(widths, width) {
		return Wrap(strings.Join(rows, "\n"), width)
	}
	if hasHead {
		var rules []string
		for _, width := range widths {
			rules = append(rules, faint.Render(strings.Repeat("─", width)))
		}
		cells = slices.Insert(cells, 1, rules)
	}
	for _, row := range cells {
		lines = append(lines, sideBySide(row, widths)...)
	}
	return lines
}

func cellsOf(row string, style lipgloss.Style) []string {
	// The text has been cleaned, so a control character is free to stand for an escaped bar.
	row = strings.ReplaceAll(strings.ReplaceAll(row, "\t", " "), `\|`, "\x00")
	cells := strings.Split(strings.TrimSuffix(row[1:], "|"), "|")
	for i, cell := range cells {
		cells[i] = inline(strings.TrimSpace(strings.ReplaceAll(cell, "\x00", "|")), style)
	}
	return cells
}

// narrow takes from the widest columns until all fit, and reports whether they can.
func narrow(widths []int, room int) bool {
	total := len(columnGap) * (len(widths) - 1)
	for _, width := range widths {
		total += width
	}
	for ; total > room; total-- {
		widest := slices.Max(widths)
		if widest <= minColumn {
			return false
		}
		widths[slices.Index(widths, widest)]--
	}
	return true
}

func sideBySide(cells []string, widths []int) (lines []string) {
	start := 0
	for column, cell := range cells {
		for i, part := range Wrap(cell, widths[column]) {
			if i == len(lines) {
				lines = append(lines, "")
			}
			lines[i] += strings.Repeat(" ", max(start-ansi.StringWidth(lines[i]), 0)) + part
		}
		start += widths[column] + len(columnGap)
	}
	return lines
}
