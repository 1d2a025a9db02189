package postgres

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/longhaul/longhaul/internal/transcript"
	"github.com/longhaul/longhaul/services/store/internal/database"
)

// sqlState is the code of an error that the server sent, and empty for any other.
func sqlState(err error) string {
	if failure, ok := errors.AsType[*pgconn.PgError](err); ok {
		return failure.Code
	}
	return ""
}

// classify gives an error of the driver its kind and its mend.
func classify(err error) error {
	_, unreadable := errors.AsType[pgx.ScanArgError](err)
	if err == nil || unreadable {
		return err
	}
	_, connecting := errors.AsType[*pgconn.ConnectError](err)
	switch state := sqlState(err); {
	case errors.Is(err, context.Canceled):
		return fmt.Errorf("%w: the connection to PostgreSQL was lost", database.ErrDown)
	case state == "53100":
		return fmt.Errorf("%w; nothing stored is lost, so free some space for PostgreSQL and try again", database.ErrFull)
	case state == "55P03":
		return fmt.Errorf("%w; pg_stat_activity shows what has a transaction open", database.ErrBusy)
	case state == "XX001", state == "XX002":
		return damage(oneLine(err))
	case strings.HasPrefix(state, "54"):
		return fmt.Errorf("%w: it is past a limit of PostgreSQL: %s", database.ErrInvalid, oneLine(err))
	case state == "", connecting, mayPass(state):
		return fmt.Errorf("%w: PostgreSQL: %s", database.ErrDown, oneLine(err))
	}
	return err
}

// mayPass knows the codes of a server that is starting, stopping, short of something, or not the primary.
func mayPass(state string) bool {
	for _, prefix := range []string{"08", "25006", "25P03", "40", "53", "57"} {
		if strings.HasPrefix(state, prefix) {
			return true
		}
	}
	return false
}

func damage(finding string) error {
	return fmt.Errorf("%w (%s); restore PostgreSQL from a backup", database.ErrDamaged, finding)
}

func oneLine(err error) string {
	return transcript.Line(err.Error(), 500)
}
