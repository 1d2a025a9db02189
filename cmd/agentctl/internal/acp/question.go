package acp

import (
	"context"
	"strings"

	sdk "github.com/coder/acp-go-sdk"

	"github.com/longhaul/longhaul/cmd/agentctl/internal/sessionclient"
	"github.com/longhaul/longhaul/internal/transcript"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
)

// The fields of a question's form.
const choiceField, answerField = "choice", "answer"

// noAnswer stands for a form that was dismissed, left empty, or could not be shown.
const noAnswer = "(No answer. Decide for yourself, and say what you assumed.)"

// ask shows the model's question as a form, and does not wait for the answer.
func (s *session) ask(ctx context.Context, question *orchestratorv1.Question) {
	fields := map[string]sdk.ElicitationPropertySchema{
		answerField: {String: &sdk.ElicitationPropertySchemaString{Type: "string", Title: new("In your own words")}},
	}
	if choices := question.GetChoices(); len(choices) > 0 {
		fields[choiceField] = sdk.ElicitationPropertySchema{String: &sdk.ElicitationPropertySchemaString{Type: "string", Title: new("Suggestions"), Enum: choices}}
	}
	form := &sdk.CreateElicitationForm{
		Mode: "form", Message: question.GetText(),
		RequestedSchema: sdk.ElicitationSchema{Type: sdk.ElicitationSchemaTypeObject, Properties: fields},
		Session:         &sdk.ElicitationSessionScope{SessionId: s.id, ToolCallId: new(s.updates.callID(question.GetToolCallId()))},
	}
	ctx, s.endQuestion = context.WithCancel(ctx)
	go func() {
		// An error leaves the response empty, which is no answer.
		response, _ := s.updates.editor.CreateElicitation(ctx, sdk.CreateElicitationRequest{Form: form})
		if ctx.Err() == nil {
			s.stream.Send(sessionclient.Answer(question.GetToolCallId(), answerIn(response)))
		}
	}()
}

func answerIn(response sdk.CreateElicitationResponse) string {
	var parts []string
	if response.Accept != nil {
		for _, field := range []string{choiceField, answerField} {
			if value := response.Accept.Content[field].String; value != nil && strings.TrimSpace(string(*value)) != "" {
				parts = append(parts, string(*value))
			}
		}
	}
	if len(parts) == 0 {
		return noAnswer
	}
	return transcript.Clean(strings.Join(parts, "\n"))
}
