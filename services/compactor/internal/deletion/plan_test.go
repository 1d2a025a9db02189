package deletion

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/longhaul/longhaul/internal/transcript"
	pb "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/compactor/internal/tokens"
)

func numbered(messages ...*pb.Message) []*pb.Message {
	for i, message := range messages {
		message.Number, message.Tokens = int32(i+1), tokens.Message(message)
	}
	return messages
}

func reply(text string, calls ...*pb.ToolCall) *pb.Message {
	return &pb.Message{Role: pb.Role_ROLE_ASSISTANT, Text: text, ToolCalls: calls}
}

func result(call *pb.ToolCall, text string) *pb.Message {
	return transcript.Result(call, pb.ToolStatus_TOOL_STATUS_OK, text)
}

func paragraph(word string) string {
	return word + strings.Repeat(" é", 600) + "\n"
}

func example() *plan {
	call := func(id, tool string) *pb.ToolCall { return &pb.ToolCall{Id: id, Name: tool, Arguments: "{}"} }
	a, b, c, d, e, f := call("a", "bash"), call("b", "bash"), call("c", "bash"), call("d", "skill"), call("e", "bash"), call("f", "bash")
	signed := reply("Two at once.", a, b)
	signed.Reasoning = []*pb.Reasoning{{Text: "hmm", ProviderData: "signature"}, {ProviderData: "sealed"}}
	return newPlan(numbered(
		&pb.Message{Role: pb.Role_ROLE_USER, Text: "Mend the log."}, // 1
		signed, result(a, "log a.b"), result(b, "log axb"), // 2 to 4
		reply("", c), result(c, paragraph("one")+paragraph("two")+paragraph("three")), // 5, 6
		reply("", d, e), result(d, "a skill's log"), result(e, "done"), // 7 to 9
		reply(strings.Repeat("Mended. ", 20)),                                              // 10
		&pb.Message{Role: pb.Role_ROLE_USER, Origin: pb.Origin_ORIGIN_PIN, Text: "A pin."}, // 11
		transcript.Notice("A notice."),                                                     // 12
		reply("", f), result(f, "newest log"),                                              // 13, 14
	), 12)
}

// changes describes what a plan does: "-3" for a message that goes, "~2[b]" for one that is left with call b.
func changes(p *plan) string {
	var changed []string
	kept := p.kept()
	for _, e := range p.entries {
		switch at := slices.IndexFunc(kept, func(m *pb.Message) bool { return m.GetNumber() == e.number() }); {
		case at < 0:
			changed = append(changed, fmt.Sprint(-e.number()))
		case kept[at] != e.message:
			var left []string
			for _, call := range kept[at].GetToolCalls() {
				left = append(left, call.GetId())
			}
			for range kept[at].GetReasoning() {
				left = append(left, "reasoning")
			}
			changed = append(changed, fmt.Sprintf("~%d%v", e.number(), left))
		}
	}
	return strings.Join(changed, " ")
}

func TestCalls(t *testing.T) {
	for _, c := range []struct{ tool, arguments, says, changes string }{
		{toolDelete, `{"deletions":[{"entry":2}]}`, "Deleted", "-2 -3 -4"},
		{toolDelete, `{"deletions":[{"entry":3},{"entry":3}]}`, "Deleted", "~2[b] -3"},
		{toolDelete, `{"deletions":[{"entry":3},{"entry":4}]}`, "Deleted", "~2[] -3 -4"},
		{toolDelete, `{"deletions":[{"entry":2,"blocks":[1]}]}`, "Deleted", "~2[a b]"},
		{toolDelete, `{"deletions":[{"entry":2,"blocks":[4]}]}`, "Deleted", "~2[a] -4"},
		{toolDelete, `{"deletions":[{"entry":2,"blocks":[2,3,4]}]}`, "Deleted", "-2 -3 -4"},
		{toolDelete, `{"deletions":[{"entry":6}]}`, "Deleted", "-5 -6"},
		{toolDelete, `{"deletions":[{"entry":6,"blocks":[2]}]}`, "Deleted", "~6[]"},
		{toolDelete, `{"deletions":[{"entry":6,"blocks":[1,2,3]}]}`, "Deleted", "-5 -6"},
		{toolDelete, `{"deletions":[{"entry":9}]}`, "Deleted", "~7[d] -9"},
		{toolDelete, `{"deletions":[{"entry":10},{"entry":12}]}`, "Deleted", "~10[] -12"},

		{toolDelete, `{"deletions":[{"entry":3},{"entry":1}]}`, "entry 1 is protected (the user's words)", ""},
		{toolDelete, `{"deletions":[{"entry":11}]}`, "(a pin)", ""},
		{toolDelete, `{"deletions":[{"entry":8}]}`, "(a skill)", ""},
		{toolDelete, `{"deletions":[{"entry":7}]}`, "block 1 of entry 7 is the call of entry 8", ""},
		{toolDelete, `{"deletions":[{"entry":13}]}`, "(recent)", ""},
		{toolDelete, `{"deletions":[{"entry":99}]}`, "no entry 99", ""},
		{toolDelete, `{"deletions":[{"entry":6,"blocks":[0]}]}`, "its blocks are 1 to 3", ""},
		{toolDelete, `{"deletions":[{"entry":6,"block":2}]}`, `unknown field "block"`, ""},
		{toolDelete, `{"deletions":"all"}`, "schema", ""},
		{toolDelete, `{}`, "name what to delete", ""},
		{"bash", `{}`, "no such tool", ""},

		{toolGrepDelete, `{"pattern":"a.b"}`, "1 match", "~2[b] -3"},
		{toolGrepDelete, `{"pattern":"a.b$","regex":true,"expected_match_count":2}`, "2 match", "~2[] -3 -4"},
		{toolGrepDelete, `{"pattern":"log"}`, "2 match, and 3 more were skipped as protected", "~2[] -3 -4"},
		{toolGrepDelete, `{"pattern":"two","target":"block"}`, "1 match", "~6[]"},
		{toolGrepDelete, `{"pattern":"log","max_matches":1}`, "raise max_matches", ""},
		{toolGrepDelete, `{"pattern":"log","expected_match_count":0}`, "you expected 0", ""},
		{toolGrepDelete, `{"pattern":"pin"}`, "0 match, and 1 more", ""},
		{toolGrepDelete, `{"pattern":"(","regex":true}`, "missing closing", ""},
		{toolGrepDelete, `{"pattern":""}`, "needs 1 to 500 bytes", ""},
		{toolGrepDelete, `{"pattern":"log","target":"line"}`, `"entry" or "block"`, ""},

		{toolSearch, `{"query":"A.B"}`, "1 entries match.\nentry 3, ", ""},
		{toolSearch, `{"query":"three"}`, "| offset 3692 |", ""},
		{toolRead, `{"entry":6,"offset":3692,"length":7}`, "bytes 3692 to 3698 of 5498\nthree ", ""},
		{toolRead, `{"entry":2}`, "[block 2: text, ", ""},
		{toolRead, `{"entry":2,"offset":9000}`, "give an offset", ""},
		{toolRead, `{"entry":2,"length":-1}`, "a length above 0", ""},
	} {
		p := example()
		says, err := p.run(&pb.ToolCall{Name: c.tool, Arguments: c.arguments})
		if err != nil {
			says = err.Error()
		}
		if !strings.Contains(says, c.says) || changes(p) != c.changes || (p.freed > 0) != (c.changes != "") {
			t.Errorf("%s %s says %q and does %q; want %q and %q", c.tool, c.arguments, says, changes(p), c.says, c.changes)
		}
	}
}

func TestWhatIsLeftOfAnEntryIsWordForWord(t *testing.T) {
	p := example()
	if err := p.delete([]target{{Entry: 6, Blocks: []int{2}}}); err != nil {
		t.Fatal(err)
	}
	left := p.kept()[5]
	if want := paragraph("one") + "[… deleted; history_read message 6 has it …]\n" + paragraph("three"); left.GetText() != want {
		t.Errorf("got %q", left.GetText())
	}
	if freed := p.entries[5].message.GetTokens() - left.GetTokens(); p.freed < freed*9/10 || p.freed > freed*11/10 {
		t.Errorf("the planner is told of %d tokens, and %d are freed", p.freed, freed)
	}
}

// BenchmarkPlanOver10000Entries indexes a context, then decodes, validates and marks the deletion of every result.
func BenchmarkPlanOver10000Entries(b *testing.B) {
	var messages []*pb.Message
	var targets []string
	for i := range 5000 {
		call := &pb.ToolCall{Id: fmt.Sprint("call_", i), Name: "bash", Arguments: `{"command":"go test ./..."}`}
		messages = append(messages, reply("I run the tests.", call), result(call, strings.Repeat("ok\texample.com/project/package\t0.01s\n", 20)))
		targets = append(targets, fmt.Sprintf(`{"entry":%d}`, len(messages)))
	}
	messages = numbered(messages...)
	call := &pb.ToolCall{Name: toolDelete, Arguments: `{"deletions":[` + strings.Join(targets, ",") + `]}`}
	for b.Loop() {
		if _, err := newPlan(messages, len(messages)).run(call); err != nil {
			b.Fatal(err)
		}
	}
}
