package llm

import transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"

// NamesServer reports whether this process has been given a base URL to use for an API.
func (c Credentials) NamesServer(api transcriptv1.Api) bool {
	if api == transcriptv1.Api_API_ANTHROPIC {
		return c.named != "" || c.anthropicBase != ""
	}
	return c.named != "" || c.openAIBase != ""
}
