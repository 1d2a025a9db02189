package chatlog

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/longhaul/longhaul/internal/toolargs"
	"github.com/longhaul/longhaul/internal/transcript"
)

// todoList is the arguments of Longhaul's todo tool.
type todoList struct {
	Items []todoItem `json:"items"`
}

type todoItem struct {
	Text   string `json:"text"`
	Status string `json:"status"`
	// id is the number of one of Claude Code's tasks.
	id string
}

var taskNumber = regexp.MustCompile(`#(\w+)`)

func newTodo(text, status string) todoItem {
	known := map[string]string{"in_progress": "active", "completed": "done", "cancelled": "done"}
	return todoItem{Text: cmp.Or(transcript.Line(text, transcript.MaxTodoBytes-len("…")), "?"), Status: cmp.Or(known[status], "pending")}
}

// bound drops what the tool would refuse: the oldest items that are done, and then the last.
func (l *todoList) bound() {
	over := len(l.Items) - transcript.MaxTodos
	l.Items = slices.DeleteFunc(l.Items, func(item todoItem) bool {
		if over <= 0 || item.Status != "done" {
			return false
		}
		over--
		return true
	})
	l.Items = l.Items[:min(len(l.Items), transcript.MaxTodos)]
}

func (t *translator) todoArguments(items []todoItem) string {
	list := todoList{append([]todoItem{}, items...)}
	if list.bound(); len(list.Items) < len(items) {
		t.mended["todo lists that were too long, shortened"]++
	}
	return marshal(list)
}

// todo leaves a call that failed as it is, because the checkpoint takes the last todo call whatever its result.
func (t *translator) todo(made *exchange, in gjson.Result) {
	if !made.succeeded() {
		return
	}
	// Claude Code's task tools change one item, and Longhaul's takes the whole list. So that
	// the list is not repeated for each change, only the last of them becomes a todo call.
	switch made.call.GetName() {
	case "TaskCreate":
		number := taskNumber.FindStringSubmatch(made.result.GetText())
		if number == nil {
			return
		}
		task := newTodo(in.Get("subject").Str, "")
		task.id = number[1]
		t.tasks.Items = append(t.tasks.Items, task)
		t.tasks.bound()
	case "TaskUpdate":
		at := slices.IndexFunc(t.tasks.Items, func(task todoItem) bool { return task.id == in.Get("taskId").String() })
		if at < 0 || !strings.HasPrefix(made.result.GetText(), "Updated") {
			return
		}
		task, status := &t.tasks.Items[at], in.Get("status").Str
		updated := newTodo(cmp.Or(in.Get("subject").Str, task.Text), status)
		if task.Text = updated.Text; status == "deleted" {
			t.tasks.Items = slices.Delete(t.tasks.Items, at, at+1)
		} else if status != "" {
			task.Status = updated.Status
		}
	default:
		var items []todoItem
		for _, item := range append(in.Get("todos").Array(), in.Get("plan").Array()...) {
			items = append(items, newTodo(toolargs.Lookup(item.Raw, "text"), item.Get("status").Str))
		}
		made.become(transcript.ToolTodo, t.todoArguments(items))
		return
	}
	t.lastTaskCall = made
}
