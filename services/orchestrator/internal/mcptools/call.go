package mcptools

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/longhaul/longhaul/internal/transcript"
	"github.com/longhaul/longhaul/services/orchestrator/internal/events"
	"github.com/longhaul/longhaul/services/orchestrator/internal/tools"
)

const (
	// answerWithin starts again with each report of progress, up to finishWithin in all.
	answerWithin = 5 * time.Minute
	finishWithin = time.Hour

	reconnectedNote = "[the MCP server was connected again before this call; what it kept only in memory may be gone]"
)

// use gives ask a connection, and makes a result of its failure. It never repeats a call,
// which may have taken effect: it is the next one that starts a dead server again.
func (s *server) use(ctx context.Context, call tools.Call, ask func(context.Context) (tools.Result, error)) (tools.Result, error) {
	asking, cancel := context.WithTimeout(ctx, finishWithin)
	defer cancel()
	silence := time.AfterFunc(answerWithin, cancel)
	defer silence.Stop()
	s.follow(func(report *mcp.ProgressNotificationParams) {
		if report.ProgressToken == call.GetId() {
			silence.Reset(answerWithin)
			call.PublishOutput(progressLine(report))
		}
	})
	defer s.follow(nil)

	var result tools.Result
	earlier := s.session
	err := s.connect(asking)
	if err == nil {
		if result, err = ask(asking); err != nil {
			err = s.explain(err)
		}
	}
	if ctx.Err() != nil {
		return result, ctx.Err()
	}
	if err != nil {
		failure := fmt.Sprintf("the MCP server %q failed: %v", s.config.GetName(), err)
		call.Publish(events.Notice(failure))
		result = tools.Failure(failure)
	}
	if s.session != nil && s.session != earlier {
		result.Text = tools.WithLine(result.Text, reconnectedNote)
	}
	return result, nil
}

func (s *server) callTool(ctx context.Context, name, arguments string, call tools.Call) (tools.Result, error) {
	params := &mcp.CallToolParams{Name: name, Arguments: json.RawMessage(arguments)}
	params.SetProgressToken(call.GetId())
	answer, err := s.session.CallTool(ctx, params)
	if err != nil {
		return tools.Result{}, err
	}
	return render(call, answer, s.wire.field("structuredContent")), nil
}

// follow sets who hears of progress. Once it returns, the one before hears no more.
func (s *server) follow(onProgress func(*mcp.ProgressNotificationParams)) {
	s.progressMu.Lock()
	defer s.progressMu.Unlock()
	s.onProgress = onProgress
}

func (s *server) reportProgress(_ context.Context, notification *mcp.ProgressNotificationClientRequest) {
	s.progressMu.Lock()
	defer s.progressMu.Unlock()
	if s.onProgress != nil && notification.Params != nil {
		s.onProgress(notification.Params)
	}
}

func progressLine(report *mcp.ProgressNotificationParams) string {
	amount := fmt.Sprintf("%.10g", report.Progress)
	if report.Total > 0 {
		amount += fmt.Sprintf(" of %.10g", report.Total)
	}
	return strings.TrimSuffix(amount+": "+transcript.Line(report.Message, 200), ": ") + "\n"
}
