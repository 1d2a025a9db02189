package sqlite

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/gofrs/flock"
	"github.com/jmoiron/sqlx"
	"github.com/pressly/goose/v3"

	"github.com/longhaul/longhaul/services/store/internal/database"
	"github.com/longhaul/longhaul/services/store/internal/lease"
)

const (
	fileName    = "agent.db"
	leaseFolder = "leases"
	// applicationID is "LHAL". It tells this database from another program's.
	applicationID = 0x4c48414c
	// maxCheckedBytes is the largest file whose every page can be checked without slowing start-up.
	maxCheckedBytes = 1 << 20
	maxReaders      = 4
)

// Open opens the database in a folder, and makes or upgrades it if need be. One
// that is damaged, newer or another program's is refused and left as it is.
func Open(dir string) (*Engine, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	db := &Engine{path: filepath.Join(dir, fileName), Leases: lease.NewFolder(filepath.Join(dir, leaseFolder)), queued: make(chan struct{}, 1)}
	if err := db.open(); err != nil {
		_ = db.closeConnections()
		return nil, fmt.Errorf("cannot open %s: %w", db.path, db.Explain(err))
	}
	ctx, stop := context.WithCancel(context.Background())
	db.stopIndexer = stop
	db.indexer.Go(func() { db.indexInBackground(ctx) })
	return db, nil
}

func (db *Engine) open() error {
	dir := filepath.Dir(db.path)
	if err := makePrivateFolder(dir); err != nil {
		return fmt.Errorf("%w; name a folder that you can write to with --data-dir", err)
	}
	// SQLite does not make processes take turns at creating, upgrading or switching to WAL.
	turn := flock.New(db.path + ".lock")
	if err := turn.Lock(); err != nil {
		return fmt.Errorf("%w; name a folder that you can write to with --data-dir", err)
	}
	defer turn.Close()

	info, err := os.Stat(db.path)
	isNew := errors.Is(err, fs.ErrNotExist)
	if isNew {
		err = create(db.path)
	}
	if err != nil {
		return err
	}
	// A read-only connection cannot change a file that is then refused, not even by a checkpoint.
	if db.readers, err = connect(db.path, "mode=ro&_pragma=cache_size(-512)"); err != nil {
		return err
	}
	db.readers.SetMaxOpenConns(maxReaders)
	db.readers.SetMaxIdleConns(maxReaders)
	db.statements = &statements{source: db.readers}
	outdated := false
	if !isNew {
		if outdated, err = db.inspect(info.Size()); err != nil {
			return err
		}
		// A copy of a backup has whatever mode the copier gave it. A file of another owner's stays as it is.
		for _, suffix := range []string{"", "-wal", "-shm"} {
			_ = os.Chmod(db.path+suffix, 0o600)
		}
	}
	if err := db.openWriter(outdated); err != nil {
		return err
	}
	return database.New(db).DeriveAllTurns()
}

func (db *Engine) openWriter(outdated bool) (err error) {
	db.writers, err = connect(db.path, "mode=rw&_txlock=immediate&_pragma=journal_mode(WAL)&_pragma=synchronous(NORMAL)"+
		"&_pragma=foreign_keys(ON)&_pragma=journal_size_limit(8388608)&_pragma=cache_size(-1024)")
	if err != nil {
		return err
	}
	if outdated {
		if err := migrate(db.writers); err != nil {
			return err
		}
	}
	if db.writer, err = db.writers.Connx(context.Background()); err != nil {
		return err
	}
	db.write = &statements{source: db.writer}
	return nil
}

// makePrivateFolder leaves the mode of a folder that already holds files, which may be the user's own.
func makePrivateFolder(dir string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	if entries, err := os.ReadDir(dir); err == nil && len(entries) == 0 {
		_ = os.Chmod(dir, 0o700) // A mounted volume may have another owner.
	}
	return nil
}

func connect(path, options string) (*sqlx.DB, error) {
	address := url.URL{
		Scheme:   "file",
		Path:     "/" + strings.TrimPrefix(filepath.ToSlash(path), "/"),
		RawQuery: "_pragma=busy_timeout(60000)&_pragma=temp_store(MEMORY)&" + options,
	}
	return sqlx.Open("sqlite", address.String())
}

// create builds the database under another name, so that it takes one sync and a kill leaves no half of it.
func create(path string) error {
	draft, err := os.OpenFile(path+".new", os.O_RDWR|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name())
	if err := errors.Join(writeSchema(draft.Name()), draft.Sync(), draft.Close()); err != nil {
		return err
	}
	// SQLite would replay the log of a deleted database into the new one.
	for _, suffix := range []string{"-wal", "-shm"} {
		if err := os.Remove(path + suffix); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return os.Rename(draft.Name(), path)
}

func writeSchema(path string) error {
	pool, err := connect(path, "_pragma=journal_mode(MEMORY)&_pragma=synchronous(OFF)")
	if err != nil {
		return err
	}
	defer pool.Close()
	if _, err := pool.Exec(fmt.Sprintf("PRAGMA auto_vacuum = INCREMENTAL; PRAGMA application_id = %d", applicationID)); err != nil {
		return err
	}
	if err := migrate(pool); err != nil {
		return err
	}
	_, err = pool.Exec("PRAGMA journal_mode = WAL")
	return err
}

func migrate(pool *sqlx.DB) error {
	provider, err := goose.NewProvider(goose.DialectSQLite3, pool.DB, database.Migrations(), goose.WithDisableGlobalRegistry(true))
	if err != nil {
		return err
	}
	_, err = provider.Up(context.Background())
	return err
}

// inspect refuses a database that must not be written to, and tells whether it needs an upgrade.
func (db *Engine) inspect(size int64) (outdated bool, err error) {
	var application, version int
	if err := db.readers.Get(&application, "PRAGMA application_id"); err != nil {
		return false, err
	}
	if application != applicationID {
		return false, errors.New("it is not a Longhaul database; move it away, or name another --data-dir")
	}
	if err := db.readers.Get(&version, "SELECT max(version_id) FROM goose_db_version"); err != nil {
		return false, err
	}
	known, err := fs.ReadDir(database.Migrations(), ".")
	if err != nil {
		return false, err
	}
	if version > len(known) {
		return false, fmt.Errorf("a newer Longhaul wrote it (schema %d, and this one knows %d); upgrade, or name another --data-dir", version, len(known))
	}
	outdated = version < len(known)
	if outdated || size <= maxCheckedBytes {
		var verdict string
		if err := db.readers.Get(&verdict, "PRAGMA quick_check(1)"); err != nil {
			return false, err
		}
		if verdict != "ok" {
			return false, db.damage(verdict)
		}
	}
	return outdated, nil
}
