package workspace

import (
	"archive/tar"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"strings"
	"time"
)

// maxArchiveBytes and maxArchiveEntries bound what a pull stores. Ignored files do not count.
const maxArchiveBytes, maxArchiveEntries = 4 << 30, 1_000_000

// WriteTar writes a snapshot as an archive, so that what is uploaded is exactly what Pull compares with.
func (w *Workspace) WriteTar(out io.Writer, name string) error {
	snapshot, err := w.load(name)
	if err != nil {
		return err
	}
	archive, now := tar.NewWriter(out), time.Now().Truncate(time.Second)
	for _, name := range slices.Sorted(maps.Keys(snapshot.Entries)) {
		e := snapshot.Entries[name]
		header := &tar.Header{Name: name, Mode: int64(e.Perm), ModTime: now}
		switch e.Kind {
		case kindFolder:
			header.Typeflag, header.Name = tar.TypeDir, name+"/"
		case kindFile:
			header.Typeflag, header.Size = tar.TypeReg, e.Size
		case kindLink:
			header.Typeflag, header.Mode = tar.TypeSymlink, 0o777
			if header.Linkname, err = w.text(e); err != nil {
				return err
			}
		default:
			continue
		}
		if err = archive.WriteHeader(header); err == nil && e.Kind == kindFile {
			err = w.copyObject(archive, e.Hash)
		}
		if err != nil {
			return err
		}
	}
	return archive.Close()
}

// readTar stores an archive's content, except .git and what base or the archive itself ignores.
func (w *Workspace) readTar(ctx context.Context, in io.Reader, base tree) (tree, error) {
	counter := &countingReader{Reader: in}
	archive, ignored := tar.NewReader(counter), base.Rules.matcher()
	theirs := tree{Entries: map[string]entry{}, Rules: rules{}}
	for stored := int64(0); ; {
		if _, err := io.Copy(io.Discard, archive); err != nil {
			return tree{}, err
		}
		before := counter.read
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			// The reader takes a cut between two files for the end, and every later file would count as deleted.
			if counter.read-before < 1024 {
				return tree{}, io.ErrUnexpectedEOF
			}
			return theirs, w.completeTree(theirs, base)
		}
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return tree{}, err
		}
		name, err := localPath(header.Name)
		if errors.Is(err, errGit) || name == "." || header.Typeflag == tar.TypeXGlobalHeader {
			continue
		}
		if err != nil {
			return tree{}, err
		}
		if base.omits(name) || base.Entries[name].Kind == absent && ignored.MatchPath(name, header.Typeflag == tar.TypeDir) {
			if header.Typeflag != tar.TypeDir && base.Entries[name].Kind.reason() != "" {
				theirs.Entries[name] = base.Entries[name]
			}
			continue
		}
		if theirs.Entries[name], err = w.readTarEntry(archive, header, theirs); err != nil {
			return tree{}, err
		}
		if stored += theirs.Entries[name].Size; stored > maxArchiveBytes || len(theirs.Entries) > maxArchiveEntries {
			return tree{}, fmt.Errorf("it has over %d GiB or %d files; delete some in the sandbox", maxArchiveBytes>>30, maxArchiveEntries)
		}
	}
}

func (w *Workspace) readTarEntry(content io.Reader, header *tar.Header, theirs tree) (entry, error) {
	switch header.Typeflag {
	case tar.TypeDir:
		return entry{Kind: kindFolder, Perm: 0o755}, nil
	case tar.TypeSymlink:
		return w.storeContent(kindLink, 0, strings.NewReader(header.Linkname))
	case tar.TypeLink:
		if original := theirs.Entries[path.Clean(header.Linkname)]; original.Kind == kindFile {
			return original, nil
		}
		return entry{Kind: kindUnreadable}, nil
	case tar.TypeReg, tar.TypeGNUSparse:
		if header.Size > MaxFileBytes {
			return entry{Kind: kindLarge}, nil
		}
		return w.storeContent(kindFile, header.FileInfo().Mode().Perm(), content)
	}
	return entry{Kind: kindSpecial}, nil
}

// completeTree adds the folders that an archive only implies, and applies the archive's own ignore files.
func (w *Workspace) completeTree(theirs, base tree) error {
	theirs.Rules[excludeFile] = base.Rules[excludeFile]
	for _, name := range slices.Sorted(maps.Keys(theirs.Entries)) {
		for parent := range parents(name) {
			if kind := theirs.Entries[parent].Kind; kind == absent {
				theirs.Entries[parent] = entry{Kind: kindFolder, Perm: 0o755}
			} else if kind != kindFolder {
				return fmt.Errorf("%q is under %q, which is no folder", name, parent)
			}
		}
		if e := theirs.Entries[name]; path.Base(name) == ignoreFile && e.Kind == kindFile && e.Size <= maxRuleBytes {
			patterns, err := w.text(e)
			if err != nil {
				return err
			}
			theirs.Rules[name] = []byte(patterns)
		}
	}
	ignored := theirs.Rules.matcher()
	maps.DeleteFunc(theirs.Entries, func(name string, e entry) bool {
		return base.Entries[name].Kind == absent && ignored.MatchPath(name, e.Kind == kindFolder)
	})
	return nil
}

type countingReader struct {
	io.Reader
	read int64
}

func (r *countingReader) Read(buffer []byte) (int, error) {
	n, err := r.Reader.Read(buffer)
	r.read += int64(n)
	return n, err
}
