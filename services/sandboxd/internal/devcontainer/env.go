package devcontainer

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/tidwall/gjson"
)

// envKeys are in order: the second can refer to the first.
var envKeys = []string{"containerEnv", "remoteEnv"}

// steering matches the variables that change how a shell or any program starts. The sandbox's own
// shell runs with the same environment as the commands, and with these it could skip a command unseen.
var steering = regexp.MustCompile(`^(HOME|IFS|CDPATH|GLOBIGNORE|OPTIND|POSIXLY_CORRECT|SHELLOPTS|TMOUT|BASH.*|LD_.*|lh_.*)$`)

func (s *Setup) addEnv(key string, object gjson.Result, v *variables) error {
	all, err := pairs(key, object)
	for _, m := range all {
		value, whole := v.expand(m.value.String())
		_, isSet := v.values[m.name]
		switch {
		case steering.MatchString(m.name) && m.name != "LD_LIBRARY_PATH":
			s.Omitted = append(s.Omitted, Omission{key + "." + m.name, ByContainer})
		case !whole:
			s.Omitted = append(s.Omitted, Omission{m.name, ByEnv})
		// A null unsets a variable. The nearest that a sandbox offers is an empty one.
		case m.value.Type != gjson.Null || isSet:
			s.Env = append(s.Env, m.name+"="+value)
		}
	}
	v.set(s.Env)
	return err
}

// pairs lists an object of variables.
func pairs(key string, object gjson.Result) ([]member, error) {
	if !object.IsObject() && isSet(object) {
		return nil, fmt.Errorf(`%s must be an object, like {"NAME": "value"}`, key)
	}
	all := members(object)
	for _, m := range all {
		if m.name == "" || strings.Contains(m.name, "=") || m.value.Type == gjson.JSON {
			return nil, fmt.Errorf(`%.60q in %s must be written as "NAME": "value"`, m.name, key)
		}
	}
	return all, nil
}
