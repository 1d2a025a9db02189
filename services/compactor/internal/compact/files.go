package compact

import (
	"path"
	"slices"
	"strings"

	"github.com/longhaul/longhaul/internal/patch"
	"github.com/longhaul/longhaul/internal/transcript"
	compactorv1 "github.com/longhaul/longhaul/proto/longhaul/compactor/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

const (
	// maxFiles bounds the changed files and the read ones separately, so that neither pushes out the other.
	maxFiles     = 150
	maxPathBytes = 300

	fileRead    = transcriptv1.FileAccess_FILE_ACCESS_READ
	fileChanged = transcriptv1.FileAccess_FILE_ACCESS_CHANGED
	fileDeleted = transcriptv1.FileAccess_FILE_ACCESS_DELETED
)

// listFiles brings the last checkpoint's files up to date, least recently used first.
// It also says how many changed files the list leaves out.
func listFiles(context *transcriptv1.Context, changes *compactorv1.WorkspaceChanges) (files []*transcriptv1.FileUse, unlisted int) {
	previous := context.GetCompaction()
	uses := slices.Clone(previous.GetCheckpoint().GetFiles())
	for call, result := range calls(context.GetMessages()) {
		if result.GetNumber() > previous.GetSeenThrough() && succeeded(result) {
			for _, use := range fileUses(call) {
				use.Imported = result.GetImported() && use.GetAccess() > fileRead
				uses = append(uses, use)
			}
		}
	}
	access, imported := map[string]transcriptv1.FileAccess{}, map[string]bool{}
	for _, use := range uses {
		imported[use.GetPath()] = imported[use.GetPath()] || use.GetImported()
		switch name := use.GetPath(); {
		case use.GetAccess() < fileRead: // Released checkpoints also list words from commands.
		case use.GetAccess() == fileRead && access[name] > fileRead:
			access[name] = fileChanged // Reading undoes no change, but shows that a deleted file is back.
		default:
			access[name] = use.GetAccess()
		}
	}
	if changes != nil {
		applySnapshots(access, imported, changes)
	}

	listed := map[bool]int{}
	// A file that only commands changed has no time of use, and counts as the oldest.
	for _, use := range slices.Backward(slices.Concat(changes.GetFiles(), uses)) {
		how, known := access[use.GetPath()]
		delete(access, use.GetPath())
		switch changed := how != fileRead; {
		case !known:
		case listed[changed] < maxFiles && len(use.GetPath()) <= maxPathBytes:
			listed[changed]++
			files = append(files, &transcriptv1.FileUse{Path: use.GetPath(), Access: how, Imported: imported[use.GetPath()]})
		case changed:
			unlisted++
		}
	}
	slices.Reverse(files)
	return files, unlisted + int(max(changes.GetOmitted(), 0))
}

// applySnapshots lets the snapshots overrule the calls: they also see what commands did, and what was undone.
// They begin after an import, and so say nothing of what came before it.
func applySnapshots(access map[string]transcriptv1.FileAccess, imported map[string]bool, changes *compactorv1.WorkspaceChanges) {
	for name, how := range access {
		if how != fileRead && !path.IsAbs(name) && !imported[name] && changes.GetOmitted() == 0 {
			delete(access, name)
		}
	}
	for _, file := range changes.GetFiles() {
		access[file.GetPath()] = max(file.GetAccess(), fileChanged)
	}
}

// fileUses lists what a file tool's call did. Paths within the workspace are relative to it.
func fileUses(call *transcriptv1.ToolCall) (uses []*transcriptv1.FileUse) {
	add := func(name string, access transcriptv1.FileAccess) {
		if name != "" {
			uses = append(uses, &transcriptv1.FileUse{Path: strings.TrimPrefix(path.Clean(name), "/workspace/"), Access: access})
		}
	}
	switch call.GetName() {
	case transcript.ToolReadFile:
		add(argument(call, "path"), fileRead)
	case transcript.ToolWriteFile, transcript.ToolEditFile:
		add(argument(call, "path"), fileChanged)
	case transcript.ToolApplyPatch:
		files, _ := patch.Parse(argument(call, "patch")) // The call succeeded, so its patch parses.
		for _, file := range files {
			if file.Action == patch.Delete || file.MoveTo != "" {
				add(file.Path, fileDeleted)
				add(file.MoveTo, fileChanged)
			} else {
				add(file.Path, fileChanged)
			}
		}
	}
	return uses
}
