package acp

import (
	"context"
	"fmt"
	"path/filepath"
	"sync"
	"time"

	sdk "github.com/coder/acp-go-sdk"

	"github.com/longhaul/longhaul/internal/gitfiles"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
)

// agent answers the editor's requests, each of which has a goroutine of its own.
type agent struct {
	config Config
	editor *sdk.AgentSideConnection
	// serving ends, under mu, when the sessions are to close. running counts those that have not.
	serving context.Context
	running sync.WaitGroup

	mu           sync.Mutex
	capabilities sdk.ClientCapabilities
	sessions     map[sdk.SessionId]*session
}

func (a *agent) Initialize(_ context.Context, request sdk.InitializeRequest) (sdk.InitializeResponse, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.capabilities = request.ClientCapabilities
	return sdk.InitializeResponse{
		ProtocolVersion: sdk.ProtocolVersionNumber,
		AgentInfo:       &sdk.Implementation{Name: "longhaul", Title: new("Longhaul"), Version: a.config.Version},
		AgentCapabilities: sdk.AgentCapabilities{
			LoadSession:         true,
			PromptCapabilities:  sdk.PromptCapabilities{Image: true, EmbeddedContext: true},
			McpCapabilities:     sdk.McpCapabilities{Http: true},
			SessionCapabilities: sdk.SessionCapabilities{List: &sdk.SessionListCapabilities{}, Close: &sdk.SessionCloseCapabilities{}},
		},
	}, nil
}

func (a *agent) NewSession(ctx context.Context, request sdk.NewSessionRequest) (sdk.NewSessionResponse, error) {
	s, err := a.open(ctx, opening{folder: request.Cwd, servers: request.McpServers})
	if err != nil {
		return sdk.NewSessionResponse{}, forEditor(err)
	}
	return sdk.NewSessionResponse{SessionId: s.id}, nil
}

func (a *agent) LoadSession(ctx context.Context, request sdk.LoadSessionRequest) (sdk.LoadSessionResponse, error) {
	if err := checkFolder(request.Cwd); err != nil {
		return sdk.LoadSessionResponse{}, err
	}
	found, err := a.config.Client.GetSession(ctx, &orchestratorv1.GetSessionRequest{SessionId: string(request.SessionId)})
	if err != nil {
		return sdk.LoadSessionResponse{}, forEditor(err)
	}
	// The folder chooses the settings, and a session must not take another folder's with it.
	if folder := found.GetSession().GetWorkspace(); folder != gitfiles.Resolve(request.Cwd) {
		return sdk.LoadSessionResponse{}, invalid("session %s works in %q; open that folder to load it", request.SessionId, folder)
	}
	if found.GetSession().GetMessages() == 0 && a.session(request.SessionId) != nil {
		// It has nothing to replay, and closing it would delete it.
		return sdk.LoadSessionResponse{}, nil
	}
	a.close(request.SessionId)
	_, err = a.open(ctx, opening{id: request.SessionId, folder: request.Cwd, servers: request.McpServers, replay: true})
	return sdk.LoadSessionResponse{}, forEditor(err)
}

func (a *agent) ListSessions(ctx context.Context, request sdk.ListSessionsRequest) (sdk.ListSessionsResponse, error) {
	query, response := &orchestratorv1.ListSessionsRequest{}, sdk.ListSessionsResponse{}
	if request.Cwd != nil {
		if err := checkFolder(*request.Cwd); err != nil {
			return response, err
		}
		query.Workspace = gitfiles.Resolve(*request.Cwd)
	}
	listed, err := a.config.Client.ListSessions(ctx, query)
	for _, stored := range listed.GetSessions() {
		info := sdk.SessionInfo{
			SessionId: sdk.SessionId(stored.GetId()), Cwd: stored.GetWorkspace(),
			Title: new(stored.GetTitle()), UpdatedAt: new(stored.GetUpdatedAt().AsTime().Format(time.RFC3339)),
		}
		if request.Cwd != nil {
			// The editor may know the folder through a link.
			info.Cwd = *request.Cwd
		}
		if stored.GetMessages() > 0 {
			response.Sessions = append(response.Sessions, info)
		}
	}
	return response, forEditor(err)
}

// Prompt runs a turn. The SDK cancels ctx at a session/cancel, and at the session's next prompt.
func (a *agent) Prompt(ctx context.Context, request sdk.PromptRequest) (sdk.PromptResponse, error) {
	s := a.session(request.SessionId)
	if s == nil {
		return sdk.PromptResponse{}, sdk.NewRequestError(codeNotFound, fmt.Sprintf("session %s is not open; load it first", request.SessionId), nil)
	}
	prompt, err := promptOf(request.Prompt, s.folder)
	if err != nil {
		return sdk.PromptResponse{}, invalid("%v", err)
	}
	if s.hasEnded() {
		// An orchestrator elsewhere has been restarted.
		s, err = a.open(ctx, opening{id: s.id, folder: s.folder, servers: s.servers})
	}
	var reason sdk.StopReason
	if err == nil {
		reason, err = s.prompt(ctx, prompt)
	}
	if ctx.Err() != nil {
		// The protocol wants this, whatever became of the turn.
		reason, err = sdk.StopReasonCancelled, nil
	}
	return sdk.PromptResponse{StopReason: reason}, forEditor(err)
}

// Cancel has nothing left to do: see Prompt.
func (a *agent) Cancel(context.Context, sdk.CancelNotification) error { return nil }

func (a *agent) CloseSession(_ context.Context, request sdk.CloseSessionRequest) (sdk.CloseSessionResponse, error) {
	a.close(request.SessionId)
	return sdk.CloseSessionResponse{}, nil
}

func (a *agent) session(id sdk.SessionId) *session {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.sessions[id]
}

// open returns once the session is ready for a prompt. Until then, cancelling ctx gives it up.
func (a *agent) open(ctx context.Context, wanted opening) (*session, error) {
	if err := checkFolder(wanted.folder); err != nil {
		return nil, err
	}
	a.mu.Lock()
	life, stop := context.WithCancel(a.serving)
	s := newSession(wanted, &updates{editor: a.editor, capabilities: a.capabilities}, stop)
	if life.Err() != nil {
		a.mu.Unlock()
		return nil, life.Err()
	}
	a.running.Go(func() { s.run(life, a.config) })
	a.mu.Unlock()

	select {
	case <-s.ready:
	case <-s.ended:
		return nil, s.err
	case <-ctx.Done():
		s.close()
		return nil, ctx.Err()
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.sessions[s.id] = s
	return s, nil
}

func (a *agent) close(id sdk.SessionId) {
	a.mu.Lock()
	s := a.sessions[id]
	delete(a.sessions, id)
	a.mu.Unlock()
	if s != nil {
		s.close()
	}
}

func checkFolder(folder string) error {
	if !filepath.IsAbs(folder) {
		return invalid("cwd must be an absolute path, and is %q", folder)
	}
	return nil
}

// The SDK wants these methods too. Initialize offers none of them.

func (*agent) Authenticate(context.Context, sdk.AuthenticateRequest) (sdk.AuthenticateResponse, error) {
	return sdk.AuthenticateResponse{}, sdk.NewMethodNotFound(sdk.AgentMethodAuthenticate)
}

func (*agent) Logout(context.Context, sdk.LogoutRequest) (sdk.LogoutResponse, error) {
	return sdk.LogoutResponse{}, sdk.NewMethodNotFound(sdk.AgentMethodLogout)
}

func (*agent) DeleteSession(context.Context, sdk.DeleteSessionRequest) (sdk.DeleteSessionResponse, error) {
	return sdk.DeleteSessionResponse{}, sdk.NewMethodNotFound(sdk.AgentMethodSessionDelete)
}

func (*agent) ResumeSession(context.Context, sdk.ResumeSessionRequest) (sdk.ResumeSessionResponse, error) {
	return sdk.ResumeSessionResponse{}, sdk.NewMethodNotFound(sdk.AgentMethodSessionResume)
}

func (*agent) SetSessionConfigOption(context.Context, sdk.SetSessionConfigOptionRequest) (sdk.SetSessionConfigOptionResponse, error) {
	return sdk.SetSessionConfigOptionResponse{}, sdk.NewMethodNotFound(sdk.AgentMethodSessionSetConfigOption)
}

func (*agent) SetSessionMode(context.Context, sdk.SetSessionModeRequest) (sdk.SetSessionModeResponse, error) {
	return sdk.SetSessionModeResponse{}, sdk.NewMethodNotFound(sdk.AgentMethodSessionSetMode)
}
