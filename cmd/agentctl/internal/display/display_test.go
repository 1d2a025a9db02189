package display

import (
	"strings"
	"testing"

	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

func TestCostIsNeverMadeUp(t *testing.T) {
	for want, totals := range map[string]*transcriptv1.Totals{
		"$0.00":           nil,
		"$0.0042":         {Requests: 1, CostUsd: 0.0042},
		"$12.50":          {Requests: 2, CostUsd: 12.5},
		"$1.00 + unknown": {Requests: 2, CostUsd: 1, UnpricedRequests: 1},
		"unknown":         {Requests: 2, UnpricedRequests: 2},
	} {
		if got := Cost(totals); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestCallIsOneShortSafeLine(t *testing.T) {
	for _, test := range []struct{ name, arguments, want string }{
		{"bash", `{"command":"cd a\nmake \u001b[2Jtest"}`, "bash cd a make test"},
		{"write_file", `{"content":"x","path":"a b.go"}`, "write_file a b.go"},
		{"other", `{"command":7}`, `other {"command":7}`},
		{"bash", `{"command":"` + strings.Repeat("é", 100) + `"}`, "bash " + strings.Repeat("é", 17) + "…"},
	} {
		if got := Call(&transcriptv1.ToolCall{Name: test.name, Arguments: test.arguments}, 40); got != test.want {
			t.Errorf("got %q, want %q", got, test.want)
		}
	}
}
