package undo

import (
	"context"
	"errors"
	"os"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/longhaul/longhaul/internal/workspace"
)

// AliveEvery is how often a sandbox is to call its Heartbeat.
const AliveEvery = time.Second

// Attach notes where a session works. One that has moved starts its turns afresh.
func (s Histories) Attach(ctx context.Context, session string, at Location) error {
	old, err := s.load(session)
	if err != nil || old.Folder == at.Folder {
		return err
	}
	h := history{Location: at, Undos: old.Undos}
	for i := range h.Undos {
		h.Undos[i].Turn, h.Undos[i].Redoable = noTurn, false
	}
	if old.Folder == "" {
		return s.save(session, h)
	}
	if err := s.store(old.Location).Release(ctx, func() error { return s.save(session, h) }); err != nil {
		return err
	}
	return s.Collect(ctx)
}

// Begin takes the snapshot that a turn of an attached session starts or resumes from. It returns what the user should know.
func (s Histories) Begin(ctx context.Context, session string, number int32, progress *workspace.Progress) (notices []string, err error) {
	h, err := s.load(session)
	if err != nil {
		return nil, err
	}
	folder, err := s.Open(h.Location)
	if err != nil {
		return nil, err
	}
	notices, err = s.begin(ctx, session, h, folder, number, progress)
	if _ = folder.Close(); err != nil && ctx.Err() == nil {
		// What was stored is of no use, and may have filled the disk.
		if s.store(h.Location).Release(ctx, func() error { return nil }) == nil {
			_ = s.Collect(ctx)
		}
	}
	return notices, err
}

func (s Histories) begin(ctx context.Context, session string, h history, folder *workspace.Workspace, number int32, progress *workspace.Progress) ([]string, error) {
	notices, err := s.end(ctx, session, &h, folder, true)
	if ctx.Err() != nil {
		return nil, ctx.Err()
	} else if err != nil {
		h.Turns[len(h.Turns)-1].Incomplete, h.Running = true, nil
	}
	if last := len(h.Turns) - 1; last < 0 || h.Turns[last].Number != number || h.Turns[last].Undone {
		h.Turns = append(h.Turns, turn{Number: number})
	}
	for i := range h.Undos {
		h.Undos[i].Redoable = false
	}
	current, began := &h.Turns[len(h.Turns)-1], time.Now()
	start, skipped, err := folder.Take(ctx, progress)
	if ctx.Err() != nil {
		return nil, ctx.Err()
	} else if err != nil {
		// The turn runs all the same, and an undo must not take it for one that changed nothing.
		current.Incomplete = true
		_ = s.save(session, h)
		return nil, err
	}
	if h.Running = (&running{start, began}); current.Start == "" {
		current.Start = start
	}
	if told := workspace.Notices("undo will leave alone", skipped); !slices.Equal(told, h.Told) {
		h.Told, notices = told, append(notices, told...)
	}
	return notices, errors.Join(s.setLastBeat(session, time.Unix(0, 0)), s.save(session, h))
}

// Heartbeat is for a new sandbox, which is to call beat at once and then every AliveEvery. If the session's
// turn is cut off, what changes after the last beat does not count as the turn's. Both may overlap other calls.
func (s Histories) Heartbeat(session string) (beat func()) {
	if s.DataDir == "" || CheckID(session) != nil {
		return func() {}
	}
	// A turn that was cut off before this sandbox began stays so.
	dead := s.lastBeat(session)
	if time.Since(dead) < 2*AliveEvery {
		dead = time.Time{}
	}
	return func() {
		if dead.IsZero() || !s.lastBeat(session).Equal(dead) {
			// Between turns there is no such file.
			_ = os.Chtimes(s.runningPath(session), time.Time{}, time.Now())
		}
	}
}

// lastBeat is zero if the running turn has had none.
func (s Histories) lastBeat(session string) time.Time {
	mark, err := os.Stat(s.runningPath(session))
	if err != nil || mark.ModTime().Unix() <= 0 {
		return time.Time{}
	}
	return mark.ModTime()
}

func (s Histories) setLastBeat(session string, at time.Time) error {
	if err := workspace.ReplaceFile(s.runningPath(session), nil); err != nil {
		return err
	}
	return os.Chtimes(s.runningPath(session), time.Time{}, at)
}

// aliveUntil is a time after which a running turn has changed nothing.
func (s Histories) aliveUntil(session string, r *running) (_ time.Time, known bool) {
	beat := s.lastBeat(session)
	return beat.Add(2 * AliveEvery), r != nil && beat.After(r.Began)
}

// End notes what the running turn has changed, and returns what the user should know of that. An idle turn has changed nothing.
func (s Histories) End(ctx context.Context, session string, number int32, idle bool) ([]string, error) {
	h, err := s.load(session)
	if err != nil || h.Running == nil || h.Turns[len(h.Turns)-1].Number != number {
		return nil, err
	}
	if idle {
		h.Running = nil
		return nil, errors.Join(s.save(session, h), os.RemoveAll(s.runningPath(session)))
	}
	folder, err := s.Open(h.Location)
	if err != nil {
		return nil, err
	}
	defer folder.Close()
	return s.end(ctx, session, &h, folder, false)
}

// end saves the history, if a turn was running. It is late if that turn stopped some time ago.
func (s Histories) end(ctx context.Context, session string, h *history, folder *workspace.Workspace, late bool) ([]string, error) {
	if h.Running == nil {
		return nil, nil
	}
	alive, known := s.aliveUntil(session, h.Running)
	changes, err := folder.Since(ctx, h.Running.Start)
	if err != nil {
		return nil, err
	}
	if changes.Any() {
		span, err := changes.Save()
		if err != nil {
			return nil, err
		}
		span.Began, span.Ended, span.Late = h.Running.Began, time.Now(), late
		if late && known && alive.Before(span.Ended) {
			span.Ended = alive
		}
		last := &h.Turns[len(h.Turns)-1]
		last.Spans = append(last.Spans, span)
	}
	h.Running = nil
	return workspace.HazardNotices(changes.Hazards()), errors.Join(s.save(session, *h), os.RemoveAll(s.runningPath(session)))
}

// CountChanged tells how many files a turn had changed when it last ended, over all its resumes. It is nil if that is not known.
func (s Histories) CountChanged(ctx context.Context, session string, number int32) (*int32, error) {
	h, err := s.load(session)
	if err != nil || len(h.Turns) == 0 {
		return nil, err
	}
	last := h.Turns[len(h.Turns)-1]
	if last.Number != number || last.Incomplete {
		return nil, nil
	}
	folder, err := s.Open(h.Location)
	if err != nil {
		return nil, err
	}
	defer folder.Close()
	count, err := folder.CountChanged(ctx, last.Spans)
	if err != nil {
		return nil, err
	}
	return new(int32(count)), nil
}

// ErrNoSnapshot means that a session has never had one here.
var ErrNoSnapshot = status.Error(codes.FailedPrecondition, "the session has no snapshot; one is taken before each turn, unless the workspace is read-only")

// Compare lends use what has changed since a session, or its latest turn, began. It may overlap other calls.
func (s Histories) Compare(ctx context.Context, session string, lastTurn bool, use func(*workspace.Changes) error) error {
	h, err := s.load(session)
	if err != nil {
		return err
	}
	var since workspace.ID
	if first := slices.IndexFunc(h.Turns, func(t turn) bool { return t.Start != "" }); first >= 0 && !lastTurn {
		since = h.Turns[first].Start
	} else if undo := h.lastRedoable(); undo != nil {
		since = h.Turns[undo.Turn].Start
	} else if first >= 0 {
		since = h.Turns[len(h.Turns)-1].Start
	}
	if since == "" {
		return ErrNoSnapshot
	}
	folder, err := s.Open(h.Location)
	if err != nil {
		return err
	}
	defer folder.Close()
	changes, err := folder.Since(ctx, since)
	if err != nil {
		return err
	}
	return use(changes)
}
