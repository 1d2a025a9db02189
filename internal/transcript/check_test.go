package transcript_test

import (
	"math"
	"strings"
	"testing"

	"github.com/longhaul/longhaul/internal/transcript"
	pb "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

func TestCheckCompaction(t *testing.T) {
	type (
		context    = *pb.Context
		compaction = *pb.Compaction
	)
	stub := func() *pb.Message {
		return &pb.Message{Number: 16, Role: pb.Role_ROLE_TOOL, ToolCallId: "a", Text: "cleared", Tokens: 5}
	}
	for name, c := range map[string]struct {
		change func(context, compaction)
		want   string
	}{
		"as it is":     {func(context, compaction) {}, ""},
		"a stub":       {func(_ context, c compaction) { c.Kept[2].Replacement = stub() }, ""},
		"the future":   {func(_ context, c compaction) { c.SeenThrough = 17 }, "seen_through is 17"},
		"the past":     {func(_ context, c compaction) { c.SeenThrough = 0 }, "seen_through is 0"},
		"out of view":  {func(_ context, c compaction) { c.Kept[0].Number = 3 }, "not in view"},
		"out of order": {func(_ context, c compaction) { c.Kept[0].Number = 16 }, "kept after"},
		"another's":    {func(_ context, c compaction) { c.Follows = 7 }, "follows compaction 7"},
		"not covered":  {func(_ context, c compaction) { c.Covered = []int32{13} }, "is covered"},
		"no call":      {func(_ context, c compaction) { c.Kept = append(c.Kept[:1], c.Kept[2]) }, "no open call"},
		"no result":    {func(_ context, c compaction) { c.Kept = c.Kept[:2] }, "no result"},
		"nothing":      {func(_ context, c compaction) { c.Kept, c.Rendered = nil, nil }, "no message"},
		"no size":      {func(_ context, c compaction) { c.Rendered.Tokens = 0 }, "checkpoint has no size"},
		"no role":      {func(_ context, c compaction) { c.Rendered.Role = 0 }, "in place of ROLE_USER"},
		"no text":      {func(_ context, c compaction) { c.Rendered.Text = "" }, "is empty"},
		"empty image":  {func(_ context, c compaction) { c.Rendered.Images = []*pb.Image{{Name: "a.png"}} }, "without data"},
		"renumbered":   {func(_ context, c compaction) { c.Kept[1].Replacement = stub() }, "has the number 16"},
		"stub lost":    {func(x context, _ compaction) { x.Compaction.Kept = []*pb.Kept{{Number: 16, Replacement: stub()}} }, "without the replacement"},
		"too large":    {func(_ context, c compaction) { c.Rendered.Tokens = 871 }, "1001 tokens"},
		"far too big":  {func(_ context, c compaction) { c.Rendered.Tokens = math.MaxInt32 }, "the limit is 1000"},
		"no request":   {func(_ context, c compaction) { c.Rendered.Text = "A summary." }, "message 12"},
		"no steering":  {func(_ context, c compaction) { c.Kept = c.Kept[1:] }, "message 14"},
		"an old request": {func(x context, c compaction) {
			x.Compaction.Checkpoint = &pb.Checkpoint{UserWords: []*pb.UserWords{{Number: 12, Text: "Port the parser."}}}
			x.Messages, c.Rendered.Text = x.Messages[1:], "A summary."
		}, "message 12"},
		"answered": {func(x context, c compaction) {
			x.Messages = append(x.Messages, &pb.Message{Number: 17, Role: pb.Role_ROLE_ASSISTANT, Text: "Ported.", Tokens: 10})
			c.Rendered.Text, c.Rendered.Tokens = "A summary.", 5
		}, ""},
	} {
		before := &pb.Context{Settings: &pb.Settings{PrefixTokens: 100}, Compaction: &pb.Compaction{Number: 11, SeenThrough: 10}, Messages: []*pb.Message{
			{Number: 12, Role: pb.Role_ROLE_USER, Text: "Port the parser.", Tokens: 10},
			{Number: 14, Role: pb.Role_ROLE_USER, Text: "To Go.", Steers: 12, Tokens: 10},
			{Number: 15, Role: pb.Role_ROLE_ASSISTANT, ToolCalls: []*pb.ToolCall{{Id: "a"}}, Tokens: 10},
			{Number: 16, Role: pb.Role_ROLE_TOOL, ToolCallId: "a", Tokens: 10},
		}}
		made := &pb.Compaction{
			SeenThrough: 16, Kept: []*pb.Kept{{Number: 14}, {Number: 15}, {Number: 16}},
			Rendered: &pb.Message{Role: pb.Role_ROLE_USER, Text: "The user asked: Port the parser.", Tokens: 870},
		}
		c.change(before, made)
		if err := transcript.CheckCompaction(before, made, 1000); (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", name, err, c.want)
		}
	}
}
