// Package devcontainer understands devcontainer.json. It takes only what stays inside a sandbox,
// and reads nothing from the host.
package devcontainer

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/tidwall/gjson"
	"github.com/tidwall/jsonc"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// File is a devcontainer.json that has a name for an image, if it has any. Its other values may still be wrong.
type File struct {
	// Image is as it is written, with its variables.
	Image string
	json  []byte
}

// Parse reads JSON with comments and trailing commas.
func Parse(data []byte) (*File, error) {
	data, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return nil, err
	}
	// A lone CR ends a comment too. Taking comments out leaves every line where it was.
	data = []byte(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(data)))
	if data = jsonc.ToJSON(data); len(bytes.TrimSpace(data)) == 0 {
		return &File{}, nil
	}
	var named struct{ Image string }
	err = json.Unmarshal(data, &named)
	if syntax, is := errors.AsType[*json.SyntaxError](err); is {
		return nil, fmt.Errorf("line %d: %w", 1+bytes.Count(data[:max(0, syntax.Offset-1)], []byte("\n")), err)
	}
	if err != nil {
		return nil, errors.New(`it must be an object, whose "image" is a string`)
	}
	return &File{Image: named.Image, json: data}, nil
}

// Sandbox is what a file's variables can refer to.
type Sandbox struct {
	// Folder is the workspace's path in the sandbox, and LocalName the last part of its path on the host.
	Folder, LocalName string
	// LocalFolder is that whole path. It is empty unless the sandbox is known to have been made from it.
	LocalFolder string
	// Env has the NAME=VALUE pairs that the sandbox has without the file. A later one wins.
	Env []string
}

// Expand replaces the variables in a text. What only the host knows counts as unset.
func (s Sandbox) Expand(text string) string {
	expanded, _ := newVariables(s).expand(text)
	return expanded
}

// WorkspaceFolder is as it is written, with its variables.
func (f *File) WorkspaceFolder() string { return f.get("workspaceFolder").Str }

// Setup is what a file gives a sandbox.
type Setup struct {
	// Env has NAME=VALUE pairs. A later one wins.
	Env []string
	// Commands are for a shell, in order.
	Commands []string
	Omitted  []Omission
}

// Setup gives the file's environment and commands.
func (f *File) Setup(in Sandbox) (*Setup, error) {
	if !utf8.Valid(f.json) || bytes.Contains(bytes.ReplaceAll(f.json, []byte(`\\`), nil), []byte(`\u0000`)) {
		return nil, errors.New("it must be UTF-8, without NUL")
	}
	v, setup := newVariables(in), &Setup{}
	for _, key := range envKeys {
		if err := setup.addEnv(key, f.get(key), v); err != nil {
			return nil, err
		}
	}
	for _, key := range commandKeys {
		if err := setup.addCommands(key, f.get(key), v); err != nil {
			return nil, err
		}
	}
	return setup, nil
}

// Source is where a file's image comes from. It has an Image or a Dockerfile, or neither.
type Source struct {
	Image string
	// Dockerfile and Context are as they are written: relative to the file's folder, and not checked.
	Dockerfile, Context string
	Target              string
	Args                map[string]string
	Omitted             []Omission
}

// ErrCompose means that only Docker Compose can make the container.
var ErrCompose = errors.New("it describes a Compose service")

// Source gives the file's image or build. A build comes first, as it does for the devcontainer command.
func (f *File) Source(in Sandbox) (*Source, error) {
	v, source := newVariables(in), &Source{Args: map[string]string{}}
	var failed error
	text := func(path ...string) string {
		value, err := v.setting(f.get(path...))
		if err != nil {
			failed = fmt.Errorf("%s %w", path[len(path)-1], err)
		}
		return value
	}
	source.Dockerfile = cmp.Or(text("build", "dockerfile"), text("dockerFile"))
	if source.Dockerfile == "" {
		switch source.Image = text("image"); {
		case failed != nil || source.Image != "":
			return source, failed
		case isSet(f.get("dockerComposeFile")):
			return nil, ErrCompose
		case isSet(f.get("build")):
			return nil, errors.New(`build must be an object with a "dockerfile"`)
		}
		return source, nil
	}
	source.Context, source.Target = cmp.Or(text("build", "context"), text("context"), "."), text("build", "target")
	args, err := pairs("build.args", f.get("build", "args"))
	for _, arg := range args {
		if value, whole := v.expand(arg.value.String()); !whole {
			source.Omitted = append(source.Omitted, Omission{"build.args." + arg.name, ByContainer})
		} else if arg.value.Type != gjson.Null {
			source.Args[arg.name] = value
		}
	}
	return source, cmp.Or(failed, err)
}

func (f *File) get(path ...string) gjson.Result {
	value := gjson.ParseBytes(f.json)
	for _, name := range path {
		all := members(value)
		at := slices.IndexFunc(all, func(m member) bool { return m.name == name })
		if at < 0 {
			return gjson.Result{}
		}
		value = all[at].value
	}
	return value
}

type member struct {
	name  string
	value gjson.Result
}

// members lists an object in the file's order. Of two with one name the last counts, as in JavaScript.
func members(object gjson.Result) []member {
	if !object.IsObject() {
		return nil
	}
	var all []member
	places := map[string]int{}
	for name, value := range object.ForEach {
		if at, known := places[name.Str]; known {
			all[at].value = value
		} else {
			places[name.Str] = len(all)
			all = append(all, member{name.Str, value})
		}
	}
	return all
}

// isSet is false for a value that asks for nothing, such as [] or false.
func isSet(value gjson.Result) bool {
	if value.IsObject() {
		return len(value.Map()) > 0
	}
	return len(value.Array()) > 0 && value.Type != gjson.False && value.String() != ""
}
