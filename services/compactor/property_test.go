package compactor_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"github.com/longhaul/longhaul/internal/llm"
	"github.com/longhaul/longhaul/internal/transcript"
	pb "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/compactor/internal/tokens"
)

// world is a random session, run as the orchestrator runs one, against a model with random faults.
type world struct {
	*session
	*rand.Rand
	// scale is the provider's tokens for each estimated one; 0 if it reports no usage.
	scale     float64
	faultRate float64
	// counted is set after the first step. Until then, no one can know the scale.
	counted bool
	// pending is a compaction made in the background, and not yet swapped in.
	pending *pb.Compaction
	// previous is the last step's request, unless the prefix has changed since.
	previous       []*pb.Message
	first, current string
	pins           []string
	ran            map[pb.Strategy]int
}

func TestRandomSessions(t *testing.T) {
	ran := map[pb.Strategy]int{}
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			w := &world{
				Rand:      rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0)),
				scale:     rapid.SampledFrom([]float64{0, 1, 1.3, 2}).Draw(t, "scale"),
				faultRate: rapid.SampledFrom([]float64{0, 0.5, 1}).Draw(t, "faults"),
				ran:       ran,
			}
			policy := share(rapid.SampledFrom([]float64{0.8, 0.5, 1}).Draw(t, "compact at"))
			policy.Strategy = rapid.SampledFrom([]pb.Strategy{summary, prune, deleted}).Draw(t, "strategy")
			policy.KeepMessages = rapid.Ptr(rapid.Int32Range(0, 100), true).Draw(t, "keep messages")
			policy.KeepTokens = rapid.Ptr(rapid.Int32Range(0, 20_000), true).Draw(t, "keep tokens")
			window := rapid.Int32Range(6000, 24_000).Draw(t, "window")
			w.session = newSession(t, directTo(w.reply), &pb.Model{Name: "m", ContextWindow: window}, policy)
			w.released = rapid.Bool().Draw(t, "released orchestrator")
			w.userSpeaks()
			for range rapid.IntRange(15, 60).Draw(t, "steps") {
				w.makeRoom()
				w.checkRequest()
				w.modelSteps()
				w.somethingHappens()
			}
			w.checkResumes()
		})
	})
	if t.Logf("strategies that ran: %v", ran); len(ran) != 5 {
		t.Error("the random sessions missed a strategy")
	}
}

// text has at most about `most` of the provider's tokens, and mostly far fewer.
func (w *world) text(most int32) string {
	line := []string{prose(10), "漢字のテキストです。🙂", "aGVsbG8gd29ybGQ9x7Qz", "\t\t\r\n   \"</message>\\"}[w.IntN(4)]
	length := w.Float64() * w.Float64() * float64(most) / max(w.scale, 1)
	return "." + strings.Repeat(line, int(length)/int(tokens.Count(line)+1))
}

func (w *world) userSpeaks() {
	w.current = fmt.Sprintf("<request %d>", w.next())
	if w.first == "" {
		w.first = w.current
	}
	var images []*pb.Image
	if w.IntN(8) == 0 {
		images = make([]*pb.Image, 1+w.IntN(3))
		for i := range images {
			images[i] = &pb.Image{Name: "screen.png", Data: []byte("png")[:3*w.IntN(2)]}
		}
	}
	w.prompt(w.current+w.text(w.budget.GetUserMessage()), images...)
}

func (w *world) modelSteps() {
	estimate := transcript.Estimate(w.Context)
	reply := &pb.Message{Role: pb.Role_ROLE_ASSISTANT, Model: "m", Text: w.text(200), EstimatedInputTokens: estimate,
		Usage: &pb.Usage{InputTokens: transcript.Scaled(estimate, w.scale)}}
	if w.IntN(3) == 0 {
		reply.Reasoning = []*pb.Reasoning{{Text: w.text(300), ProviderData: "signed"}, {ProviderData: "sealed"}}
	}
	for range []int{0, 1, 1, 1, 1, 1, 2, 3, 16}[w.IntN(9)] {
		tool := []string{"bash", "bash", "bash", "bash", "read_file", "write_file", "write_file", "todo", "skill", "ask_user"}[w.IntN(10)]
		reply.ToolCalls = append(reply.ToolCalls, w.newCall(tool, fmt.Sprintf(
			`{"path":"src/f%d.go","name":"s%d","question":"Why?","items":[{"text":"item %[1]d"}],"content":%[3]q}`, w.IntN(300), w.IntN(9), prose(w.IntN(200)))))
	}
	w.counted = true
	calls := w.add(reply).GetToolCalls()
	for _, call := range calls {
		w.add(transcript.Result(call, pb.ToolStatus_TOOL_STATUS_OK, w.text(min(w.budget.GetResult(), w.budget.GetStepResults()/int32(len(calls))))))
	}
	if len(calls) == 0 {
		w.userSpeaks()
	}
}

func (w *world) somethingHappens() {
	switch w.IntN(40) {
	case 0, 1:
		w.userSpeaks()
	case 2, 3:
		w.add(transcript.Notice(w.text(500)))
	case 4, 5:
		if len(w.pins) < 2 {
			w.pins = append(w.pins, w.pin(fmt.Sprintf("<pin %d>", w.next())).GetText())
		}
	case 6:
		w.pending = nil
		w.keep(w.compute(manual))
	case 7:
		w.pending = nil
		w.resize(max(w.budget.GetWindow()/2, 6000))
		w.keep(w.compute(overflow))
	case 8:
		w.pending = nil
		w.resize(min(w.budget.GetWindow()*2, 24_000))
	}
}

func (w *world) makeRoom() {
	if w.size() > w.budget.GetLimit() || w.size() >= w.budget.GetThreshold() && w.IntN(2) == 0 {
		w.keep(w.pending)
		w.pending = nil
	}
	for round := 0; round < 2 && w.size() > w.budget.GetLimit(); round++ {
		w.keep(w.compute(threshold))
	}
	if w.pending == nil && w.size() >= w.budget.GetStart() {
		w.pending = w.compute(threshold)
	}
}

func (w *world) compute(trigger pb.Trigger) *pb.Compaction {
	got := w.ask(w.t.Context(), w.request(trigger))
	if got.err != nil && (trigger != manual || w.faultRate == 0) {
		w.t.Fatalf("%v: %v", trigger, got.err)
	}
	if got.GetTokensAfter() > w.budget.GetLimit() {
		w.t.Fatalf("%v leaves %d tokens, and the limit is %d", got.GetStrategy(), got.GetTokensAfter(), w.budget.GetLimit())
	}
	return got.Compaction
}

func (w *world) keep(compaction *pb.Compaction) {
	if compaction == nil {
		return
	}
	before := w.Messages
	w.swapIn(compaction)
	w.previous = nil
	w.ran[compaction.GetStrategy()]++
	for _, old := range before {
		now := w.inView(old.GetNumber())
		if changed := !proto.Equal(now, old); changed != slices.Contains(compaction.GetCovered(), old.GetNumber()) {
			w.t.Fatalf("message %d: changed is %v, but covered is %v", old.GetNumber(), changed, compaction.GetCovered())
		}
		if now != nil && now.GetText() == "" && len(now.GetToolCalls()) == 0 && now.GetRole() != pb.Role_ROLE_TOOL {
			w.t.Fatalf("message %d was left empty", old.GetNumber())
		}
		if len(now.GetReasoning()) > 0 && !proto.Equal(now, old) && compaction.GetStrategy() == deleted {
			w.t.Fatalf("reply %d was edited under its signature", old.GetNumber())
		}
		if transcript.IsPrompt(old) && !strings.HasPrefix(now.GetText(), old.GetText()) && (compaction.GetStrategy() == deleted || compaction.GetStrategy() == prune) {
			w.t.Fatalf("%v changed the user's message %d", compaction.GetStrategy(), old.GetNumber())
		}
	}
}

func (w *world) checkRequest() {
	w.checkValid()
	w.shows(append([]string{w.first, w.current}, w.pins...)...)
	request := transcript.Sent(w.Context)
	if !slices.EqualFunc(w.previous, request[:min(len(w.previous), len(request))], func(a, b *pb.Message) bool { return proto.Equal(a, b) }) {
		w.t.Fatalf("the prefix changed without a compaction")
	}
	if size := transcript.Scaled(transcript.Estimate(w.Context), w.scale); size > w.budget.GetWindow() && w.counted {
		w.t.Fatalf("the provider counts %d tokens where %d were expected, and the window is %d", size, w.size(), w.budget.GetWindow())
	}
	w.previous = request
}

// reply plays the model for summaries and plans.
func (w *world) reply(request llm.Request) (llm.Reply, error) {
	size := tokens.Prefix(&pb.Settings{SystemPrompt: request.System, Tools: request.Tools})
	for _, message := range request.Messages {
		if message.GetTokens() > 0 {
			size += message.GetTokens()
		} else {
			size += tokens.Message(message)
		}
	}
	if size = transcript.Scaled(size, max(w.scale, 1)); size > w.budget.GetWindow() {
		if !w.counted {
			return llm.Reply{}, &llm.Error{Kind: llm.Overflow, Window: w.budget.GetWindow(), Message: "too long"}
		}
		w.t.Fatalf("a %s request has %d tokens, and the window is %d", request.Purpose, size, w.budget.GetWindow())
	}
	if slices.ContainsFunc(request.Messages, func(m *pb.Message) bool {
		return slices.ContainsFunc(m.GetImages(), func(image *pb.Image) bool { return len(image.GetData()) == 0 })
	}) {
		w.t.Fatalf("a %s request has an image without data", request.Purpose)
	}
	if err := transcript.CheckPairs(request.Messages); err != nil {
		w.t.Fatalf("in a %s request, %v", request.Purpose, err)
	}
	if w.Float64() < w.faultRate {
		if kind := w.IntN(7); kind < 3 {
			return llm.Reply{}, &llm.Error{Kind: llm.ErrorKind(kind), Message: "a fault"}
		}
		cutOff := says("half a")
		cutOff.Finish = llm.FinishLength
		return []llm.Reply{says(""), cutOff, says("", w.newCall("bash", "{}")), says(prose(3 * int(w.budget.GetSummary())))}[w.IntN(4)], nil
	}
	if request.Purpose == llm.PurposeSummary {
		return says("## Goal\n.\n## Done\n.\n## Current state\n.\n## Next steps\n" + w.text(w.budget.GetSummary()*3/2)), nil
	}
	calls := []*pb.ToolCall{w.newCall("context_search_transcript", `{"query":"テ"}`)}
	for range 8 {
		entry := w.Messages[w.IntN(len(w.Messages))].GetNumber()
		calls = append(calls, []*pb.ToolCall{
			w.newCall("context_delete", fmt.Sprintf(`{"deletions":[{"entry":%d}]}`, entry)),
			w.newCall("context_delete", fmt.Sprintf(`{"deletions":[{"entry":%d,"blocks":[%d]}]}`, entry, w.IntN(4))),
			w.newCall("context_read_entry", fmt.Sprintf(`{"entry":%d,"offset":%d,"length":%d}`, entry, w.IntN(99), w.IntN(99))),
			w.newCall("context_grep_delete", fmt.Sprintf(`{"pattern":%q,"target":"block"}`, []string{"build", "漢", "aGV"}[w.IntN(3)])),
		}[w.IntN(4)])
	}
	return says("", calls...), nil
}

func TestTheCheckpointIsBoundedOverAThousandCompactions(t *testing.T) {
	summaries := 0
	client := directTo(func(llm.Request) (llm.Reply, error) {
		if summaries++; summaries%100 > 80 {
			return llm.Reply{}, &llm.Error{Message: "an outage"}
		}
		return says(inForm(prose(100 + summaries%400))), nil
	})
	s := newSession(t, client, &pb.Model{ContextWindow: 6000}, &pb.Policy{KeepMessages: new(int32(0)), KeepTokens: new(int32(0))})
	s.prompt("The first request.")
	s.pin("A pin.")
	s.released = true // With the whole dialogue in each request, the test would take quadratic time.
	var largest [2]int
	for i := range 1000 {
		s.answer("Done.")
		request := s.prompt(fmt.Sprintf("Request %d.", i), &pb.Image{Data: []byte("png")}).GetText()
		s.call("write_file", fmt.Sprintf(`{"path":"src/file%d.go"}`, i), "ok")
		s.call("skill", fmt.Sprintf(`{"name":"skill%d"}`, i), prose(50))
		s.call("todo", fmt.Sprintf(`{"items":[{"text":"item %d"}]}`, i), "ok")
		s.call("bash", "{}", "ok")
		got := s.ask(t.Context(), s.request(overflow))
		s.swapIn(got.Compaction)
		s.shows("The first request.", "A pin.", request, fmt.Sprint("item ", i))
		if got.GetTokensAfter() > s.Settings.GetPrefixTokens()+s.budget.GetRetained() {
			t.Fatalf("compaction %d (%v) leaves %d tokens", i, got.GetStrategy(), got.GetTokensAfter())
		}
		largest[i/500] = max(largest[i/500], proto.Size(got.Compaction))
	}
	if largest[1] > largest[0]*11/10 {
		t.Errorf("the record grew from %d to %d bytes", largest[0], largest[1])
	}
}
