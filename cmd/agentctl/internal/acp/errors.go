package acp

import (
	"context"
	"errors"
	"fmt"

	sdk "github.com/coder/acp-go-sdk"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/longhaul/longhaul/internal/rpc"
)

// The protocol's error codes.
const (
	codeInvalidParams = -32602
	codeInternal      = -32603
	codeCancelled     = -32800
	codeNotFound      = -32002
)

func invalid(format string, args ...any) *sdk.RequestError {
	return sdk.NewRequestError(codeInvalidParams, fmt.Sprintf(format, args...), nil)
}

// forEditor puts an error's words where editors show them. The SDK would say "Internal error".
func forEditor(err error) error {
	if _, done := errors.AsType[*sdk.RequestError](err); done || err == nil {
		return err
	}
	code := codeInternal
	switch {
	case status.Code(err) == codes.NotFound:
		code = codeNotFound
	case status.Code(err) == codes.InvalidArgument:
		code = codeInvalidParams
	case status.Code(err) == codes.Canceled, errors.Is(err, context.Canceled):
		code = codeCancelled
	}
	return sdk.NewRequestError(code, rpc.Message(err), nil)
}
