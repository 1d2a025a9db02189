package compact

import (
	"fmt"
	"math"

	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// maxContextTokens keeps every sum of sizes, scaled, within 32 bits.
const maxContextTokens = math.MaxInt32 / 8

// check refuses messages that no log could hold.
func check(messages []*transcriptv1.Message) error {
	var last int32
	var total int64
	open := map[string]bool{}
	for _, message := range messages {
		number := message.GetNumber()
		total += int64(message.GetTokens())
		switch {
		case number <= last:
			return fmt.Errorf("message %d follows %d; give the context's messages rising numbers above 0", number, last)
		case message.GetTokens() <= 0:
			return fmt.Errorf("message %d has no size; get it from Measure", number)
		case total > maxContextTokens:
			return fmt.Errorf("the context has more than %d tokens, which is the limit", maxContextTokens)
		case isResult(message) && !open[message.GetToolCallId()]:
			return fmt.Errorf("message %d is a result for %q, which is no open call; put each result right after its reply", number, message.GetToolCallId())
		case !isResult(message) && len(open) > 0:
			return fmt.Errorf("a call before message %d has no result; add a result for each call", number)
		}
		delete(open, message.GetToolCallId())
		for _, call := range message.GetToolCalls() {
			open[call.GetId()] = true
		}
		last = number
	}
	if len(open) > 0 {
		return fmt.Errorf("a call has no result after message %d; add a result for each call", last)
	}
	return nil
}
