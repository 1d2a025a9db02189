package chat

import (
	"cmp"
	"slices"
	"strings"

	"github.com/longhaul/longhaul/cmd/agentctl/internal/display"
	"github.com/longhaul/longhaul/cmd/agentctl/internal/plain"
	"github.com/longhaul/longhaul/cmd/agentctl/internal/sessionclient"
	"github.com/longhaul/longhaul/internal/llm"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

func (c *conversation) chooseModel(name string) {
	if name != "" {
		options := &orchestratorv1.Options{Model: &transcriptv1.Model{Name: name}}
		c.send("/model "+name, sessionclient.Configure(options))
		return
	}
	query := &orchestratorv1.ListModelsRequest{Model: c.model}
	c.callAsync(func() (func(), error) {
		response, err := c.config.Client.ListModels(c.ctx, query)
		var offers []choice
		for _, model := range response.GetModels() {
			offer := choice{text: "/model " + plain.Line(model.GetName()), label: model.GetName()}
			if window := model.GetContextWindow(); window > 0 {
				offer.detail = display.Number(window) + "-token window"
			}
			offers = append(offers, offer)
		}
		return func() { c.offer(offers, "the server lists no models; name one with /model NAME") }, err
	})
}

func (c *conversation) chooseEffort(level string) {
	if level != "" {
		c.send("/effort "+level, sessionclient.Configure(&orchestratorv1.Options{Model: &transcriptv1.Model{ReasoningEffort: level}}))
		return
	}
	for _, level := range slices.Concat([]string{llm.DefaultEffort}, llm.Efforts) {
		offer := choice{text: "/effort " + level, label: level}
		if level == cmp.Or(c.model.GetReasoningEffort(), llm.DefaultEffort) {
			offer.detail = "in use"
		}
		c.offers = append(c.offers, offer)
	}
}

func (c *conversation) showMCP(string) {
	switch {
	case c.conn.joined != nil:
		c.note("a joined turn keeps its own MCP servers; /mcp lists the chat's once it has ended")
	case len(c.mcpServers) == 0:
		c.note("no MCP server is set up; add a table [mcp.NAME] to the config file")
	}
	for _, server := range c.mcpServers {
		if server.GetReason() != "" {
			c.fail(server.GetName() + " is left out: " + server.GetReason())
			continue
		}
		c.add(textBlock, c.paragraph("✓ ", good, server.GetName()+" · "+display.Count(len(server.GetTools()), "tool"))...)
		c.attach(c.paragraph("  ", faint, strings.ReplaceAll(strings.Join(server.GetTools(), ", "), server.GetName()+"__", ""))...)
	}
}
