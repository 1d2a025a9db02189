//go:build unix

package devcontainer

import (
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"
)

var sandbox = Sandbox{Folder: "/workspace/api", LocalName: "shop", Env: []string{"PATH=/bin", "FROM_IMAGE=1"}}

func setUp(text string, in Sandbox) (*Setup, error) {
	file, err := Parse([]byte(text))
	if err != nil {
		return nil, err
	}
	return file.Setup(in)
}

func TestTheEnvironment(t *testing.T) {
	got, err := setUp("\ufeff// caf\xe9\r\n// more\r"+`{
		"remoteEnv": {"PATH": "${containerEnv:PATH}:/last", "FROM_IMAGE": null, "NEVER_SET": null, "TOKEN": "x${localEnv:HOME}"},
		"containerEnv": {
			"PATH": "/first:${containerEnv:PATH}", /* twice */ "PORT": 1, "PORT": 8080, "URL": "${env:URL:http://a:1//b}",
			"WHERE": "${containerWorkspaceFolder} ${containerWorkspaceFolderBasename} ${localWorkspaceFolderBasename}",
			"KEPT": "${OTHER} $x ${localEnv:X:}${containerEnv:ABSENT}${containerEnv:ABSENT:d}", "LD_LIBRARY_PATH": "/lib",
			"HOME": "/root", "BASH_ENV": "/x", "SHELLOPTS": "noexec", "lh_mark": "x", "LD_PRELOAD": "x", "HOST": "${localWorkspaceFolder}",
		},
	}`, sandbox)
	if err != nil {
		t.Fatal(err)
	}
	want := []string{
		"PATH=/first:/bin", "PORT=8080", "URL=http://a:1//b", "WHERE=/workspace/api api shop", "KEPT=${OTHER} $x d", "LD_LIBRARY_PATH=/lib",
		"PATH=/first:/bin:/last", "FROM_IMAGE=",
	}
	if !slices.Equal(got.Env, want) {
		t.Errorf("got %q, want %q", got.Env, want)
	}
	const notice = "left out of f: HOST, TOKEN (use Spec.env); containerEnv.HOME, containerEnv.BASH_ENV, containerEnv.SHELLOPTS, containerEnv.lh_mark, containerEnv.LD_PRELOAD (run"
	if got := Notice("f", got.Omitted); !strings.HasPrefix(got, notice) {
		t.Errorf("the notice is %q", got)
	}
}

func TestCommandsRunInOrderAndValuesStayText(t *testing.T) {
	const odd = `/a b'c"d$(echo e)\`
	got, err := setUp(`{
		"postStartCommand": {"z": "echo first of two", "a": ["echo", "second of two"], "none": []},
		"postAttachCommand": "echo never",
		"postCreateCommand": ["printf", "<%s>", "", "$HOME; it's *", "${containerWorkspaceFolder}", "$a${localEnv:GIVEN}b c", 3],
		"updateContentCommand": "printf '<%s>' ${containerWorkspaceFolder} \"it's ${containerWorkspaceFolder}\" \\''${containerWorkspaceFolder} ${localEnv:GIVEN}'",
		"onCreateCommand": "X=shell; echo ${X}"
	}`, Sandbox{Folder: odd})
	if err != nil {
		t.Fatal(err)
	}
	var printed []string
	for _, command := range got.Commands {
		output, err := exec.Command("env", "GIVEN=g  *", "sh", "-c", command).CombinedOutput()
		if err != nil {
			t.Errorf("%s: %v", command, err)
		}
		printed = append(printed, strings.TrimSpace(string(output)))
	}
	want := []string{
		"shell", fmt.Sprintf("<%s><it's %[1]s><'%[1]s g  *>", odd), "<><$HOME; it's *><" + odd + "><$ag  *b c><3>", "first of two", "second of two",
	}
	if !slices.Equal(printed, want) {
		t.Errorf("%q printed\n%q, want\n%q", got.Commands, printed, want)
	}
	if got := Notice("f", got.Omitted); got != "left out of f: GIVEN (use Spec.env)" {
		t.Errorf("the notice is %q", got)
	}
}

func TestACommandThatNeedsTheHostIsLeftOut(t *testing.T) {
	got, err := setUp(`{"onCreateCommand": "rm -r ${localWorkspaceFolder}/x", "postStartCommand": ["echo", "${localEnv:a b}"]}`, sandbox)
	if err != nil || len(got.Commands) > 0 || !strings.Contains(Notice("f", got.Omitted), ": onCreateCommand, postStartCommand (") {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestMistakesAreNamed(t *testing.T) {
	for text, want := range map[string]string{
		"{\r\n/* a\r\nb */ \"a\": 1\r\n\"b\": 2}": "line 4",
		`[]`:                                     "must be an object",
		`{"containerEnv": ["A=b"]}`:              "containerEnv must be an object",
		`{"remoteEnv": {"HOME=/x A": "b"}}`:      `"HOME=/x A" in remoteEnv`,
		`{"remoteEnv": {"A": ["b"]}}`:            `"A" in remoteEnv`,
		`{"remoteEnv": {"A": "\u0000"}}`:         "NUL",
		"{\"remoteEnv\": {\"A\": \"caf\xe9\"}}":  "UTF-8",
		`{"onCreateCommand": true}`:              "onCreateCommand must be",
		`{"onCreateCommand": {"a": {"b": "c"}}}`: "onCreateCommand must be",
	} {
		if _, err := setUp(text, sandbox); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}
