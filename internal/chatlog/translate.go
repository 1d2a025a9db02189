package chatlog

import (
	"cmp"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/longhaul/longhaul/internal/shellquote"
	"github.com/longhaul/longhaul/internal/toolargs"
	"github.com/longhaul/longhaul/internal/transcript"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

const beginPatch, endPatch = "*** Begin Patch", "*** End Patch"

var (
	// These read the status from a result's text, in formats that have no field for it.
	interruptedText = regexp.MustCompile(`^(?:Wall time.*\n)?aborted|^No result provided|^\[interrupted: `)
	failedText      = regexp.MustCompile(`^(?:<tool_use_error>|[Ee]rror: |ENOENT|Script failed)|^(?:(?:Chunk ID|Wall time).*\n)*(?:Exit code:?|Process exited with code) -?[1-9]`)
	failedEnd       = regexp.MustCompile(`Command exited with code [1-9]\d*$`)

	patchHeader  = regexp.MustCompile(`(?m)^(\*\*\* (?:(?:Add|Update|Delete) File|Move to): *)(.*\S)`)
	patchCommand = regexp.MustCompile(`^\s*(?:cd +(\S+) *&& *)?apply_?patch\b`)
	notInName    = regexp.MustCompile(`[^\w-]`)
	drive        = regexp.MustCompile(`^[A-Za-z]:[\\/]`)
)

// arguments are those of Longhaul's shell, file and question tools.
type arguments struct {
	Command  string  `json:"command,omitempty"`
	Cwd      string  `json:"cwd,omitempty"`
	Path     string  `json:"path,omitempty"`
	Offset   int64   `json:"offset,omitempty"`
	Limit    int64   `json:"limit,omitempty"`
	Content  *string `json:"content,omitempty"`
	OldText  *string `json:"old_text,omitempty"`
	NewText  *string `json:"new_text,omitempty"`
	All      bool    `json:"replace_all,omitempty"`
	Patch    string  `json:"patch,omitempty"`
	Question string  `json:"question,omitempty"`
}

// freeform holds the input of a tool that takes plain text.
type freeform struct {
	Input string `json:"input"`
}

func marshal[T arguments | freeform | todoList](value T) string {
	text, _ := encode(value) // These have only strings and numbers.
	return string(text)
}

// translator makes other agents' calls into calls of Longhaul's tools: the checkpoint reads
// those, and a model imitates the calls that it sees. Calls that have no counterpart stay as they are.
type translator struct {
	*importer
	// root is the folder, as the other agent named it, that the workspace stands for.
	root  string
	tasks todoList
	// lastTaskCall is the latest call that changed the tasks.
	lastTaskCall *exchange
	// written counts the bytes of paths and added calls, which can repeat one long text of the file many times.
	written int
}

func (t *translator) translate() error {
	for _, step := range t.steps {
		for _, made := range step.calls {
			if result := made.result; result != nil && result.GetToolStatus() == unmarked {
				result.ToolStatus = statusIn(made.call.GetName(), result.GetText())
			}
			t.folder = cmp.Or(made.folder, t.started, t.root)
			if !t.ours {
				t.call(made)
			}
			if t.written > MaxBytes {
				return errGrewTooLarge
			}
			made.call.Name = transcript.Head(notInName.ReplaceAllString(made.call.GetName(), "_"), 64) // Providers refuse other names.
		}
	}
	if t.lastTaskCall != nil {
		t.lastTaskCall.become(transcript.ToolTodo, t.todoArguments(t.tasks.Items))
	}
	return nil
}

func statusIn(tool, text string) transcriptv1.ToolStatus {
	switch {
	case interruptedText.MatchString(transcript.Head(text, 200)):
		return interrupted
	case tool == "edit" || tool == "write": // These fail in many words, and succeed in few.
		return statusOf(!strings.Contains(strings.ToLower(transcript.Head(text, 40)), "success"))
	}
	return statusOf(failedText.MatchString(transcript.Head(text, 200)) || failedEnd.MatchString(transcript.Tail(text, 40)))
}

func (e *exchange) succeeded() bool { return e.result.GetToolStatus() == succeeded }

func (e *exchange) become(tool, arguments string) { e.call.Name, e.call.Arguments = tool, arguments }

// also adds a call that the given one implies, and that succeeded.
func (t *translator) also(made *exchange, tool, arguments string) {
	id := made.call.GetId() + "_" + strconv.Itoa(len(made.step.calls))
	t.written += len(id) + len(arguments)
	t.newExchange(made.step, id, tool, arguments).answer(succeeded, "[done as part of an earlier call of this step]")
}

func (t *translator) call(made *exchange) {
	given := made.call.GetArguments()
	in := gjson.Parse(given)
	file := t.relative(cmp.Or(toolargs.Lookup(given, "path"), in.Get("notebook_path").Str))
	switch made.call.GetName() {
	case "Bash", "exec_command", "shell", "shell_command":
		t.shell(made, commandOf(in), toolargs.Lookup(given, "cwd"))
	case transcript.ToolBash:
		// Longhaul's own needs no change. pi's and opencode's have arguments that it lacks.
		if in.Get("timeout").Exists() || in.Get("workdir").Exists() {
			t.shell(made, commandOf(in), in.Get("workdir").Str)
		}
	case "Read", "read", "view_image":
		if file != "" {
			made.become(transcript.ToolReadFile, marshal(arguments{Path: file, Offset: in.Get("offset").Int(), Limit: in.Get("limit").Int()}))
		}
	case "Write", "write":
		if file != "" {
			made.become(transcript.ToolWriteFile, marshal(arguments{Path: file, Content: new(toolargs.Lookup(given, "content"))}))
		}
	case "Edit", "MultiEdit", "NotebookEdit", "edit":
		if file != "" {
			t.edit(made, file, in)
		}
	case transcript.ToolApplyPatch:
		// Longhaul's own has "patch", and other results.
		if !in.Get("patch").Exists() {
			t.patch(made, toolargs.Lookup(given, "patch"), "")
		}
	case "TodoWrite", "todowrite", "update_plan", "TaskCreate", "TaskUpdate":
		t.todo(made, in)
	case "AskUserQuestion", "request_user_input":
		answers := cmp.Or(made.answers, texts(gjson.Get(made.result.GetText(), "answers.@values.#.answers|@flatten")))
		if answers != "" && made.succeeded() {
			made.result.Text = transcript.Clean(answers)
			made.become(transcript.ToolAskUser, marshal(arguments{Question: texts(in.Get("questions.#.question"))}))
		}
	case "exec":
		t.script(made, in.Get("input").Str)
	}
	for _, patch := range made.patches {
		t.also(made, transcript.ToolApplyPatch, t.patchArguments(patch, ""))
	}
}

// commandOf takes a command as one string, or as a list of words.
func commandOf(in gjson.Result) string {
	list := in.Get("command")
	if !list.IsArray() {
		return toolargs.Lookup(in.Raw, "command")
	}
	var words []string
	for _, word := range list.Array() {
		words = append(words, word.Str)
	}
	if len(words) == 3 && strings.HasSuffix(words[0], "sh") && slices.Contains([]string{"-c", "-lc"}, words[1]) {
		return words[2]
	}
	if len(words) == 2 && patchCommand.MatchString(words[0]) {
		return strings.Join(words, " ")
	}
	for i, word := range words {
		words[i] = shellquote.IfNeeded(word)
	}
	return strings.Join(words, " ")
}

func (t *translator) shell(made *exchange, command, folder string) {
	// Codex takes this command for a call of its patch tool.
	if match := patchCommand.FindStringSubmatch(command); match != nil && patchIn(command) != "" {
		t.patch(made, patchIn(command), t.resolve(strings.Trim(match[1], `'"`), folder))
		return
	}
	if folder = t.relative(t.resolve(".", folder)); folder == "." {
		folder = ""
	}
	made.become(transcript.ToolBash, marshal(arguments{Command: command, Cwd: folder}))
}

// edit makes a call of each replacement, as Longhaul's tool takes one.
func (t *translator) edit(made *exchange, file string, in gjson.Result) {
	edits := in.Get("edits").Array()
	if len(edits) == 0 {
		edits = []gjson.Result{in}
	}
	for i, edit := range edits {
		replacement := marshal(arguments{
			Path: file, All: edit.Get("replace_all").Bool(),
			OldText: new(toolargs.Lookup(edit.Raw, "old_text")), NewText: new(cmp.Or(toolargs.Lookup(edit.Raw, "new_text"), edit.Get("new_source").Str)),
		})
		if i == 0 {
			made.become(transcript.ToolEditFile, replacement)
		} else {
			t.also(made, transcript.ToolEditFile, replacement)
		}
		if !made.succeeded() || t.written > MaxBytes {
			return
		}
	}
}

func (t *translator) patch(made *exchange, text, folder string) {
	// A script may print nothing of a patch. Otherwise only success is sure to be said.
	if made.succeeded() && made.call.GetName() != "exec" && !strings.Contains(made.result.GetText(), "Success") {
		made.result.ToolStatus = failed
	}
	made.become(transcript.ToolApplyPatch, t.patchArguments(text, folder))
}

func (t *translator) patchArguments(text, folder string) string {
	return marshal(arguments{Patch: patchHeader.ReplaceAllStringFunc(text, func(line string) string {
		header := patchHeader.FindStringSubmatch(line)
		return header[1] + t.relative(t.resolve(header[2], folder))
	})})
}

func patchIn(text string) string {
	start, end := strings.Index(text, beginPatch), strings.LastIndex(text, endPatch)
	if start < 0 || end < start {
		return ""
	}
	return text[start : end+len(endPatch)]
}

// resolve makes a name absolute. The folder may be empty, or relative to the agent's.
func (t *translator) resolve(name, folder string) string {
	if t.written += len(t.folder) + len(folder); t.written > MaxBytes {
		return ""
	}
	resolved := t.folder
	for _, next := range []string{slashed(folder), slashed(name)} {
		if drive.MatchString(resolved) {
			next = strings.ReplaceAll(next, `\`, "/")
		}
		if path.IsAbs(next) || drive.MatchString(next) || strings.HasPrefix(next, "~") {
			resolved = ""
		}
		resolved = path.Join(resolved, next)
	}
	return resolved
}

// relative gives a path within the root as relative to it, and any other as absolute.
func (t *translator) relative(name string) string {
	if name == "" {
		return ""
	}
	if name = t.resolve(name, ""); within(name, t.root) {
		return cmp.Or(strings.TrimPrefix(name[len(t.root):], "/"), ".")
	}
	return name
}

func within(name, folder string) bool {
	return folder != "" && (name == folder || strings.HasPrefix(name, strings.TrimSuffix(folder, "/")+"/"))
}

// slashed cleans a path, and writes one of Windows with slashes.
func slashed(name string) string {
	if drive.MatchString(name) {
		name = strings.ReplaceAll(name, `\`, "/")
	}
	return path.Join(name)
}
