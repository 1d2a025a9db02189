// Command agentctl is the client of Longhaul, a coding agent for tasks that
// outlast the model's context window.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/longhaul/longhaul/cmd/agentctl/internal/cli"
)

func main() {
	// Unless it is asked for, SIGPIPE kills a process whose reader has left, in the middle of a turn.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)

	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	ctx, interrupt := context.WithCancel(context.Background())
	go func() {
		<-signals
		interrupt()
		<-signals
		os.Exit(cli.ExitInterrupted)
	}()

	os.Exit(cli.Run(ctx, os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}
