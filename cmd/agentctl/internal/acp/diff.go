package acp

import (
	"regexp"
	"strconv"
	"strings"

	sdk "github.com/coder/acp-go-sdk"

	"github.com/longhaul/longhaul/cmd/agentctl/internal/display"
)

var (
	// fileHeader begins each file's part of a result's diff. A parser for git's diffs would
	// lose the slash of an absolute name, and refuse a diff that has been cut.
	fileHeader = regexp.MustCompile(`(?m)^--- a/(.*)\n\+\+\+ b/.*\n@@ `)
	hunkHeader = regexp.MustCompile(`^@@ -(\d+)\S* \+(\d+)`)
)

// hunk is one part of a file, before and after.
type hunk struct {
	before, after string
	// isNew is set if the file was missing or empty.
	isNew bool
	// line is the first that changed, in the file as it is now.
	line int64
}

// diffContent gives each hunk of a result's diff as the protocol's diff, and where each file's changes begin.
// The log does not hold whole files. A file that the host lacks is shown as text.
func diffContent(diff string, host paths) (content []sdk.ToolCallContent, locations []sdk.ToolCallLocation) {
	diff, isCut := strings.CutSuffix(diff, "\n…\n")
	headers := fileHeader.FindAllStringSubmatchIndex(diff, -1)
	for i, header := range headers {
		name, part := diff[header[2]:header[3]], diff[header[0]:]
		if i+1 < len(headers) {
			part = diff[header[0]:headers[i+1][0]]
		}
		path, onHost := host.onHost(name)
		if !onHost {
			content = append(content, verbatim("diff", part))
			continue
		}
		for j, next := range hunksOf(part) {
			if next.isNew {
				content = append(content, sdk.ToolDiffContent(path, next.after))
			} else {
				content = append(content, sdk.ToolDiffContent(path, next.after, next.before))
			}
			if j == 0 {
				locations = append(locations, host.locations(name, &next.line)...)
			}
		}
	}
	if isCut {
		content = append(content, sdk.ToolContent(sdk.TextBlock("The diff is cut short here.")))
	}
	return content, locations
}

func hunksOf(diff string) (hunks []hunk) {
	lines := display.DiffLines(diff)
	for i, line := range lines {
		if starts := hunkHeader.FindStringSubmatch(line.Text); starts != nil {
			next := hunkOf(lines[i+1:])
			start, _ := strconv.ParseInt(starts[2], 10, 32)
			next.isNew, next.line = starts[1] == "0", next.line+max(start, 1)
			hunks = append(hunks, next)
		}
	}
	return hunks
}

// hunkOf reads up to the next hunk. Its line counts from 0, at the first of these.
func hunkOf(lines []display.DiffLine) (read hunk) {
	var before, after strings.Builder
	changed := false
	for i, line := range lines {
		if line.Kind == display.DiffHunk {
			break
		}
		if line.Text == "" || line.Text[0] == '\\' {
			continue
		}
		text := line.Text[1:]
		// A backslash says that the line before it has no end.
		if i+1 == len(lines) || !strings.HasPrefix(lines[i+1].Text, `\`) {
			text += "\n"
		}
		if line.Kind != display.DiffAdded {
			before.WriteString(text)
		}
		if line.Kind != display.DiffRemoved {
			after.WriteString(text)
		}
		if changed = changed || line.Kind != display.DiffContext; !changed {
			read.line++
		}
	}
	read.before, read.after = before.String(), after.String()
	return read
}
