package workspace

import (
	"bytes"
	"cmp"
	"context"
	"encoding/gob"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"time"
)

// stamp is what changes whenever a file does.
type stamp struct {
	Size, Modified, Changed int64
	Inode                   uint64
}

// settled reports whether another write would change the stamp. Within one tick of the file system's clock it might not.
func (s stamp) settled(now time.Time) bool {
	latest, tick := max(s.Modified, s.Changed), 50*time.Millisecond
	if latest%int64(10*time.Millisecond) == 0 {
		tick = 3 * time.Second
	}
	return latest < now.Add(-tick).UnixNano()
}

type cachedFile struct {
	Stamp stamp
	Hash  string
}

// statCache spares a scan from reading files that have not changed. Every hash in it is stored.
type statCache map[string]cachedFile

func (s Snapshots) cachePath() string {
	return filepath.Join(s.dir, "cache")
}

func (s Snapshots) loadCache() (cache statCache) {
	encoded, err := os.ReadFile(s.cachePath())
	if err != nil || gob.NewDecoder(bytes.NewReader(encoded)).Decode(&cache) != nil {
		return nil // It only saves time.
	}
	return cache
}

func (s Snapshots) saveCache(cache statCache) error {
	var encoded bytes.Buffer
	if err := gob.NewEncoder(&encoded).Encode(cache); err != nil {
		return err
	}
	return ReplaceFile(s.cachePath(), encoded.Bytes())
}

// pending is a file or a link that a survey met, and has not read.
type pending struct {
	path string
	info fs.FileInfo
}

// survey lists the present state, to be set beside base, and reads no content: a folder past the
// limits is refused quickly. What base holds is included even if it is ignored now; what base left out is not.
func (w *Workspace) survey(ctx context.Context, base tree) (tree, []pending, error) {
	entries, ignoredThen := map[string]entry{}, base.ignorer()
	var files []pending
	var size int64
	walk := &walker{visit: func(f found) error {
		mode, then := f.info.Mode(), base.Entries[f.path].Kind
		var e entry
		switch {
		case then.omitted():
			e.Kind = then
		case os.SameFile(f.info, w.data), then == absent && (f.ignored || ignoredThen.ignores(f.path, mode.IsDir())):
			e.Kind = kindIgnored
		case f.unreadable:
			e.Kind = kindUnreadable
		default:
			e = outline(f.info)
		}
		if entries[f.path] = e; e.Kind.hasContent() {
			files = append(files, pending{f.path, f.info})
		}
		if size += e.Size; size > maxBytes || len(entries) > maxEntries {
			return ErrTooLarge
		}
		if mode.IsDir() && e.Kind != kindFolder {
			return fs.SkipDir
		}
		return ctx.Err()
	}}
	err := walk.start(w.root)
	return tree{Entries: entries, Rules: walk.rules, Prefix: walk.prefix}, files, err
}

// outline is an entry without its hash.
func outline(info fs.FileInfo) entry {
	switch mode := info.Mode(); {
	case mode.IsDir():
		return entry{Kind: kindFolder, Perm: mode.Perm()}
	case mode.Type() == fs.ModeSymlink:
		return entry{Kind: kindLink}
	case !mode.IsRegular():
		return entry{Kind: kindSpecial}
	case info.Size() > MaxFileBytes:
		return entry{Kind: kindLarge}
	}
	return entry{Kind: kindFile, Perm: info.Mode().Perm(), Size: info.Size()}
}

// scan is a survey that stores what it finds.
func (w *Workspace) scan(ctx context.Context, base tree) (tree, error) {
	began := time.Now()
	present, files, err := w.survey(ctx, base)
	if err != nil {
		return tree{}, err
	}
	known, fresh := w.loadCache(), make(statCache, len(files))
	for _, f := range files {
		e, now := present.Entries[f.path], stampOf(f.info)
		if cached, ok := known[f.path]; ok && e.Kind == kindFile && cached.Stamp == now {
			e.Hash = cached.Hash
		} else if e, err = w.store(f.path, f.info); err != nil || ctx.Err() != nil {
			return tree{}, cmp.Or(err, ctx.Err())
		}
		if present.Entries[f.path] = e; e.Kind == kindFile && now.settled(began) {
			fresh[f.path] = cachedFile{now, e.Hash}
		}
	}
	if !maps.Equal(known, fresh) {
		err = w.saveCache(fresh)
	}
	return present, err
}

// store saves what stands at a path. It fails only if the snapshot folder does.
func (w *Workspace) store(name string, info fs.FileInfo) (entry, error) {
	e, content := w.read(name, info)
	if !e.Kind.hasContent() || w.has(e.Hash, e.Size) {
		return e, nil
	}
	return w.storeContent(e.Kind, e.Perm, bytes.NewReader(content))
}

// read gives what stands at a path, with the content of a file or the target of a link.
func (w *Workspace) read(name string, info fs.FileInfo) (e entry, content []byte) {
	var err error
	switch e = outline(info); e.Kind {
	case kindLink:
		var target string
		target, err = w.root.Readlink(name)
		content = []byte(target)
	case kindFile:
		content, err = readRegular(w.root, name, info, MaxFileBytes)
	default:
		return e, nil
	}
	if err != nil {
		return entry{Kind: kindUnreadable}, nil
	}
	e.Hash, e.Size = hashOf(content), int64(len(content))
	return e, content
}

func (s Snapshots) storeContent(kind kind, perm fs.FileMode, content io.Reader) (entry, error) {
	hash, size, err := s.put(content)
	return entry{Kind: kind, Perm: perm, Hash: hash, Size: size}, err
}
