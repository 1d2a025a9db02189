// Package analysis answers a question over a workspace that no window can hold. It is a
// recursive language model: the workspace is a variable, which a model works on with code.
package analysis

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/longhaul/longhaul/internal/rpc"
	"github.com/longhaul/longhaul/internal/transcript"
	analysisv1 "github.com/longhaul/longhaul/proto/longhaul/analysis/v1"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	storev1 "github.com/longhaul/longhaul/proto/longhaul/store/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/orchestrator/internal/agent"
	"github.com/longhaul/longhaul/services/orchestrator/internal/analysis/repl"
	"github.com/longhaul/longhaul/services/orchestrator/internal/billing"
	"github.com/longhaul/longhaul/services/orchestrator/internal/branch"
	"github.com/longhaul/longhaul/services/orchestrator/internal/events"
	"github.com/longhaul/longhaul/services/orchestrator/internal/history"
	"github.com/longhaul/longhaul/services/orchestrator/internal/models"
	"github.com/longhaul/longhaul/services/orchestrator/internal/outcome"
	"github.com/longhaul/longhaul/services/orchestrator/internal/sandbox"
)

const maxQuestionBytes = 1 << 20

// Event tells of an analysis's progress.
type Event = analysisv1.AnalyzeResponse

// Job is one analysis.
type Job struct {
	Question string
	// Model has been resolved.
	Model    *transcriptv1.Model
	Policy   *transcriptv1.Policy
	Prices   models.Prices
	Settings *analysisv1.Settings
	// Of Spec, only what says where the workspace is counts.
	Spec *sandboxv1.Spec
	// Box is the sandbox of the session that asks, if one does. With it, that session's clone is read, if Spec names one.
	Box *sandbox.Box
	// Publish is never called concurrently.
	Publish func(*Event)
	// OnCharge, if set, is given each charge.
	OnCharge func(...*transcriptv1.Charge)
}

// interpreter is a REPL.
type interpreter interface {
	Run(context.Context, repl.Cell) repl.Done
	Close()
}

// analysis is what the solvers of one job share. It is safe for concurrent use.
type analysis struct {
	services agent.Services
	job      Job
	settings *analysisv1.Settings
	caller   *models.Caller
	// start runs a REPL whose context is the given JSON, or else the workspace.
	start           func(ctx context.Context, given string) (interpreter, repl.Ready, error)
	root            *solver
	limits          limits
	trace           trace
	cells, subCalls atomic.Int32

	publishing, storing sync.Mutex
}

// Run carries out a job. It fails only before `started`, when nothing has been spent or stored.
func Run(ctx context.Context, services agent.Services, job Job) (*analysisv1.Result, error) {
	host, err := services.Hosts.For(ctx, job.Spec)
	if err != nil {
		return nil, err
	}
	given := job.Spec
	// Only the location is stored, so that the agent can continue the session in its usual sandbox.
	job.Spec = &sandboxv1.Spec{Workspace: job.Spec.GetWorkspace(), Upload: job.Spec.GetUpload(), Host: host.Address}
	a, err := newAnalysis(ctx, services, job)
	if err != nil {
		return nil, err
	}
	spec := proto.CloneOf(job.Spec)
	spec.Image, spec.Network, spec.ReadOnly = a.settings.GetImage(), "none", new(true)
	listFiles := func(ctx context.Context) ([]byte, error) { return repl.ListFiles(ctx, host.Workspaces(), job.Spec) }
	if job.Box != nil && given.GetBranch() != nil {
		// The session's image has git, which the REPL's need not.
		spec.Branch = given.GetBranch()
		listFiles = func(ctx context.Context) ([]byte, error) { return branch.ListFiles(ctx, job.Box, given) }
	}
	prepared, err := sandbox.Prepare(ctx, host.Sandboxes(), spec, a.caller.Events.Publish)
	if err != nil {
		return nil, err
	}
	log, err := history.OpenNew(ctx, services.Store, spec.GetWorkspace(), "")
	if err != nil {
		return nil, err
	}
	box := sandbox.New(host.Sandboxes(), log.Session.GetId(), spec, prepared)
	defer box.Close()
	box.Warm()
	a.start = a.startIn(box, listFiles)
	return a.run(ctx, log, prepared.GetImage())
}

func newAnalysis(ctx context.Context, services agent.Services, job Job) (*analysis, error) {
	if job.Question = transcript.Clean(job.Question); strings.TrimSpace(job.Question) == "" || len(job.Question) > maxQuestionBytes {
		return nil, status.Error(codes.InvalidArgument, "give a question, of at most 1 MiB")
	}
	settings, warnings, err := completeSettings(ctx, services.Credentials, job)
	if err != nil {
		return nil, err
	}
	a := &analysis{services: services, job: job, settings: settings}
	a.limits.budget, a.limits.maxSubcalls = billing.Strict(settings.GetMaxCostUsd(), settings.GetMaxTokens()), settings.GetMaxSubcalls()
	a.caller = services.NewCaller(&billing.Bill{OnCharge: job.OnCharge}, a.relay(""))
	a.caller.Slots = make(chan struct{}, settings.GetConcurrency())
	a.caller.Events.Warn(warnings...)
	return a, nil
}

func (a *analysis) startIn(box *sandbox.Box, listFiles func(context.Context) ([]byte, error)) func(context.Context, string) (interpreter, repl.Ready, error) {
	return func(ctx context.Context, given string) (_ interpreter, _ repl.Ready, err error) {
		setup := repl.Setup{Concurrency: a.settings.GetConcurrency(), PromptChars: a.settings.GetSubpromptChars(), Context: given}
		if given == "" {
			setup.Files, err = listFiles(ctx)
		}
		if status.Code(err) == codes.Unimplemented {
			a.caller.Events.Warn("the sandbox service is too old to apply git's ignore rules, so every file is read whose path has no part that starts with a dot")
		} else if err != nil {
			return nil, repl.Ready{}, err
		}
		started, err := repl.Start(ctx, box, setup)
		if err != nil {
			return nil, repl.Ready{}, err
		}
		return started, started.Ready, nil
	}
}

func (a *analysis) run(ctx context.Context, log *history.Log, image string) (*analysisv1.Result, error) {
	began, id := time.Now(), log.Session.GetId()
	a.root = a.newSolver(log, "", 1, "")
	ready, err := a.root.open(ctx, a.job.Question)
	if err != nil {
		a.root.close()
		// Nothing was asked of a model, so there is nothing to list.
		_, _ = a.services.Store.DeleteSession(context.WithoutCancel(ctx), &storev1.DeleteSessionRequest{SessionId: id})
		if status.Code(err) == codes.Unknown {
			err = status.Error(codes.FailedPrecondition, transcript.Clean(err.Error()))
		}
		return nil, err
	}
	defer a.root.close()
	a.caller.Bill.StartTurn(a.root.turn.GetPrompt(), a.limits.budget)
	pack := ready.Pack
	a.publish(&Event{Event: &analysisv1.AnalyzeResponse_Started{Started: &analysisv1.Started{
		SessionId: id, Model: a.job.Model, WorkerModel: a.settings.GetWorkerModel(), Image: image,
		Pack: &analysisv1.Pack{
			Files: pack.Files, Bytes: pack.Bytes, Tokens: pack.Tokens, Refreshed: pack.Refreshed,
			SkippedBinary: pack.Binary, SkippedLarge: pack.Large, SkippedOther: pack.Other, Took: durationpb.New(time.Since(began)),
		},
	}}})
	return a.finish(ctx, a.root.solve(ctx, a.settings.GetMaxTime().AsDuration())), nil
}

// finish stores the answer as the session's last reply, and how the turn ended.
func (a *analysis) finish(ctx context.Context, stopped error) *analysisv1.Result {
	h, turn := a.root.history, a.root.turn
	result := &analysisv1.Result{
		SessionId: h.Session.GetId(), Answer: a.root.best(), Diff: a.root.answer.Diff,
		Cells: a.cells.Load(), SubCalls: a.subCalls.Load(), Totals: a.caller.Bill.Totals(),
	}
	result.Outcome, result.Reason = outcome.Of(ctx, stopped)
	if turn.Outcome, turn.Reason = result.GetOutcome(), result.GetReason(); stopped == nil {
		turn.Answer = written(result)
	}
	var err error
	if text := written(result); text != "" {
		reply := &transcriptv1.Message{Role: transcriptv1.Role_ROLE_ASSISTANT, Text: text}
		h.Fit(ctx, reply, h.Next(), h.Budget.GetUserMessage())
		err = h.Add(ctx, reply)
	}
	if err = cmp.Or(err, h.EndTurn(ctx, turn)); err != nil {
		h.Events.Notify("the answer could not be stored: " + rpc.Message(err))
	}
	return result
}

// storeCharges is called during the root's cells, since one of those can run for hours.
// If it fails, the charges go with the next message, whose failure ends the run.
func (a *analysis) storeCharges(ctx context.Context) {
	a.storing.Lock()
	defer a.storing.Unlock()
	_ = a.root.history.Add(ctx)
}

func (a *analysis) publish(event *Event) {
	a.publishing.Lock()
	defer a.publishing.Unlock()
	a.job.Publish(event)
}

// relay passes on those of a loop's events that an analysis's stream has.
func (a *analysis) relay(name string) func(*events.Event) {
	return func(event *events.Event) {
		switch event := event.GetEvent().(type) {
		case *orchestratorv1.SessionResponse_Notice:
			a.publish(&Event{Event: &analysisv1.AnalyzeResponse_Notice{Notice: event.Notice}})
		case *orchestratorv1.SessionResponse_Retry:
			text := fmt.Sprintf("retrying in %v: %s", event.Retry.GetWait().AsDuration().Round(100*time.Millisecond), event.Retry.GetReason())
			a.publish(&Event{Event: &analysisv1.AnalyzeResponse_Notice{Notice: text}})
		case *orchestratorv1.SessionResponse_Progress:
			a.publish(&Event{Event: &analysisv1.AnalyzeResponse_Progress{Progress: event.Progress}})
		case *orchestratorv1.SessionResponse_Compaction:
			a.publish(&Event{Repl: name, Event: &analysisv1.AnalyzeResponse_Compaction{Compaction: event.Compaction}})
		}
	}
}
