package llm

import (
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

const maxName = 64

// toolLimits are what a server's refusals have shown of the tools that it takes.
type toolLimits struct {
	// refusals counts them by tool. After one a tool's schema is simplified, and after two the tool is left out.
	refusals map[string]int
	// count is the most tools that a request may have; 0 for any number.
	count int32
}

// wireTool is a tool as the server is told of it.
type wireTool struct {
	source *transcriptv1.Tool
	name   string
	repairedSchema
}

func (t wireTool) description() string { return t.source.GetDescription() + t.hint }

// toolSet is the tools of one request. It translates calls between their names and the server's.
type toolSet struct {
	list []wireTool
	// renamed has the tools whose name, or an argument's, is another on the wire.
	renamed []wireTool
}

func (e *encoder) chooseTools() (set toolSet) {
	taken := make(map[string]bool, len(e.Tools))
	for _, tool := range e.Tools {
		wire, refusals := wireTool{source: tool, name: legalName(tool.GetName(), "_-")}, e.tools.refusals[tool.GetName()]
		leaveOut := func(why string) {
			e.warn(fmt.Sprintf("the tool %q is not offered to the model: %s", tool.GetName(), why))
		}
		switch {
		case refusals > 1:
			leaveOut("the server refuses it")
		case taken[wire.name]:
			leaveOut("another has the same name")
		case e.tools.count > 0 && len(set.list) >= int(e.tools.count):
			leaveOut(fmt.Sprintf("the server takes only %d tools", e.tools.count))
		default:
			wire.repairedSchema = e.memos.schemas.get(schemaKey{tool, refusals == 1}, repairSchema)
			taken[wire.name], set.list = true, append(set.list, wire)
			repairs := slices.Clip(wire.repairs)
			if wire.name != tool.GetName() {
				repairs = append(repairs, fmt.Sprintf("it is offered as %q", wire.name))
			}
			if len(repairs) > 0 {
				e.warn(fmt.Sprintf("the tool %q was changed to suit the server: %s", tool.GetName(), strings.Join(repairs, "; ")))
			}
			if wire.name != tool.GetName() || len(wire.wireKeys) > 0 {
				set.renamed = append(set.renamed, wire)
			}
		}
	}
	return set
}

// legalName keeps a name of at most 64 letters, digits and such punctuation. Any other gets a hash, which keeps it apart from the rest.
func legalName(name, punctuation string) string {
	legal := strings.Map(func(r rune) rune {
		if isAlphanumeric(r) || strings.ContainsRune(punctuation, r) {
			return r
		}
		return '_'
	}, name)
	if legal == name && name != "" && len(name) <= maxName {
		return name
	}
	const hashLength = 6
	return strings.TrimRight(legal[:min(len(legal), maxName-hashLength-1)], "_") + "_" + hashID(name, hashLength)
}

// changes reports whether a stored call is another on the wire. A name that a model made up is checked like any other.
func (s toolSet) changes(call *transcriptv1.ToolCall) bool {
	return legalName(call.GetName(), "_-") != call.GetName() ||
		slices.ContainsFunc(s.renamed, func(tool wireTool) bool { return tool.source.GetName() == call.GetName() })
}

func (s toolSet) toWire(call *transcriptv1.ToolCall) {
	for _, tool := range s.renamed {
		if tool.source.GetName() == call.GetName() {
			call.Arguments = renameKeys(argumentsOf(call), tool.wireKeys)
		}
	}
	call.Name = legalName(call.GetName(), "_-")
}

func (s toolSet) fromWire(call *transcriptv1.ToolCall) {
	for _, tool := range s.renamed {
		if tool.name == call.GetName() {
			ownKeys := make(map[string]string, len(tool.wireKeys))
			for own, wire := range tool.wireKeys {
				ownKeys[wire] = own
			}
			call.Name, call.Arguments = tool.source.GetName(), renameKeys(argumentsOf(call), ownKeys)
			return
		}
	}
}

func renameKeys(arguments string, names map[string]string) string {
	fields := fieldsOf(gjson.Parse(arguments))
	for i, field := range fields {
		if name, ok := names[field.key]; ok {
			fields[i].key = name
		}
	}
	return fields.json()
}

// learn answers a refusal of the tools' definitions.
func (l *toolLimits) learn(r *refusal, sent *encoder) bool {
	// llama.cpp gives a schema that it cannot turn into a grammar a 500.
	if !r.isInvalidRequest() && r.status != http.StatusInternalServerError || r.isMalformedCall() {
		return false
	}
	tools := sent.offered.list
	if most := r.figure(`'tools'.*maximum (?:length|number of items is) (\d+)`); most > 0 && int(most) < len(tools) {
		l.count = most
		return true
	}
	refusals := map[string]int{}
	maps.Copy(refusals, l.refusals)
	if named := namedTools(r, tools); len(named) > 0 {
		for _, tool := range named {
			refusals[tool.source.GetName()]++
		}
		// The caller's own tools come first. A server that refuses even those has another fault, which the user must see.
		if refusals[sent.Tools[0].GetName()] > 1 {
			return false
		}
	} else if r.mentions("schema", "grammar") {
		for _, tool := range tools {
			if name := tool.source.GetName(); refusals[name] == 0 && repairSchema(schemaKey{tool.source, true}).schema != tool.schema {
				refusals[name] = 1
			}
		}
	}
	changed := !maps.Equal(refusals, l.refusals)
	l.refusals = refusals
	return changed
}

// namedTools finds the tools that a refusal points at, by their place in the list or by name.
func namedTools(r *refusal, tools []wireTool) (named []wireTool) {
	list := `tools`
	if r.mentions("function_declarations") {
		// Gemini has all functions in one tool.
		list = `function_declarations`
	}
	places := regexp.MustCompile(`\b`+list+`[.\[](\d+)`).FindAllStringSubmatch(r.text, -1)
	for i, tool := range tools {
		byPlace := slices.ContainsFunc(places, func(match []string) bool { return int(number(match[1])) == i })
		if byPlace || r.mentions("schema for function '"+strings.ToLower(tool.name)+"'") {
			named = append(named, tool)
		}
	}
	return named
}
