package docker

import (
	"archive/tar"
	"bytes"
	"context"
	"fmt"
	"path"
	"regexp"
	"runtime"
	"strings"

	"github.com/docker/docker/api/types/container"

	"github.com/longhaul/longhaul/services/sandboxd/internal/box"
	"github.com/longhaul/longhaul/services/sandboxd/internal/shell"
	"github.com/longhaul/longhaul/services/sandboxd/internal/spec"
)

// furnish checks a new container's mounts, and adds what its image lacks.
func (b *own) furnish(ctx context.Context, layout *spec.Layout, as user) error {
	return b.With(ctx, func(s *shell.Shell) error {
		if err := b.checkAccess(ctx, s, layout.Mounts[0].Source); err != nil {
			return err
		}
		if err := b.checkGuards(ctx, s, layout.Guards); err != nil {
			return err
		}
		return b.addFiles(ctx, s, layout, as)
	})
}

// addFiles writes what no process in the container may: the engine does it, by unpacking an archive.
func (b *own) addFiles(ctx context.Context, s *shell.Shell, layout *spec.Layout, as user) error {
	var files []file
	if !s.OwnsHome {
		// A new HOME volume belongs to root.
		files = append(files, file{Header: tar.Header{Typeflag: tar.TypeDir, Name: spec.Home + "/", Mode: 0o755, Uid: as.uid, Gid: as.gid}})
	}
	// Without a line for the user, whoami, ssh and some runtimes fail.
	if passwd, found := readText(ctx, s, "/etc/passwd"); found && !regexp.MustCompile(fmt.Sprintf(`(?m)^[^:]*:[^:]*:%d:`, as.uid)).MatchString(passwd) {
		line := fmt.Sprintf("%s:x:%d:%d::%s:%s\n", box.UserName, as.uid, as.gid, spec.Home, box.ShellPath)
		files = append(files, file{tar.Header{Name: "/etc/passwd", Mode: 0o644}, strings.TrimSpace(passwd) + "\n" + line})
	}
	if layout.GitConfig != "" {
		image, _ := readText(ctx, s, "/etc/gitconfig")
		files = append(files, file{tar.Header{Name: "/etc/gitconfig", Mode: 0o644}, image + "\n" + layout.GitConfig})
	}
	for name, text := range layout.Scripts {
		files = append(files, file{tar.Header{Name: name, Mode: 0o755}, text})
	}
	if err := b.unpack(ctx, files...); err != nil {
		return err
	}
	for name, target := range layout.Links {
		// The image may have a folder of that name. Git then works less well, and all else as before.
		_ = b.unpack(ctx, file{Header: tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: target, Mode: 0o777}})
	}
	return nil
}

type file struct {
	tar.Header
	content string
}

func (b *own) unpack(ctx context.Context, files ...file) error {
	if len(files) == 0 {
		return nil
	}
	var archive bytes.Buffer
	writer := tar.NewWriter(&archive)
	for _, f := range files {
		f.Name, f.Size = strings.TrimPrefix(f.Name, "/"), int64(len(f.content))
		if err := writer.WriteHeader(&f.Header); err != nil {
			return err
		}
		if _, err := writer.Write([]byte(f.content)); err != nil {
			return err
		}
	}
	if err := writer.Close(); err != nil {
		return err
	}
	return b.engine.CopyToContainer(ctx, b.ID, "/", &archive, container.CopyToContainerOptions{})
}

func readText(ctx context.Context, s *shell.Shell, name string) (text string, whole bool) {
	file, err := s.ReadFile(ctx, name, 1, 1<<20)
	return string(file.GetContent()), err == nil && !file.GetMore()
}

// checkGuards makes sure that each of these mounts shows the very file that it covers. The engine mounts
// by path, and a command in another sandbox could have swapped a folder for a link since it was chosen.
func (b *own) checkGuards(ctx context.Context, s *shell.Shell, targets []string) error {
	// Elsewhere the engine runs in a virtual machine, whose table of mounts need not tell.
	if len(targets) == 0 || runtime.GOOS != "linux" {
		return nil
	}
	var table strings.Builder
	if _, err := s.Run(ctx, "command -p cat /proc/self/mountinfo", &table, b.Main); err != nil {
		return err
	}
	inPlace := mountedInPlace(table.String())
	for _, target := range targets {
		if !inPlace[target] {
			return fmt.Errorf("%q changed while it was being made read-only; try again", target)
		}
	}
	return nil
}

// mountedInPlace reads /proc/self/mountinfo, and tells for each mount point whether it shows what lay there before.
func mountedInPlace(table string) map[string]bool {
	type entry struct{ parent, device, root, point string }
	unescape := strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`).Replace
	byID := map[string]entry{}
	var entries []entry
	for line := range strings.Lines(table) {
		if fields := strings.Split(line, " "); len(fields) > 4 {
			byID[fields[0]] = entry{fields[1], fields[2], unescape(fields[3]), unescape(fields[4])}
			entries = append(entries, byID[fields[0]])
		}
	}
	inPlace := map[string]bool{}
	// Of the mounts on one point, the last is on top.
	for _, e := range entries {
		parent := byID[e.parent]
		inPlace[e.point] = e.device == parent.device && e.root == path.Join(parent.root, strings.TrimPrefix(e.point, parent.point))
	}
	return inPlace
}
