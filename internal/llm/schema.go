package llm

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// maxSchemaDepth ends the walk through a schema that refers to itself.
const maxSchemaDepth = 4

// jsonObject keeps its fields in order, because models follow the order of a schema's properties.
type jsonObject []jsonField

type jsonField struct{ key, raw string }

func fieldsOf(value gjson.Result) (fields jsonObject) {
	if value.IsObject() {
		value.ForEach(func(key, value gjson.Result) bool {
			fields = append(fields, jsonField{key.Str, value.Raw})
			return true
		})
	}
	return fields
}

func (o jsonObject) without(keys ...string) jsonObject {
	return slices.DeleteFunc(slices.Clone(o), func(field jsonField) bool { return slices.Contains(keys, field.key) })
}

func (o jsonObject) json() string {
	parts := make([]string, len(o))
	for i, field := range o {
		parts[i] = toJSON(field.key) + ":" + field.raw
	}
	return "{" + strings.Join(parts, ",") + "}"
}

func toJSON[T string | []string](value T) string {
	data, _ := json.Marshal(value) // Strings always encode.
	return string(data)
}

type schemaKey struct {
	tool *transcriptv1.Tool
	// simple keeps only the keywords that every server knows.
	simple bool
}

// repairedSchema is a tool's schema as providers take it: one object, whose properties have plain names.
type repairedSchema struct {
	schema string
	// hint tells the model what the schema no longer does.
	hint string
	// wireKeys has the new names of the properties that were renamed.
	wireKeys map[string]string
	// repairs tell the user what was changed.
	repairs []string
}

// refusedAtRoot are the keywords that Anthropic and OpenAI refuse at the top of a schema.
var refusedAtRoot = []string{"anyOf", "oneOf", "allOf", "enum", "const", "not", "$ref"}

func repairSchema(key schemaKey) repairedSchema {
	text := cmp.Or(key.tool.GetParameters(), "{}")
	repaired := repairedSchema{schema: text, wireKeys: map[string]string{}}
	if !isObject(text) {
		text, repaired.repairs = "{}", []string{"its schema is no JSON object, so it lists no arguments"}
	}
	root := gjson.Parse(text)
	rest := fieldsOf(root).without("type", "properties", "required")
	if len(rest.without(refusedAtRoot...)) < len(rest) {
		rest, repaired.repairs = rest.without(refusedAtRoot...), append(repaired.repairs, "the top of its schema was made one object")
	}
	if key.simple {
		rest, repaired.repairs = nil, append(repaired.repairs, "its schema was simplified")
	}
	properties, required := mergeBranches(root, root, maxSchemaDepth)
	for i, property := range properties {
		if legal := legalName(property.key, "_.-"); legal != property.key {
			properties[i].key, repaired.wireKeys[property.key] = legal, legal
			repaired.repairs = append(repaired.repairs, fmt.Sprintf("its argument %q is offered as %q", property.key, legal))
		}
		if key.simple {
			properties[i].raw = simplify(root, gjson.Parse(property.raw), maxSchemaDepth)
		}
	}
	if len(repaired.repairs) == 0 && root.Get("type").Str == "object" && root.Get("properties").IsObject() {
		return repaired
	}
	schema := jsonObject{{"type", `"object"`}, {"properties", properties.json()}}
	if len(required) > 0 {
		schema = append(schema, jsonField{"required", toJSON(repaired.onWire(required))})
	}
	repaired.schema = append(schema, rest...).json()
	var choices []string
	for _, branch := range alternatives(root) {
		if _, needed := mergeBranches(root, branch, maxSchemaDepth); len(needed) > 0 {
			choices = append(choices, "("+strings.Join(repaired.onWire(needed), ", ")+")")
		}
	}
	if len(choices) > 1 {
		repaired.hint = "\nGive one of these sets of arguments: " + strings.Join(choices, " or ") + "."
	}
	return repaired
}

func (r repairedSchema) onWire(keys []string) (renamed []string) {
	for _, key := range keys {
		renamed = append(renamed, cmp.Or(r.wireKeys[key], key))
	}
	return renamed
}

func alternatives(schema gjson.Result) []gjson.Result {
	return append(schema.Get("anyOf").Array(), schema.Get("oneOf").Array()...)
}

// referred is the part of root that a schema refers to, or else the schema itself.
func referred(root, schema gjson.Result) gjson.Result {
	path, ok := strings.CutPrefix(schema.Get(gjson.Escape("$ref")).Str, "#/")
	if !ok {
		return schema
	}
	for key := range strings.SplitSeq(path, "/") {
		root = root.Get(gjson.Escape(key))
	}
	return root
}

// mergeBranches lists the properties of a schema and of all its branches, and those that every call needs.
func mergeBranches(root, schema gjson.Result, depth int) (properties jsonObject, required []string) {
	if depth == 0 {
		return nil, nil
	}
	properties = fieldsOf(schema.Get("properties"))
	for _, name := range schema.Get("required").Array() {
		if name.Type == gjson.String {
			required = append(required, name.Str)
		}
	}
	parts := schema.Get("allOf").Array()
	if target := referred(root, schema); target.Raw != schema.Raw {
		parts = append(parts, target)
	}
	for i, branch := range append(parts, alternatives(schema)...) {
		more, needed := mergeBranches(root, branch, depth-1)
		if i < len(parts) {
			required = append(required, slices.DeleteFunc(needed, func(name string) bool { return slices.Contains(required, name) })...)
		}
		for _, property := range more {
			if at := slices.IndexFunc(properties, func(known jsonField) bool { return known.key == property.key }); at < 0 {
				properties = append(properties, property)
			} else if known := properties[at].raw; known != property.raw {
				// Such as the "kind" that tells the branches apart.
				properties[at].raw = `{"anyOf":[` + known + `,` + property.raw + `]}`
			}
		}
	}
	return properties, required
}

// simplify keeps a schema's type, description, string choices, items and properties.
func simplify(root, schema gjson.Result, depth int) string {
	description := schema.Get("description")
	for _, branch := range alternatives(schema) {
		if !schema.Get("type").Exists() && branch.Get("type").Str != "null" {
			schema = branch
			break
		}
	}
	if target := referred(root, schema); target.Raw != schema.Raw {
		// Spelling out references at every level would grow without bound.
		schema, depth = target, min(depth, 1)
	}
	kind := "string"
	for _, name := range schema.Get("type").Array() {
		if slices.Contains([]string{"string", "number", "integer", "boolean", "array", "object"}, name.Str) {
			kind = name.Str
			break
		}
	}
	simple := jsonObject{{"type", toJSON(kind)}}
	if description.Type == gjson.String {
		simple = append(simple, jsonField{"description", description.Raw})
	}
	switch choices := schema.Get("enum").Array(); {
	case kind == "string" && len(choices) > 0 && !slices.ContainsFunc(choices, func(choice gjson.Result) bool { return choice.Type != gjson.String }):
		simple = append(simple, jsonField{"enum", schema.Get("enum").Raw})
	case kind == "array" && depth > 0:
		simple = append(simple, jsonField{"items", simplify(root, schema.Get("items"), depth-1)})
	case kind == "array":
		simple = append(simple, jsonField{"items", `{"type":"string"}`})
	case kind == "object" && depth > 0:
		var properties jsonObject
		for _, property := range fieldsOf(schema.Get("properties")) {
			if legalName(property.key, "_.-") == property.key {
				properties = append(properties, jsonField{property.key, simplify(root, gjson.Parse(property.raw), depth-1)})
			}
		}
		if len(properties) > 0 {
			simple = append(simple, jsonField{"properties", properties.json()})
		}
	}
	return simple.json()
}
