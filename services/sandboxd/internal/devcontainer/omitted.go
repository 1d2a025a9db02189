package devcontainer

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
)

// Remedy is how a user gets what was left out.
type Remedy string

// The remedies.
const (
	ByFlag      Remedy = "use Spec.devcontainer"
	ByEnv       Remedy = "use Spec.env"
	ByMounts    Remedy = "use Spec.mounts"
	ByPublish   Remedy = "use Spec.publish"
	ByContainer Remedy = "run `devcontainer up`, and name its container with Spec.container"
)

// Omission is a setting or a variable of the file that a sandbox does not get.
type Omission struct {
	Name   string
	Remedy Remedy
}

// unremarkable keys are an editor's, or only qualify another key, or ask for what every sandbox has.
var unremarkable = strings.Fields(`$schema name customizations extensions settings devPort portsAttributes otherPortsAttributes
	waitFor shutdownAction userEnvProbe overrideCommand updateRemoteUserUID init hostRequirements secrets
	service runServices overrideFeatureInstallOrder image context`)

// Unsupported lists the keys that no sandbox takes. A key that is not known here is one of them.
func (f *File) Unsupported(in Sandbox) []Omission {
	var omitted []Omission
	for _, m := range members(gjson.ParseBytes(f.json)) {
		switch {
		case !isSet(m.value), slices.Contains(slices.Concat(unremarkable, envKeys, commandKeys), m.name), m.name == "dockerFile":
		case m.name == "workspaceFolder" && m.value.Str == in.Folder:
		case m.name == "build":
			if isSet(f.get("build", "options")) {
				omitted = append(omitted, Omission{"build.options", ByContainer})
			}
		case m.name == "mounts":
			omitted = append(omitted, Omission{m.name, ByMounts})
		case m.name == "forwardPorts", m.name == "appPort":
			omitted = append(omitted, Omission{m.name, ByPublish})
		default:
			omitted = append(omitted, Omission{m.name, ByContainer})
		}
	}
	return omitted
}

// Optional lists the keys that only Spec.devcontainer takes. The build counts if the file may choose the image.
func (f *File) Optional(withBuild bool) []Omission {
	keys := slices.Concat(envKeys, commandKeys)
	if withBuild {
		keys = append([]string{"build", "dockerFile"}, keys...)
	}
	var omitted []Omission
	for _, key := range keys {
		if isSet(f.get(key)) {
			omitted = append(omitted, Omission{key, ByFlag})
		}
	}
	return omitted
}

// Notice is the one line about a file's omissions. It is empty if there are none.
func Notice(file string, omitted []Omission) string {
	const mostNames = 12
	var groups []string
	for _, remedy := range []Remedy{ByFlag, ByEnv, ByMounts, ByPublish, ByContainer} {
		var names []string
		for _, o := range omitted {
			if o.Remedy != remedy || slices.Contains(names, Shown(o.Name)) {
				continue
			}
			if len(names) == mostNames {
				names = append(names, "and more")
				break
			}
			names = append(names, Shown(o.Name))
		}
		if len(names) > 0 {
			groups = append(groups, fmt.Sprintf("%s (%s)", strings.Join(names, ", "), remedy))
		}
	}
	if len(groups) == 0 {
		return ""
	}
	return fmt.Sprintf("left out of %s: %s", Shown(file), strings.Join(groups, "; "))
}

var plainName = regexp.MustCompile(`^[\w./-]{1,100}$`)

// Shown quotes a name from a workspace, unless it is plain.
func Shown(name string) string {
	if plainName.MatchString(name) {
		return name
	}
	return fmt.Sprintf("%.100q", name)
}
