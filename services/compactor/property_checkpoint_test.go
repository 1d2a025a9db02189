package compactor_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/longhaul/longhaul/internal/llm"
	"github.com/longhaul/longhaul/internal/transcript"
	pb "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// TestRandomPastesAndWindows checks that nothing of the user's leaves the view silently, or for good.
func TestRandomPastesAndWindows(t *testing.T) {
	windows := rapid.SampledFrom([]int32{6000, 8000, 16_000, 32_000})
	client := directTo(func(llm.Request) (llm.Reply, error) { return says(inForm(prose(200))), nil })
	var omissions, cuts int
	rapid.Check(t, func(t *rapid.T) {
		s := newSession(t, client, &pb.Model{ContextWindow: windows.Draw(t, "window")}, &pb.Policy{KeepMessages: new(int32(0)), KeepTokens: new(int32(0))})
		written := []*pb.Message{s.prompt("The first request.")}
		write := func(origin pb.Origin, tokens int) {
			s.answer("Shall I go on?")
			text := fmt.Sprintf("<%d> %s</%[1]d>", s.next(), prose(tokens))
			written = append(written, s.add(&pb.Message{Role: pb.Role_ROLE_USER, Origin: origin, Text: text}))
		}
		for range rapid.IntRange(1, 6).Draw(t, "events") {
			switch rapid.SampledFrom([]string{"rules", "paste", "pin", "todos", "window"}).Draw(t, "event") {
			case "rules":
				for range rapid.IntRange(1, 30).Draw(t, "rules") {
					write(pb.Origin_ORIGIN_UNSPECIFIED, 10)
				}
			case "paste":
				write(pb.Origin_ORIGIN_UNSPECIFIED, rapid.IntRange(500, 3000).Draw(t, "paste"))
			case "pin":
				write(pb.Origin_ORIGIN_PIN, rapid.IntRange(0, 800).Draw(t, "pin"))
			case "todos":
				items := make([]string, rapid.IntRange(1, 50).Draw(t, "todos"))
				for i := range items {
					items[i] = fmt.Sprintf(`{"text":"item %d.%d has to be done well"}`, s.next(), i)
				}
				s.call("todo", `{"items":[`+strings.Join(items, ",")+`]}`, "ok")
			case "window":
				s.resize(windows.Draw(t, "window"))
			}
			s.call("bash", "{}", "ok")
			got := s.ask(t.Context(), s.request(overflow))
			s.swapIn(got.Compaction)
			if retained := got.GetTokensAfter() - s.Settings.GetPrefixTokens(); retained > s.budget.GetRetained() {
				t.Fatalf("%d tokens are retained, and the budget has %d", retained, s.budget.GetRetained())
			}
			omitted, cut := s.checkAccountedFor(written)
			omissions, cuts = omissions+omitted, cuts+cut
		}

		s.resize(200_000)
		s.call("bash", "{}", "ok")
		s.swapIn(s.ask(t.Context(), s.request(overflow)).Compaction)
		if omitted, cut := s.checkAccountedFor(written); omitted+cut > 0 || s.notices() != "" {
			t.Fatalf("with room for all, %d are left out and %d cut: %s", omitted, cut, s.notices())
		}
	})
	if omissions == 0 || cuts == 0 {
		t.Errorf("the random sessions left out %d messages and cut %d", omissions, cuts)
	}
}

// checkAccountedFor fails unless each message and todo item is whole in view, or else the user is told.
func (s *session) checkAccountedFor(written []*pb.Message) (omitted, cut int) {
	view, checkpoint := s.view(), s.Compaction.GetCheckpoint()
	told := func(missing bool, what string) {
		if missing && !strings.Contains(s.notices(), what) {
			s.t.Fatalf("the user is not told %q, only %q", what, s.notices())
		}
	}
	for _, message := range written {
		pinned, listed := message.GetOrigin() == pb.Origin_ORIGIN_PIN, slices.Contains(checkpoint.GetOmittedNumbers(), message.GetNumber())
		switch {
		case strings.Contains(view, message.GetText()):
			continue
		case listed:
			omitted++
		case strings.Contains(view, fmt.Sprintf(`history_read {"message":%d,`, message.GetNumber())):
			cut++
		default:
			s.t.Fatalf("message %d is gone without a trace", message.GetNumber())
		}
		told(pinned, "your pins")
		told(!pinned && listed, "no longer sees")
		told(!pinned && !listed, "only the start and the end")
	}
	for _, todo := range transcript.Todos(s.Context) {
		told(!strings.Contains(view, todo.GetText()), "todo items")
	}
	// Where the short messages are a small part of the room, no paste may cost one its place.
	if omitted > 0 && int32(len(written))*80+int32(len(checkpoint.GetTodos()))*15 < s.budget.GetRetained()/4 &&
		!slices.ContainsFunc(written, func(m *pb.Message) bool { return m.GetOrigin() == pb.Origin_ORIGIN_PIN }) {
		s.t.Fatalf("%d of only %d messages are left out", omitted, len(written))
	}
	return omitted, cut
}
