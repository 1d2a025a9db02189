package pods

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/docker/docker/api/types/mount"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/longhaul/longhaul/internal/gitfiles"
	"github.com/longhaul/longhaul/services/sandboxd/internal/box"
	"github.com/longhaul/longhaul/services/sandboxd/internal/fileowner"
	"github.com/longhaul/longhaul/services/sandboxd/internal/folders"
	"github.com/longhaul/longhaul/services/sandboxd/internal/spec"
)

// files are the parts of the volume that one pod gets.
type files struct {
	*spec.Layout
	// inodes has, by its target, the file that each mount of a part of the upload must show.
	inodes map[string]uint64
}

// layOut adds HOME to a plan's layout, and gives the files to the sandboxes' user.
func (c *cluster) layOut(plan *spec.Plan) (*files, error) {
	home := folders.Home(c.DataDir, filepath.Base(plan.Folder))
	// An upload is given away first, since a clone takes its owner.
	if err := errors.Join(os.MkdirAll(home, 0o755), giveToUser(home), giveToUser(plan.Folder)); err != nil {
		return nil, err
	}
	layout, err := plan.Layout()
	if err != nil {
		return nil, err
	}
	layout.Mounts = append(layout.Mounts, mount.Mount{Type: mount.TypeBind, Source: home, Target: spec.Home})
	upload, err := os.OpenRoot(plan.Folder)
	if err != nil {
		return nil, err
	}
	defer upload.Close()
	f := &files{Layout: layout, inodes: map[string]uint64{}}
	for _, m := range layout.Mounts {
		if relative, _ := filepath.Rel(plan.Folder, m.Source); relative != "." && filepath.IsLocal(relative) {
			info, err := upload.Stat(relative)
			if err != nil {
				return nil, err
			}
			f.inodes[m.Target] = statOf(info).inode
		}
	}
	return f, nil
}

// giveToUser is for a sandboxd that runs as root, which no pod may.
func giveToUser(folder string) error {
	uid, gid := user()
	if owner, _, err := fileowner.Of(folder); err != nil || owner == uid || os.Getuid() != 0 {
		return err
	}
	root, err := os.OpenRoot(folder)
	if err != nil {
		return err
	}
	defer root.Close()
	err = fs.WalkDir(root.FS(), ".", func(name string, _ fs.DirEntry, err error) error {
		if err != nil || name == "." {
			return err
		}
		return root.Lchown(name, uid, gid)
	})
	if err != nil {
		return err
	}
	// Last, as it marks the work as done.
	return root.Lchown(".", uid, gid)
}

// writable lists the folders in which commands can fill the volume. None lies in another.
func (f *files) writable() (all []string) {
	for _, m := range f.Mounts {
		if !m.ReadOnly && !slices.ContainsFunc(all, func(folder string) bool { return gitfiles.Within(folder, m.Source) }) {
			all = append(all, m.Source)
		}
	}
	return all
}

// check makes sure that a new pod has the files that were meant.
func (f *files) check(ctx context.Context, p *pod, b *box.Box) error {
	// The kubelet makes a folder that the volume lacks, as root.
	if !b.Main.OwnsHome {
		return status.Errorf(codes.FailedPrecondition,
			"the pod does not see sandboxd's files as its own: sandboxd's --data-dir must be the top of the volume claim %s, and that must keep files' owners", p.cluster.VolumeClaim)
	}
	// The kubelet follows links anywhere within the volume, and a command in another sandbox could have made one meanwhile.
	for target, inode := range f.inodes {
		shown, err := p.run(ctx, nil, `command -p stat -L -c %i "$0"`, target)
		if err == nil && strings.TrimSpace(shown) != fmt.Sprint(inode) {
			err = errors.New("its source changed meanwhile; try again")
		}
		if err != nil {
			return p.cluster.explain(fmt.Sprintf("mount %q", target), err)
		}
	}
	return nil
}
