package pods

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
)

// missedBeats is how many signs of life a replica may miss before its pods are removed.
const missedBeats = 12

var holderID = regexp.MustCompile(`^[a-z2-7]{26}$`)

// holder is this process among the replicas. Each shows on the shared volume that it lives, and judges
// the others by its own beats. So no clocks are compared, and a volume that stalls for all condemns none.
type holder struct {
	id, folder string
	beats      atomic.Int64
	cancel     context.CancelFunc
	ended      chan struct{}
	// seen has each other replica's latest sign, by its ID.
	seen map[string]sign
}

type sign struct {
	text string
	// since is this process's own beat at which the text was first seen.
	since int64
}

func startHolder(folder string, every time.Duration) (*holder, error) {
	h := &holder{id: strings.ToLower(rand.Text()), folder: folder, ended: make(chan struct{})}
	if err := h.beat(); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	h.cancel = cancel
	go func() {
		defer close(h.ended)
		for {
			select {
			case <-ctx.Done():
				return
			case <-time.After(every):
			}
			if err := h.beat(); err != nil {
				slog.Warn("this replica cannot show that it lives, and may lose its pods", "error", err)
			}
		}
	}()
	return h, nil
}

// stop leaves the file, by which the others find any pod that could not be deleted.
func (h *holder) stop() {
	h.cancel()
	<-h.ended
}

// beat writes in place, which works on a full volume too.
func (h *holder) beat() error {
	if err := os.MkdirAll(h.folder, 0o700); err != nil {
		return err
	}
	file, err := os.OpenFile(filepath.Join(h.folder, h.id), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	_, err = file.WriteString(strconv.FormatInt(h.beats.Load(), 10))
	if err = errors.Join(err, file.Close()); err == nil {
		h.beats.Add(1)
	}
	return err
}

// others lists the replicas that have shown a sign of life lately, and those that have not. Only one goroutine may call it.
func (h *holder) others() (alive, dead []string, err error) {
	entries, err := os.ReadDir(h.folder)
	seen := map[string]sign{}
	for _, entry := range entries {
		id, now := entry.Name(), h.beats.Load()
		if id == h.id || !holderID.MatchString(id) {
			continue
		}
		text, err := os.ReadFile(filepath.Join(h.folder, id))
		last, known := h.seen[id]
		if err != nil || !known || last.text != string(text) {
			last = sign{string(text), h.beats.Load()}
		}
		if seen[id] = last; now-last.since > missedBeats {
			dead = append(dead, id)
		} else {
			alive = append(alive, id)
		}
	}
	h.seen = seen
	return alive, dead, err
}

// forget is for a dead replica that has no pods left. If it was only frozen, its next beat brings it back.
func (h *holder) forget(id string) { _ = os.Remove(filepath.Join(h.folder, id)) }
