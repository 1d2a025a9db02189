package postgres

import (
	"context"
	"database/sql"
	"embed"
	"fmt"
	"io/fs"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/pressly/goose/v3"

	"github.com/longhaul/longhaul/services/store/internal/database"
)

// ownMigrations add what only PostgreSQL has. They run after the shared ones.
//
//go:embed migrations/*.sql
var ownMigrations embed.FS

// sqliteOnly starts the part of a shared migration that is left out.
const sqliteOnly = "-- The rest is for SQLite only."

// fromSQLite gives each column the type that it has there: 64 bits, and text that compares by its bytes.
var fromSQLite = strings.NewReplacer(
	" INTEGER PRIMARY KEY", " BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY",
	" INTEGER", " BIGINT", " REAL", " DOUBLE PRECISION", " BLOB", " BYTEA", " TEXT", ` TEXT COLLATE "C"`,
	" STRICT", "", ", WITHOUT ROWID", "",
)

// migrate refuses a database that must not be written to, and brings any other up to date.
func migrate(ctx context.Context, config *pgx.ConnConfig) error {
	conn, err := pgx.ConnectConfig(ctx, config)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	// A replica whose machine is lost must not keep the lock.
	if _, err := conn.Exec(ctx, dropLostPeer); err != nil {
		return err
	}
	var version int
	var encoding string
	// Replicas that start at once take turns. The key is "LHAL", in the form that no replica's lock has.
	err = conn.QueryRow(ctx, `SELECT current_setting('server_version_num')::int / 10000, current_setting('server_encoding')
		FROM pg_advisory_lock(x'4c48414c'::int, 0)`).Scan(&version, &encoding)
	switch {
	case err != nil:
		return err
	case version < oldestVersion:
		return fmt.Errorf("the server is PostgreSQL %d; upgrade it to %d or later", version, oldestVersion)
	case encoding != "UTF8":
		return fmt.Errorf("its encoding is %s; make one with createdb --encoding=UTF8 --template=template0", encoding)
	}
	db := stdlib.OpenDB(*config)
	defer db.Close()
	providers, err := newProviders(db)
	if err != nil {
		return err
	}
	for _, provider := range providers {
		current, known, err := provider.GetVersions(ctx)
		if err != nil {
			return err
		}
		if current > known {
			return fmt.Errorf("a newer Longhaul wrote it (schema %d, and this one knows %d); upgrade, or name another database", current, known)
		}
	}
	for _, provider := range providers {
		if _, err := provider.Up(ctx); err != nil {
			return err
		}
	}
	return nil
}

func newProviders(db *sql.DB) ([]*goose.Provider, error) {
	translated, err := sharedMigrations()
	if err != nil {
		return nil, err
	}
	shared, err := goose.NewProvider(goose.DialectPostgres, db, nil,
		goose.WithDisableGlobalRegistry(true), goose.WithTableName("longhaul_version"), goose.WithGoMigrations(translated...))
	if err != nil {
		return nil, err
	}
	files, err := fs.Sub(ownMigrations, "migrations")
	if err != nil {
		return nil, err
	}
	own, err := goose.NewProvider(goose.DialectPostgres, db, files, goose.WithDisableGlobalRegistry(true), goose.WithTableName("longhaul_postgres_version"))
	return []*goose.Provider{shared, own}, err
}

func sharedMigrations() (migrations []*goose.Migration, err error) {
	files, err := fs.ReadDir(database.Migrations(), ".")
	if err != nil {
		return nil, err
	}
	for i, file := range files {
		text, err := fs.ReadFile(database.Migrations(), file.Name())
		if err != nil {
			return nil, err
		}
		shared, _, _ := strings.Cut(string(text), sqliteOnly)
		migrations = append(migrations, goose.NewGoMigration(int64(i+1), &goose.GoFunc{RunTx: func(ctx context.Context, tx *sql.Tx) error {
			_, err := tx.ExecContext(ctx, fromSQLite.Replace(shared))
			return err
		}}, nil))
	}
	return migrations, nil
}
