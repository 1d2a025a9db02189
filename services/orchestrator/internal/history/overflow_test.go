package history

import (
	"testing"

	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

func TestDroppedReasoningIsNoTruncation(t *testing.T) {
	for name, reasoning := range map[string][]*transcriptv1.Reasoning{"plain": nil, "reasoned": {{Text: "hm"}}} {
		sent := &transcriptv1.Context{Settings: &transcriptv1.Settings{Model: &transcriptv1.Model{BaseUrl: "http://localhost/v1"}}, Messages: []*transcriptv1.Message{
			{Number: 1, Role: transcriptv1.Role_ROLE_USER, Tokens: 17_000},
			{Number: 2, Role: transcriptv1.Role_ROLE_ASSISTANT, Tokens: 3000, Reasoning: reasoning},
			{Number: 3, Role: transcriptv1.Role_ROLE_ASSISTANT, Tokens: 100, Usage: &transcriptv1.Usage{InputTokens: 20_000}},
			{Number: 4, Role: transcriptv1.Role_ROLE_USER, Tokens: 300},
		}}
		if _, got := countIsLow(sent, 17_400); got != (reasoning == nil) {
			t.Errorf("%s: truncated is %v", name, got)
		}
	}
}
