package tools

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/aymanbagabas/go-udiff"

	"github.com/longhaul/longhaul/internal/transcript"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
)

// A diff is only for show, so large files get none and long diffs are cut.
const maxDiffedBytes, maxDiffBytes = 512 << 10, 32 << 10

func editFile() Tool {
	type arguments struct {
		Path    string `json:"path"`
		OldText string `json:"old_text"`
		NewText string `json:"new_text"`
	}
	return Define(transcript.ToolEditFile,
		"Replace old_text, which must occur exactly once in the file, by new_text.",
		`{"type":"object","properties":{"path":{"type":"string"},"old_text":{"type":"string"},"new_text":{"type":"string"}},"required":["path","old_text","new_text"]}`,
		func(ctx context.Context, call Call, args arguments) (Result, error) {
			file, err := call.read(ctx, &sandboxv1.ReadFileRequest{Path: args.Path})
			if err != nil {
				return Result{}, err
			}
			if file.GetMore() {
				return Failure("the file is over 16 MiB; change it with bash"), nil
			}
			before := string(file.GetContent())
			after, err := replaceOnce(before, args.OldText, args.NewText)
			if err != nil {
				return Failure(err.Error()), nil
			}
			if err := call.write(ctx, args.Path, []byte(after)); err != nil {
				return Result{}, err
			}
			return Result{Text: "Edited " + args.Path + ".", Diff: diff(args.Path, before, after)}, nil
		})
}

// replaceOnce changes no byte outside the match. Models write LF whatever the
// file has, so line ends match either kind, and the new text takes the file's.
func replaceOnce(content, oldText, newText string) (string, error) {
	oldText, newText = withLF(oldText), withLF(newText)
	plain := withLF(content)
	at := strings.Index(plain, oldText)
	switch {
	case oldText == "":
		return "", errors.New("old_text is empty; to make a whole file, use write_file")
	case oldText == newText:
		return "", errors.New("old_text and new_text are the same")
	case at < 0 && strings.ContainsRune(oldText, utf8.RuneError):
		return "", errors.New("old_text was not found: � stands for bytes that are not UTF-8, so match only the text beside them")
	case at < 0:
		return "", errors.New("old_text was not found; read the file again, and copy the text exactly, with its indentation")
	case at != strings.LastIndex(plain, oldText):
		return "", fmt.Errorf("old_text occurs more than once, at lines %d and %d; add some of the lines around it",
			lineAt(plain, at), lineAt(plain, strings.LastIndex(plain, oldText)))
	}
	start := skip(content, 0, at)
	end := skip(content, start, len(oldText))
	model := content[start:end]
	if !strings.Contains(model, "\n") {
		model = content
	}
	if 2*strings.Count(model, "\r\n") > strings.Count(model, "\n") {
		newText = strings.ReplaceAll(newText, "\n", "\r\n")
	}
	return content[:start] + newText + content[end:], nil
}

func withLF(text string) string {
	return strings.ReplaceAll(text, "\r\n", "\n")
}

// skip moves n bytes on from an offset, and counts CRLF as one.
func skip(content string, offset, n int) int {
	for range n {
		if strings.HasPrefix(content[offset:], "\r\n") {
			offset++
		}
		offset++
	}
	return offset
}

func lineAt(text string, offset int) int {
	return strings.Count(text[:offset], "\n") + 1
}

func diff(path, before, after string) string {
	if max(len(before), len(after)) > maxDiffedBytes || strings.Contains(before+after, "\x00") {
		return ""
	}
	unified := udiff.Unified("a/"+path, "b/"+path, transcript.Clean(before), transcript.Clean(after))
	if len(unified) > maxDiffBytes {
		return WithLine(transcript.Head(unified, maxDiffBytes), "…\n")
	}
	return unified
}
