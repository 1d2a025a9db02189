package llm

import (
	"errors"
	"net/url"

	"github.com/longhaul/longhaul/internal/telemetry"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// describe names the provider by the API that is spoken, as OpenTelemetry's conventions allow. The host tells the rest.
func (c *client) describe(request Request) telemetry.ModelRequest {
	provider := "openai"
	if c.endpoint.api == transcriptv1.Api_API_ANTHROPIC {
		provider = "anthropic"
	}
	host := (&url.URL{Host: c.endpoint.host}).Hostname()
	return telemetry.ModelRequest{Provider: provider, Host: host, Model: c.model.GetName(), Purpose: string(request.Purpose)}
}

func resultOf(reply Reply, err error) telemetry.ModelResult {
	if failure, ok := errors.AsType[*Error](err); ok {
		kinds := [...]string{Fatal: "fatal", Transient: "transient", Overflow: "overflow"}
		return telemetry.ModelResult{Failure: kinds[failure.Kind], Message: failure.Message, Usage: reply.Message.GetUsage()}
	}
	if err != nil {
		return telemetry.ModelResult{Failure: "cancelled", Usage: reply.Message.GetUsage()}
	}
	finish := [...]string{FinishDone: "stop", FinishLength: "length", FinishOther: "other"}[reply.Finish]
	if reply.Finish == FinishDone && len(reply.Message.GetToolCalls()) > 0 {
		finish = "tool_calls"
	}
	return telemetry.ModelResult{Finish: finish, Usage: reply.Message.GetUsage()}
}
