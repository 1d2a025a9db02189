package llm

import (
	"context"
	"strings"

	"github.com/longhaul/longhaul/internal/transcript"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

const titleRole = "You name coding sessions. Reply with a title of at most six words for the request that you are shown, and nothing else. Do not carry it out."

// maxTitleWords is more than is asked for. A longer reply has begun to carry the request out.
const maxTitleWords = 12

// Title asks for the title of a session that starts with prompt. It is empty if the reply is no title.
func Title(ctx context.Context, client Client, prompt string) (string, error) {
	shown := "<request>\n" + transcript.Clean(transcript.Head(prompt, 2000)) + "\n</request>\nGive this request a title."
	reply, err := client.Stream(ctx, Request{
		Purpose: PurposeTitle, System: titleRole, LowestEffort: true, MaxOutput: 1024,
		Messages: []*transcriptv1.Message{transcript.Notice(shown)},
	}, nil)
	text := reply.Message.GetText()
	if err != nil || reply.Finish != FinishDone || len(strings.Fields(text)) > maxTitleWords {
		return "", err
	}
	return strings.Trim(transcript.Line(strings.TrimPrefix(strings.TrimSpace(text), "Title:"), 80), "\"'`*#. "), nil
}
