package rpc

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

const token = "0123456789abcdef0123"

var private = Access{Token: token, PrivateNetwork: true}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// echo answers a call with its bytes, and holds a stream until the caller is gone.
type echo struct{ calls, held atomic.Int32 }

func (e *echo) register(registrar grpc.ServiceRegistrar) {
	say := func(_ context.Context, request any) (any, error) {
		e.calls.Add(1)
		if string(request.(*wrapperspb.BytesValue).GetValue()) == "panic" {
			panic("a secret of the service")
		}
		return request, nil
	}
	registrar.RegisterService(&grpc.ServiceDesc{
		ServiceName: "test.Echo",
		Methods: []grpc.MethodDesc{{MethodName: "Say", Handler: func(_ any, ctx context.Context, decode func(any) error, intercept grpc.UnaryServerInterceptor) (any, error) {
			request := &wrapperspb.BytesValue{}
			if err := decode(request); err != nil {
				return nil, err
			}
			return intercept(ctx, request, &grpc.UnaryServerInfo{FullMethod: "/test.Echo/Say"}, say)
		}}},
		Streams: []grpc.StreamDesc{{StreamName: "Hold", ServerStreams: true, ClientStreams: true, Handler: func(_ any, stream grpc.ServerStream) error {
			e.held.Add(1)
			defer e.held.Add(-1)
			_ = stream.SendMsg(&wrapperspb.BytesValue{})
			<-stream.Context().Done()
			return nil
		}}},
	}, nil)
}

func serveEcho(t *testing.T, listener net.Listener) *echo {
	service, served := &echo{}, make(chan error)
	go func() { served <- Serve(t.Context(), listener, service.register) }()
	t.Cleanup(func() {
		if err := <-served; err != nil {
			t.Error(err)
		}
	})
	return service
}

func listenEcho(t *testing.T, access Access) (string, *echo) {
	listener := must(access.Listen("127.0.0.1:0"))
	return listener.Addr().String(), serveEcho(t, listener)
}

func dial(t *testing.T, access Access, address string, extra ...grpc.DialOption) *grpc.ClientConn {
	conn := must(access.Dial(address, extra...))
	t.Cleanup(func() { conn.Close() })
	return conn
}

func say(ctx context.Context, conn *grpc.ClientConn, text string, options ...grpc.CallOption) error {
	return conn.Invoke(ctx, "/test.Echo/Say", wrapperspb.Bytes([]byte(text)), &wrapperspb.BytesValue{}, options...)
}

// hold returns once the service holds the stream, or has refused it.
func hold(ctx context.Context, conn *grpc.ClientConn) (grpc.ClientStream, error) {
	stream, err := conn.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true, ClientStreams: true}, "/test.Echo/Hold")
	if err != nil {
		return nil, err
	}
	return stream, stream.RecvMsg(&wrapperspb.BytesValue{})
}

func wantCode(t *testing.T, err error, want codes.Code) {
	t.Helper()
	if status.Code(err) != want {
		t.Errorf("got %v, want code %s", err, want)
	}
}

func wantError(t *testing.T, err error, part string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), part) {
		t.Errorf("got %v, want an error with %q", err, part)
	}
}

func writeFile(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// withTLS makes a self-signed certificate for 127.0.0.1, saved as Notepad would save it.
func withTLS(t *testing.T) Access {
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	template := &x509.Certificate{IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, NotAfter: time.Now().Add(time.Hour)}
	save := func(kind string, der []byte) string {
		return writeFile(t, "\ufeff"+strings.ReplaceAll(string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})), "\n", "\r\n"))
	}
	cert := save("CERTIFICATE", must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)))
	return Access{Token: token, TLSCert: cert, TLSCA: cert, TLSKey: save("PRIVATE KEY", must(x509.MarshalPKCS8PrivateKey(key)))}
}
