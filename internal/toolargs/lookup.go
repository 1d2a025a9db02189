package toolargs

import (
	"slices"

	"github.com/tidwall/gjson"
)

// Lookup gives one string argument of a call that has already run, under its own name
// or an alias. It is empty if there is none.
func Lookup(arguments, name string) (found string) {
	for key, value := range gjson.Parse(arguments).ForEach {
		if key.Str == name {
			return value.Str
		}
		if fold(key.Str) == fold(name) || slices.Contains(aliases[name], fold(key.Str)) {
			found = value.Str
		}
	}
	return found
}
