package tools

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/longhaul/longhaul/internal/transcript"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

type readArguments struct {
	Path      string `json:"path"`
	Offset    int    `json:"offset"`
	Limit     int    `json:"limit"`
	StartLine int    `json:"start_line"`
	EndLine   int    `json:"end_line"`
}

// lineSuffix matches a path as compilers and tracebacks print it.
var lineSuffix = regexp.MustCompile(`^(.+?):(\d+)(?::\d+)?$`)

func readFile() Tool {
	return defineWithExtras(transcript.ToolReadFile,
		"Read a text file, a page at a time, or look at an image.",
		`{"type":"object","properties":{"path":{"type":"string"},"offset":{"type":"integer","description":"First line, from 1"},"limit":{"type":"integer","description":"Most lines"}},"required":["path"]}`,
		`"start_line":{"type":"integer"},"end_line":{"type":"integer"},`,
		func(ctx context.Context, call Call, args readArguments) (Result, error) {
			first, count, err := args.lines()
			if err != nil {
				return Result{}, refusal(err)
			}
			f, err := call.load(ctx, args.Path)
			if err != nil {
				return Result{}, err
			}
			if at := lineSuffix.FindStringSubmatch(args.Path); at != nil && f.missing != nil {
				return Failure(fmt.Sprintf("there is no file %q; for a line of one, give the path %q and the offset %s", args.Path, at[1], at[2])), nil
			}
			return call.show(ctx, f, first, count)
		})
}

// lines gives the first line to show, and how many. A count below 1 means all.
func (a readArguments) lines() (first, count int, err error) {
	first, count = max(cmp.Or(a.Offset, a.StartLine), 1), a.Limit
	if a.EndLine > 0 {
		count = a.EndLine - first + 1
	}
	if a.StartLine > 0 && a.StartLine != first || a.Limit > 0 && a.Limit != count || a.EndLine > 0 && count < 1 {
		return 0, 0, errors.New("start_line and end_line contradict each other, or offset and limit; give offset and limit alone")
	}
	return first, count, nil
}

func (c Call) show(ctx context.Context, f *file, first, count int) (Result, error) {
	result := Result{Seen: []*transcriptv1.FileVersion{f.version}}
	t := decodeText(f.content)
	switch {
	case f.missing != nil:
		return result, f.missing
	// Text can start with "GIF89a", but every image has a NUL.
	case imageType(f.content) != "" && t.isBinary():
		note, shown := c.AddImage(&result, f.path, f.content)
		result.Text, result.Failed = note, !shown
		return result, nil
	case t.body == "":
		result.Text = "[the file is empty]"
		return result, nil
	}
	rest, more, err := c.fromLine(ctx, f, t, first)
	if err != nil {
		return Result{}, err
	}
	if strings.Contains(transcript.Head(rest, c.pageBytes()), "\x00") {
		return result, refusal(fmt.Errorf("this is a binary file of %d bytes; look at it with bash", f.version.GetSize()))
	}
	total := fmt.Sprint(countLines(t.body))
	if f.truncated {
		total = fmt.Sprintf("a file of %d bytes", f.version.GetSize())
	}
	page := c.pageOfLines(rest, more, first, count)
	result.Text = page.render(total)
	if known, err := c.knowsAfter(ctx, f, page); !known {
		return Result{Text: result.Text}, err
	}
	return result, nil
}

// fromLine gives a file's text from a line on: all of it, or at least a page and more.
func (c Call) fromLine(ctx context.Context, f *file, t text, first int) (rest string, more bool, err error) {
	rest = t.body[lineOffset(t.body, first-1):]
	switch {
	case !f.truncated && rest == "":
		return "", false, refusal(fmt.Errorf("the file ends at line %d", countLines(t.body)))
	case !f.truncated || len(rest) >= c.pageBytes():
		return rest, f.truncated, nil
	case t.utf16 != nil || t.crOnly:
		return "", false, refusal(fmt.Errorf("only the first 16 MiB of a file with %s can be read; use bash", t.keptFormat()))
	}
	later, err := c.read(ctx, &sandboxv1.ReadFileRequest{Path: f.path, StartLine: int64(first), MaxBytes: int32(c.pageBytes())})
	if err == nil && len(later.GetContent()) == 0 {
		err = refusal(fmt.Errorf("the file has fewer than %d lines", first))
	}
	return string(later.GetContent()), later.GetMore(), err
}

// filePage is the lines of a file from first to last.
type filePage struct {
	text        string
	first, last int
	// atEnd says that the file ends here, and cut that its one line was too long for the page.
	atEnd, cut bool
}

func (c Call) pageOfLines(rest string, more bool, first, count int) filePage {
	wanted := rest
	if count > 0 {
		wanted = rest[:lineOffset(rest, count)]
	}
	page := filePage{text: c.page(wanted), first: first}
	if page.atEnd = len(page.text) == len(rest) && !more; !page.atEnd {
		whole := page.text[:strings.LastIndexByte(page.text, '\n')+1]
		page.text, page.cut = cmp.Or(whole, page.text), whole == ""
		page.atEnd = page.cut && !more && lineOffset(rest, 1) == len(rest)
	}
	page.last = first + countLines(page.text) - 1
	return page
}

// render adds where the page is in a file of total lines, unless it is the whole file.
func (p filePage) render(total string) string {
	var notes []string
	if p.cut {
		notes = append(notes, fmt.Sprintf("line %d of %s is longer than a page: use bash for the rest of it", p.first, total))
	} else if p.first > 1 || !p.atEnd {
		notes = append(notes, fmt.Sprintf("lines %d-%d of %s", p.first, p.last, total))
	}
	if !p.atEnd {
		notes = append(notes, fmt.Sprintf("read on with offset %d", p.last+1))
	}
	if !utf8.ValidString(p.text) {
		notes = append(notes, replacement+" stands for bytes that are not UTF-8")
	}
	if len(notes) == 0 {
		return p.text
	}
	return WithLine(p.text, "["+strings.Join(notes, "; ")+"]")
}

func countLines(s string) int { return strings.Count(strings.TrimSuffix(s, "\n"), "\n") + 1 }

// lineOffset is where s goes on after n lines.
func lineOffset(s string, n int) (offset int) {
	for line := range strings.Lines(s) {
		if n--; n < 0 {
			break
		}
		offset += len(line)
	}
	return offset
}
