package box

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"runtime"
	"slices"

	"github.com/docker/docker/api/types/container"

	"github.com/longhaul/longhaul/services/sandboxd/internal/engine"
	"github.com/longhaul/longhaul/services/sandboxd/internal/shell"
	"github.com/longhaul/longhaul/services/sandboxd/internal/spec"
)

const userName = "longhaul"

type user struct{ uid, gid int }

// callingUser is the container's user whose files belong to this process's user on the host.
func callingUser(ctx context.Context, e *engine.Engine, workspace string) (user, error) {
	if runtime.GOOS == "windows" {
		return user{1000, 1000}, nil
	}
	if os.Getuid() == 0 {
		// Without capabilities, root could not write to another user's folder.
		return ownerOf(workspace)
	}
	if runtime.GOOS == "linux" {
		info, err := e.Info(ctx)
		if err != nil {
			return user{}, e.Explain("ask the engine about itself", err)
		}
		if slices.Contains(info.SecurityOptions, "name=rootless") {
			return user{}, nil
		}
	}
	return user{os.Getuid(), os.Getgid()}, nil
}

func ownerOf(folder string) (user, error) {
	info, err := os.Stat(folder)
	if err != nil {
		return user{}, err
	}
	// Of the standard library, only tar tells a file's owner on every system.
	header, err := tar.FileInfoHeader(info, "")
	if err != nil {
		return user{}, err
	}
	return user{header.Uid, header.Gid}, nil
}

// settle gives the user a new HOME volume, which belongs to root, and a line in
// /etc/passwd, without which whoami, ssh and some runtimes fail. Nothing in the
// container may do either, but the engine does when it unpacks an archive.
func (b *Box) settle(ctx context.Context, s *shell.Shell, as user) error {
	var archive bytes.Buffer
	var err error
	writer := tar.NewWriter(&archive)
	if !s.OwnsHome {
		err = writer.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: spec.Home[1:] + "/", Mode: 0o755, Uid: as.uid, Gid: as.gid})
	}
	if passwd := passwdWith(ctx, s, as); passwd != nil {
		headerErr := writer.WriteHeader(&tar.Header{Name: "etc/passwd", Mode: 0o644, Size: int64(len(passwd))})
		_, writeErr := writer.Write(passwd)
		err = errors.Join(err, headerErr, writeErr)
	}
	if err != nil || archive.Len() == 0 {
		return err
	}
	if err := writer.Close(); err != nil {
		return err
	}
	return b.engine.CopyToContainer(ctx, b.ID, "/", &archive, container.CopyToContainerOptions{})
}

// passwdWith adds the user to the image's /etc/passwd. It is nil if the user is there, or the file is not.
func passwdWith(ctx context.Context, s *shell.Shell, as user) []byte {
	file, err := s.ReadFile(ctx, "/etc/passwd", 1, 1<<20)
	if err != nil || file.GetMore() || regexp.MustCompile(fmt.Sprintf(`(?m)^[^:]*:[^:]*:%d:`, as.uid)).Match(file.GetContent()) {
		return nil
	}
	return fmt.Appendf(nil, "%s\n%s:x:%d:%d::%s:%s\n", bytes.TrimSpace(file.GetContent()), userName, as.uid, as.gid, spec.Home, shellPath)
}
