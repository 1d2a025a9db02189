package llm

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/longhaul/longhaul/internal/llm/llmtest"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

func tool(name, schema string) *transcriptv1.Tool {
	return &transcriptv1.Tool{Name: name, Parameters: schema}
}

func TestOddNamesAreChangedOnlyOnTheWire(t *testing.T) {
	eachAPI(t, func(t *testing.T, api transcriptv1.Api) {
		c := scriptedTalk(t, api, llmtest.Options{}, func(r llmtest.Request) answer {
			key := gjson.Get(r.Schemas[1], "required.0").Str
			return answer{Calls: []llmtest.Call{
				{Name: r.Tools[1], Arguments: fmt.Sprintf(`{%q:["a"],"tags_":1}`, key)}, {Name: r.Tools[3], Arguments: `{}`}, {Name: "bash<|channel|>", Arguments: `{}`},
			}}
		})
		long := strings.Repeat("very_", 20)
		c.request.Tools = append(c.request.Tools,
			tool("stock.find", `{"type":"object","properties":{"tags[]":{"type":"array"},"tags_":{}},"required":["tags[]"]}`), tool("stock_find", ""), tool(long, ""), bash)
		reply := c.step()
		wantWarnings(t, reply, `"stock.find" was changed to suit the server: its argument "tags[]"`, long, `"bash" is not offered`)
		calls := reply.Message.GetToolCalls()
		equal(t, "calls", []string{calls[0].GetName(), calls[0].GetArguments(), calls[1].GetName()}, []string{"stock.find", `{"tags[]":["a"],"tags_":1}`, long})

		wantWarnings(t, c.step())
		sent := c.last()
		replayed := sent.Messages[1].Calls[0]
		equal(t, "replayed", []any{replayed.Name, gjson.Get(replayed.Arguments, "@keys").Raw}, []any{sent.Tools[1], gjson.Get(sent.Schemas[1], "properties.@keys").Raw})
	})
}

func TestSchemasAreRepaired(t *testing.T) {
	const empty = `{"type":"object","properties":{}}`
	for _, c := range []struct {
		given, want, hint string
		simple, named     bool
	}{
		{given: `{ "type": "object", "properties": {"b": {"anyOf": []}}, "x": 1 }`, want: `{ "type": "object", "properties": {"b": {"anyOf": []}}, "x": 1 }`},
		{given: ``, want: empty},
		{given: `{"type":"object"}`, want: empty},
		{given: `true`, want: empty, named: true},
		{given: `{"$ref":"#/$defs/a","$defs":{"a":{"$ref":"#/$defs/b"},"b":{"$ref":"#/$defs/a"}}}`, named: true,
			want: `{"type":"object","properties":{},"$defs":{"a":{"$ref":"#/$defs/b"},"b":{"$ref":"#/$defs/a"}}}`},
		{given: `{"anyOf":[{"properties":{"kind":{"const":1},"id":{}},"required":["kind","id"]},{"$ref":"#/$defs/b"}],"$defs":{"b":{"properties":{"kind":{"const":2}},"required":["kind"]}}}`,
			want: `{"type":"object","properties":{"kind":{"anyOf":[{"const":1},{"const":2}]},"id":{}},"$defs":{"b":{"properties":{"kind":{"const":2}},"required":["kind"]}}}`,
			hint: "\nGive one of these sets of arguments: (kind, id) or (kind).", named: true},
		{given: `{"properties":{"z":{}},"allOf":[{"properties":{"a":{}},"required":["a"]}]}`, want: `{"type":"object","properties":{"z":{},"a":{}},"required":["a"]}`, named: true},
		{given: `{"type":"object","properties":{"a":{"description":"A.","anyOf":[{"type":"null"},{"type":"array"}]},"n":{"$ref":"#/$defs/n"},"e":{"enum":["x"],"pattern":"("}},` +
			`"$defs":{"n":{"type":["null","object"],"properties":{"next":{"$ref":"#/$defs/n"},"o d d":{}}}}}`, simple: true, named: true,
			want: `{"type":"object","properties":{"a":{"type":"array","description":"A.","items":{"type":"string"}},` +
				`"n":{"type":"object","properties":{"next":{"type":"object"}}},"e":{"type":"string","enum":["x"]}}}`},
	} {
		got := repairSchema(schemaKey{tool("a", c.given), c.simple})
		equal(t, c.given, []any{got.schema, got.hint, len(got.repairs) > 0}, []any{c.want, c.hint, c.named})
	}
}

func TestARefusedToolIsSimplifiedAndThenLeftOut(t *testing.T) {
	const fussy = `{"type":"object","properties":{"a":{"type":"string","format":"odd"}}}`
	for name, words := range map[string]func(at int, name string) string{
		"Anthropic": func(at int, _ string) string {
			return fmt.Sprintf("tools.%d.custom.input_schema: JSON schema is invalid", at)
		},
		"OpenAI": func(_ int, name string) string { return fmt.Sprintf("Invalid schema for function '%s': no", name) },
		"Gemini": func(at int, _ string) string {
			return fmt.Sprintf("Unknown name at 'tools[0].function_declarations[%d].parameters'", at)
		},
	} {
		c := scriptedTalk(t, apiChat, llmtest.Options{}, func(r llmtest.Request) answer {
			for i, schema := range r.Schemas {
				if r.Tools[i] == "Hopeless" || strings.Contains(schema, "format") {
					return answer{Status: 400, Error: words(i, r.Tools[i])}
				}
			}
			return answer{Calls: runLs}
		})
		c.request.Tools = append(c.request.Tools, tool("Hopeless", fussy), tool("fussy", fussy))
		wantWarnings(t, c.step(), `"Hopeless" is not offered`, `"fussy" was changed`)
		c.step()
		equal(t, name, []any{c.last().Tools, c.last().Schemas[0], len(c.server.Requests())}, []any{[]string{"bash", "fussy"}, bash.GetParameters(), 5})
	}

	c := newTalk(t, apiChat, llmtest.Options{}, answer{Status: 500, Error: "JSON schema conversion failed"}, answer{Calls: runLs})
	c.request.Tools = append(c.request.Tools, tool("fussy", fussy))
	wantWarnings(t, c.step(), `"fussy" was changed`)
}

func TestToolsPastAServersCountAreLeftOut(t *testing.T) {
	c := newTalk(t, apiChat, llmtest.Options{}, answer{Status: 400, Error: "Invalid 'tools': array too long. Expected an array with maximum length 2, but got 3."}, answer{Calls: runLs})
	c.request.Tools = append(c.request.Tools, tool("b", ""), tool("c", ""))
	wantWarnings(t, c.step(), `"c" is not offered`)
}

func TestAServerThatRefusesEveryToolIsAFailure(t *testing.T) {
	for _, tools := range [][]*transcriptv1.Tool{{bash}, {bash, tool("b", "")}, {bash, tool("b", ""), tool("c", "")}} {
		c := scriptedTalk(t, apiChat, llmtest.Options{}, func(r llmtest.Request) answer {
			if len(r.Tools) > 0 {
				return answer{Status: 400, Error: "tools.0.type: unknown value"}
			}
			return answer{Text: "I have no tools."}
		})
		c.request.Tools = slices.Clone(tools)
		wantError(t, c.fail(), "unknown value")
	}
}
