package main

import (
	"regexp"
	"slices"
	"strings"

	"github.com/longhaul/longhaul/internal/transcript"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// filePath is a name with a folder and an extension. Without the folder, it could as well be a field of an object.
var filePath = regexp.MustCompile(`[\w.@~-]*(/[\w.@-]+)+\.[A-Za-z]\w{0,4}\b`)

// pathTally counts the paths in calls made after a compaction, where the recording had shown the path before.
type pathTally struct {
	used, inView int
	// inMessages are in view without the checkpoint.
	inMessages int
}

func (t *pathTally) look(reply *transcriptv1.Message, history string, context *transcriptv1.Context) {
	if context.GetCompaction() == nil {
		return
	}
	paths := filePath.FindAllString(transcript.Readable(&transcriptv1.Message{ToolCalls: reply.GetToolCalls()}), -1)
	slices.Sort(paths)
	for _, path := range slices.Compact(paths) {
		// A checkpoint lists files from the workspace's root.
		path = strings.TrimPrefix(strings.TrimPrefix(path, "/workspace/"), "./")
		if !strings.Contains(history, path) {
			continue
		}
		shows := func(message *transcriptv1.Message) bool { return strings.Contains(sentText(message), path) }
		t.used++
		if slices.ContainsFunc(context.GetMessages(), shows) {
			t.inMessages++
			t.inView++
		} else if shows(context.GetCompaction().GetRendered()) {
			t.inView++
		}
	}
}
