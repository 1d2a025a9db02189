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

	"github.com/longhaul/longhaul/internal/telemetry"
)

// Main is the body of a service's binary. It adds the flags that all services have to those
// that the caller has defined, runs serve until SIGINT or SIGTERM, and exits.
// A service dials its peers with AccessOf(listener).
func Main(name, defaultAddress string, serve func(context.Context, net.Listener) error) {
	p := process{name: name, access: accessFlags()}
	flag.StringVar(&p.address, "listen", defaultAddress, "where to listen: unix:PATH, or HOST:PORT")
	flag.StringVar(&p.metricsAddress, "metrics-listen", "", "serve /metrics and /healthz over plain HTTP at `HOST:PORT`")
	flag.TextVar(&p.level, "log-level", slog.LevelInfo, "the lowest `level` that is logged: debug, info, warn or error")
	flag.Parse()
	if flag.NArg() > 0 {
		fmt.Fprintf(os.Stderr, "%s: unexpected argument %q; see %s --help\n", name, flag.Arg(0), name)
		os.Exit(2)
	}
	if err := p.run(serve); err != nil {
		fmt.Fprintf(os.Stderr, "%s: %s\n", name, Message(err))
		os.Exit(1)
	}
}

// process is what a binary's common flags say.
type process struct {
	name, address, metricsAddress string
	access                        *Access
	level                         slog.Level
}

func (p process) run(serve func(context.Context, net.Listener) error) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // A second signal ends the process at once.

	telemetry.StartLogs(os.Stderr, p.name, p.level)
	flush, err := telemetry.StartTraces(ctx, p.name)
	if err != nil {
		return err
	}
	defer func() {
		if err := flush(); err != nil {
			slog.Warn("traces are incomplete", "error", err)
		}
	}()

	listener, err := p.access.Listen(p.address)
	if err != nil {
		return err
	}
	defer listener.Close()
	where := []slog.Attr{slog.String("address", listener.Addr().String())}
	if p.metricsAddress != "" {
		metrics, err := net.Listen("tcp", p.metricsAddress)
		if err != nil {
			return fmt.Errorf("--metrics-listen takes a free HOST:PORT: %w", err)
		}
		defer metrics.Close()
		telemetry.StartMetrics(metrics)
		where = append(where, slog.String("metrics", metrics.Addr().String()))
	}
	slog.LogAttrs(ctx, slog.LevelInfo, "listening", where...)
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
