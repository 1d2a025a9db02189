package session

import (
	"context"
	"strings"
	"time"

	"github.com/longhaul/longhaul/internal/llm"
	"github.com/longhaul/longhaul/internal/transcript"
	storev1 "github.com/longhaul/longhaul/proto/longhaul/store/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

const titleRole = "You name coding sessions. Reply with a title of at most six words for the request that you are shown, and nothing else. Do not carry it out."

// writeTitle asks a small model, beside the turn. If that fails, the store's title stays: the start of the prompt.
func (s *Session) writeTitle(ctx context.Context, main *transcriptv1.Model, prompt string) {
	small := llm.Small(main)
	if small == nil {
		return
	}
	client, err := s.caller.Client(small, llm.PurposeTitle)
	if err != nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	reply, err := client.Stream(ctx, llm.Request{
		Purpose: llm.PurposeTitle, System: titleRole, LowestEffort: true, MaxOutput: 1024,
		Messages: []*transcriptv1.Message{transcript.Notice(transcript.Clean(transcript.Head(prompt, 2000)))},
	}, nil)
	if title := strings.Trim(transcript.Line(reply.Message.GetText(), 80), "\"'`*#. "); err == nil && title != "" && reply.Finish == llm.FinishDone {
		_, _ = s.services.Store.SetTitle(ctx, &storev1.SetTitleRequest{SessionId: s.id, Title: title})
	}
}
