package cli

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/longhaul/longhaul/cmd/agentctl/internal/config"
	"github.com/longhaul/longhaul/cmd/agentctl/internal/display"
	"github.com/longhaul/longhaul/internal/transcript"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

const noSessions = `No sessions. Start one with 'agentctl run "PROMPT"', or try 'agentctl demo'.`

func (a *app) sessionsCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "sessions",
		Short: "List, inspect, move and delete sessions",
		Long:  "List, inspect, move and delete sessions. Any start of an ID will do, if no other\nsession has it.",
	}
	command.AddCommand(
		a.listCommand(), a.showCommand(), a.searchCommand(), a.forkCommand(),
		a.exportCommand(), a.importCommand(), a.removeCommand(), a.pruneCommand(),
	)
	return command
}

func (a *app) listCommand() *cobra.Command {
	request := &orchestratorv1.ListSessionsRequest{}
	command := &cobra.Command{
		Use:     "list",
		Aliases: []string{"ls"},
		Short:   "List sessions, the latest first",
		Example: "  agentctl sessions list --workspace .\n  agentctl sessions list --json | jq -r '.[0].id'",
		Args:    arguments(0, 0),
		RunE: a.connected(func(ctx context.Context, client orchestrator, _ []string) (err error) {
			if request.GetLimit() < 0 {
				return usagef("--limit cannot be negative")
			}
			if a.settings.Workspace != "" {
				if request.Workspace, err = a.settings.Folder(); err != nil {
					// The sessions of a folder outlive it.
					request.Workspace = a.settings.Workspace
				}
			}
			response, err := client.ListSessions(ctx, request)
			if err != nil {
				return err
			}
			return a.printSessions(response.GetSessions())
		}),
	}
	config.AddFlags(command.Flags(), config.Workspace)
	command.Flags().Lookup("workspace").Usage = "list only the sessions of this `FOLDER`"
	command.Flags().Int32Var(&request.Limit, "limit", 0, "list at most `N` sessions")
	command.Flags().BoolVar(&request.WithChildren, "children", false, "list sub-agents and reviewers too")
	return command
}

func (a *app) printSessions(sessions []*transcriptv1.Session) error {
	if a.wantsJSON() {
		return jsonList(a.stdout, sessions)
	}
	if len(sessions) == 0 {
		a.stdout.say(noSessions)
		return nil
	}
	rows := [][]string{{"ID", "UPDATED", "STATE", "MESSAGES", "COST", "WORKSPACE", "TITLE"}}
	for _, session := range sessions {
		title := display.Short(session.GetTitle(), 50)
		if parent := session.GetParent(); parent != nil {
			title = "child of " + parent.GetSessionId() + ": " + title
		}
		rows = append(rows, []string{
			session.GetId(), humanize.Time(session.GetUpdatedAt().AsTime()), display.State(session), display.Number(session.GetMessages()),
			display.Cost(session.GetTotals()), session.GetWorkspace(), title,
		})
	}
	a.stdout.table(rows)
	return nil
}

func (a *app) showCommand() *cobra.Command {
	var full bool
	command := &cobra.Command{
		Use:               "show [ID]",
		Short:             "Show a session, its cost by turn, and its log",
		Example:           "  agentctl sessions show 3f9a\n  agentctl sessions show 3f9a --text | less",
		Args:              arguments(0, 1),
		ValidArgsFunction: a.completeFirstID,
		RunE: a.onSession(func(ctx context.Context, client orchestrator, id string) error {
			response, err := client.GetSession(ctx, &orchestratorv1.GetSessionRequest{SessionId: id})
			if err != nil {
				return err
			}
			if a.wantsJSON() {
				return a.stdout.json(response)
			}
			children, err := client.Children(ctx, response.GetSession().GetId())
			if err != nil {
				return err
			}
			a.printSession(response, children)
			for record, err := range client.Records(ctx, &orchestratorv1.ReadLogRequest{SessionId: response.GetSession().GetId(), WithFullText: full}) {
				if err != nil {
					return err
				}
				a.printRecord(record, full)
			}
			return nil
		}),
	}
	command.Flags().BoolVar(&full, "text", false, "print every message and summary whole")
	return command
}

func (a *app) printSession(response *orchestratorv1.GetSessionResponse, children []*transcriptv1.Session) {
	session := response.GetSession()
	state := display.State(session)
	if reason := session.GetOutcomeReason(); reason != "" {
		state += ": " + reason
	}
	rows := [][]string{
		{"Session", session.GetId()},
		{"Title", session.GetTitle()},
		{"Workspace", session.GetWorkspace()},
		{"Model", session.GetModel()},
		{"State", state},
		{"Created", session.GetCreatedAt().AsTime().Local().Format(time.DateTime)},
		{"Updated", session.GetUpdatedAt().AsTime().Local().Format(time.DateTime)},
		{"Log", display.Count(session.GetMessages(), "message") + ", " + display.Count(session.GetCompactions(), "compaction")},
	}
	if session.GetForkedFrom() != "" {
		rows = append(rows, []string{"Forked from", fmt.Sprintf("%s at #%d", session.GetForkedFrom(), session.GetForkedAt())})
	}
	if parent := session.GetParent(); parent != nil {
		rows = append(rows, []string{"Parent", fmt.Sprintf("%s at #%d, as a %s", parent.GetSessionId(), parent.GetReply(), display.Enum(parent.GetKind()))})
	}
	for _, turn := range response.GetTurns() {
		label := fmt.Sprintf("Turn at #%d", turn.GetTurn())
		if turn.GetTurn() == 0 {
			label = "Between turns"
		}
		rows = append(rows, []string{label, display.Bill(turn.GetTotals())})
		for _, child := range children {
			if child.GetParent().GetTurn() == turn.GetTurn() {
				rows = append(rows, []string{"", "└ " + display.ChildAtWork(&orchestratorv1.ChildProgress{Session: child}, a.stdout.width()-20)})
			}
		}
	}
	a.stdout.table(append(rows, []string{"Total", display.Bill(session.GetTotals())}))
	a.stdout.say("")
}

func (a *app) printRecord(record *transcriptv1.Record, full bool) {
	var speaker, gist, text string
	width := a.stdout.width() - 24
	switch kind := record.GetKind().(type) {
	case *transcriptv1.Record_Message:
		speaker, gist = display.Speaker(kind.Message), display.Gist(kind.Message, width)
		if full {
			gist, text = display.Count(kind.Message.GetTokens(), "token"), transcript.Readable(kind.Message)
		}
	case *transcriptv1.Record_Compaction:
		speaker, gist, text = "compaction", display.Compaction(kind.Compaction), kind.Compaction.GetRendered().GetText()
	case *transcriptv1.Record_Settings:
		model := kind.Settings.GetModel()
		speaker, gist = "settings", fmt.Sprintf("%s, %s-token window", display.Short(model.GetName(), width), display.Number(model.GetContextWindow()))
	case *transcriptv1.Record_TurnStart:
		speaker, gist = "turn", fmt.Sprintf("work on #%d starts", kind.TurnStart.GetPrompt())
	case *transcriptv1.Record_TurnUpdate:
		speaker, gist = "turn", display.Short(verdicts(kind.TurnUpdate), width)
	case *transcriptv1.Record_TurnEnd:
		speaker, gist = "turn", display.Short(strings.TrimSuffix(display.Enum(kind.TurnEnd.GetOutcome())+": "+kind.TurnEnd.GetReason(), ": "), width)
	}
	a.stdout.sayf("#%-5d %-14s %s", record.GetNumber(), speaker, gist)
	if full && text != "" {
		a.stdout.say(text)
		a.stdout.say("")
	}
}

func verdicts(turn *transcriptv1.Turn) string {
	var parts []string
	if turn.GetCheck() != nil {
		parts = append(parts, "check "+display.Check(turn.GetCheck()))
	}
	if turn.GetReview() != nil {
		parts = append(parts, "review "+display.Review(turn.GetReview()))
	}
	return cmp.Or(strings.Join(parts, "; "), "the answer is to be reviewed")
}

func (a *app) searchCommand() *cobra.Command {
	request := &orchestratorv1.SearchSessionsRequest{}
	command := &cobra.Command{
		Use:               "search QUERY...",
		Short:             "Search every message, compacted or not",
		Example:           "  agentctl sessions search connection refused\n  agentctl sessions search --session 3f9a src/db.ts",
		Args:              arguments(1, math.MaxInt),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: a.connected(func(ctx context.Context, client orchestrator, args []string) error {
			if request.GetLimit() < 1 || request.GetLimit() > 100 {
				return usagef("--limit must be from 1 to 100")
			}
			request.Query = transcript.Clean(strings.Join(args, " "))
			response, err := client.SearchSessions(ctx, request)
			switch {
			case err != nil:
				return err
			case a.wantsJSON():
				return jsonList(a.stdout, response.GetHits())
			case len(response.GetHits()) == 0:
				a.stdout.say("No message matches.")
				return nil
			}
			rows := [][]string{{"SESSION", "MESSAGE", "FROM", "TEXT"}}
			for _, hit := range response.GetHits() {
				speaker := display.Speaker(&transcriptv1.Message{Role: hit.GetRole(), ToolName: hit.GetToolName()})
				rows = append(rows, []string{hit.GetSessionId(), "#" + strconv.Itoa(int(hit.GetNumber())), speaker, hit.GetSnippet()})
			}
			a.stdout.table(rows)
			return nil
		}),
	}
	command.Flags().StringVarP(&request.SessionId, "session", "s", "", "search only the session of this `ID`")
	command.Flags().Int32Var(&request.Limit, "limit", 10, "show at most `N` matches")
	_ = command.RegisterFlagCompletionFunc("session", a.completeIDs)
	return command
}

func (a *app) completeFirstID(command *cobra.Command, args []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
	if len(args) > 0 {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	return a.completeIDs(command, args, typed)
}

func (a *app) completeIDs(command *cobra.Command, _ []string, typed string) (ids []cobra.Completion, _ cobra.ShellCompDirective) {
	err := a.connected(func(ctx context.Context, client orchestrator, _ []string) error {
		// A shell must not hang on an orchestrator that does not answer.
		ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
		defer cancel()
		response, err := client.ListSessions(ctx, &orchestratorv1.ListSessionsRequest{})
		for _, session := range response.GetSessions() {
			if strings.HasPrefix(session.GetId(), typed) {
				ids = append(ids, cobra.CompletionWithDesc(session.GetId(), display.Short(session.GetTitle(), 50)))
			}
		}
		return err
	})(command, nil)
	if err != nil {
		return nil, cobra.ShellCompDirectiveError
	}
	return ids, cobra.ShellCompDirectiveNoFileComp | cobra.ShellCompDirectiveKeepOrder
}
