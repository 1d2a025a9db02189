package postgres

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/longhaul/longhaul/services/store/internal/database"
)

// copied lists the shared tables, each after those that it refers to. Parents come before their
// children, and messages get new IDs in the order of their old ones.
var copied = []struct{ table, order, renumbered string }{
	{table: "sessions", order: "ORDER BY rowid"}, {table: "records"}, {table: "settings"},
	{table: "messages", order: "ORDER BY id", renumbered: "id"}, {table: "tool_calls"},
	{table: "compactions"}, {table: "compacted_messages"}, {table: "charges"}, {table: "turns"},
}

// Source is an SQLite database of the current format that nothing writes to.
type Source interface {
	database.Querier
	// Verify fails if the source is no longer what is to be imported.
	Verify() error
}

// Imported counts what an import added.
type Imported struct {
	Sessions, Records int
}

// Import adds all of a source's sessions in one transaction, or none if any is there already. It reads a row at a time.
func (e *Engine) Import(ctx context.Context, source Source) (imported Imported, err error) {
	err = e.Transact("", func(tx database.Tx) error {
		// Reading the source can take any time, and nobody waits for these rows.
		if err := tx.Exec("SET LOCAL idle_in_transaction_session_timeout = 0"); err != nil {
			return err
		}
		if err := refuseKnown(ctx, tx, source); err != nil {
			return err
		}
		counts := map[string]int{}
		for _, c := range copied {
			if counts[c.table], err = copyTable(ctx, tx, source, c.table, c.order, c.renumbered); err != nil {
				return err
			}
		}
		imported = Imported{Sessions: counts["sessions"], Records: counts["records"]}
		if err := derive(ctx, tx, source); err != nil {
			return err
		}
		if err := tx.Exec("ANALYZE sessions, records, messages, passages"); err != nil {
			return err
		}
		return source.Verify()
	})
	if sqlState(err) == "23505" {
		err = errors.New("another import has added its sessions meanwhile, so this one added nothing")
	}
	return imported, err
}

func refuseKnown(ctx context.Context, tx database.Tx, source Source) error {
	return eachRow(ctx, source, "SELECT id FROM sessions", func(row database.Rows) error {
		var id string
		if err := row.Scan(&id); err != nil {
			return err
		}
		known, err := database.All[string](tx, "SELECT id FROM sessions WHERE id = $1", id)
		if len(known) > 0 {
			return fmt.Errorf("PostgreSQL already has session %s, so this database or a copy of it was imported before; use an empty database to import it anew", id)
		}
		return err
	})
}

func copyTable(ctx context.Context, tx database.Tx, source Source, table, order, renumbered string) (count int, err error) {
	columns, err := database.All[string](source, `SELECT format('"%w"', name) FROM pragma_table_info($1) WHERE name != $2`, table, renumbered)
	if err != nil {
		return 0, err
	}
	values, targets, parameters := make([]any, len(columns)), make([]any, len(columns)), make([]string, len(columns))
	for i := range columns {
		targets[i], parameters[i] = &values[i], fmt.Sprint("$", i+1)
	}
	names := strings.Join(columns, ", ")
	insert := fmt.Sprintf("INSERT INTO %s (%s) VALUES (%s)", table, names, strings.Join(parameters, ", "))
	err = eachRow(ctx, source, fmt.Sprintf("SELECT %s FROM %s %s", names, table, order), func(row database.Rows) error {
		if err := row.Scan(targets...); err != nil {
			return err
		}
		count++
		return tx.Exec(insert, values...)
	})
	return count, err
}

// derive fills in what only PostgreSQL has.
func derive(ctx context.Context, tx database.Tx, source Source) error {
	ids, err := database.AwaitingTakeover(source)
	if err != nil {
		return err
	}
	for _, id := range ids {
		if err := tx.SetAwaitsTakeover(id, true); err != nil {
			return err
		}
	}
	return eachRow(ctx, source, "SELECT session_id, number FROM messages", func(row database.Rows) error {
		var key database.MessageKey
		if err := row.Scan(&key.SessionID, &key.Number); err != nil {
			return err
		}
		record, err := database.ReadRecord(source, key.SessionID, key.Number, true)
		if err != nil {
			return err
		}
		return tx.Index(key, record.GetMessage())
	})
}

func eachRow(ctx context.Context, source Source, query string, take func(database.Rows) error) error {
	found, err := source.Query(query)
	if err != nil {
		return err
	}
	defer found.Close()
	for found.Next() {
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := take(found); err != nil {
			return err
		}
	}
	return found.Err()
}
