package tools

import (
	"bytes"
	"image"
	"image/png"
	"slices"
	"strings"
	"testing"

	"github.com/longhaul/longhaul/internal/dockertest"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

func TestOnlyOpenAIsModelsGetApplyPatch(t *testing.T) {
	for name, want := range map[string]bool{
		"gpt-5.2": true, "openai/gpt-4.1-mini": true, "gpt-oss:20b": true, "codex-mini": true, "o3": true, "azure/o4-mini": true,
		"claude-sonnet-4-5": false, "qwen3:8b": false, "Qwen2.5-7B-GPTQ": false, "olmo3": false, "": false,
	} {
		definitions := Standard(&transcriptv1.Model{Name: name}).Definitions()
		if got := slices.ContainsFunc(definitions, func(tool *transcriptv1.Tool) bool { return tool.GetName() == "apply_patch" }); got != want {
			t.Errorf("%q gets it: %t", name, got)
		}
	}
}

func TestArgumentsAreHonouredOrRefusedByName(t *testing.T) {
	b := newBench(t, dockertest.Busybox)
	b.put("out", "top\n")
	b.put("it's/out", "sub\n")
	b.refused(b.call("bash", "command", "rm out", "cwd", "nowhere"), "nowhere")
	b.ok(b.call("bash", "command", "rm out", "workdir", "it's", "description", "Tidy up"))
	b.has("it's/out", absent)
	b.refused(b.call("bash", "command", "rm out", "user", "nobody"), `"user"`, "not run")
	b.refused(b.call("write_file", "path", "out", "content", "more\n", "append", true), `"append"`)
	b.refused(b.call("write_file", "path", "out"), `"content" is missing`)
	b.has("out", "top\n")
	b.refused(b.call("bash", "command", "sleep 60", "timeout_ms", "200"), "killed after 200ms")

	b.put("rows", "a\nb\na\n")
	b.ok(b.call("edit_file", "file_path", "rows", "old_string", "a", "new_string", "c", "replace_all", "true"), "2 places")
	b.ok(b.call("edit_file", "path", "rows", "old_str", "b", "new_str", "d"))
	b.has("rows", "c\nd\nc\n")
	b.ok(b.call("read_file", "path", "rows", "offset", "2", "limit", "1"), "d\n[lines 2-2 of 3; read on with offset 3]")
	b.ok(b.call("read_file", "path", "rows", "start_line", 2, "end_line", 2), "d\n[lines 2-2 of 3;")
	b.refused(b.call("read_file", "path", "rows", "start_line", 2, "offset", 3), "contradict")
}

func TestReadFile(t *testing.T) {
	b := newBench(t, dockertest.Debian)
	b.put("short", "\uFEFFa\nb")
	if got := b.read("short").Text; got != "a\nb" {
		t.Errorf("a whole file reads %q", got)
	}
	b.ok(b.call("read_file", "path", "short", "offset", 2), "b\n[lines 2-2 of 2]")
	b.refused(b.call("read_file", "path", "short", "offset", 3), "ends at line 2")
	b.put("wide", strings.Repeat("word ", 10_000)+"\nnext\n")
	b.ok(b.read("wide"), "line 1 of 2 is longer than a page", "offset 2")
	b.put("utf16", little("one\r\ntwo é\r\n"))
	b.ok(b.call("read_file", "path", "utf16", "offset", 2), "two é\r\n[lines 2-2 of 2]")
	b.put("latin1", "caf\xe9\n")
	b.ok(b.read("latin1"), "caf�\n[� stands for bytes that are not UTF-8]")

	b.ok(b.bash("seq 2500000 > huge"))
	b.ok(b.read("huge"), "1\n2\n", "of a file of 18888896 bytes; read on")
	b.ok(b.call("read_file", "path", "huge", "offset", 2_499_999), "2499999\n2500000\n[lines 2499999-2500000 of")
	b.refused(b.edit("huge", "77", "7"), "over 16 MiB")
}

func TestReadFileShowsImages(t *testing.T) {
	b := newBench(t, dockertest.Busybox)
	var picture bytes.Buffer
	must(t, png.Encode(&picture, image.NewGray(image.Rect(0, 0, 2, 2))))
	b.put("shot.dat", picture.String())
	result := b.read("shot.dat")
	b.ok(result, "shot.dat")
	if len(result.Images) != 1 || result.Images[0].GetMediaType() != "image/png" || !bytes.Equal(result.Images[0].GetData(), picture.Bytes()) {
		t.Errorf("got the images %v", result.Images)
	}
	b.put("notes.png", "GIF89a is a format\n")
	b.ok(b.read("notes.png"), "is a format")
	b.put("large.png", picture.String()+strings.Repeat("\x00", 4<<20))
	b.refused(b.read("large.png"), "smaller copy")
	b.base.Limit = 300
	b.refused(b.read("shot.dat"), "no room")
}

func TestAWriteOverUnreadChangesIsRefused(t *testing.T) {
	b := newBench(t, dockertest.Busybox)
	b.put("list", "rope\n")
	b.ok(b.bash("ln -s list link"))
	b.ok(b.read("link"))
	b.put("list", "ROPE\n")
	b.refused(b.write("/workspace/./list", "sail\n"), "changed since")
	b.refused(b.call("write_file", "path", "list", "content", "AA==", "base64", true), "changed since")
	b.refused(b.patch("*** Add File: list", "+sail"), "changed since")
	b.refused(b.patch("*** Delete File: list"), "changed since")
	// Neither an edit nor a command of its own shows the model what the user did.
	b.ok(b.edit("list", "\n", "\nsail\n"), "other changes")
	b.ok(b.bash("echo oar >> list"))
	b.refused(b.write("list", "sail\n"), "changed since")
	b.has("list", "ROPE\nsail\noar\n")

	b.ok(b.call("read_file", "path", "list", "offset", 3))
	b.ok(b.call("read_file", "path", "list", "limit", 2))
	b.refused(b.write("list", "sail\n"), "changed since")
	b.ok(b.call("read_file", "path", "list", "offset", 3))
	b.ok(b.write("list", "1\n"))

	b.refused(b.read("new"), "no such file")
	b.put("new", "mine\n")
	b.refused(b.write("new", "yours\n"), "changed since")
}

func TestTheModelsOwnChangesAreNotInItsWay(t *testing.T) {
	b := newBench(t, dockertest.Busybox)
	b.put("unread", "0\n")
	b.ok(b.write("unread", "1\n"))
	b.ok(b.edit("unread", "1", "2"))
	b.ok(b.bash("sed -i s/2/3/ ./unread"))
	b.ok(b.write("unread", "4\n"))
	b.ok(b.bash("rm unr*"))
	b.ok(b.write("unread", "5\n"))
	// During a long command, the user may be the one who saves.
	b.ok(b.bash("sleep 3; echo 6 > unread"))
	b.refused(b.write("unread", "7\n"), "changed since")
}

func TestHomeAndHardLinks(t *testing.T) {
	b := newBench(t, dockertest.Busybox)
	b.ok(b.write("~/a/rc", "one\n"))
	b.ok(b.edit("$HOME/a/rc", "one", "two"))
	b.ok(b.call("bash", "command", "cat rc; test ! -e '/workspace/~'", "cwd", "~/a"), "two")
	b.ok(b.call("list_dir", "path", "~/a"), "rc")

	b.ok(b.bash("echo low > first; ln first second"))
	b.ok(b.edit("first", "low", "high"), "hard link", `"/workspace/second"`)
	b.has("second", "low\n")
}

func TestCommandsLoseTheirProgressFrames(t *testing.T) {
	b := newBench(t, dockertest.Debian)
	result := b.bash(`printf '\r\033[32m%d\033[0m' $(seq 3000); printf '\nWARN\n'; printf '\r\033[K%d' $(seq 3000)`)
	if want := "3000\nWARN\n3000\n[5998 overwritten"; !strings.HasPrefix(result.Text, want) {
		t.Errorf("got %.200q, want %q", result.Text, want)
	}
}

func TestApplyPatch(t *testing.T) {
	b := newBench(t, dockertest.Busybox)
	b.put("app.ini", little("[a]\r\nport=80\r\n[b]\r\nport=80\r\n"))
	b.put("-old", "gone\n")
	b.put("run.sh", "caf\xe9\necho 1\n")
	b.ok(b.bash("chmod 750 run.sh"))
	result := b.patch("*** Update File: app.ini", "@@ [b]", "-port=80", "+port=81",
		"*** Delete File: -old",
		"*** Update File: run.sh", "*** Move to: bin/run.sh", " caf�", "-echo 1", "+echo 2",
		"*** Add File: new/notes", "+one",
		"*** Update File: ./new/notes", " one", "+two")
	b.ok(result, "Updated app.ini", "Deleted -old", "Moved run.sh to bin/run.sh", "Added new/notes")
	b.has("app.ini", little("[a]\r\nport=80\r\n[b]\r\nport=81\r\n"))
	b.has("-old", absent)
	b.has("run.sh", absent)
	b.has("bin/run.sh", "caf\xe9\necho 2\n")
	b.has("new/notes", "one\ntwo\n")
	b.ok(b.bash("stat -c %a bin/run.sh"), "750")
	if !strings.Contains(result.Diff, "+port=81") || !strings.Contains(result.Diff, "-gone") {
		t.Errorf("the diff is %q", result.Diff)
	}

	const first = "*** Delete File: new/notes"
	b.refused(b.patch(first, "*** Update File: app.ini", "-port = 82", "+x"), "No file was changed", "hunk 1", "nearest match")
	b.refused(b.patch(first, "*** Update File: bin/run.sh", "-echo 2", "+echo é"), "not UTF-8")
	b.refused(b.patch(first, "*** Update File: app.ini", "*** Move to: bin/run.sh"), "exists")
	b.refused(b.patch(first, "*** Update File: nowhere", "+x"), "no file nowhere")
	b.has("new/notes", "one\ntwo\n")

	// A write that fails leaves the files that were to be deleted.
	b.refused(b.patch(first, "*** Add File: made", "+x", "*** Add File: /proc/denied", "+x"), "Added made", "/proc/denied")
	b.has("new/notes", "one\ntwo\n")
}
