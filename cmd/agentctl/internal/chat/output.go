package chat

import (
	"cmp"
	"context"
	"errors"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	tea "charm.land/bubbletea/v2"

	"github.com/longhaul/longhaul/cmd/agentctl/internal/display"
	"github.com/longhaul/longhaul/cmd/agentctl/internal/plain"
	"github.com/longhaul/longhaul/cmd/agentctl/internal/sessionclient"
	"github.com/longhaul/longhaul/internal/rpc"
	"github.com/longhaul/longhaul/internal/transcript"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

const fetchWithin = 10 * time.Second

// errorLines match the line that begins an error. The surer signs come first, since a test that passes may log an error too.
var errorLines = []*regexp.Regexp{
	regexp.MustCompile(`^\s*(--- FAIL|not ok \d|[✖✕●] \w)|^(E {3}|panic: |(FAIL|ERROR): |\S+\.go:\d+:\d+: |thread .* panicked at)`),
	regexp.MustCompile(`(^|[\s:])(?i:error|fatal)(\[\w+\]| [A-Z]+\d+)?: |^\s*([\w.]+(Error|Exception)(:| \[|$)|\[?(ERROR|FAIL|FAILED|FATAL)\b|npm (ERR!|error) |\d+:\d+ +error )` +
		`|: (undefined reference|(command )?not found|No such file|Permission denied)`),
}

// failureLines are the first error in some output, and at most so many of its last lines.
func failureLines(output string, most, width int) []string {
	lines := slices.DeleteFunc(strings.Split(new(plain.Filter).NextOutput(output), "\n"), func(line string) bool { return strings.TrimSpace(line) == "" })
	first, end := firstError(lines), max(len(lines)-most, 0)
	if first < 0 || first >= end {
		return tailLines(output, most, width)
	}
	shown, next := []string{bad.Render(clip("  │ "+lines[first], width))}, first+1
	if next < end && (next+1 == end || explains(lines[next], lines[first])) {
		shown, next = append(shown, faint.Render(clip("  │ "+lines[next], width))), next+1
	}
	if next < end {
		shown = append(shown, faint.Render("  … "+display.Count(end-next, "more line")))
	}
	return append(shown, tailLines(output, most, width)...)
}

func firstError(lines []string) int {
	for _, pattern := range errorLines {
		if i := slices.IndexFunc(lines, pattern.MatchString); i >= 0 {
			return i
		}
	}
	return -1
}

// explains reports whether a line has words, and is indented under another.
func explains(line, heading string) bool {
	indent := func(line string) int { return len(line) - len(strings.TrimLeft(line, " \t")) }
	return indent(line) > indent(heading) && strings.Trim(line, " \t-") != ""
}

// storedOutput is a result in a session's log.
type storedOutput struct {
	sessionID string
	result    *transcriptv1.Message
}

// fetched is the whole text of an output, or what there is of it.
type fetched struct {
	text string
	err  error
}

// fetch reads the uncapped text, which events leave out.
func (o storedOutput) fetch(ctx context.Context, client sessionclient.Client) fetched {
	if diff := o.result.GetDiff(); diff != "" {
		return fetched{text: diff}
	}
	ctx, cancel := context.WithTimeout(ctx, fetchWithin)
	defer cancel()
	for record, err := range client.Records(ctx, &orchestratorv1.ReadLogRequest{SessionId: o.sessionID, Record: o.result.GetNumber(), WithFullText: true}) {
		if err != nil {
			return fetched{o.result.GetText(), err}
		} else if record.GetNumber() == o.result.GetNumber() {
			return fetched{text: transcript.CommandOutput(o.result.GetCommand(), cmp.Or(record.GetMessage().GetFullText(), o.result.GetText()))}
		}
	}
	return fetched{o.result.GetText(), errors.New("it is not in the log")}
}

// openOutput fetches the last output, for pageOutput.
func (s *screen) openOutput() tea.Cmd {
	if s.output.result == nil {
		s.note("no call has finished yet")
		return nil
	}
	s.away = true
	output, ctx, client := s.output, s.ctx, s.config.Client
	return func() tea.Msg { return output.fetch(ctx, client) }
}

func (s *screen) pageOutput(output fetched) tea.Cmd {
	if output.err != nil {
		s.warn("the whole output cannot be read, so this is what the model got: " + rpc.Message(output.err))
	}
	pager := userProgram(os.Getenv("PAGER"), "less", "more", "cat")
	program := throughShell(pager)
	program.Stdin = strings.NewReader(strings.TrimRight(new(plain.Filter).NextOutput(output.text), "\n") + "\n")
	return s.handOver(program, func(err error) {
		if err != nil {
			s.warn(pager + ": " + err.Error() + "; $PAGER names the program that shows an output")
		}
	})
}
