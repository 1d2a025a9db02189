package config

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/pelletier/go-toml/v2"
)

const maxFileBytes = 1 << 20

// document is config.toml.
type document struct {
	Settings
	Projects map[string]Settings `toml:"project"`
}

// readFile gives the top level and the project tables, all of them checked.
func readFile(path string) (*layer, []*table, error) {
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return newLayer(), nil, nil
	} else if err != nil {
		return nil, nil, err
	}
	defer file.Close()
	text, err := ReadText(file, maxFileBytes)
	if err != nil {
		return nil, nil, fmt.Errorf("%s: %w", path, err)
	}
	parsed, err := decode(text)
	if err != nil {
		return nil, nil, explain(path, text, err)
	}
	topPlace, projectPlaces := locate(path, text)
	top, err := fileLayer(parsed.Settings, topPlace, "the top level")
	if err != nil {
		return nil, nil, err
	}
	// The top level's relative paths start at the file's own folder, so that they never lead into whichever workspace is current.
	if err := top.values.makeAbsolute(filepath.Dir(path)); err != nil {
		return nil, nil, err
	}
	tables, err := newTables(parsed.Projects, projectPlaces)
	return top, tables, err
}

func decode(text string) (parsed document, err error) {
	err = toml.NewDecoder(strings.NewReader(text)).DisallowUnknownFields().Decode(&parsed)
	return parsed, err
}

// fileLayer checks what the decoder cannot.
func fileLayer(values Settings, where *place, name string) (*layer, error) {
	for _, model := range slices.Sorted(maps.Keys(values.Prices)) {
		if err := new(values.Prices[model]).check(); err != nil {
			return nil, where.at("prices."+model, fmt.Errorf("the prices of %q %w", model, err))
		}
	}
	for _, server := range slices.Sorted(maps.Keys(values.MCP)) {
		if err := values.MCP[server].check(server); err != nil {
			return nil, where.at("mcp."+server, err)
		}
	}
	l := &layer{values: values, origins: map[string]string{}, place: where}
	for key, line := range where.lines {
		l.origins[key] = fmt.Sprintf("%s, line %d", name, line)
	}
	return l, nil
}

func explain(path, text string, err error) error {
	if unknown, ok := errors.AsType[*toml.StrictMissingError](err); ok {
		first := unknown.Errors[0]
		line, _ := first.Position()
		return fmt.Errorf("%s, line %d: %s", path, line, explainKey(first.Key()))
	}
	if broken, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, _ := broken.Position()
		return fmt.Errorf("%s, line %d: %s%s", path, line, strings.TrimPrefix(broken.Error(), "toml: "), projectHint(text, line))
	}
	// The decoder gives no position for a bare number that its type refuses, but the error begins with it.
	quoted, _ := strconv.QuotedPrefix(err.Error())
	lines := regexp.MustCompile(`(?m)^[^#\n]*=[ \t]*`+regexp.QuoteMeta(strings.Trim(quoted, `"`))+`([ \t,}#].*)?$`).FindAllStringIndex(text, -1)
	// Another key may have that number by right. The line is the first with which the text fails.
	i, _ := slices.BinarySearchFunc(lines, err.Error(), func(line []int, message string) int {
		if _, err := decode(text[:line[1]]); err != nil && err.Error() == message {
			return 1
		}
		return -1
	})
	if len(lines) > 0 {
		return fmt.Errorf("%s, line %d: %w", path, 1+strings.Count(text[:lines[min(i, len(lines)-1)][0]], "\n"), err)
	}
	return fmt.Errorf("%s: %w", path, err)
}

func explainKey(key []string) string {
	if len(key) < 3 || !strings.EqualFold(key[0], "project") {
		return fmt.Sprintf("unknown key %q; a key is the name of a flag with _ for -, and stands above any [table]", strings.Join(key, "."))
	}
	if strings.EqualFold(key[2], "project") {
		return fmt.Sprintf(`%s cannot hold another project; give that its own [project."/whole/path"]`, tableName(key[1]))
	}
	return fmt.Sprintf("unknown key %q in %s; a key is the name of a flag with _ for -, and stands above the project's own [tables]",
		strings.Join(key[2:], "."), tableName(key[1]))
}

var projectHeader = regexp.MustCompile(`(?i)^\s*\[+\s*project\b`)

// projectHint is for a broken header, whose path most likely lacks its quotes or has backslashes in double ones.
func projectHint(text string, line int) string {
	if lines := strings.Split(text, "\n"); line <= len(lines) && projectHeader.MatchString(lines[line-1]) {
		return `; a folder has one table, written [project."/path"] or [project.'C:\path']`
	}
	return ""
}
