package config

import (
	"cmp"
	"fmt"
	"net/url"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// hidden stands for a secret.
const hidden = "***"

// Setting is one that is in force, fit to be shown: it holds no secret.
type Setting struct {
	Key, Value string
	// From is a flag, a variable, or a part of the config file with the line.
	From string
}

// InForce lists what the user has set, by key.
func (s *Settings) InForce() (settings []Setting) {
	shown := *s
	shown.Env = nil
	for _, entry := range s.Env {
		if name, _, hasValue := strings.Cut(entry, "="); hasValue {
			entry = name + "=" + hidden
		}
		shown.Env = append(shown.Env, entry)
	}
	if s.Notify != "" {
		shown.Notify = hidden
	}
	if s.BaseURL != "" && !strings.Contains(s.BaseURL, "://") {
		// It is no URL, so there is no telling which part is a secret.
		shown.BaseURL = hidden
	}
	add := func(key string, value reflect.Value) {
		if from, given := s.loaded.origins[key]; given {
			settings = append(settings, Setting{key, describe(value), from})
		}
	}
	for key, value := range shown.fields() {
		if value.Kind() != reflect.Map || value.Len() == 0 {
			add(key, value)
			continue
		}
		for name, entry := range value.Seq2() {
			add(key+"."+name.String(), entry)
		}
	}
	slices.SortFunc(settings, func(a, b Setting) int { return strings.Compare(a.Key, b.Key) })
	return settings
}

// A command, such as that of setup, may hold a URL too.
var (
	urlUser  = regexp.MustCompile(`://\S*@`)
	urlQuery = regexp.MustCompile(`(://[^\s?#]*[?#])\S+`)
)

func describe(value reflect.Value) string {
	var items []string
	switch value = reflect.Indirect(value); value.Kind() {
	case reflect.Slice, reflect.Map:
		for _, item := range value.Seq2() {
			items = append(items, fmt.Sprint(item))
		}
	default:
		items = append(items, fmt.Sprint(value))
	}
	text := urlUser.ReplaceAllString(strings.Join(items, ", "), "://"+hidden+"@")
	return cmp.Or(urlQuery.ReplaceAllString(text, "${1}"+hidden), "(none)")
}

// String leaves out the arguments and the URL's path, in which servers often take their keys.
func (m MCPServer) String() string {
	if len(m.Command) > 0 {
		program, _, _ := strings.Cut(m.Command[0], " ")
		return "the command " + program
	}
	if address, err := url.Parse(m.URL); err == nil && address.Host != "" && !strings.Contains(address.Path, "@") {
		return "a URL at " + address.Host
	}
	return "a URL"
}

func (p Prices) String() string { return fmt.Sprintf("input %v, output %v", p.Input, p.Output) }

func (c Count) String() string    { return fmt.Sprint(c.Value) }
func (d Dollars) String() string  { return fmt.Sprint(d.Value) }
func (n Number) String() string   { return fmt.Sprint(n.Value) }
func (d Duration) String() string { return d.Value.String() }
func (a API) String() string      { return strings.ToLower(strings.TrimPrefix(a.Value.String(), "API_")) }

func (s Strategy) String() string {
	return strings.ToLower(strings.TrimPrefix(s.Value.String(), "STRATEGY_"))
}

func (c CompactAt) String() string {
	if c.Share > 0 {
		return strconv.FormatFloat(100*c.Share, 'g', 6, 64) + "%"
	}
	return fmt.Sprint(c.Tokens)
}

func (m Mount) String() string {
	if m.ReadOnly {
		return m.Source + ":" + m.Target + ":ro"
	}
	return m.Source + ":" + m.Target
}
