// Package analysis answers a question over a workspace that no window can hold. It is a
// recursive language model: the workspace is a variable, which a model works on with code.
package analysis

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/longhaul/longhaul/internal/llm"
	"github.com/longhaul/longhaul/internal/rpc"
	"github.com/longhaul/longhaul/internal/transcript"
	analysisv1 "github.com/longhaul/longhaul/proto/longhaul/analysis/v1"
	compactorv1 "github.com/longhaul/longhaul/proto/longhaul/compactor/v1"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	storev1 "github.com/longhaul/longhaul/proto/longhaul/store/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/orchestrator/internal/journal"
	"github.com/longhaul/longhaul/services/orchestrator/internal/sandbox"
)

const maxQuestionBytes = 1 << 20

// Event tells of an analysis's progress.
type Event = analysisv1.AnalyzeResponse

// Services is what analyses work with.
type Services struct {
	Store       storev1.StoreServiceClient
	Compactor   compactorv1.CompactorServiceClient
	Credentials llm.Credentials
	// RetryPatience is how long a provider may keep failing.
	RetryPatience time.Duration
}

// Job is one analysis.
type Job struct {
	Question string
	// Model has been resolved.
	Model    *transcriptv1.Model
	Policy   *transcriptv1.Policy
	Settings *analysisv1.Settings
	// Of Spec, only what says where the workspace is counts. Sandboxes is the service that has it.
	Spec      *sandboxv1.Spec
	Sandboxes sandboxv1.SandboxServiceClient
	// Publish and OnCharge are never called concurrently. OnCharge may be nil.
	Publish  func(*Event)
	OnCharge func(...*transcriptv1.Charge)
}

// run is what the REPLs of one analysis share. It is safe for concurrent use.
type run struct {
	Services
	job             Job
	settings        *analysisv1.Settings
	sessionID       string
	ledger          *ledger
	box             *sandbox.Box
	worker          *model
	trace           trace
	cells, subCalls atomic.Int32

	mu      sync.Mutex
	journal *journal.Journal
	totals  *transcriptv1.Totals
	// unstored are the charges of a write that failed.
	unstored []*transcriptv1.Charge
}

// Run carries out a job. It fails only before `started`, when nothing has been spent or stored.
func Run(ctx context.Context, services Services, job Job) (*analysisv1.Result, error) {
	if job.Question = transcript.Clean(job.Question); strings.TrimSpace(job.Question) == "" || len(job.Question) > maxQuestionBytes {
		return nil, status.Error(codes.InvalidArgument, "give a question, of at most 1 MiB")
	}
	settings, warnings, err := services.complete(ctx, job)
	if err != nil {
		return nil, err
	}
	r := &run{Services: services, job: job, settings: settings, ledger: newLedger(settings), totals: &transcriptv1.Totals{}}
	for _, warning := range warnings {
		r.notify(warning)
	}
	spec := r.location()
	spec.Image, spec.Network, spec.ReadOnly = settings.GetImage(), "none", new(true)
	image, err := sandbox.Prepare(ctx, job.Sandboxes, spec, func(progress *sandboxv1.Progress) {
		r.publish(&Event{Event: &analysisv1.AnalyzeResponse_Progress{Progress: progress}})
	})
	if err != nil {
		return nil, err
	}

	session, err := journal.Create(ctx, services.Store, spec.GetWorkspace(), nil)
	if err != nil {
		return nil, err
	}
	r.sessionID = session.GetId()
	r.box = sandbox.New(job.Sandboxes, r.sessionID, spec, image)
	defer r.box.Close()
	result, err := r.inSession(ctx, image)
	if err != nil {
		// Nothing was asked of a model, so there is nothing to list.
		_, _ = services.Store.DeleteSession(context.WithoutCancel(ctx), &storev1.DeleteSessionRequest{SessionId: r.sessionID})
	}
	return result, err
}

// location is all that the session stores of its sandbox, so that the agent can continue it in the usual one.
func (r *run) location() *sandboxv1.Spec {
	spec := r.job.Spec
	return &sandboxv1.Spec{Workspace: spec.GetWorkspace(), Upload: spec.GetUpload(), Host: spec.GetHost()}
}

func (r *run) inSession(ctx context.Context, image string) (result *analysisv1.Result, err error) {
	if r.journal, err = journal.Open(ctx, r.Store, r.sessionID); err != nil {
		return nil, err
	}
	defer r.journal.Close()
	r.journal.OnWait = func() {
		r.job.Publish(&Event{Event: &analysisv1.AnalyzeResponse_Notice{Notice: "the store does not answer; waiting for it"}})
	}
	lead, leadErr := r.newModel(r.job.Model, r.settings.GetRoot(), llm.PurposeStep)
	r.worker, err = r.newModel(r.settings.GetWorkerModel(), r.settings.GetWorker(), llm.PurposeSubquery)
	if err := errors.Join(leadErr, err); err != nil {
		return nil, status.Error(codes.FailedPrecondition, err.Error())
	}

	began := time.Now()
	root := &solver{run: r, model: lead, level: 1}
	defer root.close()
	if err := root.open(ctx, r.job.Question); status.Code(err) == codes.Unknown {
		return nil, status.Error(codes.FailedPrecondition, transcript.Clean(err.Error()))
	} else if err != nil {
		return nil, err
	}
	pack := root.repl.Pack
	r.publish(&Event{Event: &analysisv1.AnalyzeResponse_Started{Started: &analysisv1.Started{
		SessionId: r.sessionID, Model: lead.Model, WorkerModel: r.worker.Model, Image: image,
		Pack: &analysisv1.Pack{
			Files: pack.Files, Bytes: pack.Bytes, Tokens: pack.Tokens, Refreshed: pack.Refreshed,
			SkippedBinary: pack.Binary, SkippedLarge: pack.Large, SkippedOther: pack.Other, Took: durationpb.New(time.Since(began)),
		},
	}}})
	return r.finish(ctx, root, r.solveInTime(ctx, root)), nil
}

// solveInTime leaves the last tenth of the time for the best answer so far.
func (r *run) solveInTime(ctx context.Context, root *solver) error {
	allowed := r.settings.GetMaxTime().AsDuration()
	if allowed == 0 {
		return root.solve(ctx, ctx)
	}
	late := limit(fmt.Sprintf("the time of %v is used up (analyze.max_time)", allowed))
	ctx, cancel := context.WithTimeoutCause(ctx, allowed, late)
	defer cancel()
	working, cancel := context.WithTimeoutCause(ctx, allowed-allowed/10, late)
	defer cancel()
	return root.solve(ctx, working)
}

// finish stores the answer as the session's last reply, and how the run ended.
func (r *run) finish(ctx context.Context, root *solver, stopped error) *analysisv1.Result {
	result := &analysisv1.Result{
		SessionId: r.sessionID, Outcome: transcriptv1.Outcome_OUTCOME_DONE, Answer: root.best(), Diff: root.answer.Diff,
		Cells: r.cells.Load(), SubCalls: r.subCalls.Load(),
	}
	switch _, limited := errors.AsType[limit](stopped); {
	case stopped == nil:
	case ctx.Err() != nil:
		result.Outcome, result.Reason = transcriptv1.Outcome_OUTCOME_INTERRUPTED, "the analysis was interrupted"
	case limited:
		result.Outcome, result.Reason = transcriptv1.Outcome_OUTCOME_INCOMPLETE, stopped.Error()
	default:
		result.Outcome, result.Reason = transcriptv1.Outcome_OUTCOME_FAILED, transcript.Clean(rpc.Message(stopped))
	}
	var err error
	if result.GetAnswer()+result.GetDiff() != "" {
		reply := &transcriptv1.Message{Role: transcriptv1.Role_ROLE_ASSISTANT, Text: written(result)}
		root.fit(ctx, reply, root.history.budget.GetUserMessage())
		err = root.history.add(ctx, reply)
	}
	if err == nil {
		err = r.store(ctx, &storev1.AppendRequest{Outcome: result.GetOutcome(), OutcomeReason: result.GetReason()})
	}
	if err != nil {
		r.notify("the answer could not be stored: " + rpc.Message(err))
	}
	result.Totals = r.bill()
	return result
}

func (r *run) store(ctx context.Context, entry *storev1.AppendRequest) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	entry.Charges = r.unstored
	err := r.journal.Append(ctx, entry)
	if err == nil {
		r.unstored = nil
	}
	return err
}

// questionRecord is the number of the question, which follows the settings.
const questionRecord = 2

// charge stores a cost at once, since one cell can run for hours.
func (r *run) charge(ctx context.Context, charge *transcriptv1.Charge) {
	charge.Turn = questionRecord
	r.mu.Lock()
	transcript.Add(r.totals, charge)
	r.unstored = append(r.unstored, charge)
	if r.job.OnCharge != nil {
		r.job.OnCharge(proto.CloneOf(charge))
	}
	r.mu.Unlock()
	// If this fails, the charge goes with the next message, whose failure ends the run.
	_ = r.store(ctx, &storev1.AppendRequest{})
}

func (r *run) bill() *transcriptv1.Totals {
	r.mu.Lock()
	defer r.mu.Unlock()
	return proto.CloneOf(r.totals)
}

func (r *run) publish(event *Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.job.Publish(event)
}

func (r *run) notify(text string) {
	r.publish(&Event{Event: &analysisv1.AnalyzeResponse_Notice{Notice: transcript.Clean(text)}})
}
