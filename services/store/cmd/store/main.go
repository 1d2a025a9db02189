// Command store runs Longhaul's store as a service of its own.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"net"
	"os"
	"strings"

	"github.com/longhaul/longhaul/internal/rpc"
	"github.com/longhaul/longhaul/services/store"
	"github.com/longhaul/longhaul/services/store/internal/postgres"
	"github.com/longhaul/longhaul/services/store/internal/server"
)

const urlVariable = "LONGHAUL_POSTGRES_URL"

// postgresFlag reads the variable late, because --help prints a flag's default, and the URL may hold a password.
func postgresFlag(flags *flag.FlagSet) func() string {
	url := flags.String("postgres", "", "the `URL` of a PostgreSQL database, which any number of stores may share (default: $"+urlVariable+")")
	return func() string { return cmp.Or(*url, os.Getenv(urlVariable)) }
}

// hasStrayURL tells whether a PostgreSQL URL stands anywhere but after its flag, where an error would quote its password.
func hasStrayURL(args []string) bool {
	for i := 1; i < len(args); i++ {
		isURL := strings.HasPrefix(args[i], "postgres://") || strings.HasPrefix(args[i], "postgresql://")
		if isURL && args[i-1] != "--postgres" && args[i-1] != "-postgres" {
			return true
		}
	}
	return false
}

func main() {
	if hasStrayURL(os.Args) {
		fmt.Fprintf(os.Stderr, "store: a PostgreSQL URL goes after --postgres, or in %s\n", urlVariable)
		os.Exit(2)
	}
	if len(os.Args) > 1 && os.Args[1] == "import" {
		os.Exit(importCommand(os.Args[2:]))
	}
	dataDir := flag.String("data-dir", "", "the folder that holds agent.db (required without --postgres)")
	url := postgresFlag(flag.CommandLine)
	flag.Usage = func() {
		fmt.Fprintf(os.Stderr, "Usage: store [FLAG...]\n       %s\n", importUsage)
		flag.PrintDefaults()
	}
	rpc.Main("store", "127.0.0.1:7404", func(ctx context.Context, listener net.Listener) error {
		if url() == "" {
			return store.Serve(ctx, listener, store.Config{DataDir: *dataDir})
		}
		if *dataDir != "" {
			return errors.New("--data-dir is for SQLite, and --postgres or " + urlVariable + " for PostgreSQL; give only one (store import moves the sessions over)")
		}
		engine, err := postgres.Open(ctx, url())
		if err != nil && ctx.Err() != nil {
			return nil // It was told to stop while it waited.
		}
		if err != nil {
			return err
		}
		return server.Serve(ctx, listener, engine, engine)
	})
}
