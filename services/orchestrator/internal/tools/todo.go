package tools

import (
	"context"
	"fmt"

	"github.com/longhaul/longhaul/internal/transcript"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/orchestrator/internal/events"
)

// todo keeps nothing: the list is the arguments of its last call, which the log has.
func todo() Tool {
	return Tool{
		Definition: &transcriptv1.Tool{
			Name:        transcript.ToolTodo,
			Description: "Replace your todo list. It stays in view however long the task runs.",
			Parameters:  transcript.TodoSchema,
		},
		Run: func(_ context.Context, call Call) (Result, error) {
			items, err := transcript.ParseTodos(call.GetArguments())
			if err != nil {
				return Failure(err.Error()), nil
			}
			call.Publish(&events.Event{Event: &orchestratorv1.SessionResponse_Todos{Todos: &orchestratorv1.TodoList{Items: items}}})
			done := 0
			for _, item := range items {
				if item.GetStatus() == transcriptv1.TodoStatus_TODO_STATUS_DONE {
					done++
				}
			}
			return Result{Text: fmt.Sprintf("Saved: %d of %d done.", done, len(items))}, nil
		},
	}
}
