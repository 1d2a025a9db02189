package mcptools

import (
	"context"
	"errors"
	"io"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/tidwall/gjson"
)

// verbatim is a transport that keeps the latest request's result as the server wrote it. The SDK decodes
// into maps, which lose the order of a schema's properties and the last digits of a large number,
// and it drops the field that says whether a tool needs tasks.
type verbatim struct {
	mcp.Transport
	mcp.Connection

	mu      sync.Mutex
	request jsonrpc.ID
	result  []byte
	garbled error
}

func (v *verbatim) Connect(ctx context.Context) (_ mcp.Connection, err error) {
	v.Connection, err = v.Transport.Connect(ctx)
	return v, err
}

func (v *verbatim) Write(ctx context.Context, message jsonrpc.Message) error {
	if request, ok := message.(*jsonrpc.Request); ok && request.IsCall() {
		v.mu.Lock()
		v.request, v.result = request.ID, nil
		v.mu.Unlock()
	}
	return v.Connection.Write(ctx, message)
}

func (v *verbatim) Read(ctx context.Context) (jsonrpc.Message, error) {
	message, err := v.Connection.Read(ctx)
	v.mu.Lock()
	defer v.mu.Unlock()
	if response, ok := message.(*jsonrpc.Response); ok && response.ID == v.request {
		v.result = response.Result
	}
	if ended := errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.ErrClosedPipe); err != nil && !ended {
		v.garbled = err
	}
	return message, err
}

// unreadable says why a message could not be read. The SDK then closes the connection, and reports only that.
func (v *verbatim) unreadable() error {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.garbled
}

// field is one member of the latest result.
func (v *verbatim) field(name string) gjson.Result {
	v.mu.Lock()
	defer v.mu.Unlock()
	return gjson.GetBytes(v.result, name)
}
