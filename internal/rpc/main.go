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

// Main is the body of a service's binary. It adds the flags that all services have to those
// that the caller has defined, runs serve until SIGINT or SIGTERM, and exits.
// A service dials its peers with AccessOf(listener).
func Main(name, defaultAddress string, serve func(context.Context, net.Listener) error) {
	address := flag.String("listen", defaultAddress, "where to listen: unix:PATH, or HOST:PORT")
	access := accessFlags()
	flag.Parse()
	if flag.NArg() > 0 {
		fmt.Fprintf(os.Stderr, "%s: unexpected argument %q; see %s --help\n", name, flag.Arg(0), name)
		os.Exit(2)
	}
	if err := listenAndServe(name, *address, *access, serve); err != nil {
		fmt.Fprintf(os.Stderr, "%s: %s\n", name, Message(err))
		os.Exit(1)
	}
}

func listenAndServe(name, address string, access Access, serve func(context.Context, net.Listener) error) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	listener, err := access.Listen(address)
	if err != nil {
		return err
	}
	defer func() { _ = listener.Close() }()
	slog.Info("listening", "service", name, "address", listener.Addr().String())
	return serve(ctx, listener)
}

func accessFlags() *Access {
	access := AccessFromEnv()
	flag.Func("token-file", "the `file` with the token that calls over TCP carry (default: $LONGHAUL_TOKEN)", func(path string) (err error) {
		access.Token, err = ReadToken(path)
		return err
	})
	flag.StringVar(&access.TLSCert, "tls-cert", access.TLSCert, "this service's certificate, as a PEM `file`")
	flag.StringVar(&access.TLSKey, "tls-key", access.TLSKey, "the certificate's key, as a PEM `file`")
	flag.StringVar(&access.TLSCA, "tls-ca", access.TLSCA, "the authority that signed the other services' certificates, as a PEM `file` (default: the system's)")
	flag.BoolVar(&access.PrivateNetwork, "private-network", access.PrivateNetwork, "allow TCP without TLS, because nobody else can read this network")
	return &access
}
