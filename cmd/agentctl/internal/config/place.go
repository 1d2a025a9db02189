package config

import (
	"fmt"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2/unstable"
)

// place is the file's top level or one project table, with what the decoder does not tell: which keys it has, and where.
type place struct {
	path string
	// lines has the first line of each key, spelled as in layer.origins. That of "" is the table's own.
	lines map[string]int
}

// at says where in the file a mistake is.
func (p *place) at(key string, err error) error {
	return fmt.Errorf("%s, line %d: %w", p.path, p.lines[key], err)
}

func (p *place) add(key []string, line int) {
	key = slices.Clone(key)
	for i := range key {
		// The decoder takes a key in any case. The name of a server or a model keeps its own.
		if i != 1 || key[0] == "analyze" {
			key[i] = strings.ToLower(key[i])
		}
	}
	for i := range len(key) + 1 {
		if start := strings.Join(key[:i], "."); p.lines[start] == 0 {
			p.lines[start] = line
		}
	}
}

// locate finds the keys of a text that has been decoded. The projects are by their keys as written.
func locate(path, text string) (top *place, projects map[string]*place) {
	top, projects = &place{path, map[string]int{}}, map[string]*place{}
	walkKeys(text, func(key []string, line int) {
		if len(key) < 2 || !strings.EqualFold(key[0], "project") {
			top.add(key, line)
			return
		}
		if projects[key[1]] == nil {
			projects[key[1]] = &place{path, map[string]int{}}
		}
		projects[key[1]].add(key[2:], line)
	})
	return top, projects
}

// walkKeys visits every header and key in order, each by its whole path.
func walkKeys(text string, visit func(key []string, line int)) {
	line, counted := 1, 0
	var walk func(above []string, node *unstable.Node) []string
	walk = func(above []string, node *unstable.Node) []string {
		key := slices.Clone(above)
		for parts := node.Key(); parts.Next(); {
			offset := int(parts.Node().Raw.Offset)
			line, counted = line+strings.Count(text[counted:offset], "\n"), offset
			key = append(key, string(parts.Node().Data))
		}
		visit(key, line)
		if node.Kind == unstable.KeyValue && node.Value().Kind == unstable.InlineTable {
			for pairs := node.Value().Children(); pairs.Next(); {
				walk(key, pairs.Node())
			}
		}
		return key
	}
	var parser unstable.Parser
	var header []string
	for parser.Reset([]byte(text)); parser.NextExpression(); {
		if node := parser.Expression(); node.Kind == unstable.KeyValue {
			walk(header, node)
		} else {
			header = walk(nil, node)
		}
	}
}
