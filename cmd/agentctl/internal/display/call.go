package display

import (
	"cmp"
	"encoding/json"
	"fmt"

	"github.com/longhaul/longhaul/cmd/agentctl/internal/plain"
	"github.com/longhaul/longhaul/internal/transcript"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// Call is a tool's name and the argument that says most about the call.
func Call(call *transcriptv1.ToolCall, width int) string {
	var arguments struct {
		Command, Path, Query, Task, Reason, Findings, Action, Input, Until string
		ID                                                                 json.Number
		Background, Write, Approve                                         bool
	}
	// Arguments of another shape are shown as they are.
	_ = json.Unmarshal([]byte(call.GetArguments()), &arguments)
	subject := cmp.Or(arguments.Command, arguments.Path, arguments.Query, arguments.Task, arguments.Reason, arguments.Findings, call.GetArguments())
	switch name := call.GetName(); {
	case name == transcript.ToolTodo:
		if todos, err := transcript.ParseTodos(call.GetArguments()); err == nil {
			subject = progressOf(todos)
		}
	case name == transcript.ToolBash && arguments.Background:
		subject = "(background) " + subject
	case name == transcript.ToolDelegate && arguments.Write:
		subject = "(may write) " + subject
	case name == transcript.ToolJob && arguments.ID != "":
		subject = arguments.ID.String() + " " + arguments.Action
		if arguments.Input != "" {
			subject += fmt.Sprintf(" input %q", transcript.Head(arguments.Input, width))
		}
		if arguments.Until != "" {
			subject += " until " + arguments.Until
		}
	case name == transcript.ToolVerdict && arguments.Approve:
		subject = "approve"
	}
	return Short(plain.Line(call.GetName())+" "+subject, width)
}

func progressOf(todos []*transcriptv1.Todo) string {
	done, active := 0, ""
	for _, todo := range todos {
		if todo.GetStatus() == transcriptv1.TodoStatus_TODO_STATUS_DONE {
			done++
		} else if todo.GetStatus() == transcriptv1.TodoStatus_TODO_STATUS_ACTIVE {
			active = ", now: " + todo.GetText()
		}
	}
	return fmt.Sprintf("%d of %d done%s", done, len(todos), active)
}
