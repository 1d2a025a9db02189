package tools

import (
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"strconv"
	"strings"

	"github.com/longhaul/longhaul/internal/transcript"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
)

const byteOrderMark = "\uFEFF"

func (c Call) read(ctx context.Context, request *sandboxv1.ReadFileRequest) (file *sandboxv1.ReadFileResponse, err error) {
	err = c.Box.Use(ctx, func(id string) error {
		request.SandboxId = id
		file, err = c.Box.Client.ReadFile(ctx, request)
		return err
	})
	return file, err
}

func (c Call) write(ctx context.Context, path string, content []byte) error {
	return c.Box.Use(ctx, func(id string) error {
		_, err := c.Box.Client.WriteFile(ctx, &sandboxv1.WriteFileRequest{SandboxId: id, Path: path, Content: content})
		return err
	})
}

func readFile() Tool {
	type arguments struct {
		Path   string `json:"path"`
		Offset int64  `json:"offset"`
		Limit  int    `json:"limit"`
	}
	return Define(transcript.ToolReadFile,
		"Read a text file, a page at a time.",
		`{"type":"object","properties":{"path":{"type":"string"},"offset":{"type":"integer","description":"First line, from 1"},"limit":{"type":"integer","description":"Most lines"}},"required":["path"]}`,
		func(ctx context.Context, call Call, args arguments) (Result, error) {
			first := max(args.Offset, 1)
			file, err := call.read(ctx, &sandboxv1.ReadFileRequest{Path: args.Path, StartLine: first, MaxBytes: int32(call.pageBytes())})
			content := string(file.GetContent())
			switch {
			case err != nil:
				return Result{}, err
			case file.GetSize() == 0 && content == "":
				return Result{Text: "[the file is empty]"}, nil
			case content == "":
				return Failure(fmt.Sprintf("the file has fewer than %d lines", first)), nil
			case strings.Contains(content, "\x00"):
				return Failure(fmt.Sprintf("this is a binary file of %d bytes; look at it with bash", file.GetSize())), nil
			}
			if first == 1 {
				content = strings.TrimPrefix(content, byteOrderMark)
			}
			page := call.page(firstLines(content, args.Limit))
			if len(page) == len(content) && !file.GetMore() {
				return Result{Text: page}, nil
			}
			whole := page[:strings.LastIndexByte(page, '\n')+1]
			if whole == "" {
				return Result{Text: fmt.Sprintf("%s\n[line %d is longer than a page: use bash for the rest of it, or read on with offset %d]", page, first, first+1)}, nil
			}
			next := first + int64(strings.Count(whole, "\n"))
			return Result{Text: fmt.Sprintf("%s[lines %d-%d of a file of %d bytes; read on with offset %d]", whole, first, next-1, file.GetSize(), next)}, nil
		})
}

// firstLines is all of text unless n is above 0.
func firstLines(text string, n int) string {
	end := 0
	for line := range strings.Lines(text) {
		end += len(line)
		if n--; n == 0 {
			break
		}
	}
	return text[:end]
}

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
			content := []byte(args.Content)
			if args.Base64 {
				var err error
				if content, err = base64.StdEncoding.DecodeString(args.Content); err != nil {
					return Failure("the content is not base64: " + err.Error()), nil
				}
			}
			// Only the diff needs what was there. If the file cannot be read, the write says why.
			before, _ := call.read(ctx, &sandboxv1.ReadFileRequest{Path: args.Path, MaxBytes: maxDiffedBytes + 1})
			if err := call.write(ctx, args.Path, content); err != nil {
				return Result{}, err
			}
			return Result{
				Text: fmt.Sprintf("Wrote %d bytes to %s.", len(content), args.Path),
				Diff: diff(args.Path, string(before.GetContent()), string(content)),
			}, nil
		})
}

func listDir() Tool {
	type arguments struct {
		Path string `json:"path"`
	}
	return Define(transcript.ToolListDir,
		"List a folder. Folders end in /, links in @.",
		`{"type":"object","properties":{"path":{"type":"string","description":"/workspace by default"}}}`,
		func(ctx context.Context, call Call, args arguments) (Result, error) {
			var listing *sandboxv1.ListDirResponse
			err := call.Box.Use(ctx, func(id string) (err error) {
				listing, err = call.Box.Client.ListDir(ctx, &sandboxv1.ListDirRequest{SandboxId: id, Path: cmp.Or(args.Path, ".")})
				return err
			})
			var lines []string
			for _, entry := range listing.GetEntries() {
				lines = append(lines, entryLine(entry))
			}
			if listing.GetMore() {
				lines = append(lines, "[there are more; narrow them down with bash]")
			}
			if len(lines) == 0 && err == nil {
				lines = []string{"[the folder is empty]"}
			}
			return Result{Text: strings.Join(lines, "\n")}, err
		})
}

func entryLine(entry *sandboxv1.Entry) string {
	name := string(entry.GetName())
	if !strconv.CanBackquote(name) || name != strings.TrimSpace(name) {
		name = strconv.Quote(name)
	}
	switch entry.GetKind() {
	case sandboxv1.EntryKind_ENTRY_KIND_FOLDER:
		return name + "/"
	case sandboxv1.EntryKind_ENTRY_KIND_LINK:
		return name + "@"
	default:
		return name
	}
}
