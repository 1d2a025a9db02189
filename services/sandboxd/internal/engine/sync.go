package engine

import (
	"context"
	"io"
	"net/url"
	"path"
	"slices"

	"github.com/tonistiigi/fsutil"
	"github.com/tonistiigi/fsutil/types"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"
)

// serve answers BuildKit's file sync: it lists the files asked for, and sends those that the engine lacks.
func (c *buildContext) serve(_ any, stream grpc.ServerStream) error {
	files, err := c.requested(stream.Context())
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancelCause(stream.Context())
	defer stop(nil)
	sent := make(chan error, 1)
	go func() { sent <- fsutil.Send(ctx, anyNames{stream}, strictFiles{files, stop}, nil) }()
	select {
	case err := <-sent:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (c *buildContext) requested(ctx context.Context) (fsutil.FS, error) {
	request, _ := metadata.FromIncomingContext(ctx)
	switch name := header(request, "dir-name"); {
	case slices.Equal(name, []string{"dockerfile"}):
		return textFolder{path.Base(c.name), c.dockerfile}, nil
	case slices.Equal(name, []string{"context"}):
		return c.files(header(request, "include-patterns"), header(request, "exclude-patterns"), header(request, "followpaths"))
	default:
		return nil, status.Errorf(codes.NotFound, "a build has no folder %q", name)
	}
}

// header undoes the escapes that a newer BuildKit gives to what is not ASCII.
func header(request metadata.MD, key string) []string {
	values := request[key]
	if len(request[key+"-encoded"]) > 0 {
		for i, value := range values {
			if text, err := url.QueryUnescape(value); err == nil {
				values[i] = text
			}
		}
	}
	return values
}

// anyNames sends packets in fsutil's own encoding, since gRPC's refuses a file name that is not UTF-8.
type anyNames struct{ grpc.ServerStream }

func (s anyNames) SendMsg(m any) error {
	fields, err := m.(*types.Packet).MarshalVT()
	if err != nil {
		return err
	}
	packet := &emptypb.Empty{}
	packet.ProtoReflect().SetUnknown(fields)
	return s.ServerStream.SendMsg(packet)
}

// strictFiles ends the sync at a file that cannot be read. By itself, fsutil sends one that does
// not open as empty, and after a failed read waits for the engine, which waits for the file.
type strictFiles struct {
	fsutil.FS
	stop context.CancelCauseFunc
}

func (s strictFiles) Open(name string) (io.ReadCloser, error) {
	return produce(func(w io.Writer) error {
		file, err := s.FS.Open(name)
		if err == nil {
			defer file.Close()
			_, err = io.Copy(w, file)
		}
		if err != nil {
			s.stop(err)
		}
		return err
	}), nil
}

// produce gives a reader of what write writes, which ends with write's error.
func produce(write func(io.Writer) error) io.ReadCloser {
	r, w := io.Pipe()
	go func() { w.CloseWithError(write(w)) }()
	return r
}
