// Package link keeps a Session stream going where a plain one would fail. It uploads a
// workspace that the sandbox cannot mount, and attaches again when the connection breaks.
package link

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// retryEvery spaces the attempts to attach again.
const retryEvery = 250 * time.Millisecond

type (
	request = orchestratorv1.SessionRequest
	event   = orchestratorv1.SessionResponse
	stream  = orchestratorv1.OrchestratorService_SessionClient
)

// Client is an orchestrator's client whose Session streams mend themselves, and tell of it in notices.
type Client struct {
	orchestratorv1.OrchestratorServiceClient
	// Upload copies a spec's workspace to the sandbox's side, and names the copy in the spec.
	Upload func(context.Context, *sandboxv1.Spec) (notices []string, err error)
	// Patience is how long to try to attach again; 0 for not at all.
	Patience time.Duration
}

// Session opens a stream. Nothing but `open` may be sent before `opened` has come.
func (c Client) Session(ctx context.Context, options ...grpc.CallOption) (stream, error) {
	first, err := c.OrchestratorServiceClient.Session(ctx, options...)
	if err != nil {
		return nil, err
	}
	return &session{stream: first, client: c, ctx: ctx}, nil
}

type session struct {
	client Client
	ctx    context.Context

	// sending guards the stream's sending side, and its replacement.
	sending sync.Mutex
	stream
	closed bool

	mu   sync.Mutex
	open *orchestratorv1.Open
	// working is set from a request for a turn until its end, and interrupted if it was told to stop.
	working, interrupted bool
	// unstored counts the prompts that were sent, and whose records have not come back.
	unstored int

	// The rest belongs to the goroutine that receives.
	id         string
	lastRecord int32
	reattached bool
	notices    []string
	// mend is what to do once the notices have been read.
	mend func() error
}

func (s *session) Send(next *request) error {
	s.mu.Lock()
	switch {
	case next.GetOpen() != nil:
		s.open, s.working = proto.CloneOf(next.GetOpen()), next.GetOpen().GetAttach() != nil
	case next.GetPrompt() != nil:
		s.working = true
		s.unstored++
	case next.GetResume() != nil:
		s.working = true
	case next.GetInterrupt() != nil:
		s.interrupted = s.working
	}
	s.mu.Unlock()

	s.sending.Lock()
	defer s.sending.Unlock()
	return s.stream.Send(next)
}

func (s *session) CloseSend() error {
	s.sending.Lock()
	defer s.sending.Unlock()
	s.closed = true
	return s.stream.CloseSend()
}

func (s *session) Recv() (*event, error) {
	for {
		if len(s.notices) > 0 {
			notice := &orchestratorv1.SessionResponse_Notice{Notice: s.notices[0]}
			s.notices = s.notices[1:]
			return &event{Event: notice}, nil
		}
		if mend := s.mend; mend != nil {
			s.mend = nil
			if err := mend(); err != nil {
				return nil, err
			}
			continue
		}
		next, err := s.stream.Recv()
		if err == nil {
			return next, s.note(next)
		}
		if !s.planMend(err) {
			return nil, err
		}
	}
}

func (s *session) note(next *event) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lastRecord = max(s.lastRecord, next.GetRecord())
	switch {
	case next.GetOpened() != nil:
		s.id, s.lastRecord = next.GetOpened().GetSession().GetId(), next.GetOpened().GetSession().GetLastRecord()
		if attach := s.open.GetAttach(); attach != nil {
			s.lastRecord = attach.GetAfterRecord()
		}
	case next.GetPrompt() != nil && next.GetPrompt().GetOrigin() == transcriptv1.Origin_ORIGIN_UNSPECIFIED, next.GetRejected() != "":
		s.unstored = max(s.unstored-1, 0)
	case next.GetTurnEnd() != nil && s.reattached && s.unstored > 0:
		// This is the end of an earlier turn, and must not pass for the answer.
		return errors.New("the connection broke before the prompt was stored; send it again")
	case next.GetTurnEnd() != nil:
		s.working, s.interrupted, s.reattached = s.unstored > 0, false, false
	}
	return nil
}

// planMend reports whether something can be done about the end of the stream.
func (s *session) planMend(cause error) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch spec := s.open.GetOptions().GetSandbox(); {
	case status.Code(cause) == codes.PermissionDenied && s.id == "" && s.client.Upload != nil && spec.GetWorkspace() != "" && spec.GetUpload() == "":
		s.notices = []string{"the sandbox cannot mount " + spec.GetWorkspace() + ", so it gets a copy, without .git and ignored files; 'agentctl pull ID' brings the changes back"}
		s.mend = s.upload
	case status.Code(cause) == codes.Unavailable && s.id != "" && s.working && s.client.Patience > 0:
		s.notices = []string{fmt.Sprintf("lost the orchestrator; trying to reach it again for %s", s.client.Patience)}
		s.mend = s.reattach
	}
	return s.mend != nil
}

func (s *session) upload() (err error) {
	if s.notices, err = s.client.Upload(s.ctx, s.open.GetOptions().GetSandbox()); err != nil {
		return err
	}
	fresh, err := s.begin(s.open)
	if err == nil {
		s.replace(fresh)
	}
	return err
}

func (s *session) reattach() error {
	attach := &orchestratorv1.Open{Target: &orchestratorv1.Open_Attach{Attach: &orchestratorv1.Attach{
		SessionId: s.id, AfterRecord: s.lastRecord, Answers: s.open.GetOptions().GetInteractive(),
	}}}
	for deadline := time.Now().Add(s.client.Patience); ; time.Sleep(retryEvery) {
		fresh, err := s.begin(attach)
		if err == nil {
			// The caller has had its `opened`.
			_, err = fresh.Recv()
		}
		if err == nil {
			s.reattached, s.notices = true, []string{"reached it again"}
			s.replace(fresh)
			return nil
		}
		if status.Code(err) != codes.Unavailable || time.Now().After(deadline) {
			return err
		}
	}
}

func (s *session) begin(open *orchestratorv1.Open) (stream, error) {
	fresh, err := s.client.OrchestratorServiceClient.Session(s.ctx)
	if err == nil {
		// A send that fails says only that the stream has ended. Receiving says why.
		_ = fresh.Send(&request{Request: &orchestratorv1.SessionRequest_Open{Open: open}})
	}
	return fresh, err
}

// replace puts a new stream in place, and repeats what is safe to say twice.
func (s *session) replace(fresh stream) {
	s.sending.Lock()
	defer s.sending.Unlock()
	s.stream = fresh
	s.mu.Lock()
	interrupted := s.interrupted
	s.mu.Unlock()
	if interrupted {
		_ = fresh.Send(&request{Request: &orchestratorv1.SessionRequest_Interrupt{Interrupt: &orchestratorv1.Interrupt{}}})
	}
	if s.closed {
		_ = fresh.CloseSend()
	}
}
