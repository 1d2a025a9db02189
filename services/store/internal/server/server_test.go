package server

import (
	"fmt"
	"io/fs"
	"syscall"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/longhaul/longhaul/services/store/internal/database"
)

func TestAFullDiskIsResourceExhausted(t *testing.T) {
	for _, err := range []error{fmt.Errorf("%w; free some", database.ErrFull), &fs.PathError{Op: "open", Path: "leases", Err: syscall.ENOSPC}} {
		if got := toStatus(err); status.Code(got) != codes.ResourceExhausted {
			t.Errorf("%v gave %v", err, got)
		}
	}
}
