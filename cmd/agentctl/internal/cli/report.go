package cli

import (
	"context"
	"io"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/longhaul/longhaul/cmd/agentctl/internal/report"
	"github.com/longhaul/longhaul/internal/rpc"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

const (
	maxReportDiffBytes = 512 << 10
	// reportDiffWithin allows for the container that the diff of a branch needs, but not for building its image.
	reportDiffWithin = time.Minute
)

func (a *app) exportReport(ctx context.Context, client orchestrator, id string, out io.Writer) error {
	found, err := client.GetSession(ctx, &orchestratorv1.GetSessionRequest{SessionId: id})
	if err != nil {
		return err
	}
	input := report.Input{Session: found.GetSession(), Turns: found.GetTurns()}
	id = input.Session.GetId()
	current, err := client.GetContext(ctx, &orchestratorv1.GetContextRequest{SessionId: id})
	if err != nil {
		return err
	}
	input.Budget = current.GetBudget()
	if input.Log, err = readLog(ctx, client, &orchestratorv1.ReadLogRequest{SessionId: id}); err != nil {
		return err
	}
	if input.Children, err = client.Children(ctx, id); err != nil {
		return err
	}
	runner, disconnect := a.runnerOf(client, input.Session)
	defer disconnect()
	// The session itself says the most of what an older orchestrator, or one that has just ended, leaves out.
	task, _ := runner.GetTask(ctx, &orchestratorv1.GetTaskRequest{SessionId: id})
	input.Task, input.Diff = task.GetTask(), reportDiff(ctx, runner, input.Session)
	if ctx.Err() != nil {
		return errInterrupted
	}
	return report.Write(out, input)
}

func reportDiff(ctx context.Context, client orchestrator, session *transcriptv1.Session) report.Diff {
	if session.GetParent() != nil {
		return report.Diff{Failure: "a child's changes are in the diff of its parent"}
	}
	ctx, cancel := context.WithTimeout(ctx, reportDiffWithin)
	defer cancel()
	diff, omitted, err := client.Diff(ctx, &orchestratorv1.GetDiffRequest{SessionId: session.GetId()}, maxReportDiffBytes)
	if status.Code(err) == codes.DeadlineExceeded {
		return report.Diff{Failure: "it took more than " + reportDiffWithin.String()}
	} else if err != nil {
		return report.Diff{Failure: rpc.Message(err)}
	}
	return report.Diff{Text: string(diff.GetDiff()), OmittedBytes: omitted, Notices: diff.GetNotices()}
}
