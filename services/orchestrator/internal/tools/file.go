package tools

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"path"
	"strings"

	"github.com/aymanbagabas/go-udiff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/longhaul/longhaul/internal/shellquote"
	"github.com/longhaul/longhaul/internal/transcript"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// A diff is only for show, so large files get none and long diffs are cut.
const maxDiffedBytes, maxDiffBytes = 512 << 10, 32 << 10

// file is what is at a path in the sandbox.
type file struct {
	// path is as the model gave it.
	path string
	// content is the first 16 MiB, and truncated says that there is more.
	content   []byte
	truncated bool
	// missing is the error for a path with no file.
	missing error
	version *transcriptv1.FileVersion
}

// load reads a file. That there is none is no error.
func (c Call) load(ctx context.Context, name string) (*file, error) {
	response, err := c.read(ctx, &sandboxv1.ReadFileRequest{Path: name})
	if status.Code(err) == codes.NotFound {
		return &file{path: name, missing: err, version: &transcriptv1.FileVersion{Path: path.Clean(name)}}, nil
	}
	if err != nil {
		return nil, err
	}
	content := response.GetContent()
	return &file{path: name, content: content, truncated: response.GetMore(), version: versionOf(name, response.GetRealPath(), response.GetSize(), content)}, nil
}

func versionOf(name string, realPath []byte, size int64, content []byte) *transcriptv1.FileVersion {
	sum := sha256.Sum256(content)
	return &transcriptv1.FileVersion{Path: cmp.Or(transcript.Clean(string(realPath)), path.Clean(name)), Size: size, Sha256: sum[:]}
}

// editable is the text of a file that is to be changed in part.
func (f *file) editable() (text, error) {
	if f.truncated {
		return text{}, refusal(fmt.Errorf("%s is over 16 MiB; change it with bash", f.path))
	}
	return decodeText(f.content), f.missing
}

// save replaces a file, and then adds the line done, any warning, the diff and the new version to a result.
func (c Call) save(ctx context.Context, f *file, content []byte, done string, result *Result) error {
	// The model knows the new content only if it knew the old.
	stale, err := c.isStale(ctx, f)
	if err != nil {
		return err
	}
	written, err := c.write(ctx, f.path, content)
	if err != nil {
		return err
	}
	result.Text = WithLine(result.Text, done)
	if stale {
		result.Text = WithLine(result.Text, fmt.Sprintf("[%s has other changes that you have not read]", f.path))
	} else {
		result.Seen = append(result.Seen, versionOf(f.path, written.GetRealPath(), int64(len(content)), content))
	}
	if links := written.GetSplitLinks(); links > 0 {
		note := fmt.Sprintf("[%s had %d other hard link(s), which keep the old content", f.path, links)
		if paths := written.GetSplitPaths(); len(paths) > 0 {
			note += fmt.Sprintf("; in the workspace: %q", paths[:min(len(paths), 5)])
		}
		result.Text = WithLine(result.Text, note+"]")
	}
	result.addDiff(f.path, f.content, content)
	return nil
}

func (r *Result) addDiff(name string, before, after []byte) {
	if max(len(before), len(after)) > maxDiffedBytes || len(r.Diff) > maxDiffBytes {
		return
	}
	old, changed := decodeText(before), decodeText(after)
	if old.isBinary() || changed.isBinary() {
		return
	}
	r.Diff += udiff.Unified("a/"+name, "b/"+name, transcript.Clean(old.body), transcript.Clean(changed.body))
	if len(r.Diff) > maxDiffBytes {
		r.Diff = WithLine(transcript.Head(r.Diff, maxDiffBytes), "…\n")
	}
}

func (c Call) read(ctx context.Context, request *sandboxv1.ReadFileRequest) (response *sandboxv1.ReadFileResponse, err error) {
	err = c.Box.Use(ctx, func(id string) error {
		request.SandboxId, request.Path = id, expandHome(request.GetPath())
		response, err = c.Box.Client.ReadFile(ctx, request)
		return err
	})
	return response, err
}

func (c Call) write(ctx context.Context, name string, content []byte) (response *sandboxv1.WriteFileResponse, err error) {
	err = c.Box.Use(ctx, func(id string) error {
		response, err = c.Box.Client.WriteFile(ctx, &sandboxv1.WriteFileRequest{SandboxId: id, Path: expandHome(name), Content: content})
		return err
	})
	return response, err
}

// expandHome spells HOME as the sandbox service takes it.
func expandHome(name string) string {
	if first, _, _ := strings.Cut(name, "/"); first == "$HOME" || first == "${HOME}" {
		return "~" + name[len(first):]
	}
	return name
}

// shellPath is a path as one word of a command. It means what it does to the file tools, and is never an option.
func shellPath(name string) string {
	start := "./"
	switch name = expandHome(name); {
	case strings.HasPrefix(name+"/", "~/"):
		start, name = `"$HOME"`, name[1:]
	case strings.HasPrefix(name, "/"):
		start = ""
	}
	return start + shellquote.Quote(name)
}
