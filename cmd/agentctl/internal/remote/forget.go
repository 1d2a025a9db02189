package remote

import (
	"os"
	"path/filepath"
)

// Forget drops what is kept here of an upload that will never be pulled.
func Forget(dataDir, upload string) error {
	return os.RemoveAll(filepath.Dir(originFile(dataDir, upload)))
}
