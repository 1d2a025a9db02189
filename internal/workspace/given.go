package workspace

import (
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

const maxGivenFiles, maxGivenBytes = 200, 16 << 20

// CheckGiven holds a number of files, and their size in all, to the limits of Checkout.files.
func CheckGiven(files int, bytes int64) error {
	if files <= maxGivenFiles && bytes <= maxGivenBytes {
		return nil
	}
	return status.Errorf(codes.InvalidArgument,
		"a clone is given at most %d files, and %d MiB in all; name fewer with Checkout.files, or use Spec.mounts", maxGivenFiles, maxGivenBytes>>20)
}

// InGitFolder takes a relative path with slashes.
func InGitFolder(name string) bool {
	return slices.ContainsFunc(parts(name), isGit)
}
