package session

import (
	"cmp"
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/longhaul/longhaul/internal/telemetry"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	storev1 "github.com/longhaul/longhaul/proto/longhaul/store/v1"
	"github.com/longhaul/longhaul/services/orchestrator/internal/agent"
	"github.com/longhaul/longhaul/services/orchestrator/internal/billing"
	"github.com/longhaul/longhaul/services/orchestrator/internal/branch"
	"github.com/longhaul/longhaul/services/orchestrator/internal/events"
	"github.com/longhaul/longhaul/services/orchestrator/internal/history"
	"github.com/longhaul/longhaul/services/orchestrator/internal/notify"
	"github.com/longhaul/longhaul/services/orchestrator/internal/sandbox"
	"github.com/longhaul/longhaul/services/orchestrator/internal/tools"
)

// Open makes or takes over a session for one client, who must Leave. It sends that client progress
// and then `opened`, and spends no tokens. ctx is the opening's; serving ends when the orchestrator stops.
func Open(ctx, serving context.Context, services agent.Services, request *orchestratorv1.SessionRequest, send func(*events.Event)) (*Session, *events.Subscription, error) {
	open := request.GetOpen()
	open.Options = cmp.Or(open.GetOptions(), &orchestratorv1.Options{})
	if err := cmp.Or(checkID(request), checkOptions(open.GetOptions())); err != nil {
		return nil, nil, status.Error(codes.InvalidArgument, err.Error())
	}
	if err := services.Webhooks.Check(open.GetOptions().GetNotifyUrl()); err != nil {
		return nil, nil, err
	}
	log, err := openTarget(ctx, services, open)
	if err != nil {
		return nil, nil, err
	}
	planned, err := newPlan(ctx, services, open, log, send)
	if err == nil && log == nil {
		log, err = history.OpenNew(ctx, services.Store, planned.settings.GetSandbox().GetWorkspace(), services.Address)
	}
	if err != nil {
		if log != nil {
			log.Close()
		}
		return nil, nil, err
	}

	s := newSession(serving, services, open, log, planned)
	if err := s.prepare(ctx, planned, send); err != nil {
		s.close()
		return nil, nil, err
	}
	for _, repair := range log.Repairs {
		send(events.Notice(repair))
	}
	opened := s.describe()
	opened.Image = planned.prepared.GetImage()
	send(&events.Event{RequestId: request.GetId(), Event: &orchestratorv1.SessionResponse_Opened{Opened: opened}})
	return s, s.inbox.answerer, nil
}

// prepare gets a new Session ready for requests. After an error, it may be called again.
func (s *Session) prepare(ctx context.Context, planned plan, send func(*events.Event)) error {
	settings := planned.settings
	settings.Sandbox.Env = nil
	if err := s.openClone(ctx, send); err != nil {
		return err
	}
	if err := s.setUp(ctx, settings, send); err != nil {
		return err
	}
	if s.environment != nil || s.history.Settings() == nil {
		s.tools.addOptional(ctx, s.services, s.options, planned.prepared.GetContainer(), func(warning string) { send(events.Notice(warning)) })
		settings.SystemPrompt = systemPrompt(settings.GetSandbox(), planned.prepared, append(s.tools.mcp.Instructions(), s.options.GetInstructions()...))
		settings.Tools = s.likelyTools(settings.GetModel())
	}
	if err := s.closeStep(ctx, settings.GetModel()); err != nil {
		return err
	}
	return s.history.Configure(ctx, settings)
}

func newSession(serving context.Context, services agent.Services, open *orchestratorv1.Open, log *history.Log, planned plan) *Session {
	spec := planned.settings.GetSandbox()
	serving = telemetry.WithSession(serving, log.Session.GetId())
	ctx, end := context.WithCancelCause(serving)
	s := &Session{
		id: log.Session.GetId(), services: services, options: open.GetOptions(), hub: events.NewHub(log.Session.GetLastRecord()),
		lastTurn: log.Session.GetLastTurn(), created: open.GetTarget() == nil, background: newBackground(ctx), ctx: ctx, end: end,
	}
	s.caller = services.NewCaller(&billing.Bill{}, s.hub.Publish)
	s.host, s.workspace = planned.host, newWorkspace(planned.host, s.id, spec, planned.prepared, s.caller.Events, s.background)
	s.history = services.NewHistory(log, s.caller)
	s.history.Changes, s.history.Check = s.changes, s.lastTurn.GetCheck()
	sandboxes := planned.host.Sandboxes()
	s.tools = newToolbox(sandbox.New(sandboxes, s.id, proto.CloneOf(spec), planned.prepared), tools.NewJobs(s.history.Context), history.PatientStore{StoreServiceClient: services.Store}, s.history)
	s.tools.readOnlyBox = sandbox.New(sandboxes, s.id, readOnly(spec), planned.prepared)
	s.tools.box.OnRefused = func(host string) { s.caller.Events.Warn(sandbox.RefusedNotice(host)) }
	s.tools.readOnlyBox.OnRefused = s.tools.box.OnRefused
	if s.takesOver() {
		s.opening, s.tools.box.Fence = newOpening(open), log.Fence
		// The other writer may have a sandbox on the same files.
		log.OnLost(func() { end(errMoved) })
	}
	s.webhook = notify.New(serving, s.options.GetNotifyUrl(), s.caller.Events.Notify)
	s.inbox = newInbox(ctx, s.hub.Subscribe(log.Session.GetLastRecord()))
	if !open.GetWithoutSandbox() {
		s.environment = &environment{spec: spec, prepared: planned.prepared, restarted: log.Session.GetMessages() > 0}
		s.environment.forked = spec.GetBranch() == nil && s.lastTurn != nil && s.lastTurn.GetPrompt() <= log.Session.GetForkedAt()
	}
	return s
}

// openClone makes the private clone of a session on a branch, or brings it up to date.
func (s *Session) openClone(ctx context.Context, send func(*events.Event)) error {
	clone, isClone := s.workspace.(*branch.Clone)
	switch {
	case !isClone:
		return nil
	case s.history.Settings().GetSandbox() == nil:
		return clone.Create(ctx, s.tools.box, s.options.GetCheckout())
	case s.environment == nil:
		return nil
	}
	notices, err := clone.Open(ctx, s.tools.box, s.options.GetCheckout())
	for _, notice := range notices {
		send(events.Notice(notice))
	}
	return err
}

// openTarget leases the session that the client names. It gives nil if that names none.
func openTarget(ctx context.Context, services agent.Services, open *orchestratorv1.Open) (*history.Log, error) {
	store := services.Store
	switch target := open.GetTarget().(type) {
	case *orchestratorv1.Open_SessionId:
		found, err := store.GetSession(ctx, &storev1.GetSessionRequest{SessionId: target.SessionId})
		if err != nil {
			return nil, err
		}
		if parent := found.GetSession().GetParent(); parent != nil {
			return nil, status.Errorf(codes.FailedPrecondition, "session %s is a sub-agent or a reviewer, which only its parent runs; open %s", found.GetSession().GetId(), parent.GetSessionId())
		}
		return history.Open(ctx, store, found.GetSession().GetId(), services.Address)
	case *orchestratorv1.Open_Latest:
		workspace := open.GetOptions().GetSandbox().GetWorkspace()
		found, err := store.ListSessions(ctx, &storev1.ListSessionsRequest{Workspace: workspace, Limit: 1})
		if err != nil {
			return nil, err
		}
		if workspace == "" || len(found.GetSessions()) == 0 {
			return nil, status.Errorf(codes.NotFound, "there is no session to continue in %q; start one, or see OrchestratorService.ListSessions", workspace)
		}
		return history.Open(ctx, store, found.GetSessions()[0].GetId(), services.Address)
	}
	return nil, nil
}
