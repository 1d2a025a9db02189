package workspace

import (
	"archive/tar"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"time"
)

// ErrArchive means that an archive is malformed or cut short, or has a path or link that leaves its folder.
var ErrArchive = errors.New("cannot use the archive")

// Packed is what went into an archive.
type Packed struct {
	tree tree
}

// Skipped lists what was left out although it is not ignored.
func (p Packed) Skipped() []Skipped {
	return p.tree.snapshot().skipped()
}

// Pack writes the folder as a tar archive. Each path that it leaves out gets a global
// header, which other readers pass over, so that a pull does not take it for deleted.
func (w *Workspace) Pack(ctx context.Context, out io.Writer) (Packed, error) {
	listed, err := (&survey{}).run(ctx, w)
	if err != nil {
		return Packed{}, err
	}
	present, at := listed.tree(), newCursor(w.root)
	defer at.close()
	archive := tar.NewWriter(out)
	for _, name := range slices.Sorted(maps.Keys(present.Entries)) {
		e, content := present.Entries[name], []byte(nil)
		if e.Kind.hasContent() {
			e, content = at.read(name)
		}
		if e.Kind == kindLink && !linkStaysInside(name, string(content)) {
			e = entry{Kind: kindEscape}
		}
		present.Entries[name] = e
		header := &tar.Header{Name: name, Mode: int64(e.Perm)}
		switch e.Kind {
		case absent:
			delete(present.Entries, name)
			continue
		case kindFolder:
			header.Typeflag, header.Name = tar.TypeDir, name+"/"
		case kindFile:
			// Build tools go by times.
			header.Typeflag, header.Size, header.ModTime = tar.TypeReg, e.Size, time.Unix(0, e.stamp.Modified)
		case kindLink:
			header.Typeflag, header.Linkname, header.Mode = tar.TypeSymlink, string(content), 0o777
		default:
			header = &tar.Header{Typeflag: tar.TypeXGlobalHeader, PAXRecords: map[string]string{"comment": string(e.Kind) + ":" + name}}
		}
		if err = archive.WriteHeader(header); err == nil && e.Kind == kindFile {
			_, err = archive.Write(content)
		}
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return Packed{}, err
		}
	}
	return Packed{present}, archive.Close()
}

// Unpack fills an empty folder from a tar archive, without .git. After an error the folder is partly filled.
func Unpack(ctx context.Context, in io.Reader, folder string) error {
	root, err := os.OpenRoot(folder)
	if err != nil {
		return err
	}
	defer root.Close()
	at := newCursor(root)
	defer at.close()
	return readTar(ctx, in, func(m member) error {
		if m.header.Typeflag == tar.TypeXGlobalHeader {
			return nil
		}
		if m.Kind.omitted() {
			return fmt.Errorf("%w: leave out %s", ErrArchive, Skipped{m.path, m.Kind.reason()})
		}
		folder, name, err := at.parent(m.path, true)
		switch {
		case err != nil:
			return err
		case m.Kind == kindFolder:
			return folder.MkdirAll(name, m.Perm|0o700)
		case m.Kind == kindLink:
			return folder.Symlink(m.header.Linkname, name)
		}
		return cmp.Or(createFile(folder, name, bytes.NewReader(m.content), m.Perm), folder.Chtimes(name, m.header.ModTime, m.header.ModTime))
	})
}

// member is one part of an archive, with a path that stays inside its folder.
type member struct {
	entry
	path    string
	header  *tar.Header
	content []byte
}

// readTar visits each path once, except .git, and nothing under a file or a link.
func readTar(ctx context.Context, in io.Reader, visit func(member) error) error {
	counter := &countingReader{Reader: in}
	archive, seen := tar.NewReader(counter), map[string]kind{}
	for size := int64(0); ctx.Err() == nil; {
		m, err := nextMember(archive, counter)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil && m.Kind != absent {
			err = place(seen, m)
		}
		if err != nil {
			return fmt.Errorf("%w: %w", ErrArchive, err)
		}
		if size += m.header.Size; size > maxBytes || len(seen) > maxEntries {
			return ErrTooLarge
		}
		if m.Kind != absent {
			if err := visit(m); err != nil {
				return err
			}
		}
	}
	return ctx.Err()
}

// nextMember gives one of no kind for what is to be passed over.
func nextMember(archive *tar.Reader, counter *countingReader) (m member, err error) {
	if _, err := io.Copy(io.Discard, archive); err != nil {
		return m, err
	}
	before := counter.read
	m.header, err = archive.Next()
	// The reader takes a cut between two files for the end, and every later file would count as deleted.
	if errors.Is(err, io.EOF) && counter.read-before < 1024 {
		err = io.ErrUnexpectedEOF
	}
	if err != nil {
		return m, err
	}
	name, mode := m.header.Name, m.header.FileInfo().Mode()
	switch flag := m.header.Typeflag; {
	case flag == tar.TypeXGlobalHeader:
		why, omitted, _ := strings.Cut(m.header.PAXRecords["comment"], ":")
		if m.Kind, name = kind(why), omitted; m.Kind != kindIgnored && !m.Kind.unexpected() {
			return member{header: m.header}, nil
		}
	case flag == tar.TypeDir:
		m.entry = entry{Kind: kindFolder, Perm: mode.Perm()}
	case flag == tar.TypeSymlink:
		m.Kind, m.content = kindLink, []byte(m.header.Linkname)
	case flag != tar.TypeReg:
		m.Kind = kindSpecial
	case m.header.Size > MaxFileBytes:
		m.Kind = kindLarge
	default:
		m.entry, m.content = entry{Kind: kindFile, Perm: mode.Perm()}, make([]byte, m.header.Size)
		if _, err := io.ReadFull(archive, m.content); err != nil {
			return m, err
		}
	}
	switch m.path, err = localPath(name); {
	case errors.Is(err, errGit), m.path == ".":
		return member{header: m.header}, nil
	case m.Kind == kindLink && !linkStaysInside(m.path, m.header.Linkname):
		m.Kind = kindEscape
	case m.Kind.hasContent():
		m.Hash, m.Size = hashOf(m.content), int64(len(m.content))
	}
	return m, err
}

func place(seen map[string]kind, m member) error {
	for parent := range parents(m.path) {
		if seen[parent] = cmp.Or(seen[parent], kindFolder); seen[parent] != kindFolder {
			return fmt.Errorf("%q is under %q, which is no folder", m.path, parent)
		}
	}
	// A folder can be listed after its contents.
	if was := seen[m.path]; was != absent && (was != kindFolder || m.Kind != kindFolder) {
		return fmt.Errorf("%q is in it twice", m.path)
	}
	seen[m.path] = m.Kind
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
