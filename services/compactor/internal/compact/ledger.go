package compact

import (
	"cmp"
	"encoding/json"
	"fmt"
	"iter"
	"regexp"
	"slices"
	"strings"
	"sync"

	"google.golang.org/protobuf/proto"

	"github.com/longhaul/longhaul/internal/transcript"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

const (
	maxFiles, maxMentionedFiles = 200, 60
	maxPathBytes                = 300
	// A command's paths come before its here-document.
	commandStart   = 1000
	maxDigestLines = 60
)

// pathLike matches a word that ends in a file extension.
var pathLike = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^[\w.~@+/-]*[\w-]{2}\.[A-Za-z][A-Za-z0-9]{0,4}$`)
})

// arguments are those that tell what a call worked on. Imported sessions use the second name of each pair.
type arguments struct {
	Path     string `json:"path"`
	FilePath string `json:"file_path"`
	Command  string `json:"command"`
	Cmd      string `json:"cmd"`
	Name     string `json:"name"`
	Question string `json:"question"`
}

func argumentsOf(call *transcriptv1.ToolCall) arguments {
	var parsed arguments
	_ = json.Unmarshal([]byte(call.GetArguments()), &parsed) // A field of another type stays empty; the others are read.
	parsed.Path = transcript.Clean(cmp.Or(parsed.Path, parsed.FilePath))
	parsed.Command = transcript.Clean(cmp.Or(parsed.Command, parsed.Cmd))
	return parsed
}

// calls ranges over each call and its result.
func calls(messages []*transcriptv1.Message) iter.Seq2[*transcriptv1.ToolCall, *transcriptv1.Message] {
	return func(yield func(*transcriptv1.ToolCall, *transcriptv1.Message) bool) {
		open := map[string]*transcriptv1.ToolCall{}
		for _, message := range messages {
			for _, call := range message.GetToolCalls() {
				open[call.GetId()] = call
			}
			if call := open[message.GetToolCallId()]; call != nil && !yield(call, message) {
				return
			}
		}
	}
}

// carry adds to the last checkpoint the files, the todo list and the answers of the steps since.
func carry(previous *transcriptv1.Compaction, messages []*transcriptv1.Message) *transcriptv1.Checkpoint {
	checkpoint := proto.CloneOf(cmp.Or(previous.GetCheckpoint(), &transcriptv1.Checkpoint{}))
	for call, result := range calls(messages) {
		if result.GetNumber() <= previous.GetSeenThrough() {
			continue
		}
		succeeded := result.GetToolStatus() == transcriptv1.ToolStatus_TOOL_STATUS_OK
		if call.GetName() == transcript.ToolTodo {
			if todos, err := transcript.ParseTodos(call.GetArguments()); err == nil && succeeded {
				checkpoint.Todos = todos
			}
		} else if succeeded || call.GetName() == transcript.ToolBash {
			checkpoint.Files = append(checkpoint.Files, filesOf(call)...)
		}
	}
	checkpoint.Files = merge(checkpoint.GetFiles())
	checkpoint.LastAnswer = max(checkpoint.GetLastAnswer(), lastAnswer(messages, previous.GetSeenThrough()))
	return checkpoint
}

// lastAnswer passes over an answer that Longhaul sent back, as when a check failed. It looks
// only after `seen`: an older reply may merely look like an answer, having lost its calls.
func lastAnswer(messages []*transcriptv1.Message, seen int32) int32 {
	for i, message := range slices.Backward(messages) {
		sentBack := i+1 < len(messages) && messages[i+1].GetOrigin() == transcriptv1.Origin_ORIGIN_NOTICE
		if message.GetNumber() > seen && transcript.IsAnswer(message) && !sentBack {
			return message.GetNumber()
		}
	}
	return 0
}

func filesOf(call *transcriptv1.ToolCall) []*transcriptv1.FileUse {
	args, access := argumentsOf(call), transcriptv1.FileAccess_FILE_ACCESS_MENTIONED
	switch call.GetName() {
	case transcript.ToolReadFile:
		access = transcriptv1.FileAccess_FILE_ACCESS_READ
	case transcript.ToolWriteFile, transcript.ToolEditFile:
		access = transcriptv1.FileAccess_FILE_ACCESS_CHANGED
	case transcript.ToolListDir:
		return nil
	}
	paths := []string{args.Path}
	command, _, _ := strings.Cut(transcript.Head(args.Command, commandStart), "<<")
	for word := range strings.FieldsFuncSeq(command, func(r rune) bool { return strings.ContainsRune(" \t\n;&|<>'\"=", r) }) {
		if pathLike().MatchString(word) {
			paths = append(paths, word)
		}
	}
	var files []*transcriptv1.FileUse
	for _, path := range paths {
		if path = strings.TrimPrefix(strings.TrimPrefix(path, "/workspace/"), "./"); path != "" && len(path) <= maxPathBytes {
			files = append(files, &transcriptv1.FileUse{Path: path, Access: access})
		}
	}
	return files
}

// merge leaves one entry for each of the latest files, at its last use and with its strongest.
func merge(uses []*transcriptv1.FileUse) []*transcriptv1.FileUse {
	strongest := map[string]transcriptv1.FileAccess{}
	for _, use := range uses {
		strongest[use.GetPath()] = max(strongest[use.GetPath()], use.GetAccess())
	}
	var files []*transcriptv1.FileUse
	mentioned := 0
	for _, use := range slices.Backward(uses) {
		access, unlisted := strongest[use.GetPath()]
		delete(strongest, use.GetPath())
		if access == transcriptv1.FileAccess_FILE_ACCESS_MENTIONED {
			if mentioned++; mentioned > maxMentionedFiles {
				continue
			}
		}
		if unlisted && len(files) < maxFiles {
			files = append(files, &transcriptv1.FileUse{Path: use.GetPath(), Access: access})
		}
	}
	slices.Reverse(files)
	return files
}

// digest tells of the latest messages in a line each.
func digest(messages []*transcriptv1.Message) []string {
	messages = messages[max(len(messages)-4*maxDigestLines, 0):]
	callOf := map[*transcriptv1.Message]*transcriptv1.ToolCall{}
	for call, result := range calls(messages) {
		callOf[result] = call
	}
	var lines []string
	for _, message := range messages {
		switch call := callOf[message]; {
		case call != nil:
			args := argumentsOf(call)
			lines = append(lines, fmt.Sprintf("%d. %s %s → %s", message.GetNumber(), transcript.Line(call.GetName(), 64),
				transcript.Line(cmp.Or(args.Command, args.Path, call.GetArguments()), 120), outcome(message)))
		case message.GetRole() == transcriptv1.Role_ROLE_ASSISTANT && message.GetText() != "":
			lines = append(lines, fmt.Sprintf("%d. You wrote: %s", message.GetNumber(), transcript.Line(message.GetText(), 240)))
		case message.GetOrigin() == transcriptv1.Origin_ORIGIN_NOTICE:
			lines = append(lines, fmt.Sprintf("%d. Notice: %s", message.GetNumber(), transcript.Line(message.GetText(), 240)))
		}
	}
	return lines[max(len(lines)-maxDigestLines, 0):]
}

// outcome is the end of a result, where commands say how they went.
func outcome(result *transcriptv1.Message) string {
	end := transcript.Line(transcript.Tail(result.GetText(), 80), 80)
	if result.GetToolStatus() != transcriptv1.ToolStatus_TOOL_STATUS_OK {
		return "failed: " + end
	}
	return end
}
