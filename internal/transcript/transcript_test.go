package transcript

import (
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"pgregory.net/rapid"

	pb "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

func TestFitKeepsBothEndsAndPointsAtTheRest(t *testing.T) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		t.Fatal(err)
	}
	count := func(text string) int32 { return int32(len(text) / 3) }
	rapid.Check(t, func(t *rapid.T) {
		text := strings.Repeat(rapid.String().Draw(t, "text"), rapid.IntRange(1, 200).Draw(t, "times"))
		limit := rapid.Int32Range(30, 500).Draw(t, "limit")
		got := Fit(text, 7, limit, count)
		if count(got) > limit || !utf8.ValidString(got) || count(text) <= limit && got != text {
			t.Fatalf("got %d tokens: %q", count(got), got)
		}
		if head, rest, cut := strings.Cut(got, "\n[… cut; "); cut {
			tail, points := strings.CutPrefix(rest, fmt.Sprintf("history_read {\"message\":7,\"offset\":%d} has the rest …]\n", len(head)))
			if !points || !strings.HasPrefix(text, head) || !strings.HasSuffix(text, tail) {
				t.Fatalf("got %q", got)
			}
		}
	})
	if got := Fit(strings.Repeat("x", 100), 0, -5, count); got != "\n[… cut …]\n" {
		t.Errorf("with no room, got %q", got)
	}
}

func TestLine(t *testing.T) {
	for text, want := range map[string]string{" a\r\n\tb ": "a b", "ééééé": "éé…", "": "", "a" + strings.Repeat(" ", 50) + "b": "a…"} {
		if got := Line(text, 5); got != want {
			t.Errorf("Line(%q) = %q, want %q", text, got, want)
		}
	}
}

func countedReply(number, estimated, reported int32) *pb.Message {
	return &pb.Message{Number: number, Tokens: 10, Model: "m", EstimatedInputTokens: estimated, Usage: &pb.Usage{InputTokens: reported}}
}

func TestSize(t *testing.T) {
	prompt, output := &pb.Message{Number: 2, Tokens: 900}, &pb.Message{Number: 9, Tokens: 990}
	for name, c := range map[string]struct {
		replies []*pb.Message
		change  func(*pb.Context)
		want    int32
	}{
		"no count yet":            {want: 1990},
		"zero usage":              {replies: []*pb.Message{countedReply(3, 1000, 0)}, want: 2000},
		"a count of only a part":  {replies: []*pb.Message{countedReply(3, 1000, 100)}, want: 2000},
		"a count, then estimates": {replies: []*pb.Message{countedReply(3, 1000, 1500)}, want: 1500 + 1500},
		"a thrifty provider":      {replies: []*pb.Message{countedReply(3, 1000, 500)}, want: 500 + 1000},
		"a fixed overhead":        {replies: []*pb.Message{countedReply(3, 1000, 3000), countedReply(5, 4000, 6000)}, want: 6000 + 1000},
		"Claude, uncounted":       {change: func(c *pb.Context) { c.Settings.Model.Api = pb.Api_API_ANTHROPIC }, want: 2587},
		"a count from before a compaction": {replies: []*pb.Message{countedReply(3, 50_000, 100_000)}, want: 2 * 2500,
			change: func(c *pb.Context) { c.Compaction = &pb.Compaction{Number: 10, Rendered: &pb.Message{Tokens: 500}} }},
		"no count left in view": {change: func(c *pb.Context) { c.Compaction = &pb.Compaction{Number: 10, Scale: 2} }, want: 2 * 1990},
		"another model's count": {replies: []*pb.Message{countedReply(3, 1000, 3000)}, want: 2000,
			change: func(c *pb.Context) { c.Settings.Model.Name, c.Settings.PrefixSince = "other", 10 }},
	} {
		context := &pb.Context{
			Settings: &pb.Settings{PrefixTokens: 100, Model: &pb.Model{Name: "m"}},
			Messages: slices.Concat([]*pb.Message{prompt}, c.replies, []*pb.Message{output}),
		}
		if c.change != nil {
			c.change(context)
		}
		if got := Size(context); got != c.want {
			t.Errorf("%s: got %d, want %d", name, got, c.want)
		}
	}
}

func TestACompactionKeepsWhatCameWhileItWasWritten(t *testing.T) {
	context := &pb.Context{}
	for number, text := range []string{"dropped", "replaced", "kept", "later"} {
		Apply(context, &pb.Record{Kind: &pb.Record_Message{Message: &pb.Message{Number: int32(number + 1), Text: text}}})
	}
	snapshot := Through(context, 3)
	Apply(context, &pb.Record{Kind: &pb.Record_Compaction{Compaction: &pb.Compaction{
		SeenThrough: 3, Rendered: Notice("checkpoint"),
		Kept: []*pb.Kept{{Number: 2, Replacement: &pb.Message{Number: 2, Text: "stub"}}, {Number: 3}},
	}}})
	for context, want := range map[*pb.Context]string{context: "checkpoint stub kept later ", snapshot: "dropped replaced kept "} {
		got := ""
		for _, message := range Sent(context) {
			got += message.GetText() + " "
		}
		if got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestOpenStep(t *testing.T) {
	a, b := &pb.ToolCall{Id: "a"}, &pb.ToolCall{Id: "b"}
	messages := []*pb.Message{{Role: pb.Role_ROLE_ASSISTANT, ToolCalls: []*pb.ToolCall{a, b}}, Interrupted(b), Interrupted(a)}
	for n, want := range [][]*pb.ToolCall{nil, {a, b}, {a}, nil} {
		if _, got := OpenStep(messages[:n]); !slices.Equal(got, want) {
			t.Errorf("after %d messages: got %v", n, got)
		}
	}
}

func TestReadableShowsTheUncappedTextAndTheCalls(t *testing.T) {
	got := Readable(&pb.Message{Text: "sho", FullText: "shown", ToolCalls: []*pb.ToolCall{{Name: "bash", Arguments: `{"command":"a\nb\\n"}`}}})
	if want := "shown\nbash {\"command\":\"a\nb\\n\"}"; got != want {
		t.Errorf("got %q", got)
	}
}

func TestBadTodoListsSayHowToMendThem(t *testing.T) {
	for arguments, want := range map[string]string{
		`{}`:                                     "send the whole list",
		`{"items":[{"text":""}]}`:                "item 1 needs a text",
		`{"items":[{"text":"a","status":"eh"}]}`: "use pending, active or done",
		`{"items":[` + strings.Repeat(`{},`, 50) + `{}]}`: "at most 50",
	} {
		if _, err := ParseTodos(arguments); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v", arguments, err)
		}
	}
}
