package orchestrator_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/longhaul/longhaul/internal/dockertest"
	"github.com/longhaul/longhaul/internal/llm/llmtest"
	"github.com/longhaul/longhaul/internal/rpc"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
)

// exchange is a call, and parts of the result that it should have.
type exchange struct {
	call reply
	want []string
}

func wants(call reply, parts ...string) exchange { return exchange{call, parts} }

// play makes the calls in one turn, and checks their results.
func play(t *testing.T, prepare func(*world), exchanges ...exchange) (*world, *client) {
	t.Helper()
	var replies []reply
	for _, e := range exchanges {
		replies = append(replies, e.call)
	}
	steps := llmtest.InOrder(append(replies, reply{Text: "ok"})...)
	w := newWorld(t, llmtest.Options{Window: 64000}, func(r llmtest.Request) reply {
		if r.Purpose == "summary" {
			return summary("summary.")
		}
		return steps(r)
	}).withDocker()
	prepare(w)
	c := w.open()
	c.turn("go", done)
	for i, text := range c.results() {
		contains(t, text, exchanges[i].want...)
	}
	equal(t, "results", len(c.results()), len(exchanges))
	return w, c
}

func bash(command string) reply { return call("bash", "command", command) }

func (w *world) path(name string) string {
	return filepath.Join(w.options.GetSandbox().GetWorkspace(), name)
}

func (w *world) file(name string) string {
	content, _ := os.ReadFile(w.path(name))
	return string(content)
}

func (w *world) containers(c *client) []string {
	return dockertest.Containers(w.t, "longhaul.session="+c.id)
}

func TestFileTools(t *testing.T) {
	t.Parallel()
	const odd = "-a 'b'/\"c\"\n$(d).txt"
	w, c := play(t, func(w *world) {
		check(t, os.WriteFile(w.path("dos.sh"), []byte("\uFEFFone\r\ntwo\r\ncaf\xe9\r\n"), 0o750))
	},
		wants(call("write_file", "path", odd, "content", "x x\n"), "Wrote 4 bytes"),
		wants(call("write_file", "path", odd, "content", "x x\n"), "nothing changed"),
		wants(call("list_dir", "path", "-a 'b'"), `\n$(d).txt`),
		wants(call("edit_file", "path", odd, "old_text", "x", "new_text", "y"), "more than once"),
		wants(call("read_file", "path", odd), "x x"),
		wants(call("edit_file", "path", "dos.sh", "old_text", "one\ntwo", "new_text", "1\n2\n3"), "Edited"),
		wants(call("write_file", "path", "bin", "content", "AP8K", "base64", true), "Wrote 3 bytes"),
		wants(call("read_file", "path", "bin"), "binary"),
		wants(call("read_file", "path", "absent"), "Error", "absent"),
		wants(call("read_file", "path", "dos.sh:2"), `the path "dos.sh" and the offset 2`),
		wants(bash("seq 100000 > long"), "no output"),
		wants(call("read_file", "path", "long"), "1\n2\n", "read on with offset"),
		wants(call("read_file", "path", "long", "offset", 70000, "limit", 2), "70000\n70001\n[lines 70000-70001"),
	)
	equal(t, "the edited file", w.file("dos.sh"), "\uFEFF1\r\n2\r\n3\r\ncaf\xe9\r\n")
	equal(t, "the binary file", w.file("bin"), "\x00\xff\n")
	info, err := os.Stat(w.path("dos.sh"))
	check(t, err)
	equal(t, "mode", info.Mode().Perm(), 0o750)
	equal(t, "containers while open", len(w.containers(c)), 1)
	c.leave()
	equal(t, "containers left", len(w.containers(c)), 0)
}

func TestUnrulyOutput(t *testing.T) {
	t.Parallel()
	w, c := play(t, func(*world) {},
		wants(bash(`printf 'a\0b\377c'; exit 3`), "a\uFFFDb\uFFFDc", "[exit code 3]"),
		wants(bash(`echo first; yes €€€ | head -n 9000; echo needle_4417; yes €€€ | head -n 9000; echo last`), "first", "history_read", "last"),
		wants(call("history_search", "query", "needle_4417"), "message 8 (bash result)"),
		wants(call("bash", "command", "echo begun; sleep 600", "timeout_seconds", 1), "killed after 1s"),
		wants(bash("cat"), "no output"),
	)
	equal(t, "the middle is in view", strings.Contains(c.results()[1], "needle"), false)
	equal(t, "output was streamed", len(c.all("tool_output")) > 0, true)
	c.leave()
	w.restart()
	w.docker = false
	w.open(c.id).turn("again", done)
}

func TestInterruptedCallsEachGetOneResult(t *testing.T) {
	t.Parallel()
	both := reply{Calls: append(bash("echo begun; sleep 600").Calls, bash("touch second").Calls...)}
	w := newWorld(t, llmtest.Options{}, llmtest.InOrder(both, bash("cat /proc/[0-9]*/comm; ls"), reply{Text: "ok"})).withDocker()
	c := w.open()
	c.say("go")
	c.await("tool_output")
	c.interrupt()
	c.ends(interrupted)
	c.resume().ends(done)
	contains(t, c.results()[0], "begun", "interrupted")
	contains(t, c.results()[1], "not run")
	equal(t, "the second call ran", strings.Contains(c.results()[2], "second"), false)
}

func TestLostSandboxIsReplaced(t *testing.T) {
	t.Parallel()
	w := newWorld(t, llmtest.Options{}, llmtest.InOrder(bash("echo kept > ~/note; echo begun; sleep 600"), bash("cat ~/note"), reply{Text: "ok"})).withDocker()
	c := w.open()
	c.say("go")
	c.await("tool_output")
	dockertest.Docker(t, "kill", w.containers(c)[0])
	c.ends(done)
	contains(t, c.results()[1], "kept", "new sandbox")
}

func TestUntilHandsFailuresBack(t *testing.T) {
	t.Parallel()
	w := newWorld(t, llmtest.Options{}, llmtest.InOrder(reply{Text: "done, surely"}, bash("touch proof"), reply{Text: "now it is"})).withDocker()
	w.options.Until = "ls proof"
	c := w.open()
	equal(t, "answer", c.turn("go", done).GetAnswer(), "now it is")
	contains(t, w.model.Requests("step")[1].Last().Text, "ls proof", "No such file")

	check(t, os.Remove(w.path("proof")))
	contains(t, c.turn("again", incomplete).GetReason(), "circles")
}

func TestUndoTellsTheModelAndCanBeUndone(t *testing.T) {
	t.Parallel()
	w, c := play(t, func(w *world) { check(t, os.WriteFile(w.path("a.txt"), []byte("old\n"), 0o600)) }, wants(bash("echo new > a.txt")))
	stream, err := w.GetDiff(t.Context(), &orchestratorv1.GetDiffRequest{SessionId: c.id})
	check(t, err)
	var diff []byte
	for piece, err := range rpc.Each(stream) {
		check(t, err)
		diff = append(diff, piece.GetDiff()...)
	}
	contains(t, string(diff), "-old\n+new\n")

	_, err = w.Undo(t.Context(), &orchestratorv1.UndoRequest{SessionId: c.id})
	check(t, err)
	equal(t, "after the undo", w.file("a.txt"), "old\n")
	c.leave()
	_, err = w.Undo(t.Context(), &orchestratorv1.UndoRequest{SessionId: c.id, Redo: true})
	check(t, err)
	equal(t, "after the redo", w.file("a.txt"), "new\n")
	w.docker = false
	w.open(c.id).turn("go on", done)
	contains(t, string(w.lastStep().Body), "The user undid", "The user brought back", "a.txt")
}

func TestSkillBringsItsFilesAndSurvivesCompaction(t *testing.T) {
	t.Parallel()
	exchanges := []exchange{wants(call("skill", "name", "release"), "Tag before you push.", "/home/longhaul/.skills/skill-release"), wants(bash("/home/longhaul/.skills/skill-release/bin/tag"), "tagged")}
	for i := range 8 {
		exchanges = append(exchanges, wants(bulky(i, 2000)))
	}
	w, c := play(t, func(w *world) {
		w.options.Skills = []*orchestratorv1.Skill{{
			Name: "release", Description: "How to ship", Text: "Tag before you push.",
			Files: []*orchestratorv1.SkillFile{{Path: "bin/tag", Content: []byte("#!/bin/sh\necho tagged\n"), Executable: true}},
		}}
	}, exchanges...)
	c.compact("")
	c.await("compaction")
	c.turn("go on", done)
	contains(t, w.lastStep().Messages[0].Text, "Tag before you push.")
}

func TestASessionKeepsTheImageThatWasChosen(t *testing.T) {
	t.Parallel()
	w := newWorld(t, llmtest.Options{}, llmtest.InOrder(call("read_file", "path", "/proc/meminfo"), reply{Text: "ok"})).withDocker()
	name := func(image string) {
		check(t, os.WriteFile(filepath.Join(w.options.GetSandbox().GetWorkspace(), ".devcontainer.json"), []byte(`{"image":"`+image+`"}`), 0o644))
	}
	w.options.Sandbox.Image = ""
	name(dockertest.Busybox)
	c := w.open()
	c.turn("go", done)
	contains(t, c.results()[0], "MemTotal")
	c.leave()
	name(dockertest.Debian)
	equal(t, "image", w.open(c.id).all("opened")[0].GetOpened().GetImage(), dockertest.Busybox)
}
