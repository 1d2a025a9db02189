package rpc

import (
	"bytes"
	"context"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/reflection/grpc_reflection_v1"
)

func TestEveryCallOnTCPNeedsTheToken(t *testing.T) {
	address, service := listenEcho(t, private)
	conn := must(grpc.NewClient(address, grpc.WithTransportCredentials(insecure.NewCredentials())))
	defer conn.Close()
	for _, header := range []string{"", "Bearer ", token, "Basic " + token, "Bearer " + token[1:], "Bearer " + token + "0"} {
		ctx := t.Context()
		if header != "" {
			ctx = metadata.AppendToOutgoingContext(ctx, "authorization", header)
		}
		wantCode(t, say(ctx, conn, "hello"), codes.Unauthenticated)
		_, err := hold(ctx, conn)
		wantCode(t, err, codes.Unauthenticated)
		_, err = must(grpc_reflection_v1.NewServerReflectionClient(conn).ServerReflectionInfo(ctx)).Recv()
		wantCode(t, err, codes.Unauthenticated)
	}
	if n := service.calls.Load(); n != 0 {
		t.Errorf("%d refused calls were served", n)
	}
	_, err := grpc_health_v1.NewHealthClient(conn).Check(t.Context(), &grpc_health_v1.HealthCheckRequest{})
	wantCode(t, err, codes.OK)
	wantCode(t, say(metadata.AppendToOutgoingContext(t.Context(), "authorization", "bearer "+token), conn, "hello"), codes.OK)
	wantCode(t, say(t.Context(), dial(t, private, address), "hello"), codes.OK)
}

func TestTLS(t *testing.T) {
	access := withTLS(t)
	address, _ := listenEcho(t, access)
	wantCode(t, say(t.Context(), dial(t, access, address), "hello"), codes.OK)
	wantCode(t, say(t.Context(), dial(t, Access{Token: token + "x", TLSCA: access.TLSCA}, address), "hello"), codes.Unauthenticated)
	wantCode(t, say(t.Context(), dial(t, private, address), "hello"), codes.Unavailable)
	wantError(t, say(t.Context(), dial(t, withTLS(t), address), "hello"), "certificate")
	wantError(t, say(t.Context(), dial(t, Access{Token: token}, address), "hello"), "certificate")
}

// recorded keeps what a client writes.
type recorded struct {
	net.Conn
	mu   *sync.Mutex
	sent *bytes.Buffer
}

func (r recorded) Write(p []byte) (int, error) {
	r.mu.Lock()
	r.sent.Write(p)
	r.mu.Unlock()
	return r.Conn.Write(p)
}

func TestACallerSpeaksInClearOnlyWhenToldTo(t *testing.T) {
	address, _ := listenEcho(t, private)
	for access, wantClear := range map[Access]bool{
		private:        true,
		{Token: token}: false,
		{Token: token, PrivateNetwork: true, TLSCA: withTLS(t).TLSCA}: false,
	} {
		wire := recorded{mu: &sync.Mutex{}, sent: &bytes.Buffer{}}
		err := say(t.Context(), dial(t, access, address, grpc.WithContextDialer(func(_ context.Context, to string) (net.Conn, error) {
			conn, err := net.Dial("tcp", to)
			return recorded{conn, wire.mu, wire.sent}, err
		})), "hello")
		wire.mu.Lock()
		if inClear := strings.Contains(wire.sent.String(), "HTTP/2.0"); inClear != wantClear || (err == nil) != wantClear {
			t.Errorf("%+v: spoke in clear: %t, with error %v", access, inClear, err)
		}
		wire.mu.Unlock()
	}
}

func TestUnsafeOrBrokenAccessIsRefusedAtOnce(t *testing.T) {
	good, junk := withTLS(t), writeFile(t, "junk")
	for access, want := range map[Access]string{
		{PrivateNetwork: true}:                                           "LONGHAUL_TOKEN",
		{PrivateNetwork: true, Token: "short"}:                           "at least 16",
		{PrivateNetwork: true, Token: token + "\nx"}:                     "at least 16",
		{Token: token}:                                                   "--private-network",
		{Token: token, PrivateNetwork: true, TLSCert: good.TLSCert}:      "both --tls-cert and --tls-key",
		{Token: token, TLSCert: good.TLSCert, TLSKey: junk}:              "not a PEM certificate and its key",
		{Token: token, TLSCert: good.TLSCert, TLSKey: junk + ".missing"}: ".missing",
	} {
		_, err := access.Listen("127.0.0.1:0")
		wantError(t, err, want)
	}
	_, err := private.Listen("7401")
	wantError(t, err, "HOST:PORT")
	_, err = Access{PrivateNetwork: true}.Dial("127.0.0.1:1")
	wantError(t, err, "LONGHAUL_TOKEN")
	_, err = Access{Token: token, TLSCA: junk}.Dial("127.0.0.1:1")
	wantError(t, err, "no PEM certificate")

	bare := must(net.Listen("tcp", "127.0.0.1:0"))
	defer bare.Close()
	wantError(t, Serve(t.Context(), bare, (&echo{}).register), "without a token")
}

func TestReadToken(t *testing.T) {
	for _, text := range []string{token, token + "\n", "\ufeff" + token + "\r\n\r\n", "\n " + token + " "} {
		if got := must(ReadToken(writeFile(t, text))); got != token {
			t.Errorf("%q gave %q", text, got)
		}
	}
	_, err := ReadToken(writeFile(t, "\n"))
	wantError(t, err, "holds no token")
}

func TestAUnixSocketIsItsOwnersAndOutlivesAKill(t *testing.T) {
	dir := must(os.MkdirTemp("", "rpc")) // A test's own folder can be too long for a socket.
	defer os.RemoveAll(dir)
	path := filepath.Join(dir, "socket")
	killed := must(net.ListenUnix("unix", &net.UnixAddr{Name: path}))
	killed.SetUnlinkOnClose(false)
	killed.Close()

	listener := must(private.Listen("unix:" + path))
	serveEcho(t, listener)
	wantCode(t, say(t.Context(), dial(t, Access{}, "unix:"+path), "hello"), codes.OK)
	if mode := must(os.Stat(path)).Mode().Perm(); mode != 0o600 || AccessOf(listener) != private {
		t.Errorf("mode %o, access %+v", mode, AccessOf(listener))
	}
	_, err := Access{}.Listen("unix:" + path)
	wantError(t, err, "in use")
}

func TestAMalformedAddressIsNamed(t *testing.T) {
	for _, address := range []string{"", "unix:", "localhost", "http://localhost:7401", "localhost:port", "localhost:70000"} {
		if _, err := private.Dial(address); err == nil || !strings.Contains(err.Error(), "HOST:PORT") {
			t.Errorf("%q gave %v", address, err)
		}
	}
}
