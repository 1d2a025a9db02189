package workspace

import (
	"archive/tar"
	"bytes"
	"errors"
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

// pair is a client's folder and its uploaded copy.
type pair struct {
	local, remote folder
	skipped       []Skipped
}

func upload(t testing.TB, script string) pair {
	return uploadFolder(t, newFolder(t, script))
}

func uploadFolder(t testing.TB, local folder) pair {
	p := pair{local: local, remote: newFolder(t, "")}
	archive, packed := p.local.pack()
	check(Unpack(ctx, archive, p.remote.Folder()))
	check(packed.Save(p.base()))
	p.skipped = packed.Skipped()
	return p
}

func (p pair) base() string {
	return filepath.Join(p.local.data, "base")
}

func (p pair) pull() Pulled {
	archive, _ := p.remote.pack()
	pulled := must(p.local.Pull(ctx, archive, p.base()))
	pulled.Folder = ""
	return pulled
}

func TestAPullBringsBackAnyEdit(t *testing.T) {
	for name, edit := range edits {
		t.Run(name, func(t *testing.T) {
			p := upload(t, project)
			same(t, p.remote.state(), p.local.state())
			p.remote.sh(edit)
			same(t, p.pull().Conflicts, nil)
			same(t, p.local.state(), p.remote.state())
			same(t, p.pull(), Pulled{})
		})
	}
}

func TestWhatIsNotUploadedIsNeitherSentNorDeleted(t *testing.T) {
	p := upload(t, `mkdir .git deps; echo SECRET | tee .git/config .env > deps/x; printf '.env\ndeps/\n' > .gitignore
		ln -s ../outside out; ln -s .git/config in; truncate -s 33M big; mkfifo pipe`)
	archive, _ := p.local.pack()
	same(t, strings.Contains(archive.String(), "SECRET"), false)
	same(t, len(p.remote.state()), 1)
	same(t, len(p.skipped), 4)
	before := p.local.state()
	same(t, p.pull(), Pulled{})

	p.remote.sh("mkdir .git deps; echo theirs | tee .git/config .env big out > deps/x")
	same(t, p.pull(), Pulled{Skipped: []Skipped{{"big", "ignored or left out here"}, {"out", "ignored or left out here"}}})
	p.remote.sh(": > .gitignore")
	same(t, p.pull().Changed, []string{".gitignore"})
	p.pull()
	before[".gitignore"] = "644 "
	same(t, p.local.state(), before)
}

func TestWhatTheSandboxLeavesOutIsNotTakenForDeleted(t *testing.T) {
	p := upload(t, project)
	before := p.local.state()
	p.remote.sh("echo src > .gitignore; truncate -s 33M c; ln -sf ../outside link")
	same(t, p.pull(), Pulled{Changed: []string{".gitignore"}, Hazards: []Skipped{{".gitignore", hazardRules}}, Skipped: []Skipped{
		{"c", "larger than 32 MiB"}, {"link", "a link that leaves the workspace or enters .git"}, {"src", "ignored in the sandbox now"},
	}})
	before[".gitignore"] = "644 src\n"
	same(t, p.local.state(), before)
}

func TestAConflictKeepsBothVersions(t *testing.T) {
	p := upload(t, "for name in both alike theirs ours gone lost; do echo base > $name; done")
	p.local.sh("echo mine | tee both ours gone new > both.sandbox; echo equal > alike; rm lost")
	p.remote.sh("echo other | tee both theirs lost > new; echo equal > alike; rm gone")
	same(t, p.pull(), Pulled{Changed: []string{"theirs"}, Conflicts: []Conflict{
		{"both", "both.sandbox2"}, {"gone", ""}, {"lost", "lost.sandbox"}, {"new", "new.sandbox"},
	}})
	const mine, other = "644 mine\n", "644 other\n"
	same(t, p.local.state(), map[string]string{
		"both": mine, "both.sandbox": mine, "both.sandbox2": other, "alike": "644 equal\n", "theirs": other,
		"ours": mine, "gone": mine, "lost.sandbox": other, "new": mine, "new.sandbox": other,
	})
	p.local.sh("echo merged > both; rm both.sandbox*")
	same(t, p.pull(), Pulled{})
	p.remote.sh("echo again > both")
	same(t, p.pull().Conflicts, []Conflict{{"both", "both.sandbox"}})
}

func TestAPullWithoutABaseOnlyAdds(t *testing.T) {
	p := upload(t, "echo 1 | tee a b > c")
	check(os.Remove(p.base()))
	p.remote.sh("rm a; echo 2 | tee b > d")
	same(t, p.pull(), Pulled{Changed: []string{"d"}, Conflicts: []Conflict{{"b", "b.sandbox"}}})
	same(t, len(p.local.state()), 5)
}

// Whatever both sides do, a pull loses no local work, and brings in or reports every remote file.
func TestAPullLosesNothing(t *testing.T) {
	check(flag.Set("rapid.seed", "1"))
	check(flag.Set("rapid.nofailfile", "true"))
	rapid.Check(t, func(r *rapid.T) {
		change := func(f folder, mark string) {
			for range rapid.IntRange(0, 4).Draw(r, "edits") {
				name := rapid.SampledFrom([]string{"a", "b", "a/x", "a/y", "a/x/z", "a.sandbox"}).Draw(r, "name")
				for parent := range parents(name) {
					if info, err := f.root.Lstat(parent); err == nil && !info.IsDir() {
						check(f.root.Remove(parent))
					}
					check(f.root.MkdirAll(parent, 0o755))
				}
				check(f.root.RemoveAll(name))
				switch rapid.IntRange(0, 3).Draw(r, "kind") {
				case 0, 1:
					check(f.root.WriteFile(name, []byte(mark+name), 0o644))
				case 2:
					check(f.root.Symlink(mark, name))
				}
			}
		}
		local := newFolder(t, "")
		change(local, "base")
		p := uploadFolder(t, local)
		change(p.local, "mine")
		change(p.remote, "theirs")
		before, pulled, after := p.local.state(), p.pull(), p.local.state()
		for name, content := range before {
			if strings.Contains(content, "mine") {
				same(r, after[name], content)
			}
		}
		for name, content := range p.remote.state() {
			found := !strings.Contains(content, "theirs") || after[name] == content
			for _, c := range pulled.Conflicts {
				found = found || c.Path == name && after[c.Copy] == content
			}
			if !found {
				// It has no place yet, so each pull must say so until it has.
				same(r, hasConflict(pulled, name) && hasConflict(p.pull(), name), true)
			}
		}
	})
}

func hasConflict(pulled Pulled, name string) bool {
	for _, c := range pulled.Conflicts {
		if c.Path == name {
			return true
		}
	}
	return false
}

func tarOf(headers ...tar.Header) []byte {
	var archive bytes.Buffer
	out := tar.NewWriter(&archive)
	for _, header := range headers {
		header.Mode = 0o6755
		check(out.WriteHeader(&header))
	}
	check(out.Close())
	return archive.Bytes()
}

func file(name string) tar.Header {
	return tar.Header{Name: name, Typeflag: tar.TypeReg}
}

func link(name, target string) tar.Header {
	return tar.Header{Name: name, Linkname: target, Typeflag: tar.TypeSymlink}
}

func TestABadArchiveIsRefused(t *testing.T) {
	outside := newFolder(t, "")
	whole := tarOf(file("x"), file("y"))
	for name, archive := range map[string][]byte{
		"a path upwards":     tarOf(file("x"), file("../"+filepath.Base(outside.Folder())+"/x")),
		"an absolute path":   tarOf(file(outside.Folder() + "/x")),
		"through a link":     tarOf(link("l", outside.Folder()), file("l/x")),
		"a path twice":       tarOf(link("l", "x"), file("l")),
		"a link over a tree": tarOf(file("d/x"), link("d", ".")),
		"cut between files":  whole[:512],
		"cut in a header":    whole[:700],
		"empty":              nil,
		"no archive":         bytes.Repeat([]byte("text"), 500),
	} {
		t.Run(name, func(t *testing.T) {
			same(t, errors.Is(Unpack(ctx, bytes.NewReader(archive), t.TempDir()), ErrArchive), true)
			p := upload(t, "echo 1 > a")
			_, err := p.local.Pull(ctx, bytes.NewReader(archive), p.base())
			same(t, errors.Is(err, ErrArchive), true)
			same(t, p.local.state(), map[string]string{"a": "644 1\n"})
			same(t, outside.state(), nil)
		})
	}
}

func TestNoLinkOutOrIntoGitIsEverMade(t *testing.T) {
	for _, header := range []tar.Header{
		link("l", ".."), link("l", "/x"), link("d/l", "../../x"), link("l", "here/../x"), link("l", ".git/config"),
		{Name: "l", Linkname: "../x", Typeflag: tar.TypeLink}, {Name: "l", Typeflag: tar.TypeFifo},
	} {
		archive := tarOf(link("here", "."), header)
		wantError(t, Unpack(ctx, bytes.NewReader(archive), t.TempDir()), "leave out")
		p := upload(t, "")
		pulled := must(p.local.Pull(ctx, bytes.NewReader(archive), p.base()))
		same(t, len(pulled.Skipped), 1)
		same(t, files(p.local), map[string]string{"here": "-> ."})
	}
}

func TestAnArchiveBringsNoGitAndNoSpecialModes(t *testing.T) {
	archive := tarOf(file("./.git/hooks/x"), file("sub/.Git"), file("./run"))
	p := upload(t, "")
	check(Unpack(ctx, bytes.NewReader(archive), p.remote.Folder()))
	must(p.local.Pull(ctx, bytes.NewReader(archive), p.base()))
	same(t, p.remote.state(), map[string]string{"run": "755 "})
	same(t, p.local.state(), map[string]string{"run": "755 "})
}

func TestTarReadsAnArchiveAndWritesOne(t *testing.T) {
	f, other, back := newFolder(t, project+"echo '*.log' > .gitignore; : > x.log"), newFolder(t, ""), newFolder(t, "")
	archive, _ := f.pack()
	path := filepath.Join(f.data, "x.tar")
	check(os.WriteFile(path, archive.Bytes(), 0o600))
	check(Unpack(ctx, strings.NewReader(other.sh("tar xmf '"+path+"'; tar cf - .")), back.Folder()))
	f.sh("rm x.log")
	same(t, back.state(), f.state())
}

func TestAFolderInARepositoryKeepsItsIgnoredFilesToItself(t *testing.T) {
	top := newFolder(t, `mkdir .git app; printf '.env\ndeps\n' > .gitignore; echo SECRET > app/.env; echo 1 > app/a`)
	app := folder{must(Open(top.Folder()+"/app", top.data)), top.data}
	defer app.Close()
	p := uploadFolder(t, app)
	same(t, p.remote.state(), map[string]string{"a": "644 1\n"})
	p.remote.sh("mkdir -p deps/x; touch deps/x/y deps/z .env")
	same(t, p.pull(), Pulled{Skipped: []Skipped{{".env", "ignored or left out here"}, {"deps", "ignored or left out here"}}})
	same(t, app.sh("cat .env; ls"), "SECRET\na\n")
}
