package sandbox

import (
	"os"
	"path/filepath"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// CheckWorkspace refuses the root and the home folder, unless the user chose them.
func CheckWorkspace(workspace string, chosen bool) error {
	if workspace == "" {
		return status.Error(codes.InvalidArgument, "the session needs a workspace; name one with Spec.workspace")
	}
	home, _ := os.UserHomeDir()
	if !chosen && (sameFolder(workspace, home) || sameFolder(workspace, filepath.VolumeName(workspace)+string(filepath.Separator))) {
		return status.Errorf(codes.InvalidArgument, "refusing to hand all of %s to the model; go to a project's folder, or name this one with Spec.workspace", workspace)
	}
	return nil
}

func sameFolder(a, b string) bool {
	first, errFirst := os.Stat(a)
	second, errSecond := os.Stat(b)
	return errFirst == nil && errSecond == nil && os.SameFile(first, second)
}
