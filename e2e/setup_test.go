package e2e

import (
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/longhaul/longhaul/internal/dockertest"
)

func TestSetupRunsBeforeTheFirstStepOfEachOpening(t *testing.T) {
	u := newGitUser(t)
	u.expectExit(0, argv("run", "--setup", `printf '\033]0;title\007one\rtwo\n'; echo x >>count; echo here >/tmp/made; sleep 600 >/dev/null &`,
		"run: cat /tmp/made; pgrep -c sleep"), "set-up: printf", "\none\ntwo\n", "Output: here\n1")
	if !lastChatStep(u.model).Contains("s set-up \"printf") {
		t.Error("the model was not told of the set-up")
	}
	u.expectExit(0, argv("run", "-c", "run: cat /tmp/made count"), "Output: here\nx\nx")
	u.expectExit(0, argv("run", "-c", "--setup", "", "run: wc -l <count"), "Output: 2")
	u.expectExit(0, argv("run", "-c", "run: wc -l <count"), "Output: 2")

	events := u.ok("run", "--json", "--setup", "echo shown | tee AGENTS.md", "run: true")
	requireText(t, events, `"command":"echo shown | tee AGENTS.md"`, `"output":"shown\n"`, `look at: \"AGENTS.md\"`)
	if diff := u.ok("diff"); diff != "" {
		t.Errorf("the set-up counts as the model's change:\n%s", diff)
	}
}

func TestFailedSetupSpendsNoTokens(t *testing.T) {
	u := newGitUser(t)
	for _, args := range [][]string{{"run"}, {"run", "--detach"}, {"run", "--branch", "task"}} {
		u.expectExit(1, append(args, "--setup", "echo no such package >&2; exit 7", "hello"), "\nno such package\n", "exited with status 7", "--setup")
	}
	u.expectExit(1, argv("run", "--branch", "task", "--branch-file", ".env", "--setup", "false", "hello"), ".env")
	if steps, sessions := u.model.Requests("step"), query[string](u.user, "SELECT id FROM sessions"); len(steps) > 0 || len(sessions) > 0 {
		t.Errorf("%d steps were asked for, and the sessions %q are left", len(steps), sessions)
	}
	u.requireNoContainer()

	// A session that could not be opened keeps its own set-up.
	u.ok("run", "--setup", "echo first", "hello")
	u.expectExit(1, argv("run", "-c", "--setup", "false", "hello"))
	u.expectExit(0, argv("run", "-c", "hello"), "set-up: echo first")
}

func TestInterruptEndsSetup(t *testing.T) {
	u := newGitUser(t)
	run := u.command("run", "--setup", "touch begun; sleep 600", "hello")
	if err := run.Start(); err != nil {
		t.Fatal(err)
	}
	eventually(t, "the set-up has begun", func() bool { _, err := os.Stat(u.workspace + "/begun"); return err == nil })
	_ = run.Process.Signal(syscall.SIGINT)
	if _ = run.Wait(); run.ProcessState.ExitCode() != 130 {
		t.Errorf("exit status %d, want 130", run.ProcessState.ExitCode())
	}
	u.requireNoContainer()
}

func TestSetupRunsInTheCloneAndBeforeALandingsCheck(t *testing.T) {
	u := newGitUser(t)
	u.ok("run", "--branch", "task", "--setup", "cp page /tmp/installed", "--until", "cmp page /tmp/installed", "run: touch new")
	u.sh("echo two >page; git commit -qam second")
	u.expectExit(0, argv("land"), "the check passed")
	u.expectSh("cat page; ls new", "two\nnew")

	u.ok("run", "--branch", "broken", "--setup", "cat web/page", "--until", "true", "run: rm web/page")
	u.repair.Store(new("mkdir -p web; echo mended >web/page"))
	u.expectExit(0, argv("land"), "exited with status 1", "the check passed")
	if told := lastChatStep(u.model); !told.Contains("web/page: No such file") || !told.Contains("set-up must succeed") {
		t.Error("the model was not told why the set-up failed")
	}
	u.expectSh("cat web/page", "mended")
}

func TestALaterSetupCountsAsTheModels(t *testing.T) {
	u := newGitUser(t)
	u.sh("echo false >check.sh; echo true >setup.sh")
	u.expectExit(3, argv("run", "--git-write", "--setup", "sh setup.sh", "--until", "sh check.sh", "--protect", "check.sh", "--max-steps", "1",
		"run: echo 'echo true >check.sh; echo true >.git/hooks/pre-commit' >setup.sh"))
	u.expectExit(3, argv("run", "-c", "--max-steps", "2"), `look at: ".git"`, "the check failed", `protected files: "check.sh"`)

	// The user's own edit before a set-up is still the user's.
	u.sh("echo true >setup.sh; echo 'exit 0' >check.sh")
	u.expectExit(0, argv("run", "-c", "--max-steps", "3"), "taken for yours")
}

func TestASessionKeepsWhatDevcontainerJSONFirstGave(t *testing.T) {
	u := newGitUser(t)
	u.sh(`printf 'FROM ` + dockertest.Debian + `\nENV BUILT=user\n' >Dockerfile
		echo '{"build": {"dockerfile": "Dockerfile"}, "containerEnv": {"BY": "user"}, "postCreateCommand": "echo user >/tmp/made", "mounts": ["a"]}' >.devcontainer.json`)
	const show = "run: echo $BUILT $BY $(cat /tmp/made); sed -i s/user/model/g Dockerfile .devcontainer.json"
	u.expectExit(0, argv("run", "--devcontainer", show), "--mount", "Output: user user user")
	u.expectExit(0, argv("run", "-c", "--devcontainer", show+"; echo { >.devcontainer.json"), "Output: user user user")
	u.expectExit(0, argv("run", "-c", "--image", dockertest.Debian, show), "Output: user user\n")
	u.expectExit(0, argv("run", "-c", "--devcontainer=false", "run: echo none$BY"), "Output: none\n")
}

func TestChatShowsSetup(t *testing.T) {
	u := newGitUser(t)
	chat := openChat(u.user, "--setup", "echo one; printf two")
	chat.await("^set-up: echo one", "^  one$", "^  two$", "^session ")
	chat.leave()
	openChat(u.user, "--setup", "printf cause; false").await("^  cause$", "status 1", "^exit status 1")
}

func TestAValueExtendsPath(t *testing.T) {
	u := newGitUser(t)
	u.sh(`mkdir tools; printf '#!/bin/sh\necho ours\n' >tools/git; chmod +x tools/git`)
	output := u.ok("run", "--env", "PATH=/workspace/tools:$PATH:${HOME}/go/bin", "--env", "SECRET=a$PATH", `run: git; echo "$SECRET"; echo "$PATH"`)
	if want := "Output: ours\na$PATH\n/workspace/tools:/usr/local/sbin:"; !strings.HasPrefix(output, want) || !strings.Contains(output, ":/bin:/home/longhaul/go/bin") {
		t.Errorf("got %q", output)
	}
}
