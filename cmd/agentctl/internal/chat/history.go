package chat

import (
	"bytes"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

const (
	// maxEntryBytes is the largest input that is remembered beyond the present chat.
	maxEntryBytes = 64 << 10
	// maxHistoryBytes is the size at which the file makes way for a new one. One old file is kept.
	maxHistoryBytes = 1 << 20
	oldSuffix       = ".old"
)

// history is what the user has typed, oldest first. Its file has a JSON string
// on each line, and is only appended to, so that several chats can share it.
type history struct {
	file    string
	entries []string
}

func loadHistory(file string) (*history, error) {
	h := &history{file: file}
	for _, name := range []string{file + oldSuffix, file} {
		data, err := os.ReadFile(name)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return h, err
		}
		for line := range bytes.Lines(data) {
			// A line that a crash has torn costs only itself.
			if entry := ""; json.Unmarshal(line, &entry) == nil && entry != "" {
				h.entries = append(h.entries, entry)
			}
		}
	}
	return h, nil
}

func (h *history) add(entry string) error {
	if n := len(h.entries); n > 0 && h.entries[n-1] == entry {
		return nil
	}
	if h.entries = append(h.entries, entry); len(entry) > maxEntryBytes {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(h.file), 0o700); err != nil {
		return err
	}
	if info, err := os.Stat(h.file); err == nil && info.Size() > maxHistoryBytes {
		if err := os.Rename(h.file, h.file+oldSuffix); err != nil {
			return err
		}
	}
	file, err := os.OpenFile(h.file, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(json.NewEncoder(file).Encode(entry), file.Close())
}
