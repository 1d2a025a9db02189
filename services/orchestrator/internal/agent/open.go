package agent

import (
	"context"
	"os"
	"path/filepath"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/longhaul/longhaul/internal/telemetry"
	"github.com/longhaul/longhaul/internal/transcript"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	storev1 "github.com/longhaul/longhaul/proto/longhaul/store/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/orchestrator/internal/events"
	"github.com/longhaul/longhaul/services/orchestrator/internal/journal"
	"github.com/longhaul/longhaul/services/orchestrator/internal/sandbox"
	"github.com/longhaul/longhaul/services/orchestrator/internal/tools"
)

// Open makes or takes over a session for one client, who must Leave. It sends that
// client progress and then `opened`, and spends no tokens. ctx is the opening's;
// service ends when the orchestrator stops.
func Open(ctx, service context.Context, services Services, open *orchestratorv1.Open, send func(*events.Event)) (*Session, *events.Subscription, error) {
	s := &Session{services: services, options: open.GetOptions(), warned: map[string]bool{}, expectsTools: !open.GetWithoutSandbox()}
	if s.options == nil {
		s.options = &orchestratorv1.Options{}
	}
	if err := checkOptions(s.options); err != nil {
		return nil, nil, status.Error(codes.InvalidArgument, err.Error())
	}
	if err := s.takeOver(ctx, open); err != nil {
		return nil, nil, err
	}
	settings, image, err := s.plan(ctx, open, send)
	if err == nil && s.journal == nil {
		err = s.create(ctx, settings.GetSandbox().GetWorkspace())
	}
	if err != nil {
		if s.journal != nil {
			s.journal.Close()
		}
		return nil, nil, err
	}

	s.id = s.journal.Session.GetId()
	service = telemetry.WithSession(service, s.id)
	s.inbox = newInbox(service)
	s.alive, s.end = context.WithCancel(service)
	s.hub = events.NewHub(s.journal.Session.GetLastRecord())
	s.answerer, s.questions = s.hub.Subscribe(s.journal.Session.GetLastRecord()), tools.NewQuestions()
	s.journal.OnWait = func() { s.notify("the store does not answer; waiting for it") }
	s.box = sandbox.New(s.host.Sandboxes(), s.id, proto.CloneOf(settings.GetSandbox()), image)
	settings.Sandbox.Env = nil
	if s.tools = tools.Standard(settings.GetModel()); !open.GetWithoutSandbox() || s.settings() == nil {
		s.equip(ctx, settings, send)
	}
	if err = s.answerOpenCalls(ctx); err == nil {
		err = s.adopt(ctx, settings)
	}
	if err != nil {
		s.close()
		return nil, nil, err
	}
	opened := s.describe()
	opened.Image = image
	send(&events.Event{Event: &orchestratorv1.SessionResponse_Opened{Opened: opened}})
	return s, s.answerer, nil
}

// takeOver leases the session that the client names, if it names one.
func (s *Session) takeOver(ctx context.Context, open *orchestratorv1.Open) (err error) {
	var found *transcriptv1.Session
	switch target := open.GetTarget().(type) {
	case *orchestratorv1.Open_SessionId:
		response, err := s.services.Store.GetSession(ctx, &storev1.GetSessionRequest{SessionId: target.SessionId})
		if err != nil {
			return err
		}
		found = response.GetSession()
	case *orchestratorv1.Open_Latest:
		workspace := s.options.GetSandbox().GetWorkspace()
		response, err := s.services.Store.ListSessions(ctx, &storev1.ListSessionsRequest{Workspace: workspace, Limit: 1})
		if err != nil {
			return err
		}
		if workspace == "" || len(response.GetSessions()) == 0 {
			return status.Errorf(codes.NotFound, "there is no session to continue in %q; start one, or see `agentctl sessions list`", workspace)
		}
		found = response.GetSessions()[0]
	default:
		return nil
	}
	s.journal, err = journal.Open(ctx, s.services.Store, found.GetId())
	return err
}

// plan settles the model and the sandbox, and checks that both can be had.
func (s *Session) plan(ctx context.Context, open *orchestratorv1.Open, send func(*events.Event)) (settings *transcriptv1.Settings, image string, err error) {
	stored, workspace := &transcriptv1.Settings{}, s.options.GetSandbox().GetWorkspace()
	if s.journal != nil {
		if s.settings() != nil {
			stored = s.settings()
		}
		if !s.options.GetWorkspaceNamed() {
			workspace = s.workspace()
		}
	}
	if err := CheckWorkspace(workspace, s.options.GetWorkspaceNamed() || stored.GetSandbox() != nil); err != nil {
		return nil, "", err
	}
	spec := mergeSpec(stored.GetSandbox(), s.options.GetSandbox())
	if old := stored.GetSandbox(); old.GetUpload() != "" && (workspace != old.GetWorkspace() || spec.GetUpload() != old.GetUpload()) {
		return nil, "", status.Errorf(codes.FailedPrecondition,
			"the session works on an uploaded copy of %s, which a move would delete; leave out --workspace, or pull it and start a new session", old.GetWorkspace())
	}
	spec.Workspace = workspace
	if s.host, err = s.services.Hosts.For(ctx, spec); err != nil {
		return nil, "", err
	}
	spec.Host = s.host.Address

	var warnings []string
	checks, ctx := errgroup.WithContext(ctx)
	checks.Go(func() (err error) {
		settings, warnings, err = s.services.Choose(ctx, stored, s.options)
		return err
	})
	if !open.GetWithoutSandbox() {
		checks.Go(func() (err error) {
			image, err = sandbox.Prepare(ctx, s.host.Sandboxes(), spec, func(progress *sandboxv1.Progress) {
				send(&events.Event{Event: &orchestratorv1.SessionResponse_Progress{Progress: progress}})
			})
			return err
		})
	}
	if err := checks.Wait(); err != nil {
		return nil, "", err
	}
	for _, warning := range warnings {
		send(events.Notice(warning))
	}
	if spec.GetDockerfile() == "" && image != "" {
		// The files that the model writes must not change the choice on a resume.
		spec.Image = image
	}
	settings.Sandbox = spec
	return settings, image, nil
}

// workspace is where the session last worked.
func (s *Session) workspace() string {
	if moved := s.settings().GetSandbox().GetWorkspace(); moved != "" {
		return moved
	}
	return s.journal.Session.GetWorkspace()
}

// CheckWorkspace refuses the root and the home folder, unless the user chose them.
func CheckWorkspace(workspace string, chosen bool) error {
	if workspace == "" {
		return status.Error(codes.InvalidArgument, "the session needs a workspace; name one with --workspace")
	}
	home, _ := os.UserHomeDir()
	if !chosen && (sameFolder(workspace, home) || sameFolder(workspace, filepath.VolumeName(workspace)+string(filepath.Separator))) {
		return status.Errorf(codes.InvalidArgument, "refusing to hand all of %s to the model; go to a project's folder, or name this one with --workspace", workspace)
	}
	return nil
}

func sameFolder(a, b string) bool {
	first, errFirst := os.Stat(a)
	second, errSecond := os.Stat(b)
	return errFirst == nil && errSecond == nil && os.SameFile(first, second)
}

func (s *Session) create(ctx context.Context, workspace string) error {
	created, err := journal.Create(ctx, s.services.Store, workspace, nil)
	if err != nil {
		return err
	}
	s.created = true
	s.journal, err = journal.Open(ctx, s.services.Store, created.GetId())
	return err
}

func (s *Session) describe() *orchestratorv1.Opened {
	session := proto.CloneOf(s.journal.Session)
	session.Model = s.model().GetName()
	return &orchestratorv1.Opened{
		Session: session, Model: s.model(), Budget: s.budget, ContextTokens: s.size(), Todos: transcript.Todos(s.journal.Context),
	}
}
