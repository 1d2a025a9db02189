package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/longhaul/longhaul/internal/pgtest"
)

const asProgram = "STORE_TEST_AS_PROGRAM"

func TestMain(m *testing.M) {
	if os.Getenv(asProgram) != "" {
		main()
		return
	}
	os.Exit(m.Run())
}

func TestTheCommandLineOfPostgreSQL(t *testing.T) {
	server := pgtest.Start(t, "fsync=off")
	fixture, err := filepath.Abs("../../testdata/schema-3.sqlite")
	if err != nil {
		t.Fatal(err)
	}
	url, bare := urlVariable+"="+server.URL, strings.Replace(server.URL, ":"+server.Password, "", 1)
	for _, test := range []struct {
		env  string
		args []string
		code int
		want string
	}{
		{url, []string{"--help"}, 0, "store import"},
		{url, []string{"import", "--help"}, 0, "agent.db"},
		{url, []string{"--listen=unix:s", "--data-dir=data"}, 1, "give only one"},
		{"PGPASSWORD=", []string{"--listen=unix:s", "--data-dir=data", "--postgres", server.URL}, 1, "give only one"},
		{"PGPASSWORD=x" + server.Password, []string{"--listen=unix:s", "--postgres", bare}, 1, "password authentication failed"},
		{"PGPASSWORD=", []string{"--listen=unix:s", server.URL}, 2, "after --postgres"},
		{url, []string{"import", server.URL}, 2, "after --postgres"},
		{"PGPASSWORD=", []string{"import", fixture}, 2, "Usage"},
		{url, []string{"import", "missing.db"}, 1, "no such file"},
		{"PGPASSWORD=" + server.Password, []string{"import", "--postgres", bare, fixture}, 0, "sessions: 3"},
		{url, []string{"import", fixture}, 1, "imported before"},
	} {
		program, _ := os.Executable()
		command := exec.CommandContext(t.Context(), program, test.args...)
		command.Dir = t.TempDir()
		command.Env = []string{asProgram + "=1", "HOME=" + command.Dir, test.env}
		output, _ := command.CombinedOutput()
		if code := command.ProcessState.ExitCode(); code != test.code || !strings.Contains(string(output), test.want) || strings.Contains(string(output), server.Password) {
			t.Errorf("store %q exited with %d, want %d and %q:\n%s", test.args, code, test.code, test.want, output)
		}
	}
}
