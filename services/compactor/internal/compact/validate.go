package compact

import (
	"fmt"
	"math"

	"github.com/longhaul/longhaul/internal/transcript"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// maxContextTokens keeps every sum of sizes, scaled, within 32 bits.
const maxContextTokens = math.MaxInt32 / 8

// validate refuses messages that no log could hold.
func validate(messages []*transcriptv1.Message) error {
	var last int32
	var total int64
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
		}
		last = number
	}
	if err := transcript.CheckPairs(messages); err != nil {
		return fmt.Errorf("%w; put one result for each call right after its reply", err)
	}
	return nil
}
