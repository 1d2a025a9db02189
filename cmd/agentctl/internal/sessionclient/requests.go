package sessionclient

import (
	"math"

	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
)

// NoReplay, as the record to attach after, asks only for what happens from now on.
const NoReplay = math.MaxInt32

// Attach joins a session that may be running, and replays the records after one.
func Attach(sessionID string, afterRecord int32) *orchestratorv1.Open {
	return &orchestratorv1.Open{Target: &orchestratorv1.Open_Attach{Attach: &orchestratorv1.Attach{SessionId: sessionID, AfterRecord: afterRecord}}}
}

// Prompt starts a turn, or steers the running one.
func Prompt(prompt *orchestratorv1.Prompt) *Request {
	return &Request{Request: &orchestratorv1.SessionRequest_Prompt{Prompt: prompt}}
}

// Resume finishes the open turn.
func Resume() *Request {
	return &Request{Request: &orchestratorv1.SessionRequest_Resume{Resume: &orchestratorv1.Resume{}}}
}

// Interrupt stops the running turn or compaction.
func Interrupt() *Request {
	return &Request{Request: &orchestratorv1.SessionRequest_Interrupt{Interrupt: &orchestratorv1.Interrupt{}}}
}

// Withdraw interrupts, and has the sender's prompts that wait rejected.
func Withdraw() *Request {
	return &Request{Request: &orchestratorv1.SessionRequest_Interrupt{Interrupt: &orchestratorv1.Interrupt{Withdraws: true}}}
}

// Command runs a command of the user's in the sandbox.
func Command(text string) *Request {
	return &Request{Request: &orchestratorv1.SessionRequest_Command{Command: &orchestratorv1.Command{Text: text}}}
}

// Compact compacts the context now.
func Compact(focus string) *Request {
	return &Request{Request: &orchestratorv1.SessionRequest_Compact{Compact: &orchestratorv1.Compact{Focus: focus}}}
}

// Pin stores words that every compaction keeps.
func Pin(text string) *Request {
	return &Request{Request: &orchestratorv1.SessionRequest_Pin{Pin: &orchestratorv1.Pin{Text: text}}}
}

// Configure changes the model or the policy.
func Configure(options *orchestratorv1.Options) *Request {
	return &Request{Request: &orchestratorv1.SessionRequest_Configure{Configure: options}}
}

// Answer answers the model's question.
func Answer(toolCallID, text string) *Request {
	return &Request{Request: &orchestratorv1.SessionRequest_Answer{Answer: &orchestratorv1.Answer{ToolCallId: toolCallID, Text: text}}}
}

// Sync is answered once the orchestrator has taken the requests before it, so that the client may leave.
func Sync() *Request {
	return &Request{Request: &orchestratorv1.SessionRequest_Sync{Sync: &orchestratorv1.Sync{}}}
}

func startsWork(request *Request) bool {
	return request.GetPrompt() != nil || request.GetResume() != nil
}

func notice(text string) *Event {
	return &Event{Event: &orchestratorv1.SessionResponse_Notice{Notice: text}}
}
