package tools

import (
	"bytes"
	"context"
	"fmt"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/longhaul/longhaul/internal/rpc"
	storev1 "github.com/longhaul/longhaul/proto/longhaul/store/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

const (
	// maxWatchedFiles and maxWatchedBytes bound the reads that one command costs.
	maxWatchedFiles, maxWatchedBytes = 8, 1 << 20
	// maxOwnChangeTime is how long a command may take for a change meanwhile to count as its own, not the user's.
	maxOwnChangeTime = 3 * time.Second
)

// Files remembers files as the model last saw them. Its zero value is ready to use, and a nil one remembers nothing.
type Files struct {
	mu       sync.Mutex
	versions map[string]*transcriptv1.FileVersion
	// reread is how far the model has come in reading the stale files again.
	reread map[string]progress
	// complete says that the results that are out of the context have been read too.
	complete bool
}

// progress is the first lines of a version of a file.
type progress struct {
	version *transcriptv1.FileVersion
	lines   int
}

// Restore takes up what earlier results showed, when a session is opened.
func (f *Files) Restore(messages []*transcriptv1.Message) {
	for _, message := range messages {
		f.remember(message.GetSeen())
	}
}

func (f *Files) remember(versions []*transcriptv1.FileVersion) {
	if f == nil {
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.versions == nil {
		f.versions, f.reread = map[string]*transcriptv1.FileVersion{}, map[string]progress{}
	}
	for _, version := range versions {
		f.versions[version.GetPath()] = version
	}
}

// lookUp gives nil for a file that the model has not seen. A final answer needs no look in the log.
func (f *Files) lookUp(now *file) (seen *transcriptv1.FileVersion, final bool) {
	if f == nil {
		return nil, true
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if seen = f.versions[now.version.GetPath()]; seen == nil {
		// A file that was missing had no real path.
		if absent := f.versions[path.Clean(now.path)]; len(absent.GetSha256()) == 0 {
			seen = absent
		}
	}
	return seen, seen != nil || f.complete
}

// isStale reports whether a file has content that differs from what the model last saw of it.
func (c Call) isStale(ctx context.Context, f *file) (bool, error) {
	if f.missing != nil {
		return false, nil
	}
	seen, final := c.Files.lookUp(f)
	if !final {
		if err := c.restoreFromLog(ctx); err != nil {
			return false, err
		}
		seen, _ = c.Files.lookUp(f)
	}
	return seen != nil && !sameContent(seen, f.version), nil
}

// knowsAfter reports whether a page leaves the model knowing a file. The change to a stale one can be anywhere, so that takes every page.
func (c Call) knowsAfter(ctx context.Context, f *file, page filePage) (bool, error) {
	if page.first == 1 && page.atEnd {
		return true, nil
	}
	if stale, err := c.isStale(ctx, f); !stale {
		return err == nil, err
	}
	c.Files.mu.Lock()
	defer c.Files.mu.Unlock()
	read := c.Files.reread[f.version.GetPath()]
	if !sameContent(read.version, f.version) {
		read = progress{version: f.version}
	}
	if page.first > read.lines+1 {
		return false, nil
	}
	read.lines = max(read.lines, page.last)
	c.Files.reread[f.version.GetPath()] = read
	return page.atEnd, nil
}

// refuseIfStale guards a change that would destroy what the model has not seen.
func (c Call) refuseIfStale(ctx context.Context, f *file) error {
	stale, err := c.isStale(ctx, f)
	if stale {
		return refusal(fmt.Errorf("%s has changed since you last read it, perhaps by the user, so it was left alone. Read all of it again with read_file and keep those changes, or change only a part", f.path))
	}
	return err
}

func sameContent(a, b *transcriptv1.FileVersion) bool {
	return a.GetSize() == b.GetSize() && bytes.Equal(a.GetSha256(), b.GetSha256())
}

// restoreFromLog adds the files whose results a compaction took out of the context. It runs at most once in an opening.
func (c Call) restoreFromLog(ctx context.Context) error {
	stream, err := c.Store.ReadLog(ctx, &storev1.ReadLogRequest{SessionId: c.SessionID})
	if err != nil {
		return err
	}
	var versions []*transcriptv1.FileVersion
	for response, err := range rpc.Each(stream) {
		if err != nil {
			return err
		}
		versions = append(versions, response.GetRecord().GetMessage().GetSeen()...)
	}
	c.Files.remember(versions)
	c.Files.mu.Lock()
	defer c.Files.mu.Unlock()
	c.Files.complete = true
	return nil
}

// namedIn gives the versions of the files whose names a command has.
func (f *Files) namedIn(command string) (named []*transcriptv1.FileVersion) {
	if f == nil {
		return nil
	}
	words := map[string]bool{}
	for word := range strings.FieldsFuncSeq(command, func(r rune) bool { return strings.ContainsRune(" \t\n;&|<>()'\"=,", r) }) {
		words[path.Base(word)] = true
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	for name, version := range f.versions {
		if words[path.Base(name)] && version.GetSize() <= maxWatchedBytes {
			named = append(named, version)
		}
	}
	slices.SortFunc(named, func(a, b *transcriptv1.FileVersion) int { return strings.Compare(a.GetPath(), b.GetPath()) })
	return named[:min(len(named), maxWatchedFiles)]
}

// watch lets the model's own `sed -i FILE` pass for what it is. Call it before a command, and its result afterwards,
// for the versions that the command made. Any doubt leaves a file stale, which costs the model one read.
func (c Call) watch(ctx context.Context, command string) func() []*transcriptv1.FileVersion {
	current := slices.DeleteFunc(c.Files.namedIn(command), func(seen *transcriptv1.FileVersion) bool {
		f, err := c.load(ctx, seen.GetPath())
		return err != nil || !sameContent(seen, f.version)
	})
	started := time.Now()
	return func() (changed []*transcriptv1.FileVersion) {
		if time.Since(started) > maxOwnChangeTime {
			return nil
		}
		for _, seen := range current {
			if f, err := c.load(ctx, seen.GetPath()); err == nil && !sameContent(seen, f.version) {
				changed = append(changed, f.version)
			}
		}
		return changed
	}
}
