package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/longhaul/longhaul/services/store/internal/postgres"
	"github.com/longhaul/longhaul/services/store/internal/sqlite"
)

const importUsage = "store import [--postgres URL] FILE"

// importCommand gives the exit code.
func importCommand(args []string) int {
	flags := flag.NewFlagSet("store import", flag.ExitOnError)
	url := postgresFlag(flags)
	flags.Usage = func() {
		fmt.Fprintf(os.Stderr, "Usage: %s\nAdds every session of an SQLite database, such as agent.db, to PostgreSQL. The file stays as it is.\n", importUsage)
		flags.PrintDefaults()
	}
	_ = flags.Parse(args) // It exits on an error.
	if flags.NArg() != 1 || url() == "" {
		flags.Usage()
		return 2
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // A second signal ends the process at once.
	imported, err := importFile(ctx, url(), flags.Arg(0))
	if errors.Is(err, context.Canceled) {
		err = errors.New("interrupted, so nothing was added; run it again")
	}
	if err != nil {
		fmt.Fprintf(os.Stderr, "store: cannot import %s: %v\n", flags.Arg(0), err)
		return 1
	}
	fmt.Printf("Imported %s (sessions: %d, records: %d).\n", flags.Arg(0), imported.Sessions, imported.Records)
	return 0
}

func importFile(ctx context.Context, url, path string) (postgres.Imported, error) {
	source, err := sqlite.OpenSnapshot(path)
	if err != nil {
		return postgres.Imported{}, err
	}
	defer source.Close()
	engine, err := postgres.Open(ctx, url)
	if err != nil {
		return postgres.Imported{}, err
	}
	defer engine.Close()
	return engine.Import(ctx, source)
}
