package chat

import (
	"cmp"
	"slices"
	"strings"

	"github.com/longhaul/longhaul/cmd/agentctl/internal/attachment"
	"github.com/longhaul/longhaul/internal/rpc"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
)

// material is what was pasted or piped in. The user did not write it, so an @ in it attaches nothing.
type material []string

func (m *material) add(text string) {
	if strings.Contains(text, "@") {
		*m = append(*m, strings.TrimSpace(text))
	}
}

// without gives the user's own words of a text.
func (m material) without(text string) string {
	for _, piece := range slices.Backward(m) {
		if i := strings.LastIndex(text, piece); i >= 0 {
			text = text[:i] + "\n" + text[i+len(piece):]
		}
	}
	return text
}

// folder is the session's workspace on this machine. It is known before the first session has opened.
func (c *conversation) folder() string {
	first := c.config.First
	return cmp.Or(c.session.GetWorkspace(), first.Running.GetSession().GetWorkspace(), first.Open.GetOptions().GetSandbox().GetWorkspace())
}

// withMentions adds to a prompt the files that a text mentions, and then calls send. One that cannot be attached costs only a warning.
func (c *conversation) withMentions(text string, prompt *orchestratorv1.Prompt, send func()) {
	folder := c.folder()
	names := attachment.Mentioned(c.material.without(text), folder)
	if len(names) == 0 {
		send()
		return
	}
	query, hidden := &orchestratorv1.GetContextRequest{SessionId: c.session.GetId()}, c.config.First.Open.GetOptions().GetSandbox().GetHidden()
	c.callAsync(func() (func(), error) {
		var warnings []string
		response, err := c.config.Client.GetContext(c.ctx, query)
		switch stored := response.GetContext().GetSettings().GetSandbox(); {
		case err != nil:
			warnings = []string{"nothing is attached: " + rpc.Message(err)}
		case stored.GetBranch() != nil || stored.GetContainer() != "" || stored.GetUpload() != "":
			warnings = []string{"nothing is attached: the session has its own copy of the files, which the model can read; /attach sends yours"}
		default:
			warnings = attachment.AddMentioned(c.ctx, prompt, names, folder, slices.Concat(hidden, stored.GetHidden()))
		}
		return func() {
			c.warnAll(warnings)
			send()
		}, nil
	})
}
