package workspace

import (
	"bytes"
	"context"
	"encoding/gob"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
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

func (w *Workspace) loadCache() (cache statCache) {
	encoded, err := os.ReadFile(filepath.Join(w.dir, "cache"))
	if err != nil || gob.NewDecoder(bytes.NewReader(encoded)).Decode(&cache) != nil {
		return nil // It only saves time.
	}
	return cache
}

func (w *Workspace) saveCache(cache statCache) error {
	var encoded bytes.Buffer
	if err := gob.NewEncoder(&encoded).Encode(cache); err != nil {
		return err
	}
	return w.replaceOwn(filepath.Join(w.dir, "cache"), encoded.Bytes())
}

// scan stores the present state, to be set beside base. What base holds is
// included even if it is ignored now; what base ignored or omitted is not.
func (w *Workspace) scan(ctx context.Context, base tree) (tree, error) {
	entries, known, fresh := map[string]entry{}, w.loadCache(), statCache{}
	began, ignoredThen := time.Now(), base.Rules.matcher()
	walk := &walker{visit: func(f found) (err error) {
		mode, then := f.info.Mode(), base.Entries[f.path].Kind
		var e entry
		switch {
		case then == kindIgnored, then == absent && (f.ignored || ignoredThen.MatchPath(f.path, mode.IsDir())):
			e.Kind = kindIgnored
		case then.omitted():
			e.Kind = then
		case f.unreadable:
			e.Kind = kindUnreadable
		case mode.IsDir():
			e = entry{Kind: kindFolder, Perm: mode.Perm()}
		case mode.IsRegular() && known[f.path].Hash != "" && known[f.path].Stamp == stampOf(f.info):
			e = entry{Kind: kindFile, Perm: mode.Perm(), Hash: known[f.path].Hash, Size: f.info.Size()}
		default:
			if e, err = w.store(f.parent, f.info.Name(), f.info); err != nil {
				return err
			}
		}
		entries[f.path] = e
		if now := stampOf(f.info); e.Kind == kindFile && now.settled(began) {
			fresh[f.path] = cachedFile{now, e.Hash}
		}
		if mode.IsDir() && e.Kind != kindFolder {
			return fs.SkipDir
		}
		return ctx.Err()
	}}
	err := walk.start(w.root)
	if err == nil && !maps.Equal(known, fresh) {
		err = w.saveCache(fresh)
	}
	return tree{Entries: entries, Rules: walk.rules}, err
}

// store saves a file or a link. It fails only if the snapshot folder does.
func (w *Workspace) store(folder *os.Root, name string, info fs.FileInfo) (e entry, err error) {
	switch {
	case info.Mode().Type() == fs.ModeSymlink:
		target, err := folder.Readlink(name)
		if err != nil {
			return entry{Kind: kindUnreadable}, nil
		}
		return w.storeContent(kindLink, 0, strings.NewReader(target))
	case !info.Mode().IsRegular():
		return entry{Kind: kindSpecial}, nil
	case info.Size() > MaxFileBytes:
		return entry{Kind: kindLarge}, nil
	}
	file, err := openRegular(folder, name)
	if err != nil {
		return entry{Kind: kindUnreadable}, nil
	}
	defer file.Close()
	// Hashing first is cheaper than writing what is often stored already.
	e = entry{Kind: kindFile, Perm: info.Mode().Perm()}
	if e.Hash, e.Size, err = digest(io.Discard, io.NewSectionReader(file, 0, info.Size())); err != nil {
		return entry{Kind: kindUnreadable}, nil
	}
	if w.has(e.Hash, e.Size) {
		return e, nil
	}
	return w.storeContent(kindFile, e.Perm, io.NewSectionReader(file, 0, info.Size()))
}

func (w *Workspace) storeContent(kind kind, perm fs.FileMode, content io.Reader) (entry, error) {
	hash, size, err := w.put(content)
	return entry{Kind: kind, Perm: perm, Hash: hash, Size: size}, err
}
