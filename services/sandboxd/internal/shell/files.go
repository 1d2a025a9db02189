package shell

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/longhaul/longhaul/internal/shellquote"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
)

const (
	maxEntries = 10_000
	// brokenTransfer is the status after which shell.sh exits.
	brokenTransfer = "99"
)

// ReadFile reads at most limit bytes from a line on. Like the other operations, its path starts with "/" or "~/".
func (s *Shell) ReadFile(ctx context.Context, path string, line int64, limit int) (*sandboxv1.ReadFileResponse, error) {
	var output bytes.Buffer
	if err := s.try(ctx, "read", path, fmt.Sprint(line, limit+1), nil, &output); err != nil {
		return nil, err
	}
	sizeLine, content, _ := bytes.Cut(output.Bytes(), []byte("\n"))
	size, err := strconv.ParseInt(string(sizeLine), 10, 64)
	if err != nil {
		return nil, status.Errorf(codes.Internal, "cannot read %q: the image's stat gave the size %.40q", path, sizeLine)
	}
	realPath, content, _ := bytes.Cut(content, []byte{0})
	return &sandboxv1.ReadFileResponse{Content: content[:min(len(content), limit)], More: len(content) > limit, Size: size, RealPath: realPath}, nil
}

// WriteFile replaces a file atomically.
func (s *Shell) WriteFile(ctx context.Context, path string, content []byte) (*sandboxv1.WriteFileResponse, error) {
	var output bytes.Buffer
	if err := s.try(ctx, "write", path, fmt.Sprintf("%d .longhaul-%s", len(content), rand.Text()), content, &output); err != nil {
		return nil, err
	}
	linksLine, rest, _ := bytes.Cut(output.Bytes(), []byte("\n"))
	// The file is written, so an odd stat is no reason to fail.
	links, _ := strconv.ParseInt(string(linksLine), 10, 32)
	realPath, rest, _ := bytes.Cut(rest, []byte{0})
	// What follows the last NUL is nothing, or a path that was cut short.
	others := bytes.Split(rest, []byte{0})
	return &sandboxv1.WriteFileResponse{RealPath: realPath, SplitLinks: int32(max(links-1, 0)), SplitPaths: others[:len(others)-1]}, nil
}

var entryKinds = map[byte]sandboxv1.EntryKind{
	'f': sandboxv1.EntryKind_ENTRY_KIND_FILE,
	'd': sandboxv1.EntryKind_ENTRY_KIND_FOLDER,
	'l': sandboxv1.EntryKind_ENTRY_KIND_LINK,
	'o': sandboxv1.EntryKind_ENTRY_KIND_OTHER,
}

// ListDir lists a folder's first entries by name.
func (s *Shell) ListDir(ctx context.Context, path string) (*sandboxv1.ListDirResponse, error) {
	var output bytes.Buffer
	if err := s.try(ctx, "list", path, strconv.Itoa(maxEntries+1), nil, &output); err != nil {
		return nil, err
	}
	var entries []*sandboxv1.Entry
	for entry := range bytes.SplitSeq(output.Bytes(), []byte("/")) {
		if len(entry) > 1 {
			entries = append(entries, &sandboxv1.Entry{Kind: entryKinds[entry[0]], Name: entry[1:]})
		}
	}
	slices.SortFunc(entries, func(a, b *sandboxv1.Entry) int { return bytes.Compare(a.GetName(), b.GetName()) })
	return &sandboxv1.ListDirResponse{Entries: entries[:min(len(entries), maxEntries)], More: len(entries) > maxEntries}, nil
}

// try runs a file operation of shell.sh, and turns its error message into a status.
func (s *Shell) try(ctx context.Context, verb, path, arguments string, content []byte, output io.Writer) error {
	defer context.AfterFunc(ctx, s.Close)()
	word := shellquote.Quote(path)
	if inHome, ok := strings.CutPrefix(path, "~"); ok {
		word = `"$HOME"` + shellquote.Quote(inHome)
	}
	s.send(fmt.Sprintf("lh_try lh_%s %s %s", verb, word, arguments))
	for {
		word, rest, err := s.next(output)
		switch word {
		case "send":
			// If the shell stops reading, its reason still has to be heard.
			go func() { _, _ = s.conn.Write(content) }()
		case "done":
			code, stderr, _ := strings.Cut(rest, " ")
			if code == "0" {
				return nil
			}
			if code == brokenTransfer {
				s.Close()
			}
			return fileError(verb, path, stderr)
		default:
			return err
		}
	}
}

// knownErrors are the endings of error messages, as glibc, musl and dash word them.
var knownErrors = []struct {
	endings []string
	code    codes.Code
	reason  string
}{
	{[]string{"no such file or directory", "no such file", "directory nonexistent"}, codes.NotFound, "no such file or folder"},
	{[]string{"permission denied", "operation not permitted"}, codes.PermissionDenied, "permission denied"},
	{[]string{"read-only file system"}, codes.PermissionDenied, "it is mounted read-only"},
	{[]string{"resource busy"}, codes.PermissionDenied, "it is a mount point, which cannot be replaced"},
	{[]string{"is a directory"}, codes.InvalidArgument, "it is a folder"},
	{[]string{"not a regular file"}, codes.InvalidArgument, "it is not a regular file"},
	{[]string{"not a directory", "file exists"}, codes.InvalidArgument, "the path has a file where it needs a folder"},
	{[]string{"name too long"}, codes.InvalidArgument, "the name is too long"},
	{[]string{"levels of symbolic links", "symbolic link loop"}, codes.InvalidArgument, "its symbolic links form a loop"},
	{[]string{"no space left on device", "quota exceeded"}, codes.ResourceExhausted, "the disk is full"},
}

func fileError(verb, path, stderr string) error {
	// Only the ending counts: the rest holds the file's name, which can say anything.
	lower := strings.ToLower(stderr)
	for _, known := range knownErrors {
		if slices.ContainsFunc(known.endings, func(ending string) bool { return strings.HasSuffix(lower, ending) }) {
			return status.Errorf(known.code, "cannot %s %q: %s", verb, path, known.reason)
		}
	}
	// Busybox's head does not say why a write failed.
	if verb == "write" && strings.HasSuffix(lower, "i/o error") {
		return status.Errorf(codes.ResourceExhausted, "cannot write %q: the disk is full or failing", path)
	}
	return status.Errorf(codes.InvalidArgument, "cannot %s %q: %.300q", verb, path, stderr)
}
