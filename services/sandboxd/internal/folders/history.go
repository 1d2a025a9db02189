package folders

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/longhaul/longhaul/internal/workspace"
)

// history is what a session can go back and forward to.
type history struct {
	// Folder is where the snapshots were taken, without symbolic links.
	Folder string `json:"folder"`
	Upload string `json:"upload,omitempty"`
	// Past is oldest first. The one that an undo went back to stays, so that an undo which fails can be tried again.
	Past []turnSnapshot `json:"past"`
	// Undone has one element for each undo that can be taken back, the latest last.
	Undone []undone `json:"undone,omitempty"`
	// Told is the latest snapshot's notices, which are not repeated.
	Told []string `json:"told,omitempty"`
}

type turnSnapshot struct {
	Turn     int32  `json:"turn"`
	Snapshot string `json:"snapshot"`
}

type undone struct {
	// Left is the workspace as the undo found it.
	Left turnSnapshot `json:"left"`
	// Passed are the snapshots that it went past, because nothing had changed since them.
	Passed []turnSnapshot `json:"passed,omitempty"`
}

func newTurnSnapshot(session string, turn int32) turnSnapshot {
	return turnSnapshot{Turn: turn, Snapshot: snapshotPrefix(session) + rand.Text()}
}

func snapshotPrefix(session string) string {
	return session + "."
}

func (s *Server) historyPath(session string) string {
	return filepath.Join(s.dataDir, "checkpoints", session)
}

// load gives an empty history for a session that has none.
func (s *Server) load(session string) (h history, err error) {
	encoded, err := os.ReadFile(s.historyPath(session))
	// A power cut can leave a new file empty.
	if errors.Is(err, fs.ErrNotExist) || err == nil && len(encoded) == 0 {
		return h, nil
	}
	if err == nil {
		err = json.Unmarshal(encoded, &h)
	}
	if err != nil {
		return h, fmt.Errorf("cannot read %s; delete it to go on without the session's snapshots: %w", s.historyPath(session), err)
	}
	return h, nil
}

func (s *Server) save(session string, h history) error {
	encoded, err := json.Marshal(h)
	if err != nil {
		return err
	}
	return workspace.ReplaceFile(s.historyPath(session), encoded)
}
