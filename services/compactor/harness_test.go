package compactor_test

import (
	"context"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"google.golang.org/protobuf/proto"

	"github.com/longhaul/longhaul/internal/llm/llmtest"
	"github.com/longhaul/longhaul/internal/rpc"
	"github.com/longhaul/longhaul/internal/transcript"
	compactorv1 "github.com/longhaul/longhaul/proto/longhaul/compactor/v1"
	pb "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/compactor"
)

const (
	threshold = pb.Trigger_TRIGGER_THRESHOLD
	overflow  = pb.Trigger_TRIGGER_OVERFLOW
	manual    = pb.Trigger_TRIGGER_MANUAL
)

// ours is this package's compactor.
var ours compactorv1.CompactorServiceClient

func TestMain(m *testing.M) {
	if os.Getenv("RAPID_SEED") == "" {
		check(flag.Set("rapid.seed", "1"))
	}
	check(flag.Set("rapid.nofailfile", "true"))
	listener, conn, err := rpc.InMemory()
	check(err)
	serving, stop := context.WithCancel(context.Background())
	served := make(chan error)
	go func() { served <- compactor.Serve(serving, listener, compactor.Config{}) }()
	ours = compactorv1.NewCompactorServiceClient(conn)
	m.Run()
	check(conn.Close())
	stop()
	check(<-served)
	check(goleak.Find())
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

type tester interface {
	Helper()
	Fatalf(string, ...any)
	Context() context.Context
}

// session keeps a log as the orchestrator does.
type session struct {
	*pb.Context
	t      tester
	client compactorv1.CompactorServiceClient
	budget *pb.Budget
	// log holds the records as a store would, encoded.
	log   [][]byte
	calls int
	// released makes requests as the first release did, with nothing but the context.
	released bool
	// dialogue is what `earlier` is taken from, and lastReply what its next prompt follows.
	dialogue  []*pb.Message
	lastReply []*pb.Message
	changes   *compactorv1.WorkspaceChanges
	check     *pb.Check
}

func newSession(t tester, client compactorv1.CompactorServiceClient, model *pb.Model, policy *pb.Policy) *session {
	s := &session{Context: &pb.Context{}, t: t, client: client}
	s.configure(&pb.Settings{
		SystemPrompt: "You are a coding agent.", PrefixSince: 1, Model: model, Policy: policy,
		Tools: []*pb.Tool{{Name: "bash", Description: "Run a command.", Parameters: `{"type":"object","properties":{"command":{"type":"string"}}}`}},
	})
	return s
}

// start opens a session with our compactor, on a scripted model that enforces its window.
func start(t *testing.T, window int, policy *pb.Policy, replies ...llmtest.Reply) (*session, *llmtest.Server) {
	model := llmtest.Serve(t, llmtest.Options{Window: window}, llmtest.InOrder(append(replies, summaryOf("a summary"))[:max(len(replies), 1)]...))
	return newSession(t, ours, model.Model(pb.Api_API_CHAT), policy), model
}

// summaryOf is the shortest reply that passes for a summary.
func summaryOf(text string) llmtest.Reply { return llmtest.Reply{Text: "## Goal\n" + text} }

// resize moves the session to a model with another window.
func (s *session) resize(window int32) {
	settings := proto.CloneOf(s.Settings)
	settings.Model.ContextWindow = window
	s.configure(settings)
}

func (s *session) configure(settings *pb.Settings) {
	settings.PrefixTokens = must(s.client.Measure(s.t.Context(), &compactorv1.MeasureRequest{Settings: settings})).GetPrefixTokens()
	s.budget = must(s.client.GetBudget(s.t.Context(), &compactorv1.GetBudgetRequest{Settings: settings})).GetBudget()
	s.append(&pb.Record{Kind: &pb.Record_Settings{Settings: settings}})
}

func (s *session) next() int32 { return int32(len(s.log) + 1) }

func (s *session) append(record *pb.Record) {
	record.Number = s.next()
	s.log = append(s.log, must(proto.Marshal(record)))
	transcript.Apply(s.Context, record)
}

func (s *session) measure(message *pb.Message) int32 {
	return must(s.client.Measure(s.t.Context(), &compactorv1.MeasureRequest{Messages: []*pb.Message{message}})).GetTokens()[0]
}

func (s *session) add(message *pb.Message) *pb.Message {
	message.Number, message.Tokens = s.next(), s.measure(message)
	s.append(&pb.Record{Kind: &pb.Record_Message{Message: message}})
	if message.GetRole() == pb.Role_ROLE_ASSISTANT {
		s.lastReply = []*pb.Message{message}
	} else if transcript.IsPrompt(message) || message.GetToolName() == transcript.ToolAskUser {
		s.dialogue, s.lastReply = slices.Concat(s.dialogue, s.lastReply, []*pb.Message{message}), nil
	}
	return message
}

func (s *session) prompt(text string, images ...*pb.Image) *pb.Message {
	return s.add(&pb.Message{Role: pb.Role_ROLE_USER, Text: text, Images: images})
}

func (s *session) pin(text string) *pb.Message {
	return s.add(&pb.Message{Role: pb.Role_ROLE_USER, Origin: pb.Origin_ORIGIN_PIN, Text: text})
}

func (s *session) answer(text string) *pb.Message {
	return s.add(&pb.Message{Role: pb.Role_ROLE_ASSISTANT, Text: text})
}

func (s *session) newCall(tool, arguments string) *pb.ToolCall {
	s.calls++
	return &pb.ToolCall{Id: fmt.Sprint("c", s.calls), Name: tool, Arguments: arguments}
}

// call adds a step of one call, and gives its result.
func (s *session) call(tool, arguments, output string) *pb.Message {
	call := s.newCall(tool, arguments)
	s.add(&pb.Message{Role: pb.Role_ROLE_ASSISTANT, Text: "Next.", ToolCalls: []*pb.ToolCall{call}})
	return s.add(transcript.Result(call, pb.ToolStatus_TOOL_STATUS_OK, output))
}

// fill adds steps of about 500 tokens until the context has `size`, and gives their results.
func (s *session) fill(size int32) (results []*pb.Message) {
	for s.size() < size {
		results = append(results, s.call("bash", `{"command":"make"}`, fmt.Sprintf("output %d:\n%s", s.next()+1, prose(450))))
	}
	return results
}

func (s *session) size() int32 { return transcript.Size(s.Context) }

// outcome is all that a Compact call sent.
type outcome struct {
	*pb.Compaction
	skipped, streamed string
	charges           []*pb.Charge
	retries           []*compactorv1.Retry
	err               error
}

func (s *session) request(trigger pb.Trigger) *compactorv1.CompactRequest {
	request := &compactorv1.CompactRequest{Context: transcript.Through(s.Context, len(s.Messages)), Trigger: trigger, SessionId: "s1"}
	if !s.released {
		request.Changes, request.Check = s.changes, s.check
		request.Earlier = slices.DeleteFunc(slices.Clone(s.dialogue), func(m *pb.Message) bool { return m.GetNumber() > s.Compaction.GetSeenThrough() })
	}
	return request
}

func (s *session) ask(ctx context.Context, request *compactorv1.CompactRequest) (got outcome) {
	stream, err := s.client.Compact(ctx, request)
	if err != nil {
		return outcome{err: err}
	}
	for event, err := range rpc.Each(stream) {
		if event.GetCharge() != nil {
			got.charges = append(got.charges, event.GetCharge())
		}
		if event.GetRetry() != nil {
			got.retries, got.streamed = append(got.retries, event.GetRetry()), ""
		}
		got.Compaction, got.skipped, got.streamed, got.err = event.GetCompaction(), event.GetSkipped(), got.streamed+event.GetSummaryText(), err
	}
	if got.Compaction != nil {
		if err := transcript.CheckCompaction(request.GetContext(), got.Compaction, s.budget.GetLimit()); err != nil {
			s.t.Fatalf("the orchestrator would refuse this %v: %v", got.GetStrategy(), err)
		}
	}
	return got
}

func (s *session) swapIn(compaction *pb.Compaction) {
	compaction.Number = s.next()
	s.append(&pb.Record{Kind: &pb.Record_Compaction{Compaction: compaction}})
}

// compact compacts the session, and fails unless that strategy ran and left a valid context that fits.
func (s *session) compact(trigger pb.Trigger, want pb.Strategy) outcome {
	s.t.Helper()
	got := s.ask(s.t.Context(), s.request(trigger))
	if got.GetStrategy() != want {
		s.t.Fatalf("got %v, want %v; fallbacks %q, skipped %q, error %v", got.GetStrategy(), want, got.GetFallbacks(), got.skipped, got.err)
	}
	s.swapIn(got.Compaction)
	s.checkValid()
	return got
}

func (s *session) checkValid() {
	s.t.Helper()
	if s.size() > s.budget.GetLimit() {
		s.t.Fatalf("the context has %d tokens, and the limit is %d", s.size(), s.budget.GetLimit())
	}
	if err := transcript.CheckPairs(s.Messages); err != nil {
		s.t.Fatalf("%v", err)
	}
}

func (s *session) records() []*pb.Record {
	records := make([]*pb.Record, len(s.log))
	for i, encoded := range s.log {
		records[i] = &pb.Record{}
		check(proto.Unmarshal(encoded, records[i]))
	}
	return records
}

// checkResumes rebuilds the context from the whole log, and from only the records that the store loads.
func (s *session) checkResumes() {
	s.t.Helper()
	kept := map[int32]bool{}
	for _, entry := range s.Compaction.GetKept() {
		kept[entry.GetNumber()] = true
	}
	whole, loaded := &pb.Context{}, &pb.Context{}
	for _, record := range s.records() {
		transcript.Apply(whole, record)
		number := record.GetNumber()
		if record.GetSettings() != nil || number == s.Compaction.GetNumber() ||
			record.GetMessage() != nil && (kept[number] || number > s.Compaction.GetSeenThrough()) {
			transcript.Apply(loaded, record)
		}
	}
	if !proto.Equal(whole, s.Context) || !proto.Equal(loaded, s.Context) {
		s.t.Fatalf("the context rebuilt from the log differs from the live one")
	}
}

// view is all the text that the model is sent.
func (s *session) view() string {
	var text strings.Builder
	for _, message := range transcript.Sent(s.Context) {
		text.WriteString(transcript.Readable(message) + "\n")
	}
	return text.String()
}

func (s *session) shows(texts ...string) {
	s.t.Helper()
	for _, text := range texts {
		if !strings.Contains(s.view(), text) {
			s.t.Fatalf("%q is out of view; the checkpoint is:\n%s", transcript.Line(text, 200), transcript.Head(s.Compaction.GetRendered().GetText(), 3000))
		}
	}
}

func (s *session) hides(texts ...string) {
	s.t.Helper()
	for _, text := range texts {
		if strings.Contains(s.view(), text) {
			s.t.Fatalf("%q is still in view", transcript.Line(text, 200))
		}
	}
}

// inView is a message as it is now sent; nil if it is not.
func (s *session) inView(number int32) *pb.Message {
	if at := slices.IndexFunc(s.Messages, func(m *pb.Message) bool { return m.GetNumber() == number }); at >= 0 {
		return s.Messages[at]
	}
	return nil
}

// prose is a text of about that many tokens.
func prose(tokens int) string {
	return strings.Repeat("the build ran and one more file was checked\n", tokens/10)
}

func mentions(t *testing.T, text string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(text, want) {
			t.Errorf("%q is not in %q", want, transcript.Head(text, 2000))
		}
	}
}
