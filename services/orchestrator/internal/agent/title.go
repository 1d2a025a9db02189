package agent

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

// writeTitle asks a small model in the background. If that fails, the store's title stays: the start of the prompt.
func (s *Session) writeTitle(prompt string) {
	model := s.model()
	s.background.Go(func() {
		small := llm.Small(model)
		if small == nil {
			return
		}
		client, err := llm.New(s.services.Credentials, small)
		if err != nil {
			return
		}
		ctx, cancel := context.WithTimeout(s.alive, time.Minute)
		defer cancel()
		reply, err := client.Stream(ctx, llm.Request{
			Purpose: llm.PurposeTitle, System: titleRole, LowestEffort: true, MaxOutput: 1024,
			Messages: []*transcriptv1.Message{transcript.Notice(transcript.Clean(transcript.Head(prompt, 2000)))},
		}, nil)
		if err != nil {
			return
		}
		s.unbilled.add(newCharge(llm.PurposeTitle, small, reply.Message.GetUsage()))
		if title := strings.Trim(transcript.Line(reply.Message.GetText(), 80), "\"'`*#. "); title != "" && reply.Finish == llm.FinishDone {
			_, _ = s.services.Store.SetTitle(ctx, &storev1.SetTitleRequest{SessionId: s.id, Title: title})
		}
	})
}
