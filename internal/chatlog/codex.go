package chatlog

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/longhaul/longhaul/internal/transcript"
)

// codexItem is an item of Responses, with what Codex knows of each part's source.
type codexItem struct {
	item
	Marks struct {
		Kinds []string `json:"content_item_kinds"`
	} `json:"internal_chat_message_metadata_passthrough"`
}

// fileChange is what a patch did to one file.
type fileChange struct {
	Type     string `json:"type"`
	Content  string `json:"content"`
	Diff     string `json:"unified_diff"`
	MovePath string `json:"move_path"`
}

type codexReader struct {
	*importer
	// patches were applied by a script whose output has not come yet.
	patches []string
	begun   bool
}

func (im *importer) readCodex(data []byte) error {
	im.recordsPatches = true
	return im.eachLine(data, (&codexReader{importer: im}).record)
}

func (r *codexReader) record(text []byte) error {
	record := gjson.ParseBytes(text)
	payload := record.Get("payload")
	switch record.Get("type").Str {
	case "session_meta":
		if payload.Get("history_base").IsObject() && !r.begun {
			r.mended["earlier files that this one goes on from, which were not found"]++
		}
		r.begun = true
		r.workIn(payload.Get("cwd").Str)
	case "turn_context":
		r.workIn(payload.Get("cwd").Str)
	case "response_item":
		if !record.Get("metadata.compaction_output").Bool() { // The next record has it as a summary.
			return r.responseItem(payload)
		}
	case "compacted":
		// What replaced the history repeats the user's words, so it is read only if those are missing.
		if history := payload.Get("replacement_history").Array(); len(history) > 0 && !slices.ContainsFunc(r.steps, isPrompt) {
			for _, kept := range history {
				if err := r.responseItem(kept); err != nil {
					return err
				}
			}
			return nil
		}
		r.summary(payload.Get("message").Str)
	case "event_msg":
		return r.event(payload)
	}
	return nil
}

func isPrompt(s *step) bool { return transcript.IsPrompt(s.message) }

func (r *codexReader) responseItem(payload gjson.Result) error {
	var in codexItem
	if err := unmarshal([]byte(payload.Raw), &in); err != nil {
		return err
	}
	if answered := r.open[in.CallID]; answered != nil && strings.HasSuffix(in.Type, "_output") {
		answered.patches, r.patches = r.patches, nil
	}
	kinds := in.Marks.Kinds
	if in.Role != "user" || len(kinds) == 0 {
		return r.item(in.item)
	}
	if len(kinds) != len(in.Content) {
		r.user(in.Content, authorOf(!slices.ContainsFunc(kinds, func(kind string) bool { return codexAuthor(kind) != byAgent }), false))
		return nil
	}
	// Each run of parts by one author is a message.
	start := 0
	for i, kind := range kinds {
		if by := codexAuthor(kind); i+1 == len(kinds) || codexAuthor(kinds[i+1]) != by {
			r.user(in.Content[start:i+1], by)
			start = i + 1
		}
	}
	return nil
}

func codexAuthor(kind string) author {
	return authorOf(!strings.HasPrefix(kind, "user.") && kind != "unknown", kind == "user.text" || kind == "user.image")
}

// event reads the few events that say more than the items do.
func (r *codexReader) event(event gjson.Result) error {
	switch done := event.Get("item"); {
	case done.Get("type").Str == "FileChange" && done.Get("status").Str == "completed":
		return r.applied(done.Get("id").Str, done.Get("changes"))
	case event.Get("type").Str == "patch_apply_end" && event.Get("success").Bool():
		return r.applied(event.Get("call_id").Str, event.Get("changes"))
	case event.Get("type").Str == "thread_rolled_back":
		for turns := event.Get("num_turns").Int(); turns > 0 && len(r.steps) > 0; r.steps = r.steps[:len(r.steps)-1] {
			if r.mended[deadLeftOut]++; isPrompt(r.last()) {
				turns--
			}
		}
	}
	return nil
}

// applied writes a patch's changes as a patch again, unless a call holds it already.
func (r *codexReader) applied(callID string, listed gjson.Result) error {
	if r.open[callID] != nil || !listed.IsObject() {
		return nil
	}
	var changes map[string]fileChange
	if err := unmarshal([]byte(listed.Raw), &changes); err != nil {
		return err
	}
	patch := []string{beginPatch}
	for _, name := range slices.Sorted(maps.Keys(changes)) {
		switch change := changes[name]; change.Type {
		case "add":
			patch = append(patch, "*** Add File: "+name, "+"+strings.ReplaceAll(strings.TrimSuffix(change.Content, "\n"), "\n", "\n+"))
		case "delete":
			patch = append(patch, "*** Delete File: "+name)
		default:
			patch = append(patch, "*** Update File: "+name)
			if change.MovePath != "" {
				patch = append(patch, "*** Move to: "+change.MovePath)
			}
			// The diff may also have remarks, such as on a missing line end.
			var hunks []string
			for line := range strings.SplitSeq(change.Diff, "\n") {
				if line != "" && strings.Contains("@ +-", line[:1]) {
					hunks = append(hunks, line)
				}
			}
			patch = append(patch, cmp.Or(strings.Join(hunks, "\n"), "@@\n "))
		}
	}
	r.patches = append(r.patches, strings.Join(append(patch, endPatch), "\n"))
	return nil
}
