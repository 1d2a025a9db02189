package llm

import (
	"cmp"

	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// defaultOutputCap is modest, because some providers count the cap against the window, the balance or the rate limit.
const defaultOutputCap = 32_000

// OutputCap is the most that one reply may take, where the window has room for it.
func OutputCap(model *transcriptv1.Model) int32 {
	wanted := cmp.Or(model.GetOutputCap(), defaultOutputCap)
	return min(wanted, cmp.Or(model.GetMaxOutputTokens(), wanted))
}
