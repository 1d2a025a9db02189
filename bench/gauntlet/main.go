// Gauntlet measures a coding agent from outside. It plays the model on a
// loopback port, runs the agent's command, and prints one JSON report.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"
)

func main() {
	finished, err := run()
	if err != nil {
		fmt.Fprintln(os.Stderr, "gauntlet:", err)
		os.Exit(2)
	}
	if !finished {
		os.Exit(1)
	}
}

func run() (finished bool, err error) {
	name := flag.String("scenario", "long", "a name from scenarios.json, or a JSON object")
	timeout := flag.Duration("timeout", 3*time.Minute, "limit on the agent's run")
	keep := flag.Bool("keep", false, "keep the workspace, the agent's output and every request")
	flag.Parse()
	if flag.NArg() == 0 {
		return false, errors.New("usage: gauntlet [flags] COMMAND [ARG...]")
	}
	sc, err := loadScenario(*name)
	if err != nil {
		return false, err
	}
	dir, err := os.MkdirTemp("", "gauntlet")
	if err != nil {
		return false, err
	}
	if *keep {
		fmt.Fprintln(os.Stderr, "kept in", dir)
	} else {
		defer os.RemoveAll(dir)
	}
	// The agent has a process group of its own, which Ctrl-C would not reach.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	r, err := trial{
		scenario: sc, command: flag.Args(), timeout: *timeout,
		dir: dir, workspace: filepath.Join(dir, "workspace"), keepRequests: *keep,
	}.run(ctx)
	if err != nil {
		return false, err
	}
	return r.Finished, json.NewEncoder(os.Stdout).Encode(r)
}
