package main

import (
	"cmp"
	"context"
	"net/http/httptest"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/longhaul/longhaul/internal/rpc"
	"github.com/longhaul/longhaul/internal/transcript"
	compactorv1 "github.com/longhaul/longhaul/proto/longhaul/compactor/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// prefixWords stand in for the system prompt and the tools.
const prefixWords = 1000

// tally is what the replays of one setup add up to.
type tally struct {
	steps, overflows int
	peakFill         float64
	compactions      map[transcriptv1.Strategy]int
	paths            pathTally
}

// session caps, sizes and compacts a recording's messages as the orchestrator would.
// A summary is begun at the budget's start, and is ready when the threshold is reached.
type session struct {
	*tally
	compactor compactorv1.CompactorServiceClient
	provider  *provider

	context *transcriptv1.Context
	budget  *transcriptv1.Budget
	records int32
	pending *transcriptv1.Compaction
	// weightOf has the provider's weight for each message, by its number.
	weightOf map[int32]float64
}

func replay(ctx context.Context, compactor compactorv1.CompactorServiceClient, r recording, p *provider, how setup, total *tally) error {
	model := &model{provider: p, window: how.window}
	server := httptest.NewServer(model)
	defer server.Close()
	s := &session{tally: total, compactor: compactor, provider: p, weightOf: map[int32]float64{}}
	err := s.open(ctx, &transcriptv1.Settings{
		SystemPrompt: strings.Repeat("work ", prefixWords),
		Model:        &transcriptv1.Model{Name: "replay", Api: transcriptv1.Api_API_CHAT, BaseUrl: server.URL, ContextWindow: how.window},
		Policy:       &transcriptv1.Policy{Strategy: how.strategy},
	})
	if err != nil {
		return err
	}
	var history strings.Builder
	calls := 1
	for i, recorded := range r.messages {
		message, limit := proto.CloneOf(recorded), s.budget.GetUserMessage()
		switch message.GetRole() {
		case transcriptv1.Role_ROLE_ASSISTANT:
			if err := s.makeRoom(ctx); err != nil {
				return err
			}
			s.send(message)
			s.paths.look(message, history.String(), s.context)
			calls, limit = len(message.GetToolCalls()), s.budget.GetWindow()
		case transcriptv1.Role_ROLE_TOOL:
			limit = min(s.budget.GetResult(), s.budget.GetStepResults()/int32(calls))
		}
		if err := s.add(ctx, message, limit); err != nil {
			return err
		}
		s.weightOf[message.GetNumber()] = p.weights[i]
		history.WriteString(transcript.Readable(recorded) + "\n")
	}
	s.overflows += int(model.overflows.Load())
	return nil
}

func (s *session) open(ctx context.Context, settings *transcriptv1.Settings) error {
	measured, err := s.compactor.Measure(ctx, &compactorv1.MeasureRequest{Settings: settings})
	if err != nil {
		return err
	}
	settings.PrefixTokens = measured.GetPrefixTokens()
	derived, err := s.compactor.GetBudget(ctx, &compactorv1.GetBudgetRequest{Settings: settings})
	s.context, s.budget = &transcriptv1.Context{Settings: settings}, derived.GetBudget()
	return err
}

// add caps a message's text at limit, which is in the provider's tokens.
func (s *session) add(ctx context.Context, message *transcriptv1.Message, limit int32) (err error) {
	measure := func(message *transcriptv1.Message) int32 {
		measured, failure := s.compactor.Measure(ctx, &compactorv1.MeasureRequest{Messages: []*transcriptv1.Message{message}})
		if err = cmp.Or(err, failure); err != nil {
			return 0
		}
		return measured.GetTokens()[0]
	}
	s.records++
	message.Number = s.records
	message.Text = transcript.Fit(message.GetText(), s.records, int32(float64(limit)/transcript.Scale(s.context)), func(text string) int32 {
		return measure(&transcriptv1.Message{Text: text})
	})
	message.Tokens = measure(message)
	transcript.Apply(s.context, &transcriptv1.Record{Kind: &transcriptv1.Record_Message{Message: message}})
	return err
}

func (s *session) makeRoom(ctx context.Context) error {
	// The second round is for a compaction that was begun long ago, and no longer frees enough.
	for range 2 {
		if s.pending == nil && transcript.Size(s.context) >= s.budget.GetStart() {
			if err := s.compact(ctx); err != nil {
				return err
			}
		}
		if s.pending == nil || transcript.Size(s.context) < s.budget.GetThreshold() {
			break
		}
		s.records++
		s.pending.Number = s.records
		transcript.Apply(s.context, &transcriptv1.Record{Kind: &transcriptv1.Record_Compaction{Compaction: s.pending}})
		s.compactions[s.pending.GetStrategy()]++
		s.pending = nil
	}
	return nil
}

func (s *session) compact(ctx context.Context) error {
	stream, err := s.compactor.Compact(ctx, &compactorv1.CompactRequest{Context: s.context, Trigger: transcriptv1.Trigger_TRIGGER_THRESHOLD})
	if err != nil {
		return err
	}
	for event, err := range rpc.Each(stream) {
		if err != nil {
			return err
		}
		s.pending = event.GetCompaction()
	}
	return nil
}

// send has the provider count the request that `reply` answers.
func (s *session) send(reply *transcriptv1.Message) {
	size := s.provider.count(s.context.GetSettings().GetSystemPrompt()) * s.provider.usual
	for _, message := range transcript.Sent(s.context) {
		size += s.provider.count(sentText(message))*cmp.Or(s.weightOf[message.GetNumber()], s.provider.usual) + float64(perImage*len(message.GetImages()))
	}
	fill := size / float64(s.budget.GetWindow())
	if s.steps, s.peakFill = s.steps+1, max(s.peakFill, fill); fill > 1 {
		s.overflows++
	}
	reply.Model, reply.Usage = s.context.GetSettings().GetModel().GetName(), &transcriptv1.Usage{InputTokens: int32(size)}
	reply.EstimatedInputTokens = transcript.Estimate(s.context)
}
