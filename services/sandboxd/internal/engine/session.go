package engine

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"net"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

const (
	authService = "moby.filesync.v1.Auth"
	syncService = "moby.filesync.v1.FileSync"
)

// session is a connection on which BuildKit calls its client. It pulls nothing without one.
// This one serves registry logins and the build's context: no other files, no secrets and no SSH agent.
type session struct {
	id     string
	server *grpc.Server
}

func (e *Engine) openSession(ctx context.Context, files *buildContext) (*session, error) {
	id := rand.Text()
	conn, err := e.DialHijack(ctx, "/session", "h2c", map[string][]string{
		"X-Docker-Expose-Session-Uuid":        {id},
		"X-Docker-Expose-Session-Grpc-Method": {"/" + authService + "/Credentials", "/" + syncService + "/DiffCopy"},
		// The engine keeps one copy of the files for each key, and updates it in place.
		"X-Docker-Expose-Session-Sharedkey": {fmt.Sprintf("longhaul-%x", sha256.Sum256([]byte(files.folder)))},
	})
	if err != nil {
		return nil, err
	}
	server := grpc.NewServer()
	// The engine drops a session that fails its health checks.
	grpc_health_v1.RegisterHealthServer(server, health.NewServer())
	server.RegisterService(&grpc.ServiceDesc{ServiceName: authService, Methods: []grpc.MethodDesc{{MethodName: "Credentials", Handler: serveLogin}}}, nil)
	diffCopy := grpc.StreamDesc{StreamName: "DiffCopy", ServerStreams: true, ClientStreams: true, Handler: files.serve}
	server.RegisterService(&grpc.ServiceDesc{ServiceName: syncService, Streams: []grpc.StreamDesc{diffCopy}}, nil)
	waiting := make(chan net.Conn, 1)
	waiting <- conn
	go func() { _ = server.Serve(oneConnection{waiting, conn.LocalAddr()}) }()
	return &session{id, server}, nil
}

func (s *session) close() { s.server.Stop() }

// oneConnection is a listener for a connection that is open already. A gRPC server closes it just once.
type oneConnection struct {
	waiting chan net.Conn
	address net.Addr
}

func (l oneConnection) Addr() net.Addr { return l.address }

func (l oneConnection) Accept() (net.Conn, error) {
	if conn, open := <-l.waiting; open {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (l oneConnection) Close() error {
	close(l.waiting)
	for unaccepted := range l.waiting {
		_ = unaccepted.Close()
	}
	return nil
}

// serveLogin answers {1: host} with {1: username, 2: secret}.
func serveLogin(_ any, _ context.Context, decode func(any) error, _ grpc.UnaryServerInterceptor) (any, error) {
	var host wrapperspb.StringValue
	if err := decode(&host); err != nil {
		return nil, err
	}
	// Without credentials, a private base image fails with the registry's own reason.
	login, _ := storedLogin(host.GetValue())
	if login.IdentityToken != "" {
		login.Username, login.Password = "", login.IdentityToken
	}
	fields := protowire.AppendString(protowire.AppendTag(nil, 1, protowire.BytesType), login.Username)
	fields = protowire.AppendString(protowire.AppendTag(fields, 2, protowire.BytesType), login.Password)
	response := &emptypb.Empty{}
	response.ProtoReflect().SetUnknown(fields)
	return response, nil
}
