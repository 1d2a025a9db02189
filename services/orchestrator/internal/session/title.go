package session

import (
	"context"
	"time"

	"github.com/longhaul/longhaul/internal/llm"
	storev1 "github.com/longhaul/longhaul/proto/longhaul/store/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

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
	if title, _ := llm.Title(ctx, client, prompt); title != "" {
		_, _ = s.services.Store.SetTitle(ctx, &storev1.SetTitleRequest{SessionId: s.id, Title: title})
	}
}
