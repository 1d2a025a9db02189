package tools

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/aymanbagabas/go-udiff"

	"github.com/longhaul/longhaul/internal/transcript"
)

// maxEditedBytes is what the sandbox writes at once.
const maxEditedBytes = 16 << 20

type editArguments struct {
	Path       string `json:"path"`
	OldText    string `json:"old_text"`
	NewText    string `json:"new_text"`
	ReplaceAll bool   `json:"replace_all"`
}

func editFile() Tool {
	return Define(transcript.ToolEditFile,
		"Replace old_text by new_text. It must occur exactly once in the file, unless replace_all is set.",
		`{"type":"object","properties":{"path":{"type":"string"},"old_text":{"type":"string"},"new_text":{"type":"string"},"replace_all":{"type":"boolean"}},"required":["path","old_text","new_text"]}`,
		func(ctx context.Context, call Call, args editArguments) (Result, error) {
			f, err := call.load(ctx, args.Path)
			if err != nil {
				return Result{}, err
			}
			t, err := f.editable()
			if err != nil {
				return Result{}, err
			}
			body, places, err := args.apply(t)
			if err != nil {
				return Failure(err.Error()), nil
			}
			done := "Edited " + args.Path + "."
			if places > 1 {
				done = fmt.Sprintf("Edited %s in %d places.", args.Path, places)
			}
			var result Result
			err = call.save(ctx, f, t.encode(body), done, &result)
			return result, err
		})
}

// apply gives the new body. Models write LF whatever the file has, so line ends match either kind.
func (a editArguments) apply(t text) (body string, places int, err error) {
	view, oldText, newText := t.view(), withLF(a.OldText), withLF(a.NewText)
	if t.mark != "" {
		oldText, newText = strings.TrimPrefix(oldText, utf8Mark), strings.TrimPrefix(newText, utf8Mark)
	}
	first, last := strings.Index(view, oldText), strings.LastIndex(view, oldText)
	switch places = strings.Count(view, oldText); {
	case oldText == "":
		return "", 0, errors.New("old_text is empty; to make a whole file, use write_file")
	case oldText == newText:
		return "", 0, errors.New("old_text and new_text are the same")
	case first < 0:
		return "", 0, errors.New("old_text was not found. " + nearestMatch(view, oldText))
	case first != last && !a.ReplaceAll:
		return "", 0, fmt.Errorf("old_text occurs more than once, first at line %d and last at line %d; add some of the lines around it, or set replace_all",
			lineAt(view, first), lineAt(view, last))
	case len(view)+places*(len(newText)-len(oldText)) > maxEditedBytes:
		return "", 0, errors.New("the file would be over 16 MiB; change it with bash")
	}
	edits := make([]udiff.Edit, places)
	end := 0
	for i := range edits {
		start := end + strings.Index(view[end:], oldText)
		end = start + len(oldText)
		edits[i] = udiff.Edit{Start: start, End: end, New: newText}
	}
	body, err = t.replace(edits)
	return body, places, err
}

func lineAt(s string, offset int) int {
	return strings.Count(s[:offset], "\n") + 1
}
