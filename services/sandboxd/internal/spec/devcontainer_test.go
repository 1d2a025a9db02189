//go:build unix

package spec

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
)

// choose describes the choice for a workspace with the given devcontainer.json.
func choose(t *testing.T, file string, spec *sandboxv1.Spec) string {
	t.Helper()
	top := tree(t, `
		mkdir -p outside project/.devcontainer project/settings; cd project
		touch ../outside/Dockerfile .devcontainer/Dockerfile settings/Dockerfile go.mod
		ln -s ../../outside .devcontainer/link
		cat >.devcontainer/devcontainer.json <<'END'`+"\n"+file+"\nEND")
	spec.Workspace, spec.Hidden = top+"/project", []string{top + "/project/settings"}
	return strings.ReplaceAll(describeChoice(t, spec), spec.GetWorkspace(), "W")
}

func describeChoice(t *testing.T, spec *sandboxv1.Spec) string {
	t.Helper()
	plan, err := Policy{Open: true}.Check(spec, "")
	if err != nil {
		t.Fatal(err)
	}
	c, err := plan.Choose()
	if err != nil {
		return err.Error()
	}
	setup, err := c.Setup(c.Image, nil)
	if err != nil {
		t.Fatal(err)
	}
	if b := c.Build; b != nil {
		c.Image = fmt.Sprint(b.Dockerfile, " in ", b.Context, " ", b.Target, b.Args)
	}
	return strings.Join(slices.Concat([]string{c.Image}, setup.Env, setup.Commands, c.Notices), " | ")
}

func TestWhatADevcontainerGives(t *testing.T) {
	const leftOut, up = " | left out of .devcontainer/devcontainer.json: ", " (run `devcontainer up`, and name its container with Spec.container)"
	const full = `{"name": "x", "customizations": {"a": 1}, "capAdd": [], "privileged": false, "workspaceFolder": "/workspace",
		"build": {"dockerfile": "Dockerfile", "context": "..", "target": "dev", "args": {"A": 1, "B": "${localEnv:B}"}, "options": ["--network=host"]},
		"remoteEnv": {"A": "b", "TOKEN": "${localEnv:PATH}"}, "postCreateCommand": "make",
		"features": {"go": {}}, "mounts": ["x"], "forwardPorts": [1], "new\u001b": 1}`
	const unsupported = `mounts (use Spec.mounts); forwardPorts (use Spec.publish); build.options, features, "new\x1b"`
	on, off := new(true), new(false)
	for _, c := range []struct {
		file string
		spec *sandboxv1.Spec
		want string
	}{
		{full, &sandboxv1.Spec{Devcontainer: on},
			"W/.devcontainer/Dockerfile in W devmap[A:1] | A=b | make" + leftOut + "TOKEN (use Spec.env); " + unsupported + ", build.args.B" + up},
		{full, &sandboxv1.Spec{Devcontainer: on, Image: "mine", Env: []string{"TOKEN=t"}}, "mine | A=b | make" + leftOut + unsupported + up},
		{full, &sandboxv1.Spec{}, "golang:1" + leftOut + "build, remoteEnv, postCreateCommand (use Spec.devcontainer); " + unsupported + up},
		{full, &sandboxv1.Spec{Image: "mine"}, "mine" + leftOut + "remoteEnv, postCreateCommand (use Spec.devcontainer); " + unsupported + up},
		{full, &sandboxv1.Spec{Devcontainer: off}, "golang:1"},

		{`{"name": "x", "image": "named", "containerEnv": {}}`, &sandboxv1.Spec{}, "named"},
		{`{"image": "named", "features": {"a": 1}}`, &sandboxv1.Spec{Devcontainer: off}, "named"},
		{`{"image": "named", "containerEnv": 5}`, &sandboxv1.Spec{}, "named" + leftOut + "containerEnv (use Spec.devcontainer)"},
		{`{"image": `, &sandboxv1.Spec{Image: "mine"}, "mine"},
		{`{"image": "named:${localEnv:TAG:2}"}`, &sandboxv1.Spec{Devcontainer: on}, "named:2"},
		{`{"dockerFile": "Dockerfile"}`, &sandboxv1.Spec{Devcontainer: on}, "W/.devcontainer/Dockerfile in W/.devcontainer map[]"},
		{`{"dockerComposeFile": "c.yml", "service": "app"}`, &sandboxv1.Spec{Devcontainer: on, Image: "mine"}, "mine" + leftOut + "dockerComposeFile" + up},
		{`{"forwardPorts": [1]}`, &sandboxv1.Spec{Devcontainer: on, Publish: []string{"1"}}, "golang:1"},
		{
			`{"remoteEnv": {"A": "${containerWorkspaceFolder} ${containerEnv:GOPATH} ${containerEnv:HOME}", "PATH": "/a:${containerEnv:PATH}"}}`,
			&sandboxv1.Spec{Devcontainer: on, Branch: &sandboxv1.Branch{Subfolder: "api"}},
			"golang:1 | A=/workspace/api /home/longhaul/go /home/longhaul | PATH=/a:${PATH}",
		},
	} {
		if got := choose(t, c.file, c.spec); got != c.want {
			t.Errorf("%.50s with %v:\n got %s\nwant %s", c.file, c.spec, got, c.want)
		}
	}
}

func TestADevcontainerThatCannotBeUsedIsRefused(t *testing.T) {
	const out = "leads out of the workspace"
	for file, want := range map[string]string{
		`{"dockerComposeFile": ["c.yml"], "service": "app"}`: "Spec.container",
		`{"image": `:                                                  "line 1",
		`{"image": "--privileged"}`:                                   "not an image's name",
		`{"image": "${localEnv:IMAGE}"}`:                              "needs a value from the host",
		`{"image": "named", "containerEnv": 5}`:                       "containerEnv must be",
		`{"build": "Dockerfile"}`:                                     `with a "dockerfile"`,
		`{"build": {"dockerfile": "."}}`:                              "must be a file",
		`{"build": {"dockerfile": "../../outside/Dockerfile"}}`:       out,
		`{"build": {"dockerfile": "link/Dockerfile"}}`:                out,
		`{"build": {"dockerfile": "../settings/Dockerfile"}}`:         out,
		`{"build": {"dockerfile": "Dockerfile", "context": "link"}}`:  out,
		`{"build": {"dockerfile": "Dockerfile", "context": "../.."}}`: out,
		`{"dockerFile": "Dockerfile", "context": "/"}`:                out,
	} {
		if got := choose(t, file, &sandboxv1.Spec{Devcontainer: new(true)}); !strings.Contains(got, "InvalidArgument") || !strings.Contains(got, want) {
			t.Errorf("%s: got %q, want %q", file, got, want)
		}
	}
	for script, want := range map[string]string{
		"true": "the workspace has no",
		"echo {} >../other.json; ln -s ../other.json .devcontainer.json": out,
	} {
		workspace := tree(t, "mkdir project; cd project; "+script) + "/project"
		if got := describeChoice(t, &sandboxv1.Spec{Workspace: workspace, Devcontainer: new(true)}); !strings.Contains(got, want) {
			t.Errorf("%s: got %q, want %q", script, got, want)
		}
	}
}

func TestImagesKeepTheirVariables(t *testing.T) {
	for image, want := range map[string]string{
		"oven/bun":                   "BUN_INSTALL_BIN=/home/longhaul/.local/bin",
		"denoland/deno":              "DENO_DIR=/home/longhaul/.deno",
		"maven:3":                    "MAVEN_OPTS=-Duser.home=/home/longhaul",
		"maven:3-eclipse-temurin-17": "MAVEN_CONFIG=",
	} {
		if got := ImageEnv(image); !slices.Contains(got, want) {
			t.Errorf("%s gets %q, want %q", image, got, want)
		}
	}
}
