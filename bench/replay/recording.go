package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/longhaul/longhaul/internal/chatlog"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

type recording struct {
	name     string
	messages []*transcriptv1.Message
	counts   []count
}

// count is the provider's count for the request that gave a reply.
type count struct {
	// Line is the reply's line in the transcript, from 0.
	Line int `json:"message_index"`
	// Segment changes where the recorded agent compacted. Counts compare only within one.
	Segment int   `json:"segment"`
	Tokens  int32 `json:"prompt_tokens"`

	// message is the reply's index among the recording's messages.
	message int
}

// grewFrom reports whether a request extends the one before it.
func (c count) grewFrom(before count) bool {
	return c.Segment == before.Segment && c.Tokens > before.Tokens && before.Tokens > 0 && c.message > before.message
}

func load(folder string) ([]recording, error) {
	files, err := os.ReadDir(folder)
	if err != nil {
		return nil, err
	}
	var recordings []recording
	for _, file := range files {
		name, ok := strings.CutSuffix(file.Name(), ".jsonl")
		if !ok {
			continue
		}
		data, err := os.ReadFile(filepath.Join(folder, file.Name()))
		if err != nil {
			return nil, err
		}
		r := recording{name: name}
		if r.messages, _, err = chatlog.Read(data); err != nil {
			return nil, fmt.Errorf("%s: %w", file.Name(), err)
		}
		usage := filepath.Join(folder, "usage", name+".json")
		if r.counts, err = readCounts(usage, data); err != nil {
			return nil, fmt.Errorf("%s: %w", usage, err)
		}
		recordings = append(recordings, r)
	}
	if len(recordings) == 0 {
		return nil, fmt.Errorf("%s has no .jsonl file; write one with agentctl sessions export", folder)
	}
	return recordings, nil
}

func readCounts(path string, transcript []byte) ([]count, error) {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	var counts []count
	if err := json.Unmarshal(bytes.TrimPrefix(data, []byte("\uFEFF")), &counts); err != nil {
		return nil, err
	}
	lines := slices.DeleteFunc(slices.Collect(bytes.Lines(transcript)), func(line []byte) bool { return len(bytes.TrimSpace(line)) == 0 })
	var before count
	for i, c := range counts {
		if c.Line < before.Line || c.Line >= len(lines) {
			return nil, fmt.Errorf("message_index %d is out of order, or past the transcript's %d messages", c.Line, len(lines))
		}
		// Empty messages are left out, so lines and messages differ. A part that has only those is an error, and adds none.
		between, _, _ := chatlog.Read(bytes.Join(lines[before.Line:c.Line], nil))
		counts[i].message = before.message + len(between)
		before = counts[i]
	}
	return counts, nil
}
