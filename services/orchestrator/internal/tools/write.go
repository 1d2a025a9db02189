package tools

import (
	"bytes"
	"context"
	"encoding/base64"
	"fmt"
	"unicode/utf8"

	"github.com/longhaul/longhaul/internal/transcript"
)

func writeFile() Tool {
	type arguments struct {
		Path    string `json:"path"`
		Content string `json:"content"`
		Base64  bool   `json:"base64"`
	}
	return Define(transcript.ToolWriteFile,
		"Create or replace a file. Makes its folders.",
		`{"type":"object","properties":{"path":{"type":"string"},"content":{"type":"string"},"base64":{"type":"boolean","description":"The content is base64, for a binary file"}},"required":["path","content"]}`,
		func(ctx context.Context, call Call, args arguments) (Result, error) {
			f, err := call.load(ctx, args.Path)
			if err != nil {
				return Result{}, err
			}
			if err := call.refuseIfStale(ctx, f); err != nil {
				return Result{}, err
			}
			var content []byte
			var note string
			if args.Base64 {
				if content, err = base64.StdEncoding.DecodeString(args.Content); err != nil {
					return Failure("the content is not base64: " + err.Error()), nil
				}
			} else if content, note, err = f.rewritten(args.Content); err != nil {
				return Result{}, err
			}
			if len(content) > 0 && !f.truncated && bytes.Equal(content, f.content) {
				// A small model takes "Wrote" for progress, and writes the same again.
				note += " It had exactly this content already, so nothing changed."
			}
			var result Result
			err = call.save(ctx, f, content, fmt.Sprintf("Wrote %d bytes to %s.%s", len(content), args.Path, note), &result)
			return result, err
		})
}

// rewritten is new content in the file's format, and a sentence about that for the model, which may be empty.
func (f *file) rewritten(body string) (content []byte, note string, err error) {
	old := f.content
	if f.truncated {
		// The first 16 MiB can end inside a character.
		old = []byte(transcript.Head(string(old), len(old)-utf8.UTFMax))
	}
	t := decodeText(old)
	switch {
	case len(old) == 0 || body == "":
		return []byte(body), "", nil
	case t.isBinary():
		return []byte(body), " It was a binary file, and is UTF-8 text.", nil
	}
	changed, err := t.rewrite(body)
	if err != nil {
		return nil, "", refusal(fmt.Errorf("%s: %w", f.path, err))
	}
	if kept := t.keptFormat(); kept != "" {
		note = " It keeps its " + kept + "."
	}
	if !utf8.ValidString(t.body) && utf8.ValidString(changed) {
		note += " It was not UTF-8, and the bytes that made it so are gone."
	}
	return t.encode(changed), note, nil
}
