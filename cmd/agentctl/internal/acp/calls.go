package acp

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	sdk "github.com/coder/acp-go-sdk"

	"github.com/longhaul/longhaul/cmd/agentctl/internal/display"
	"github.com/longhaul/longhaul/cmd/agentctl/internal/plain"
	"github.com/longhaul/longhaul/internal/patch"
	"github.com/longhaul/longhaul/internal/toolargs"
	"github.com/longhaul/longhaul/internal/transcript"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// tailBytes is how much of a running call's output is shown. Each update replaces the one before, so it must be bounded.
const tailBytes = 2048

var kinds = map[string]sdk.ToolKind{
	transcript.ToolBash:          sdk.ToolKindExecute,
	transcript.ToolJob:           sdk.ToolKindExecute,
	transcript.ToolReadFile:      sdk.ToolKindRead,
	transcript.ToolListDir:       sdk.ToolKindRead,
	transcript.ToolSkill:         sdk.ToolKindRead,
	transcript.ToolHistoryRead:   sdk.ToolKindRead,
	transcript.ToolHistorySearch: sdk.ToolKindSearch,
	transcript.ToolWriteFile:     sdk.ToolKindEdit,
	transcript.ToolEditFile:      sdk.ToolKindEdit,
	transcript.ToolApplyPatch:    sdk.ToolKindEdit,
	transcript.ToolTodo:          sdk.ToolKindThink,
	transcript.ToolDelegate:      sdk.ToolKindThink,
}

var planStatuses = map[transcriptv1.TodoStatus]sdk.PlanEntryStatus{
	transcriptv1.TodoStatus_TODO_STATUS_PENDING: sdk.PlanEntryStatusPending,
	transcriptv1.TodoStatus_TODO_STATUS_ACTIVE:  sdk.PlanEntryStatusInProgress,
	transcriptv1.TodoStatus_TODO_STATUS_DONE:    sdk.PlanEntryStatusCompleted,
}

// callID names a call of the latest reply. The model's own ID may come again after a compaction.
func (u *updates) callID(id string) sdk.ToolCallId {
	return sdk.ToolCallId(fmt.Sprintf("%d-%s", u.reply.GetNumber(), id))
}

// call is nil unless the editor has been told of it.
func (u *updates) call(id string) *transcriptv1.ToolCall {
	calls := u.reply.GetToolCalls()
	if i := slices.IndexFunc(calls, func(call *transcriptv1.ToolCall) bool { return call.GetId() == id }); i >= 0 {
		return calls[i]
	}
	return nil
}

func (u *updates) updateCall(id string, changes ...sdk.ToolCallUpdateOpt) {
	if u.call(id) != nil {
		u.send(sdk.UpdateToolCall(u.callID(id), changes...))
	}
}

func (u *updates) announceCalls(reply *transcriptv1.Message) {
	u.reply = reply
	for _, call := range reply.GetToolCalls() {
		announced := &sdk.SessionUpdateToolCall{
			ToolCallId: u.callID(call.GetId()), Name: new(call.GetName()), Title: display.Call(call, lineWidth),
			Kind: cmp.Or(kinds[call.GetName()], sdk.ToolKindOther), Status: sdk.ToolCallStatusPending,
		}
		files := filesOf(call)
		if call.GetName() == transcript.ToolApplyPatch && len(files) > 0 {
			announced.Title = display.Short(call.GetName()+" "+strings.Join(files, ", "), lineWidth)
		}
		for _, name := range files {
			announced.Locations = append(announced.Locations, u.paths.locations(name, nil)...)
		}
		if arguments := json.RawMessage(call.GetArguments()); json.Valid(arguments) {
			announced.RawInput = arguments
		}
		u.send(sdk.SessionUpdate{ToolCall: announced})
	}
}

// filesOf gives the files that a call reads or changes, as the model named them.
func filesOf(call *transcriptv1.ToolCall) (names []string) {
	switch call.GetName() {
	case transcript.ToolReadFile, transcript.ToolWriteFile, transcript.ToolEditFile:
		names = append(names, toolargs.Lookup(call.GetArguments(), "path"))
	case transcript.ToolApplyPatch:
		// A broken patch names none, and its result says why.
		files, _ := patch.Parse(toolargs.Lookup(call.GetArguments(), "patch"))
		for _, file := range files {
			names = append(names, cmp.Or(file.MoveTo, file.Path))
		}
	}
	return names
}

func (u *updates) callBegan(call *transcriptv1.ToolCall) {
	u.updateCall(call.GetId(), sdk.WithUpdateStatus(sdk.ToolCallStatusInProgress))
}

func (u *updates) callPrinted(output *orchestratorv1.ToolOutput) {
	u.output = transcript.Tail(u.output+u.filter.NextOutput(output.GetText()), tailBytes)
	u.updateCall(output.GetToolCallId(), sdk.WithUpdateContent([]sdk.ToolCallContent{verbatim("", u.output)}))
}

// childProgressed shows a sub-agent under its call. A reviewer has none, and its verdict comes with the turn's end.
func (u *updates) childProgressed(progress *orchestratorv1.ChildProgress) {
	switch line, parent := u.children.Update(progress, lineWidth), progress.GetSession().GetParent(); {
	case line == "":
	case parent.GetKind() != transcriptv1.ChildKind_CHILD_KIND_REVIEWER:
		u.updateCall(parent.GetToolCallId(), sdk.WithUpdateContent([]sdk.ToolCallContent{verbatim("", line)}))
	case progress.GetToolCall() == nil:
		u.notify(line)
	}
}

func (u *updates) callEnded(result *transcriptv1.Message) {
	u.output, u.filter = "", plain.Filter{}
	status := sdk.ToolCallStatusCompleted
	if ended := result.GetToolStatus(); ended == transcriptv1.ToolStatus_TOOL_STATUS_ERROR || ended == transcriptv1.ToolStatus_TOOL_STATUS_INTERRUPTED {
		status = sdk.ToolCallStatusFailed
	}
	content, locations := diffContent(result.GetDiff(), u.paths)
	content = append(content, verbatim("", plain.Text(result.GetText())))
	for _, image := range imageBlocks(result) {
		content = append(content, sdk.ToolContent(image))
	}
	changes := []sdk.ToolCallUpdateOpt{sdk.WithUpdateStatus(status), sdk.WithUpdateContent(content)}
	if len(locations) > 0 {
		changes = append(changes, sdk.WithUpdateLocations(locations))
	}
	u.updateCall(result.GetToolCallId(), changes...)
	// The `todos` event says the same, but is not in the log, and is lost by a client that falls behind.
	if call := u.call(result.GetToolCallId()); call.GetName() == transcript.ToolTodo && status == sdk.ToolCallStatusCompleted {
		u.showPlan(call)
	}
}

func (u *updates) showPlan(call *transcriptv1.ToolCall) {
	todos, err := transcript.ParseTodos(call.GetArguments())
	if err != nil {
		return
	}
	entries := make([]sdk.PlanEntry, len(todos))
	for i, todo := range todos {
		entries[i] = sdk.PlanEntry{Content: todo.GetText(), Priority: sdk.PlanEntryPriorityMedium, Status: planStatuses[todo.GetStatus()]}
	}
	u.send(sdk.UpdatePlan(entries...))
}

// verbatim keeps an editor from reading a text as Markdown, by a fence that is longer than any in it.
func verbatim(language, text string) sdk.ToolCallContent {
	longest, run := 2, 0
	for _, r := range text {
		if run++; r != '`' {
			run = 0
		}
		longest = max(longest, run)
	}
	fence := strings.Repeat("`", longest+1)
	return sdk.ToolContent(sdk.TextBlock(fence + language + "\n" + strings.TrimSuffix(text, "\n") + "\n" + fence))
}
