package server

import (
	"context"

	"github.com/longhaul/longhaul/internal/transcript"
	compactorv1 "github.com/longhaul/longhaul/proto/longhaul/compactor/v1"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	storev1 "github.com/longhaul/longhaul/proto/longhaul/store/v1"
	"github.com/longhaul/longhaul/services/orchestrator/internal/history"
)

// ListSessions lists the most recently updated first.
func (s *Server) ListSessions(ctx context.Context, request *orchestratorv1.ListSessionsRequest) (*orchestratorv1.ListSessionsResponse, error) {
	listed, err := s.services.Store.ListSessions(ctx, &storev1.ListSessionsRequest{
		Workspace: request.GetWorkspace(), Limit: request.GetLimit(), WithChildren: request.GetWithChildren(), ParentId: request.GetParentId(),
	})
	for _, found := range listed.GetSessions() {
		s.forClient(found)
	}
	return &orchestratorv1.ListSessionsResponse{Sessions: listed.GetSessions()}, err
}

// GetSession describes a session and the bill of each turn.
func (s *Server) GetSession(ctx context.Context, request *orchestratorv1.GetSessionRequest) (*orchestratorv1.GetSessionResponse, error) {
	found, err := s.services.Store.GetSession(ctx, &storev1.GetSessionRequest{SessionId: request.GetSessionId()})
	return &orchestratorv1.GetSessionResponse{Session: s.forClient(found.GetSession()), Turns: found.GetTurns()}, err
}

// ReadLog sends every record in order.
func (s *Server) ReadLog(request *orchestratorv1.ReadLogRequest, stream orchestratorv1.OrchestratorService_ReadLogServer) error {
	session, err := s.find(stream.Context(), request.GetSessionId())
	if err != nil {
		return err
	}
	query := &storev1.ReadLogRequest{SessionId: session.GetId(), First: request.GetRecord(), Last: request.GetRecord(), WithFullText: request.GetWithFullText()}
	for record, err := range history.Read(stream.Context(), s.services.Store, query) {
		if err == nil {
			err = stream.Send(&orchestratorv1.ReadLogResponse{Record: record})
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// GetContext gives what the model would be sent now.
func (s *Server) GetContext(ctx context.Context, request *orchestratorv1.GetContextRequest) (*orchestratorv1.GetContextResponse, error) {
	session, err := s.find(ctx, request.GetSessionId())
	if err != nil {
		return nil, err
	}
	return s.view(ctx, session.GetId())
}

func (s *Server) view(ctx context.Context, id string) (*orchestratorv1.GetContextResponse, error) {
	loaded, _, err := history.Load(ctx, s.services.Store, id)
	if err != nil {
		return nil, err
	}
	view := &orchestratorv1.GetContextResponse{Context: loaded, Tokens: transcript.Size(loaded), Scale: transcript.Scale(loaded)}
	if loaded.GetSettings() != nil {
		// A compactor that is down should not keep anyone from looking.
		response, _ := s.services.Compactor.GetBudget(ctx, &compactorv1.GetBudgetRequest{Settings: loaded.GetSettings()})
		view.Budget = response.GetBudget()
	}
	return view, nil
}

// SearchSessions searches one session, or all.
func (s *Server) SearchSessions(ctx context.Context, request *orchestratorv1.SearchSessionsRequest) (*orchestratorv1.SearchSessionsResponse, error) {
	search := &storev1.SearchRequest{Query: request.GetQuery(), Limit: request.GetLimit()}
	if request.GetSessionId() != "" {
		session, err := s.find(ctx, request.GetSessionId())
		if err != nil {
			return nil, err
		}
		search.SessionId = session.GetId()
	}
	found, err := s.services.Store.Search(ctx, search)
	return &orchestratorv1.SearchSessionsResponse{Hits: found.GetHits()}, err
}
