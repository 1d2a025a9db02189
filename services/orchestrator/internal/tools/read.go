package tools

import (
	"cmp"
	"context"
	"errors"
	"fmt"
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
			result, err := call.show(ctx, f, first, count)
			result.Seen = []*transcriptv1.FileVersion{f.version}
			return result, err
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
	size := f.version.GetSize()
	t := decodeText(f.content)
	switch {
	case f.missing != nil:
		return Result{}, f.missing
	// Text can start with "GIF89a", but every image has a NUL.
	case imageType(f.content) != "" && t.isBinary():
		var result Result
		note, shown := c.AddImage(&result, f.path, f.content)
		result.Text, result.Failed = note, !shown
		return result, nil
	case t.body == "":
		return Result{Text: "[the file is empty]"}, nil
	}

	rest, more := t.body[lineOffset(t.body, first-1):], f.truncated
	total := fmt.Sprint(strings.Count(strings.TrimSuffix(t.body, "\n"), "\n") + 1)
	if f.truncated {
		total = fmt.Sprintf("a file of %d bytes", size)
	}
	if f.truncated && len(rest) < c.pageBytes() {
		if t.utf16 != nil || t.crOnly {
			return Failure("only the first 16 MiB of a file with " + t.keptFormat() + " can be read; use bash"), nil
		}
		later, err := c.read(ctx, &sandboxv1.ReadFileRequest{Path: f.path, StartLine: int64(first), MaxBytes: int32(c.pageBytes())})
		if err != nil {
			return Result{}, err
		}
		rest, more = string(later.GetContent()), later.GetMore()
	}
	switch {
	case rest == "" && f.truncated:
		return Failure(fmt.Sprintf("the file has fewer than %d lines", first)), nil
	case rest == "":
		return Failure("the file ends at line " + total), nil
	case strings.Contains(transcript.Head(rest, c.pageBytes()), "\x00"):
		return Failure(fmt.Sprintf("this is a binary file of %d bytes; look at it with bash", size)), nil
	}

	wanted := rest
	if count > 0 {
		wanted = rest[:lineOffset(rest, count)]
	}
	page := c.page(wanted)
	var notes []string
	switch whole := page[:strings.LastIndexByte(page, '\n')+1]; {
	case len(page) == len(rest) && !more:
		if first > 1 {
			notes = append(notes, fmt.Sprintf("lines %d-%d of %s", first, first+strings.Count(strings.TrimSuffix(page, "\n"), "\n"), total))
		}
	case whole == "":
		notes = append(notes, fmt.Sprintf("line %d of %s is longer than a page: use bash for the rest of it, or read on with offset %d", first, total, first+1))
	default:
		next := first + strings.Count(whole, "\n")
		page, notes = whole, append(notes, fmt.Sprintf("lines %d-%d of %s; read on with offset %d", first, next-1, total, next))
	}
	if !utf8.ValidString(page) {
		notes = append(notes, replacement+" stands for bytes that are not UTF-8")
	}
	if len(notes) > 0 {
		page = WithLine(page, "["+strings.Join(notes, "; ")+"]")
	}
	return Result{Text: page}, nil
}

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
