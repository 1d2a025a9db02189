package workspace

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
)

// A snapshot's records, in order, are cut into lists, and the lists' hashes into indexes. The paths
// decide where, so a change to one file makes a new list and a new index, and shares all the others.
const (
	recordsPerList = 64
	listsPerIndex  = 64
)

// latestName names the snapshot that the next one compares its stamps with.
const latestName = "latest"

// ID names a snapshot in its store.
type ID string

// manifest is the object that an ID is the hash of.
type manifest struct {
	Taken time.Time `json:"taken,omitzero"`
	// Rules is the hash of a tree without entries.
	Rules   string   `json:"rules"`
	Indexes []string `json:"indexes"`
	// whole is all that the first format has.
	whole tree
}

func (s Store) namePath(name string) string {
	return filepath.Join(s.dir, "names", url.QueryEscape(name))
}

// Named finds a snapshot of the first format, in which each had a name. It is empty if there is none.
func (s Store) Named(name string) (ID, error) {
	hash, err := os.ReadFile(s.namePath(name))
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	return ID(hash), err
}

func (s Store) setLatest(id ID) error {
	return overwrite(s.namePath(latestName), []byte(id))
}

func (s Store) save(taken snapshot) (ID, error) {
	rules, err := tree{Rules: taken.ignorer.rules, Prefix: taken.ignorer.prefix}.encode()
	put := func(content []byte) string {
		hash, failed := s.put(content)
		err = cmp.Or(err, failed)
		return hash
	}
	m := manifest{Taken: taken.taken, Rules: put(rules)}
	var list, index []byte
	var records, lists int
	endList := func(endIndex bool) {
		index = append(index, put(list)+"\n"...)
		list, records = list[:0], 0
		if lists++; endIndex || lists == 4*listsPerIndex {
			m.Indexes = append(m.Indexes, put(index))
			index, lists = index[:0], 0
		}
	}
	for _, dir := range taken.sortedFolders() {
		seed := crc32.ChecksumIEEE([]byte(dir))
		for i, r := range taken.folders[dir] {
			// A folder's path stands once in each list.
			if i == 0 || records == 0 {
				list = appendRecord(list, dir, r)
			} else {
				list = appendRecord(list, "", r)
			}
			// The product spreads the checksums of names that differ in one digit.
			cut := crc32.Update(seed, crc32.IEEETable, []byte(r.name)) * 2654435761 >> 16
			if records++; cut%recordsPerList == 0 || records == 4*recordsPerList {
				endList(cut%(recordsPerList*listsPerIndex) == 0)
			}
		}
	}
	endList(true)
	encoded, failed := json.Marshal(m)
	id := ID(put(encoded))
	return id, cmp.Or(err, failed)
}

func appendRecord(list []byte, dir string, r record) []byte {
	for _, text := range [...]string{dir, r.name, string(r.Kind), r.Hash} {
		list = append(binary.AppendVarint(list, int64(len(text))), text...)
	}
	for _, number := range [...]int64{int64(r.Perm), r.Size, r.stamp.Size, r.stamp.Modified, r.stamp.Changed, int64(r.stamp.Inode), int64(r.stamp.Mode)} {
		list = binary.AppendVarint(list, number)
	}
	return list
}

// run is a part of what is in a folder.
type run struct {
	dir     string
	records []record
}

// readList takes what appendRecord wrote, as the list's hash has shown.
func readList(list []byte) (runs []run) {
	whole, at := string(list), 0
	number := func() int64 {
		value, size := binary.Varint(list[at:])
		at += size
		return value
	}
	text := func() string {
		size := int(number())
		at += size
		return whole[at-size : at]
	}
	// The runs share one array. Most records are longer than this.
	free := make([]record, 0, len(list)/100+1)
	for at < len(list) {
		if dir := text(); dir != "" {
			runs, free = append(runs, run{dir: dir}), free[len(free):]
		}
		free = append(free, record{text(), entry{
			Kind: kind(text()), Hash: text(), Perm: fs.FileMode(number()), Size: number(),
			stamp: stamp{Size: number(), Modified: number(), Changed: number(), Inode: uint64(number()), Mode: fs.FileMode(number())},
		}})
		runs[len(runs)-1].records = slices.Clip(free)
	}
	return runs
}

// readIndex reads the lists that are wanted.
func (s Store) readIndex(hash string, wanted func(hash string) bool) (runs []run, err error) {
	index, err := s.object(hash)
	for hash := range strings.FieldsSeq(string(index)) {
		if wanted(hash) {
			list, failed := s.object(hash)
			runs, err = append(runs, readList(list)...), errors.Join(err, failed)
		}
	}
	return runs, err
}

func (s Store) manifest(id ID) (m manifest, err error) {
	encoded, err := s.object(string(id))
	switch {
	case err != nil:
	case strings.HasPrefix(string(encoded[:min(len(encoded), 16)]), `{"entries"`):
		m.whole, err = decodeTree(encoded)
	default:
		err = json.Unmarshal(encoded, &m)
	}
	return m, err
}

func (s Store) load(id ID) (loaded snapshot, err error) {
	m, err := s.manifest(id)
	if err == nil && m.Rules == "" {
		return m.whole.snapshot(), nil
	}
	if err == nil {
		loaded, err = s.loadParts(m)
	}
	if err != nil {
		return loaded, fmt.Errorf("cannot read the snapshot: %w", err)
	}
	return loaded, nil
}

func (s Store) loadParts(m manifest) (snapshot, error) {
	encoded, err := s.object(m.Rules)
	if err != nil {
		return snapshot{}, err
	}
	rules, err := decodeTree(encoded)
	if err != nil {
		return snapshot{}, err
	}
	runs := make([][]run, len(m.Indexes))
	var reading errgroup.Group
	reading.SetLimit(runtime.GOMAXPROCS(0))
	for i, index := range m.Indexes {
		reading.Go(func() (err error) {
			runs[i], err = s.readIndex(index, func(string) bool { return true })
			return err
		})
	}
	err = reading.Wait()
	loaded := snapshot{folders: map[string][]record{}, ignorer: rules.ignorer(), taken: m.Taken}
	for _, next := range slices.Concat(runs...) {
		if earlier := loaded.folders[next.dir]; earlier != nil {
			next.records = append(earlier, next.records...)
		}
		loaded.folders[next.dir] = next.records
	}
	return loaded, err
}
