package devcontainer

import (
	"errors"
	"fmt"
	"path"
	"regexp"
	"strings"

	"github.com/tidwall/gjson"
)

// reference matches the file's own variables, with a name and a default. Any other ${...} is a shell's.
var reference = regexp.MustCompile(
	`\$\{(?:(containerEnv|localEnv|env):([^:}]+)(:[^}]*)?|(?:container|local)WorkspaceFolder(?:Basename)?|devcontainerId)\}`)

type variables struct {
	Sandbox
	values map[string]string
}

func newVariables(in Sandbox) *variables {
	// An image may leave PATH to the engine. See Spec.env for what becomes of this.
	v := &variables{in, map[string]string{"PATH": "${PATH}"}}
	v.set(in.Env)
	return v
}

func (v *variables) set(env []string) {
	for _, pair := range env {
		name, value, _ := strings.Cut(pair, "=")
		v.values[name] = value
	}
}

// lookUp gives the value of a reference, unless only the host knows it. The name is that of an environment variable.
func (v *variables) lookUp(text string) (value, name string, known bool) {
	switch text {
	case "${containerWorkspaceFolder}":
		return v.Folder, "", true
	case "${containerWorkspaceFolderBasename}":
		return path.Base(v.Folder), "", true
	case "${localWorkspaceFolderBasename}":
		return v.LocalName, "", true
	case "${localWorkspaceFolder}":
		return v.LocalFolder, "", v.LocalFolder != ""
	}
	parts := reference.FindStringSubmatch(text)
	inSandbox, name := parts[1] == "containerEnv", parts[2]
	if value, isSet := v.values[name]; isSet && inSandbox {
		return value, name, true
	}
	fallback, hasDefault := strings.CutPrefix(parts[3], ":")
	return fallback, name, hasDefault || inSandbox
}

// expand replaces the references in a text. It is whole if none needs the host.
func (v *variables) expand(text string) (expanded string, whole bool) {
	whole = true
	expanded = reference.ReplaceAllStringFunc(text, func(found string) string {
		value, _, known := v.lookUp(found)
		whole = whole && known
		return value
	})
	return expanded, whole
}

// setting expands a string that cannot be left out. It is empty if the file has none.
func (v *variables) setting(value gjson.Result) (string, error) {
	if value.Type != gjson.String && value.Type != gjson.Null {
		return "", errors.New("must be a string")
	}
	text, whole := v.expand(value.Str)
	if !whole {
		return "", fmt.Errorf("%.200q needs a value from the host, which is not read; a default is written ${localEnv:NAME:default}", value.Str)
	}
	return text, nil
}
