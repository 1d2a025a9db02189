// Package toolargs reads the arguments of a tool call as models really write them.
package toolargs

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
)

// aliases are the names that other agents' tools have for an argument, and that
// models were trained on. Like all names here, they are compared after fold.
var aliases = map[string][]string{
	"path":       {"filepath", "filename", "file", "dirpath", "directory"},
	"old_text":   {"oldstring", "oldstr"},
	"new_text":   {"newstring", "newstr"},
	"content":    {"filetext", "contents", "text"},
	"start_line": {"linestart"},
	"end_line":   {"lineend"},
	"command":    {"cmd"},
	"cwd":        {"workdir", "workingdir", "workingdirectory", "directory"},
	"patch":      {"input", "patchtext"},
	"items":      {"todos", "plan"},
	"text":       {"content", "step"},
	"status":     {"state"},
	"background": {"runinbackground", "isbackground"},
	"id":         {"jobid", "job", "bashid", "shellid", "taskid", "sessionid"},
	"input":      {"chars", "stdin", "text"},
	"until":      {"pattern", "waitfor"},
	"timeout_ms": {"yieldtimems"},
}

// commentary explains a call to the user, and asks nothing of the tool.
var commentary = []string{"description", "explanation", "justification", "reason", "thought"}

// defaults ask for what every tool does anyway.
var defaults = []string{"runinbackground=false", "isbackground=false", "recursive=false", "overwrite=true", "encoding=utf8"}

var separators = strings.NewReplacer("_", "", "-", "")

func fold(name string) string { return strings.ToLower(separators.Replace(name)) }

// Decode reads arguments into an A, whose fields are the schema's properties. It takes
// quoted values and aliases, and refuses by name an argument that is missing or that
// the schema lacks. Its errors are for the model.
func Decode[A any](schema, arguments string) (decoded A, err error) {
	root := gjson.Parse(schema)
	var given map[string]json.RawMessage
	if err := json.Unmarshal([]byte(normalize(root, arguments, true)), &given); err != nil {
		return decoded, errors.New("the arguments are no JSON object")
	}
	properties := root.Get("properties").Map()
	var problems []string
	for _, name := range slices.Sorted(maps.Keys(given)) {
		if properties[name].Exists() {
			continue
		}
		if !asksNothing(name, gjson.ParseBytes(given[name])) {
			problems = append(problems, fmt.Sprintf("there is no argument %q", name))
		}
		delete(given, name)
	}
	// A forgotten argument must not be read as an empty one, which would empty a file.
	for _, name := range root.Get("required").Array() {
		if value, ok := given[name.Str]; !ok || string(value) == "null" {
			problems = append(problems, fmt.Sprintf("%q is missing", name.Str))
		}
	}
	if len(problems) > 0 {
		return decoded, errors.New(strings.Join(problems, ", and "))
	}
	known, err := json.Marshal(given)
	if err == nil {
		err = json.Unmarshal(known, &decoded)
	}
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		err = fmt.Errorf("%q cannot be a JSON %s", mismatch.Field, mismatch.Value)
	}
	return decoded, err
}

func asksNothing(name string, value gjson.Result) bool {
	return value.Type == gjson.Null || slices.Contains(commentary, fold(name)) || slices.Contains(defaults, fold(name+"="+value.String()))
}

// Unquote takes the quotes off each number, boolean, list and object for which the
// schema allows no string. It changes no name, so it suits another program's tools.
func Unquote(schema, arguments string) string {
	return normalize(gjson.Parse(schema), arguments, false)
}

func normalize(root gjson.Result, arguments string, rename bool) string {
	if !json.Valid([]byte(arguments)) {
		return arguments
	}
	return normalizer{root: root, rename: rename}.value(gjson.Parse(arguments), []gjson.Result{root})
}

type normalizer struct {
	root   gjson.Result
	rename bool
}

// value is the JSON of a value that should fit one of the schemas.
func (n normalizer) value(value gjson.Result, schemas []gjson.Result) string {
	if len(schemas) == 0 {
		return value.Raw
	}
	var types []string
	var items []gjson.Result
	properties := map[string][]gjson.Result{}
	for _, schema := range Branches(n.root, schemas...) {
		for _, name := range schema.Get("type").Array() {
			types = append(types, name.Str)
		}
		for _, choice := range append(schema.Get("enum").Array(), schema.Get("const")) {
			if choice.Type == gjson.String {
				types = append(types, "string")
			}
		}
		items = append(items, schema.Get("items").Array()...)
		for name, property := range schema.Get("properties").Map() {
			properties[name] = append(properties[name], property)
		}
	}
	var parts []string
	switch value = retype(value, types); {
	case value.IsArray():
		for _, item := range value.Array() {
			parts = append(parts, n.value(item, items))
		}
		return "[" + strings.Join(parts, ",") + "]"
	case value.IsObject():
		given := value.Map()
		for key, member := range value.ForEach {
			name, quoted := key.Str, key.Raw
			if own := n.ownName(name, properties); own != name {
				// With two values for one argument, the alias stays and is refused.
				if other := given[own]; !other.Exists() || other.Raw == member.Raw {
					name, quoted, given[own] = own, `"`+own+`"`, member
				}
			}
			parts = append(parts, quoted+":"+n.value(member, properties[name]))
		}
		return "{" + strings.Join(parts, ",") + "}"
	}
	return value.Raw
}

func (n normalizer) ownName(name string, properties map[string][]gjson.Result) string {
	if n.rename && properties[name] == nil {
		for own := range properties {
			if fold(own) == fold(name) || slices.Contains(aliases[own], fold(name)) {
				return own
			}
		}
	}
	return name
}

// retype gives value as one of the types, if it only has the wrong spelling for that.
func retype(value gjson.Result, types []string) gjson.Result {
	allows := func(name string) bool { return slices.Contains(types, name) }
	if value.Type == gjson.String && !allows("string") {
		text := strings.TrimSpace(value.Str)
		if lower := strings.ToLower(text); lower == "true" || lower == "false" {
			text = lower
		}
		inner := gjson.Parse(text)
		if json.Valid([]byte(text)) && (inner.Type == gjson.Number && (allows("number") || allows("integer")) ||
			inner.IsBool() && allows("boolean") || inner.IsArray() && allows("array") || inner.IsObject() && allows("object")) {
			value = inner
		}
	}
	if whole, fraction, ok := strings.Cut(value.Raw, "."); ok && value.Type == gjson.Number && allows("integer") && strings.Trim(fraction, "0") == "" {
		return gjson.Parse(whole)
	}
	return value
}

// Branches lists schemas and all those that they combine or refer to within root.
func Branches(root gjson.Result, schemas ...gjson.Result) []gjson.Result {
	all, followed := slices.Clone(schemas), map[string]bool{}
	for i := 0; i < len(all); i++ {
		for _, keyword := range []string{"anyOf", "oneOf", "allOf"} {
			all = append(all, all[i].Get(keyword).Array()...)
		}
		if ref := all[i].Get("$ref").Str; ref != "" && !followed[ref] {
			followed[ref] = true
			all = append(all, Resolve(root, ref))
		}
	}
	return all
}

var unescapePointer = strings.NewReplacer("~1", "/", "~0", "~")

// Resolve is the part of root that a $ref names. For a reference to elsewhere, it does not exist.
func Resolve(root gjson.Result, ref string) gjson.Result {
	steps := strings.Split(ref, "/")
	if steps[0] != "#" {
		return gjson.Result{}
	}
	for _, step := range steps[1:] {
		root = root.Get(gjson.Escape(unescapePointer.Replace(step)))
	}
	return root
}
