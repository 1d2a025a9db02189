// Package diskerr turns the errors of work in the data folder into gRPC statuses.
package diskerr

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"syscall"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/longhaul/longhaul/internal/workspace"
)

// Status gives an error its gRPC code, and a message that is one line of UTF-8.
func Status(err error) error {
	if _, ok := status.FromError(err); ok {
		return err
	}
	code := codes.Internal
	switch {
	case errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded):
		return status.FromContextError(err).Err()
	case errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EDQUOT):
		code, err = codes.ResourceExhausted, fmt.Errorf("the disk is full; free some space: %w", err)
	case errors.Is(err, workspace.ErrTooLarge), errors.Is(err, workspace.ErrNoRoom), errors.Is(err, workspace.ErrNoRoomForCopy), errors.Is(err, workspace.ErrTooManyProtected):
		code = codes.ResourceExhausted
	case errors.Is(err, workspace.ErrArchive):
		code = codes.InvalidArgument
	}
	return status.Error(code, strings.Join(strings.Fields(strings.ToValidUTF8(err.Error(), "\uFFFD")), " "))
}
