package chatlog

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/tidwall/gjson"
	"google.golang.org/protobuf/proto"

	"github.com/longhaul/longhaul/internal/transcript"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

var errUnknownKind = errors.New("the file is of no known kind; give a session file of Claude Code, Codex or pi as it lies on disk, an ATIF trajectory, " +
	"a request body of Chat Completions, Responses or Anthropic Messages, an array of messages, or Chat Completions messages, one a line")

// importer feeds the builder from another program's file.
type importer struct {
	*builder
	dialect dialect
	// ours is set for Longhaul's own trajectory, which marks everything, so that nothing is guessed or translated.
	ours bool
	// started is the first folder that the file names.
	started string
	// afterCommand is set between a slash command and the text that it stands for.
	afterCommand bool
	// recordsPatches is set if the file says which patches were applied, so that scripts need not be searched.
	recordsPatches bool
}

// format is a kind of file that another program writes.
type format struct {
	name    string
	dialect dialect
	read    func(*importer, []byte) error
}

// Import is Read for every kind of file, which it tells from the content. Another agent's calls
// become calls of Longhaul's tools, with paths that are relative to the workspace.
func Import(data []byte, workspace string) (messages []*transcriptv1.Message, notices []string, err error) {
	messages, notices, err = readAnyKind(data, workspace)
	size := 0
	for _, message := range messages {
		size += proto.Size(message)
	}
	if size > MaxBytes {
		return nil, nil, errGrewTooLarge
	}
	return messages, notices, err
}

func readAnyKind(data []byte, workspace string) (messages []*transcriptv1.Message, notices []string, err error) {
	text, err := textOf(data)
	if err != nil {
		return nil, nil, err
	}
	kind, err := detect(text)
	if err != nil {
		return nil, nil, err
	}
	if kind == nil {
		return Read(data)
	}
	im := &importer{builder: newBuilder(), dialect: kind.dialect}
	if err := kind.read(im, text); err != nil {
		return nil, nil, fmt.Errorf("reading %s: %w", kind.name, err)
	}
	if len(im.steps) == 0 {
		_, notices = im.finish()
		return nil, nil, fmt.Errorf("the file is %s, but has no messages%s", kind.name, strings.Join(slices.Insert(notices, 0, ""), "; "))
	}
	workspace = slashed(workspace)
	started := cmp.Or(im.started, workspace)
	t := translator{importer: im, root: started}
	// If one folder holds the other, they are the same files. Otherwise the project has moved.
	if within(started, workspace) || within(workspace, started) {
		t.root = workspace
	}
	if err := t.translate(); err != nil {
		return nil, nil, err
	}

	messages, notices = im.finish()
	for _, message := range messages {
		message.Imported = true
	}
	if messages[0].GetRole() != transcriptv1.Role_ROLE_USER {
		messages = slices.Insert(messages, 0, transcript.Notice("The start of this conversation is missing."))
	}
	handover := "The conversation so far was imported. Its processes have ended, and its tools may have differed: use only those that you have now."
	if im.started != "" {
		handover += fmt.Sprintf(" What it calls %s is now your working directory, so use relative paths.", t.root)
	}
	if t.root != workspace {
		notices = append(notices, fmt.Sprintf("the session worked in %q; the files there are taken for those of this workspace", t.root))
	}
	return append(messages, transcript.Notice(transcript.Clean(handover))), slices.Insert(notices, 0, "read as "+kind.name), nil
}

// detect gives nil for Longhaul's own format.
func detect(data []byte) (*format, error) {
	// gjson reads the first value, even if it is cut short, so a broken file still gets its own kind's error.
	first := gjson.ParseBytes(data)
	switch {
	case slices.Contains(keys(first), "role"):
		return nil, nil
	case first.Get("schema_version").Exists() && first.Get("steps").Exists():
		return &format{"an ATIF trajectory", anyDialect, (*importer).readATIF}, nil
	case first.IsArray() && first.Get("#.role|0").Exists():
		return &format{"an array of messages", anyDialect, (*importer).readArray}, nil
	case first.Get("messages.#.role|0").Exists(), first.Get("input.#.role|0").Exists(), first.Get("input").Type == gjson.String && first.Get("model").Exists():
		return &format{"a request body", anyDialect, (*importer).readRequest}, nil
	}
	// Any line may tell, since the file may be only a session's later part.
	for _, text := range lines(data) {
		switch record := gjson.ParseBytes(text); {
		case slices.Contains(keys(record), "role"):
			return nil, nil
		case record.Get("parentUuid").Exists():
			return &format{"a session of Claude Code", claudeDialect, (*importer).readClaude}, nil
		case record.Get("payload").Exists() && slices.Contains([]string{"session_meta", "response_item"}, record.Get("type").Str):
			return &format{"a session of Codex", codexDialect, (*importer).readCodex}, nil
		case record.Get("type").Str == "session" && record.Get("cwd").Exists(), record.Get("parentId").Exists() && record.Get("message.role").Exists():
			return &format{"a session of pi", piDialect, (*importer).readPi}, nil
		}
	}
	if isBrokenTranscript(bytes.TrimSpace(data)) {
		return nil, nil
	}
	return nil, errUnknownKind
}

// isBrokenTranscript is for a file without a role: it is empty, is one cut line, or begins with a message's other fields.
func isBrokenTranscript(data []byte) bool {
	first, rest, _ := bytes.Cut(data, []byte("\n"))
	if !bytes.HasPrefix(first, []byte("{")) {
		return len(data) == 0
	}
	if !json.Valid(first) {
		return len(rest) == 0
	}
	return !slices.ContainsFunc(keys(gjson.ParseBytes(first)), func(key string) bool {
		return !slices.Contains([]string{"name", "content", "tool_calls", "tool_call_id"}, key)
	})
}

// keys gives an object's in lower case, since Read takes them in any.
func keys(object gjson.Result) (all []string) {
	if object.IsObject() {
		for key := range object.ForEach {
			all = append(all, strings.ToLower(key.Str))
		}
	}
	return all
}

// eachLine passes over a line that is no JSON object, as the programs do: one is left
// by a program that is still writing, or was killed and then resumed.
func (im *importer) eachLine(data []byte, read func([]byte) error) error {
	firstBroken, broken := 0, 0
	for number, text := range lines(data) {
		im.line = number
		if text[0] != '{' || !json.Valid(text) {
			firstBroken, broken = cmp.Or(firstBroken, number), broken+1
		} else if !utf8.Valid(text) {
			return fmt.Errorf("line %d: %w", number, errNotUTF8)
		} else if err := read(text); err != nil {
			return fmt.Errorf("line %d: %w", number, err)
		}
	}
	if broken > 0 {
		im.mended[fmt.Sprintf("lines that are no whole JSON object, from line %d on, left out", firstBroken)] = broken
	}
	return nil
}

// passOver is silent about most records of an unknown kind, which are bookkeeping, but not about one with a message.
func (im *importer) passOver(record []byte) {
	if gjson.GetBytes(record, "message.role").Exists() {
		im.leaveOut(gjson.GetBytes(record, "type").Str)
	}
}

// document decodes a file that is one JSON value.
func document[T any](data []byte) (value T, err error) {
	if !utf8.Valid(data) {
		return value, errNotUTF8
	}
	err = unmarshal(data, &value)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		err = fmt.Errorf("byte %d: %w; give one whole JSON value", syntax.Offset, err)
	}
	return value, err
}

func (im *importer) workIn(folder string) {
	if folder != "" {
		im.folder = slashed(folder)
		im.started = cmp.Or(im.started, im.folder)
	}
}
