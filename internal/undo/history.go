// Package undo keeps what each turn of a session did to its folder, and takes that back.
//
// Under the data folder it keeps:
//
//	checkpoints/SESSION   the session's history, which names snapshots
//	running/SESSION       an empty file, whose time is the last at which the running turn had a sandbox
//	snapshots/            their content, shared by the sessions of a workspace
//
// Calls for one session must not overlap: see Lock. Errors that a user can mend are gRPC statuses.
package undo

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/longhaul/longhaul/internal/workspace"
)

// Histories are those in one data folder.
type Histories struct {
	DataDir string
	// Open opens a session's workspace, if that is still allowed.
	Open func(Location) (*workspace.Workspace, error)
}

// Location is where a session works.
type Location struct {
	// Folder is without symbolic links.
	Folder string `json:"folder"`
	Upload string `json:"upload,omitempty"`
}

// history is what a session can go back and forward to.
type history struct {
	Location
	// Turns are oldest first.
	Turns []turn `json:"turns,omitempty"`
	// Running is the part of the last turn that has begun, and has not been seen to end.
	Running *running `json:"running,omitempty"`
	// Undos are oldest first, and numbered from 1.
	Undos []undone `json:"undos,omitempty"`
	// Told is the latest snapshot's notices, which are not repeated.
	Told []string `json:"told,omitempty"`
}

type turn struct {
	Number int32 `json:"number"`
	// Start is empty if no snapshot could be taken.
	Start workspace.ID `json:"start,omitempty"`
	// Spans has one for each time that the turn was begun or resumed, and changed something.
	Spans []workspace.Span `json:"spans,omitempty"`
	// Incomplete means that the turn, or a part of it, has no record.
	Incomplete bool `json:"incomplete,omitempty"`
	Undone     bool `json:"undone,omitempty"`
}

type running struct {
	Start workspace.ID `json:"start"`
	Began time.Time    `json:"began,omitzero"`
}

// undone is what an undo did. It lasts when its session moves to another folder.
type undone struct {
	Location
	Number int32 `json:"number"`
	// Turn is a position in Turns, or noTurn after a move.
	Turn int `json:"turn"`
	// Spans has one for each try.
	Spans []workspace.Span `json:"spans,omitempty"`
	// Redoable ends with a redo, or a new turn.
	Redoable bool `json:"redoable,omitempty"`
	// Unfinished is set until the files have been written.
	Unfinished bool `json:"unfinished,omitempty"`
}

const noTurn = -1

// CheckID refuses what cannot be a file's name.
func CheckID(session string) error {
	if session == "" || len(session) > 64 || strings.ContainsFunc(session, func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && r != '-' && r != '_'
	}) {
		return status.Errorf(codes.InvalidArgument, "%.80q is not a session's ID", session)
	}
	return nil
}

func (s Histories) path(session string) string {
	return filepath.Join(s.DataDir, "checkpoints", session)
}

// Lock keeps other callers, in any process, from the session until Unlock.
func (s Histories) Lock(ctx context.Context, session string) (*workspace.Lock, error) {
	if err := CheckID(session); err != nil {
		return nil, err
	}
	return workspace.LockPath(ctx, s.path(session))
}

func (s Histories) runningPath(session string) string {
	return filepath.Join(s.DataDir, "running", session)
}

func (s Histories) store(at Location) workspace.Store { return workspace.StoreOf(at.Folder, s.DataDir) }

var errUnreadable = errors.New("delete it to go on without the session's snapshots")

// load gives an empty history for a session that has none.
func (s Histories) load(session string) (history, error) {
	if err := CheckID(session); err != nil {
		return history{}, err
	}
	encoded, err := os.ReadFile(s.path(session))
	// A power cut can leave a new file empty.
	if errors.Is(err, fs.ErrNotExist) || err == nil && len(encoded) == 0 {
		return history{}, nil
	} else if err != nil {
		return history{}, err
	}
	var stored struct {
		history
		firstFormat
	}
	if err := json.Unmarshal(encoded, &stored); err != nil {
		return history{}, fmt.Errorf("cannot read %s (%w); %w", s.path(session), err, errUnreadable)
	}
	err = stored.upgrade(&stored.history, s.store(stored.Location))
	return stored.history, err
}

func (s Histories) save(session string, h history) error {
	encoded, err := json.Marshal(h)
	if err != nil {
		return err
	}
	return workspace.ReplaceFile(s.path(session), encoded)
}

// each visits every history that can be read.
func (s Histories) each(visit func(session string, h history)) error {
	files, err := os.ReadDir(s.path(""))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, file := range files {
		if CheckID(file.Name()) != nil {
			continue
		}
		if h, err := s.load(file.Name()); err == nil {
			visit(file.Name(), h)
		} else if !errors.Is(err, errUnreadable) {
			return err
		}
	}
	return err
}

// Location is zero for a session that has no history.
func (s Histories) Location(session string) (Location, error) {
	h, err := s.load(session)
	return h.Location, err
}
