package tools

import (
	"cmp"
	"context"
	"strconv"
	"strings"

	"github.com/longhaul/longhaul/internal/transcript"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
)

func listDir() Tool {
	type arguments struct {
		Path string `json:"path"`
	}
	return Define(transcript.ToolListDir,
		"List a folder. Folders end in /, links in @.",
		`{"type":"object","properties":{"path":{"type":"string","description":"the workspace by default"}}}`,
		func(ctx context.Context, call Call, args arguments) (Result, error) {
			var listing *sandboxv1.ListDirResponse
			err := call.Box.Use(ctx, func(id string) (err error) {
				listing, err = call.Box.Client.ListDir(ctx, &sandboxv1.ListDirRequest{SandboxId: id, Path: expandHome(cmp.Or(args.Path, "."))})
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
