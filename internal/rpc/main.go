package rpc

import (
	"context"
	"flag"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"syscall"
)

// Main is the body of a service's binary. It adds --listen to the flags that the
// caller has defined, runs serve until SIGINT or SIGTERM, and exits.
func Main(name, defaultAddress string, serve func(context.Context, net.Listener) error) {
	address := flag.String("listen", defaultAddress, "where to listen: unix:PATH, or HOST:PORT on loopback")
	flag.Parse()
	if flag.NArg() > 0 {
		fmt.Fprintf(os.Stderr, "%s: unexpected argument %q; see %s --help\n", name, flag.Arg(0), name)
		os.Exit(2)
	}
	if err := listenAndServe(name, *address, serve); err != nil {
		fmt.Fprintf(os.Stderr, "%s: %s\n", name, Message(err))
		os.Exit(1)
	}
}

func listenAndServe(name, address string, serve func(context.Context, net.Listener) error) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	listener, err := Listen(address)
	if err != nil {
		return err
	}
	defer func() { _ = listener.Close() }()
	slog.Info("listening", "service", name, "address", listener.Addr().String())
	return serve(ctx, listener)
}
