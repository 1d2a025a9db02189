package box

import (
	"os"
	"slices"
	"strings"
)

// Environment lays lists of NAME=VALUE over one another. A value of PATH may refer to the variables before it.
func Environment(layers ...[]string) []string {
	var env []string
	values := map[string]string{}
	for _, pair := range slices.Concat(layers...) {
		name, value, _ := strings.Cut(pair, "=")
		// Any other value may be a password with a dollar sign in it.
		if name == "PATH" {
			value = os.Expand(value, func(name string) string {
				if known, isSet := values[name]; isSet {
					return known
				} else if name == "PATH" {
					return enginePath
				}
				return "$" + name
			})
		}
		values[name] = value
		env = append(slices.DeleteFunc(env, func(earlier string) bool { return strings.HasPrefix(earlier, name+"=") }), name+"="+value)
	}
	return env
}

// enginePath is what the engine gives a container whose image sets no PATH.
const enginePath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
