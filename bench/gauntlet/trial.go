package main

import (
	"cmp"
	"context"
	"errors"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

const outputFile = "output.txt"

// trial is one agent's run through one scenario.
type trial struct {
	scenario     scenario
	command      []string
	timeout      time.Duration
	dir          string // Takes the agent's home and output.
	workspace    string
	keepRequests bool
}

func (t trial) run(ctx context.Context) (report, error) {
	m, err := newModel(t.scenario)
	if err != nil {
		return report{}, err
	}
	if t.keepRequests {
		m.dumpDir = t.dir
	}
	home := filepath.Join(t.dir, "home")
	if err := errors.Join(t.scenario.writeWorkspace(t.workspace), os.Mkdir(home, 0o755)); err != nil {
		return report{}, err
	}
	output, err := os.Create(filepath.Join(t.dir, outputFile))
	if err != nil {
		return report{}, err
	}
	defer output.Close()
	server := httptest.NewServer(m)
	defer server.Close()

	limited, cancel := context.WithTimeout(ctx, t.timeout)
	defer cancel()
	cmd := exec.CommandContext(limited, t.command[0], t.command[1:]...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = t.workspace, output, output
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGTERM) }
	cmd.WaitDelay = 5 * time.Second
	cmd.Env = append(neutralEnv(), "HOME="+home, "PWD="+t.workspace,
		"OPENAI_BASE_URL="+server.URL+"/v1", "OPENAI_API_KEY=gauntlet",
		"GAUNTLET_WINDOW="+strconv.Itoa(t.scenario.ToldWindow), "GAUNTLET_TASK="+task)
	start := time.Now()
	if err := cmd.Start(); err != nil {
		return report{}, err
	}
	_ = cmd.Wait() // The exit status goes into the report.
	return m.report(start, cmd.ProcessState), ctx.Err()
}

// neutralEnv keeps the user's own settings, sessions and keys out of a trial, but not their choice of Docker engine.
func neutralEnv() []string {
	env := slices.DeleteFunc(os.Environ(), func(entry string) bool {
		return slices.ContainsFunc([]string{"XDG_CONFIG_", "XDG_DATA_", "XDG_STATE_", "AGENTCTL_", "ANTHROPIC_", "OPENAI_"},
			func(prefix string) bool { return strings.HasPrefix(entry, prefix) })
	})
	return append(env, "DOCKER_CONFIG="+cmp.Or(os.Getenv("DOCKER_CONFIG"), filepath.Join(os.Getenv("HOME"), ".docker")))
}
