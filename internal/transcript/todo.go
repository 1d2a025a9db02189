package transcript

import (
	"fmt"

	"github.com/longhaul/longhaul/internal/toolargs"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// MaxTodos and MaxTodoBytes bound the list, which is in every checkpoint.
const MaxTodos, MaxTodoBytes = 50, 300

// TodoSchema describes the arguments of a todo call.
const TodoSchema = `{"type":"object","properties":{"items":{"type":"array","items":{"type":"object","properties":{"text":{"type":"string"},"status":{"type":"string","enum":["pending","active","done"]}},"required":["text","status"]}}},"required":["items"]}`

// Todos is the list as the model last wrote it.
func Todos(context *transcriptv1.Context) []*transcriptv1.Todo {
	todos := context.GetCompaction().GetCheckpoint().GetTodos()
	for _, message := range context.GetMessages() {
		for _, call := range message.GetToolCalls() {
			if call.GetName() == ToolTodo && message.GetNumber() > context.GetCompaction().GetSeenThrough() {
				if written, err := ParseTodos(call.GetArguments()); err == nil {
					todos = written
				}
			}
		}
	}
	return todos
}

// ParseTodos reads the arguments of a todo call. Its errors are for the model.
func ParseTodos(arguments string) ([]*transcriptv1.Todo, error) {
	list, err := toolargs.Decode[struct {
		Items []struct{ Text, Status string }
	}](TodoSchema, arguments)
	if err != nil {
		return nil, fmt.Errorf(`%w; send the whole list, as {"items":[{"text":"…","status":"pending"}]}`, err)
	}
	if len(list.Items) > MaxTodos {
		return nil, fmt.Errorf("the list has %d items; merge or drop some, to at most %d", len(list.Items), MaxTodos)
	}
	todos := make([]*transcriptv1.Todo, len(list.Items))
	for i, item := range list.Items {
		if item.Text == "" || len(item.Text) > MaxTodoBytes {
			return nil, fmt.Errorf("item %d needs a text of 1 to %d bytes", i+1, MaxTodoBytes)
		}
		todos[i] = &transcriptv1.Todo{Text: Clean(item.Text)}
		switch item.Status {
		case "pending", "":
			todos[i].Status = transcriptv1.TodoStatus_TODO_STATUS_PENDING
		case "active", "in_progress":
			todos[i].Status = transcriptv1.TodoStatus_TODO_STATUS_ACTIVE
		case "done", "completed":
			todos[i].Status = transcriptv1.TodoStatus_TODO_STATUS_DONE
		default:
			return nil, fmt.Errorf("item %d has the status %q; use pending, active or done", i+1, item.Status)
		}
	}
	return todos, nil
}
