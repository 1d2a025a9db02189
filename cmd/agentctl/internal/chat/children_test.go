package chat

import (
	"strings"
	"testing"
)

func TestAChildsRequestMovesTheCostAndNotTheGauge(t *testing.T) {
	s := testScreen(t)
	s.play(`usage {charge {purpose: "step"} session {cost_usd: 1} context_tokens: 300 budget {window: 1000}}`)
	for _, purpose := range []string{"delegate", "review"} {
		s.play(`usage {charge {purpose: "` + purpose + `"} session {cost_usd: 2} context_tokens: 900 budget {window: 1000}}`)
	}
	if status := s.status(); !strings.Contains(status, "$2.00") || !strings.Contains(status, "0.3k/1.0k") {
		t.Errorf("the status line is %q", status)
	}
}

func TestAChildsCallsArePrintedOnlyWhereNothingIsDrawn(t *testing.T) {
	for _, raw := range []bool{false, true} {
		s := testScreen(t)
		s.raw = raw
		s.play(`prompt {role: ROLE_USER}`, `child {session {id: "c" title: "Read"}}`, `child {session {id: "c"} tool_call {name: "bash" arguments: "ls"}}`)
		if printed := strings.Contains(s.scrollback(), "→ bash ls"); printed != raw {
			t.Errorf("with raw %v, the scrollback is:\n%s", raw, s.scrollback())
		}
	}
}
