//go:build unix

package sandboxd_test

import (
	"bytes"
	"os"
	"os/exec"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/longhaul/longhaul/internal/dockertest"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	"github.com/longhaul/longhaul/services/sandboxd"
	"github.com/longhaul/longhaul/services/sandboxd/internal/sandboxtest"
)

func TestADevContainersLabelsGiveItsUserFolderAndEnvironment(t *testing.T) {
	client, spec := begin(t, sandboxd.Config{}, dockertest.Debian)
	top := spec.GetWorkspace()
	must(t, os.Chmod(top, 0o755))
	put(t, top+"/app/stated.json", `{"workspaceFolder": "/src/${localWorkspaceFolderBasename}/in", /* a comment */}`)
	put(t, top+"/app/in/file", "")
	const metadata = `[{"remoteUser": "daemon", "remoteEnv": {"A": "early", "DROPPED": "early"}}, {"remoteUser": "nobody"},
		{"remoteEnv": {"A": "${containerEnv:OWN}+${containerEnv:UNSET:else}+${containerWorkspaceFolder}", "DROPPED": null,
		"HOST": "${localEnv:PATH}", "B": "label", "PATH": "/dev-bin:${containerEnv:PATH}"}}]`
	start := func(labels ...string) (*sandboxtest.Sandbox, error) {
		args := []string{"--volume", top + ":/src", "--env", "OWN=own"}
		for _, label := range labels {
			args = append(args, "--label", "devcontainer."+label)
		}
		return client.TryStart(t, &sandboxv1.Spec{
			Workspace: top, Image: dockertest.Debian, Container: sandboxtest.RunContainer(t, append(args, dockertest.Debian)...), Env: []string{"B=flag", "PATH=/flag:$PATH"},
		})
	}
	local := "local_folder=" + top + "/app"
	for want, labels := range map[string][]string{
		"nobody /nonexistent /src/app own+else+/src/app flag /flag:/dev-bin": {local, "metadata=" + metadata},
		"daemon /usr/sbin /src/app/in flag /flag":                            {local, "config_file=" + top + "/app/stated.json", `metadata={"remoteUser": "daemon"}`},
		// Only its image was made for dev containers.
		"root /root / flag /flag": {"metadata=" + metadata},
	} {
		s, err := start(labels...)
		must(t, err)
		s.Expect(t, "echo $(whoami) ~ $PWD $A $DROPPED $HOST $B ${PATH%%:/usr/*}", want)
	}
	_, err := start(local, "metadata=[1]")
	sandboxtest.WantError(t, err, codes.FailedPrecondition, "devcontainer.metadata")
}

func TestCommandsGetWhatTheRealDevcontainerExecGives(t *testing.T) {
	program := os.Getenv("LONGHAUL_DEVCONTAINER")
	if program == "" {
		t.Skip("set LONGHAUL_DEVCONTAINER to the path of the devcontainer program")
	}
	const common = `"image": "` + dockertest.Debian + `", "runArgs": ["--network=none"], "updateRemoteUserUID": false, "userEnvProbe": "none",
		"containerEnv": {"OWN": "own"}, "remoteEnv": {"NOTE": "${containerEnv:OWN} in ${containerWorkspaceFolder}", "PATH": "/extra:${containerEnv:PATH}"}`
	for name, c := range map[string]struct {
		folder, settings string
		shares           bool
	}{
		"plain":             {"", `"remoteUser": "nobody"`, true},
		"in a repository":   {"/app", `"containerUser": "daemon"`, true},
		"with a subfolder":  {"", `"workspaceMount": "type=bind,source=${localWorkspaceFolder},target=/code", "workspaceFolder": "/code/app"`, false},
		"with no host path": {"", `"workspaceMount": "type=volume,target=/code", "workspaceFolder": "/code"`, false},
	} {
		t.Run(name, func(t *testing.T) {
			client, spec := begin(t, sandboxd.Config{}, dockertest.Debian)
			onHost(t, spec.GetWorkspace(), "git init -q; mkdir app; chmod 755 .")
			spec.Workspace += c.folder
			put(t, spec.GetWorkspace()+"/.devcontainer/devcontainer.json", "{"+common+", "+c.settings+"}")
			devcontainer := func(verb string, args ...string) string {
				var stderr bytes.Buffer
				command := exec.CommandContext(t.Context(), program, append([]string{verb, "--workspace-folder", spec.GetWorkspace()}, args...)...)
				command.Stderr = &stderr
				output, err := command.Output()
				if err != nil {
					t.Fatalf("devcontainer %s: %v: %s%s", verb, err, output, &stderr)
				}
				return strings.TrimSpace(string(output))
			}
			label := "devcontainer.local_folder=" + spec.GetWorkspace()
			t.Cleanup(func() {
				for _, id := range dockertest.Containers(t, label) {
					dockertest.Docker(t, "rm", "--force", "--volumes", id)
				}
			})
			devcontainer("up")
			spec.Network, spec.Container = "", dockertest.Containers(t, label)[0]

			const command = `id; pwd; ls -A; echo "$HOME $OWN $NOTE ${PATH%:*/.local/bin}"`
			s := client.Start(t, spec)
			s.Expect(t, command, devcontainer("exec", "sh", "-c", command))
			if got := described(t, client, spec); got.GetSharesWorkspace() != c.shares {
				t.Errorf("got %v", got)
			}
			stop(t, s)
			devcontainer("exec", "true")
		})
	}
}
