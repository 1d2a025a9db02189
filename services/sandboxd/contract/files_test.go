//go:build unix

package contract

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"

	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	"github.com/longhaul/longhaul/services/sandboxd/internal/sandboxtest"
)

var fileCases = map[string]func(*testing.T, subject){
	"every byte survives": func(t *testing.T, s subject) {
		noise := make([]byte, 16<<20)
		_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
		for _, content := range []string{"", "\n", "no end", "\ufeffa\r\nb\r\n\r\n", "caf\xe9\x00\x01", "exit\n", string(noise[:8193]), string(noise)} {
			s.roundTrip(t, s.dir+"/new/folders/file", content)
		}
		s.Expect(t, "ls -A "+s.dir+"/new/folders", "file")
		sandboxtest.WantError(t, s.Write(t, s.dir+"/big", string(noise)+"x"), codes.ResourceExhausted, "16 MiB")
	},
	"every name works": func(t *testing.T, s subject) {
		names := []string{"-rf", "-", " a b ", "it's", `"q"`, "new\nline\n", "$(id)`id`", "*", `back\n`, "%s", "é日本", ".hidden", "..two", "~", strings.Repeat("n", 255)}
		for _, name := range names {
			s.roundTrip(t, s.dir+"/"+name, name)
		}
		slices.Sort(names)
		var listed []string
		for _, entry := range s.list(t, s.dir).GetEntries() {
			listed = append(listed, string(entry.GetName()))
		}
		if !slices.Equal(listed, names) {
			t.Errorf("listed %q, want %q", listed, names)
		}
		s.roundTrip(t, "-"+s.dir, "a dash first")
		s.Output(t, "rm ./-"+s.dir)
	},
	"a file is read in pages": func(t *testing.T, s subject) {
		s.roundTrip(t, s.dir+"/file", "one\ntwo\r\nthree")
		for _, page := range []struct {
			line    int64
			bytes   int32
			content string
			more    bool
		}{{0, 4, "one\n", true}, {1, 14, "one\ntwo\r\nthree", false}, {2, 6, "two\r\nt", true}, {3, 0, "three", false}, {4, 0, "", false}, {1 << 62, 0, "", false}} {
			got, err := s.ReadFile(t.Context(), &sandboxv1.ReadFileRequest{SandboxId: s.ID, Path: s.dir + "/file", StartLine: page.line, MaxBytes: page.bytes})
			if err != nil || string(got.GetContent()) != page.content || got.GetMore() != page.more || got.GetSize() != 14 {
				t.Errorf("want %+v, got %v, %v", page, got, err)
			}
		}
	},
	"a write keeps the mode, goes through links, and replaces atomically": func(t *testing.T, s subject) {
		s.Output(t, "cd "+s.dir+" && echo old >file && chmod 751 file && ln file held && mkdir in && ln -s ../file in/link && ln -s made dangling")
		s.roundTrip(t, s.dir+"/in/link", "new")
		s.roundTrip(t, s.dir+"/dangling", "made")
		s.Expect(t, "cd "+s.dir+" && echo $(stat -c %a file made) $(cat file) $(cat held made) $(readlink in/link)", "751 644 new old made ../file")
	},
	"a write names the hard links that it splits": func(t *testing.T, s subject) {
		s.Output(t, "cd "+s.dir+" && echo old >file && ln file 'other name' && ln -s file link")
		folder := s.top + "/" + s.dir
		for _, want := range []string{`1 ["` + folder + `/other name"]`, "0 []"} {
			got, err := s.WriteFile(t.Context(), &sandboxv1.WriteFileRequest{SandboxId: s.ID, Path: s.dir + "/link"})
			if err != nil || fmt.Sprintf("%d %q", got.GetSplitLinks(), got.GetSplitPaths()) != want || string(got.GetRealPath()) != folder+"/file" {
				t.Errorf("want %s, got %v, %v", want, got, err)
			}
		}
	},
	"a tilde is HOME": func(t *testing.T, s subject) {
		s.roundTrip(t, "~/"+s.dir+"/it's", "at home")
		s.Expect(t, "cat ~/"+s.dir+"/*; test ! -e './~'", "at home")
		got, err := s.ReadFile(t.Context(), &sandboxv1.ReadFileRequest{SandboxId: s.ID, Path: "~/" + s.dir + "/./it's"})
		if want := s.Output(t, "echo ~") + "/" + s.dir + "/it's"; err != nil || string(got.GetRealPath()) != want {
			t.Errorf("want %s, got %v, %v", want, got, err)
		}
		if !slices.ContainsFunc(s.list(t, "~").GetEntries(), func(entry *sandboxv1.Entry) bool { return string(entry.GetName()) == s.dir }) {
			t.Error("~ does not list HOME")
		}
		s.roundTrip(t, "~"+s.dir, "a plain name")
		s.Output(t, "rm ./~"+s.dir)
	},
	"faults have their codes": func(t *testing.T, s subject) {
		s.Output(t, "cd "+s.dir+" && touch file locked && mkdir folder shut && chmod 0 locked shut && mkfifo pipe && ln -s loop loop")
		const fine, missing, denied, invalid = codes.OK, codes.NotFound, codes.PermissionDenied, codes.InvalidArgument
		for _, want := range []struct {
			name              string
			read, list, write codes.Code
		}{
			{"absent", missing, missing, fine},
			{"permission denied", missing, missing, fine},
			{"file", fine, invalid, fine},
			{"file/below", invalid, invalid, invalid},
			{"folder", invalid, fine, invalid},
			{"folder/", invalid, fine, invalid},
			{"locked", denied, invalid, denied},
			{"shut", invalid, denied, invalid},
			{"shut/below", denied, denied, denied},
			{"pipe", invalid, invalid, invalid},
			{"loop", invalid, invalid, invalid},
			{"nul\x00", invalid, invalid, invalid},
			{strings.Repeat("n", 256), invalid, invalid, invalid},
		} {
			t.Run(fmt.Sprintf("%.20q", want.name), func(t *testing.T) {
				path := s.dir + "/" + want.name
				_, err := s.Read(t, path)
				sandboxtest.WantError(t, err, want.read)
				_, err = s.ListDir(t.Context(), &sandboxv1.ListDirRequest{SandboxId: s.ID, Path: path})
				sandboxtest.WantError(t, err, want.list)
				sandboxtest.WantError(t, s.Write(t, path, "echo not a command\n"), want.write)
			})
		}
		s.Expect(t, "ls -A "+s.dir+" | wc -l", "8")
	},
	"a listing tells kinds": func(t *testing.T, s subject) {
		if entries := s.list(t, s.dir).GetEntries(); len(entries) > 0 {
			t.Errorf("an empty folder has %v", entries)
		}
		s.Output(t, "cd "+s.dir+` && touch a "$(printf 'e\377')" && mkdir b && ln -s nowhere c && mkfifo d`)
		var got []string
		for _, entry := range s.list(t, s.top+"/"+s.dir).GetEntries() {
			got = append(got, string(entry.GetName())+" "+strings.TrimPrefix(entry.GetKind().String(), "ENTRY_KIND_"))
		}
		if want := []string{"a FILE", "b FOLDER", "c LINK", "d OTHER", "e\xff FILE"}; !slices.Equal(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	},
	"a listing stops at 10,000": func(t *testing.T, s subject) {
		folder := "/dev/shm/" + s.dir
		s.Output(t, "mkdir "+folder+" && cd "+folder+" && for i in $(seq 10000 20000); do : >$i; done")
		got := s.list(t, folder)
		if entries := got.GetEntries(); len(entries) != 10_000 || !got.GetMore() || string(entries[9999].GetName()) != "19999" {
			t.Errorf("got %d entries, more %t", len(entries), got.GetMore())
		}
	},
}

func (s subject) roundTrip(t *testing.T, path, content string) {
	t.Helper()
	if err := s.Write(t, path, content); err != nil {
		t.Fatalf("writing %q: %v", path, err)
	}
	if got, err := s.Read(t, path); err != nil || got != content {
		t.Errorf("%q has %d bytes, %.40q (%v), want %d, %.40q", path, len(got), got, err, len(content), content)
	}
}

func (s subject) list(t *testing.T, path string) *sandboxv1.ListDirResponse {
	t.Helper()
	response, err := s.ListDir(t.Context(), &sandboxv1.ListDirRequest{SandboxId: s.ID, Path: path})
	if err != nil {
		t.Fatal(err)
	}
	return response
}
