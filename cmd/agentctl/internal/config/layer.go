package config

import (
	"cmp"
	"maps"
	"reflect"
	"strings"
)

// layer is what one source says: the file's top level, a project table, the variables or the flags.
type layer struct {
	values Settings
	// origins has just the keys that the source gives, such as "image", "analyze.depth", "mcp" and "mcp.NAME",
	// each with the place to show the user. It tells an empty value, which clears a weaker one, from none.
	origins map[string]string
	// place is nil for a source that is not in the file.
	place *place
}

func newLayer() *layer {
	return &layer{origins: map[string]string{}}
}

// overlay takes over what a stronger layer gives. A value or a list replaces the one beneath it.
// So does an MCP server or a model's prices, as a whole, so that no header goes to another's URL.
func (l *layer) overlay(stronger *layer) {
	into := l.values.fields()
	for key, value := range stronger.values.fields() {
		origin, given := stronger.origins[key]
		if !given {
			continue
		}
		l.origins[key] = origin
		if value.Kind() != reflect.Map {
			into[key].Set(value)
			continue
		}
		if into[key].IsNil() || value.Len() == 0 {
			into[key].Set(reflect.MakeMap(value.Type()))
		}
		for name, entry := range value.Seq2() {
			into[key].SetMapIndex(name, entry)
			l.origins[key+"."+name.String()] = stronger.origins[key+"."+name.String()]
		}
	}
}

// without is the layer as if it did not give some keys.
func (l *layer) without(keys ...string) *layer {
	rest := &layer{values: l.values, origins: maps.Clone(l.origins), place: l.place}
	for _, key := range keys {
		delete(rest.origins, key)
	}
	return rest
}

// fields gives each setting by its key, so that a new field of Settings needs no other mention.
func (s *Settings) fields() map[string]reflect.Value {
	fields := map[string]reflect.Value{}
	var add func(prefix string, table reflect.Value)
	add = func(prefix string, table reflect.Value) {
		for field, value := range table.Fields() {
			key := prefix + cmp.Or(strings.TrimPrefix(field.Tag.Get("toml"), "-"), strings.ToLower(field.Name))
			switch {
			case field.Type == reflect.TypeFor[Analyze](), field.Type == reflect.TypeFor[Sampling]():
				add(key+".", value)
			case field.IsExported():
				fields[key] = value
			}
		}
	}
	add("", reflect.ValueOf(s).Elem())
	return fields
}
