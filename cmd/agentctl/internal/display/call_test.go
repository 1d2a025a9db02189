package display

import (
	"testing"

	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

func TestCallShowsWhatMatters(t *testing.T) {
	for _, test := range []struct{ name, arguments, want string }{
		{"delegate", `{"task": "Read\nthe parser"}`, "delegate Read the parser"},
		{"delegate", `{"write": true, "task": "Mend it"}`, "delegate (may write) Mend it"},
		{"give_up", `{"reason": "The test needs a network"}`, "give_up The test needs a network"},
		{"bash", `{"command": "make serve", "background": true}`, "bash (background) make serve"},
		{"job", `{"id": 2, "action": "wait", "until": "ready"}`, "job 2 wait until ready"},
		{"job", `{"id": "2", "input": "\u0004"}`, `job 2 input "\x04"`},
		{"verdict", `{"approve": false, "findings": "No tests"}`, "verdict No tests"},
	} {
		if got := Call(&transcriptv1.ToolCall{Name: test.name, Arguments: test.arguments}, 80); got != test.want {
			t.Errorf("got %q, want %q", got, test.want)
		}
	}
}
