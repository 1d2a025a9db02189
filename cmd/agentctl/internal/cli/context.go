package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/longhaul/longhaul/cmd/agentctl/internal/display"
	"github.com/longhaul/longhaul/internal/transcript"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

const largestShown = 5

func (a *app) contextCommand() *cobra.Command {
	var asText bool
	command := &cobra.Command{
		Use:               "context [ID]",
		Short:             "Show what fills a session's window",
		Example:           "  agentctl context 3f9a\n  agentctl context 3f9a --text | less",
		Args:              arguments(0, 1),
		ValidArgsFunction: a.completeFirstID,
		RunE: a.onSession(func(ctx context.Context, client orchestrator, id string) error {
			response, err := client.GetContext(ctx, &orchestratorv1.GetContextRequest{SessionId: id})
			switch {
			case err != nil:
				return err
			case a.wantsJSON():
				return a.stdout.json(response)
			case asText:
				printContextText(a.stdout, response.GetContext())
			default:
				a.stdout.say(breakdown(response, a.stdout.width()))
			}
			return nil
		}),
	}
	command.Flags().BoolVar(&asText, "text", false, "print what the model would be sent now")
	return command
}

func breakdown(response *orchestratorv1.GetContextResponse, width int) string {
	out := &strings.Builder{}
	view, budget, size := response.GetContext(), response.GetBudget(), response.GetTokens()
	if budget.GetWindow() == 0 {
		fmt.Fprintf(out, "%s tokens. The session has no model, and so no window, until it is continued.\n", display.Number(size))
	} else {
		fmt.Fprintf(out, "%s of %s tokens (%s) on %s; compacts at %s\n", display.Number(size), display.Number(budget.GetWindow()),
			display.Percent(size, budget.GetWindow()), display.Short(view.GetSettings().GetModel().GetName(), 80), display.Number(budget.GetThreshold()))
	}
	if last := view.GetCompaction(); last != nil {
		fmt.Fprintf(out, "Last at #%d, %s\n", last.GetNumber(), display.Compaction(last))
	}

	// Providers count only whole requests, so each part gets its share of that count.
	estimate := int64(max(transcript.Estimate(view), 1))
	share := func(tokens int32) string { return display.Number(int64(tokens) * int64(size) / estimate) }
	byRole := map[transcriptv1.Role]int32{}
	for _, message := range view.GetMessages() {
		byRole[message.GetRole()] += message.GetTokens()
	}
	rows := [][]string{{"PART", "TOKENS", "SHARE"}}
	for _, part := range []struct {
		name   string
		tokens int32
	}{
		{"system prompt and tools", view.GetSettings().GetPrefixTokens()},
		{"checkpoint", view.GetCompaction().GetRendered().GetTokens()},
		{"user messages", byRole[transcriptv1.Role_ROLE_USER]},
		{"replies and calls", byRole[transcriptv1.Role_ROLE_ASSISTANT]},
		{"tool results", byRole[transcriptv1.Role_ROLE_TOOL]},
	} {
		tokens := int64(part.tokens)
		rows = append(rows, []string{part.name, share(part.tokens), gauge(tokens, estimate) + " " + display.Percent(tokens, estimate)})
	}
	out.WriteString("\n" + table(rows))

	largest := slices.SortedStableFunc(slices.Values(view.GetMessages()), func(a, b *transcriptv1.Message) int {
		return cmp.Compare(b.GetTokens(), a.GetTokens())
	})
	if len(largest) == 0 {
		return out.String()
	}
	rows = [][]string{{"LARGEST", "TOKENS", "FROM", "TEXT"}}
	for _, message := range largest[:min(len(largest), largestShown)] {
		rows = append(rows, []string{
			fmt.Sprintf("#%d", message.GetNumber()), share(message.GetTokens()), display.Speaker(message), display.Gist(message, max(width-36, 20)),
		})
	}
	return out.String() + "\n" + table(rows)
}

func printContextText(out *output, view *transcriptv1.Context) {
	section := func(heading string, texts ...string) {
		out.say("── " + heading)
		for _, text := range texts {
			if text != "" {
				out.say(text)
			}
		}
		out.say("")
	}
	if settings := view.GetSettings(); settings != nil {
		section("system", settings.GetSystemPrompt())
		for _, tool := range settings.GetTools() {
			section("tool "+tool.GetName(), tool.GetDescription(), tool.GetParameters())
		}
	}
	if checkpoint := view.GetCompaction().GetRendered(); checkpoint != nil {
		section("checkpoint", checkpoint.GetText())
	}
	for _, message := range view.GetMessages() {
		section(fmt.Sprintf("#%d %s", message.GetNumber(), display.Speaker(message)), transcript.Readable(message))
	}
}
