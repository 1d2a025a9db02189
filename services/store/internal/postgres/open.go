package postgres

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/url"
	"regexp"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/longhaul/longhaul/internal/retry"
)

const (
	// startPatience is how long a store waits for a server that is not up yet.
	startPatience      = 2 * time.Minute
	defaultConnections = 16
	oldestVersion      = 15
)

// sessionSettings are set on every connection. With the timeouts, a replica that is frozen or cut off holds
// no row's lock for long. Every query but a list's has an index, and a plan that was
// cached while a table was small must not scan it once it is large.
var sessionSettings = fmt.Sprintf(`%s; SET idle_in_transaction_session_timeout = %d; SET lock_timeout = '15s';
	SET enable_seqscan = off; SET jit = off;
	SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'`, dropLostPeer, maxSilence.Milliseconds())

var dropLostPeer = fmt.Sprintf("SET tcp_user_timeout = %d; SET tcp_keepalives_idle = 5; SET tcp_keepalives_interval = 1", maxSilence.Milliseconds())

// Open connects to the database of a URL, and makes or upgrades its tables if need be.
// It waits for a server that is not up yet. No error holds the password.
func Open(ctx context.Context, address string) (*Engine, error) {
	config, err := parseURL(strings.TrimSpace(address))
	if err != nil {
		return nil, err
	}
	_, err = retry.Do(ctx, retry.Policy{
		First: 100 * time.Millisecond, Longest: 2 * time.Second, Patience: startPatience, Retryable: isNotUp,
		OnRetry: func(err error, _ time.Duration) {
			slog.WarnContext(ctx, "waiting for PostgreSQL", "error", oneLine(err))
		},
	}, func() (struct{}, error) { return struct{}{}, migrate(ctx, config.ConnConfig) })
	if err != nil {
		return nil, fmt.Errorf("cannot open the PostgreSQL database: %s%s", oneLine(err), mends[sqlState(err)])
	}
	config.AfterConnect = configure
	pool, err := pgxpool.NewWithConfig(context.WithoutCancel(ctx), config)
	if err != nil {
		return nil, err
	}
	return &Engine{pool: pool}, nil
}

// mends end the errors of a start, by their code.
var mends = map[string]string{
	"28P01": "; check the user, and the password in the URL or PGPASSWORD",
	"3D000": "; make it with createdb, or name another",
	"42501": "; make the store's user the owner of the database",
	"42P07": "; another program uses this database, so give the store one of its own",
}

func configure(ctx context.Context, conn *pgx.Conn) error {
	_, err := conn.Exec(ctx, sessionSettings)
	return err
}

func isNotUp(err error) bool {
	if state := sqlState(err); state != "" {
		return mayPass(state)
	}
	_, network := errors.AsType[*net.OpError](err)
	_, unknownHost := errors.AsType[*net.DNSError](err)
	return network || unknownHost || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, context.DeadlineExceeded)
}

// urlShape leaves no doubt where a password ends. Else part of it could be taken for a host or a database, and printed.
var urlShape = regexp.MustCompile(`^postgres(ql)?://([^@/?#]*@)?[^@]*$`)

func parseURL(address string) (*pgxpool.Config, error) {
	if _, err := url.PathUnescape(address); err != nil || !urlShape.MatchString(address) {
		return nil, errors.New("the PostgreSQL URL is malformed; write postgres://USER:PASSWORD@HOST:PORT/DATABASE, " +
			"and percent-encode any of @ / ? # % in the user and the password")
	}
	config, err := pgxpool.ParseConfig(address)
	if failure, ok := errors.AsType[*pgconn.ParseConfigError](err); ok {
		failure.ConnString = "the PostgreSQL URL"
		return nil, errors.New(strings.Replace(failure.Error(), "`the PostgreSQL URL`", failure.ConnString, 1))
	}
	if err != nil {
		return nil, err
	}
	if !strings.Contains(address, "pool_max_conns=") {
		config.MaxConns = defaultConnections
	}
	conn := config.ConnConfig
	if conn.ConnectTimeout == 0 {
		conn.ConnectTimeout = maxWait
	}
	conn.RuntimeParams["client_encoding"] = "UTF8"
	if conn.RuntimeParams["application_name"] == "" {
		conn.RuntimeParams["application_name"] = "longhaul-store"
	}
	return config, nil
}
