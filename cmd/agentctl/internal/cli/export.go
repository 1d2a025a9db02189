package cli

import (
	"bufio"
	"context"

	"github.com/spf13/cobra"

	"github.com/longhaul/longhaul/cmd/agentctl/internal/plain"
	"github.com/longhaul/longhaul/cmd/agentctl/internal/trajectory"
	"github.com/longhaul/longhaul/internal/rpc"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

func (a *app) exportCommand() *cobra.Command {
	var asHTML, asATIF bool
	var folder string
	command := &cobra.Command{
		Use:               "export ID",
		Short:             "Write a session as Chat Completions messages, a web page or an ATIF trajectory",
		Example:           "  agentctl sessions export 3f9a > session.jsonl\n  agentctl sessions export 3f9a --html > report.html\n  agentctl sessions export 3f9a --atif > trajectory.json",
		Args:              arguments(1, 1),
		ValidArgsFunction: a.completeFirstID,
		RunE: a.connected(func(ctx context.Context, client orchestrator, args []string) error {
			switch {
			case asATIF && asHTML:
				return usagef("give --atif or --html, not both")
			case asATIF:
				return a.exportTrajectory(ctx, client, args[0], folder)
			case folder != "":
				return usagef("--into needs --atif")
			}
			out := bufio.NewWriterSize(a.stdout, 64<<10)
			defer out.Flush()
			if asHTML {
				return a.exportReport(ctx, client, args[0], out)
			}
			lines, err := client.ExportSession(ctx, &orchestratorv1.ExportSessionRequest{SessionId: args[0]})
			if err != nil {
				return err
			}
			for next, err := range rpc.Each(lines) {
				if err != nil {
					return err
				}
				if _, err := out.WriteString(plain.JSON(next.GetLine()) + "\n"); err != nil {
					return err
				}
			}
			return nil
		}),
	}
	command.Flags().BoolVar(&asHTML, "html", false, "write one self-contained page: outcome, diff, context, cost and transcript")
	command.Flags().BoolVar(&asATIF, "atif", false, "write a trajectory in Harbor's format, with compactions and sub-agents")
	command.Flags().StringVar(&folder, "into", "", "with --atif, write trajectory.json and its images into this `FOLDER`")
	return command
}

func (a *app) exportTrajectory(ctx context.Context, client orchestrator, id, folder string) error {
	found, err := client.GetSession(ctx, &orchestratorv1.GetSessionRequest{SessionId: id})
	if err != nil {
		return err
	}
	children, err := client.Children(ctx, found.GetSession().GetId())
	if err != nil {
		return err
	}
	var logs []trajectory.Log
	for _, session := range append([]*transcriptv1.Session{found.GetSession()}, children...) {
		records, err := readLog(ctx, client, &orchestratorv1.ReadLogRequest{SessionId: session.GetId(), WithFullText: true})
		if err != nil {
			return err
		}
		logs = append(logs, trajectory.Log{Session: session, Records: records})
	}
	export := trajectory.Export{Version: version(), Log: logs[0], Children: logs[1:]}
	if folder != "" {
		return export.Save(folder)
	}
	images, err := export.Write(a.stdout)
	if images > 0 {
		a.stderr.say("! The images are left out, as ATIF keeps them in files. --into FOLDER writes them too.")
	}
	return err
}

func readLog(ctx context.Context, client orchestrator, request *orchestratorv1.ReadLogRequest) (records []*transcriptv1.Record, _ error) {
	for record, err := range client.Records(ctx, request) {
		if err != nil {
			return nil, err
		}
		records = append(records, record)
	}
	return records, nil
}
