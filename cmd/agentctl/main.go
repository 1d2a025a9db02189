// Command agentctl is the client of Longhaul, a coding agent for tasks that
// outlast the model's context window.
package main

import (
	"os"
	"os/signal"
	"syscall"

	"github.com/longhaul/longhaul/cmd/agentctl/internal/cli"
	"github.com/longhaul/longhaul/cmd/agentctl/internal/interrupt"
)

func main() {
	// Unless it is asked for, SIGPIPE kills a process whose reader has left, in the middle of a turn.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)

	ctx := interrupt.Context(func() { os.Exit(cli.ExitInterrupted) })
	os.Exit(cli.Run(ctx, os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}
