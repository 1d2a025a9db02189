// Package interrupt turns the signals that ask agentctl to stop into the end of a context.
package interrupt

import (
	"context"
	"os"
	"os/signal"
	"syscall"
)

var interrupts = make(chan os.Signal, 2)

// Context ends at the first SIGINT or SIGTERM. The second calls again. Only main may call it.
func Context(again func()) context.Context {
	terminations := make(chan os.Signal, 2)
	signal.Notify(interrupts, os.Interrupt)
	signal.Notify(terminations, syscall.SIGTERM)
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		for _, react := range []func(){cancel, again} {
			select {
			case <-interrupts:
			case <-terminations:
			}
			react()
		}
	}()
	return ctx
}

// Ignore leaves Ctrl-C and Ctrl-\ to a program that has the terminal, which sends them to both processes.
func Ignore() (restore func()) {
	// With signal.Ignore, the program would inherit the deafness.
	dropped := make(chan os.Signal, 1)
	signal.Notify(dropped, os.Interrupt, syscall.SIGQUIT)
	signal.Stop(interrupts)
	return func() {
		signal.Notify(interrupts, os.Interrupt)
		signal.Stop(dropped)
	}
}
