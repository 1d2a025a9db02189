package chatlog

import (
	"regexp"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/longhaul/longhaul/internal/transcript"
)

// Codex's newer models call tools from JavaScript. Nothing is run here, so only literal strings are understood.
const stringLiteral = `"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|` + "`(?:[^`\\\\]|\\\\(?s:.))*`"

var (
	literals     = regexp.MustCompile(stringLiteral)
	scriptCall   = regexp.MustCompile(`\btools\.(\w+)\(`)
	property     = regexp.MustCompile(`\b(cmd|workdir|path|step|status)["']?\s*:\s*(` + stringLiteral + `)`)
	scriptFailed = regexp.MustCompile(`"exit_code":-?[1-9]`)
	asJSONString = strings.NewReplacer(`\\`, `\\`, `\"`, `\"`, `"`, `\"`, `\'`, `'`, "\\`", "`", `\$`, `$`, "\n", `\n`, "\t", `\t`, "\r", `\r`)
)

func unquote(literal string) string {
	return gjson.Parse(`"` + asJSONString.Replace(literal[1:len(literal)-1]) + `"`).Str
}

// script makes a script of one call into that call. Any other stays, and its patches and its plan are added after it.
func (t *translator) script(made *exchange, source string) {
	called := map[string]bool{}
	calls := scriptCall.FindAllStringSubmatch(source, -1)
	for _, call := range calls {
		called[call[1]] = true
	}
	only := func(tool string) bool { return len(calls) == 1 && called[tool] }
	values := map[string][]string{}
	for _, match := range property.FindAllStringSubmatch(source, -1) {
		values[match[1]] = append(values[match[1]], unquote(match[2]))
	}
	if !t.recordsPatches && made.succeeded() && strings.Contains(source, "apply_patch") {
		for _, literal := range literals.FindAllString(source, -1) {
			if patch := patchIn(unquote(literal)); patch != "" && (called["apply_patch"] || strings.Contains(made.result.GetText(), "Success")) {
				made.patches = append(made.patches, patch)
			}
		}
	}

	switch commands := values["cmd"]; {
	case len(made.patches) == 1 && made.succeeded() && (only("apply_patch") || only("exec_command") && patchIn(source) != ""):
		t.patch(made, made.patches[0], "")
		made.patches = nil
	case only("exec_command") && len(commands) == 1 && patchIn(source) == "":
		if made.succeeded() && scriptFailed.MatchString(transcript.Head(made.result.GetText(), 200)) {
			made.result.ToolStatus = failed
		}
		t.shell(made, commands[0], strings.Join(values["workdir"], ""))
	case only("view_image") && len(values["path"]) == 1:
		made.become(transcript.ToolReadFile, marshal(arguments{Path: t.relative(values["path"][0])}))
	case called["update_plan"] && made.succeeded() && len(values["step"]) > 0 && len(values["step"]) == len(values["status"]):
		var items []todoItem
		for i, text := range values["step"] {
			items = append(items, newTodo(text, values["status"][i]))
		}
		if only("update_plan") {
			made.become(transcript.ToolTodo, t.todoArguments(items))
		} else {
			t.also(made, transcript.ToolTodo, t.todoArguments(items))
		}
	}
}
