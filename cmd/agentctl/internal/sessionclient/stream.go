package sessionclient

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/longhaul/longhaul/internal/retry"
	"github.com/longhaul/longhaul/internal/rpc"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
)

const reconnectEvery = 250 * time.Millisecond

// Stream is one client's use of one session, over as many connections as that takes.
// Any goroutine may call Send, CloseSend, Stop and Abandon, which never wait.
type Stream struct {
	client Client
	ctx    context.Context
	cancel context.CancelFunc

	// These belong to the goroutine that calls Run.
	open       *orchestratorv1.Open
	sessionID  string
	lastRecord int32
	// attached is set if the connection joined the session, and did not open it.
	attached bool
	// onBranch and branchWarnings are from Branches.Prepare.
	onBranch       bool
	branchWarnings func() []string

	mu      sync.Mutex
	tracker tracker
	// outbox holds the requests that no connection has taken yet. wake tells of a change to it, or to closed.
	outbox         []*Request
	wake           chan struct{}
	opened, closed bool
}

// NewStream prepares a stream, which Run opens. Cancelling ctx abandons it.
func (c Client) NewStream(ctx context.Context, open *orchestratorv1.Open) *Stream {
	s := &Stream{client: c, open: proto.CloneOf(open), attached: open.GetAttach() != nil, wake: make(chan struct{}, 1)}
	s.ctx, s.cancel = context.WithCancel(ctx)
	s.tracker = tracker{prefix: rand.Text()[:12] + "-", inTurn: s.attached}
	return s
}

// Send queues a request, and returns the ID that the event which answers it will have as `request_id`,
// whether or not the orchestrator echoes IDs. A resume is answered by the first sign of work.
// An interrupt and an answer are answered only by a rejection. After CloseSend, nothing is sent.
func (s *Stream) Send(request *Request) (id string) {
	request = &Request{Request: request.GetRequest()}
	s.update(func() {
		if !s.closed {
			s.tracker.add(request)
			s.outbox = append(s.outbox, request)
		}
	})
	return request.GetId()
}

// CloseSend says that no more requests follow. Run returns when the work asked for is done.
func (s *Stream) CloseSend() {
	s.update(func() { s.closed = true })
}

// Stop interrupts the work and closes the sending side. A stream that is not open yet is abandoned.
func (s *Stream) Stop() {
	s.Send(Interrupt())
	s.update(func() {
		if s.closed = true; !s.opened {
			s.cancel()
		}
	})
}

// Abandon ends Run at once. A turn goes on.
func (s *Stream) Abandon() { s.cancel() }

func (s *Stream) update(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

// Run opens the session, and passes its events to handle until the stream ends or handle fails.
// Requests go out only once handle has returned from `opened`. Other clients' rejections are left out.
// An upload and a reconnection are told of in notices.
func (s *Stream) Run(handle func(*Event) error) error {
	defer s.cancel()
	err := s.openSession(handle)
	if spec := s.open.GetOptions().GetSandbox(); status.Code(err) == codes.PermissionDenied && s.sessionID == "" &&
		s.client.Upload != nil && spec.GetWorkspace() != "" && spec.GetUpload() == "" {
		if err = s.upload(handle); err == nil {
			err = s.openSession(handle)
		}
	}
	for s.shouldReconnect(err) {
		var reached bool
		if reached, err = s.reconnect(handle); !reached {
			break
		}
	}
	return err
}

func (s *Stream) upload(handle func(*Event) error) error {
	spec := s.open.GetOptions().GetSandbox()
	why := "the sandbox cannot mount " + spec.GetWorkspace() + ", so it gets a copy, without .git and ignored files; 'agentctl pull ID' brings the changes back"
	if s.onBranch {
		why = "the sandbox cannot mount " + spec.GetWorkspace() + ", so it gets a copy of the files and of the repository's history"
	}
	if err := handle(notice(why)); err != nil {
		return err
	}
	notices, err := s.client.Upload(s.ctx, spec)
	if err != nil {
		return err
	}
	return tell(handle, notices)
}

func (s *Stream) shouldReconnect(cause error) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return status.Code(cause) == codes.Unavailable && s.client.ReconnectFor > 0 && s.opened && s.tracker.working()
}

// reconnect attaches after the last record seen. If it has reached the session, the error is how that connection ended.
func (s *Stream) reconnect(handle func(*Event) error) (reached bool, _ error) {
	s.update(func() { s.outbox = append(s.tracker.connectionBroke(s.outbox), s.outbox...) })
	if err := handle(notice(fmt.Sprintf("lost the orchestrator; trying to reach it again for %s. If you leave, the turn may go on until 'agentctl stop %s'",
		s.client.ReconnectFor, s.sessionID))); err != nil {
		return false, err
	}
	attach := Attach(s.sessionID, s.lastRecord)
	attach.GetAttach().Answers = s.open.GetOptions().GetInteractive() || s.open.GetAttach().GetAnswers()
	s.attached = true

	policy := retry.Policy{
		First: reconnectEvery, Patience: s.client.ReconnectFor,
		Retryable: func(err error) bool { return !reached && status.Code(err) == codes.Unavailable },
	}
	return retry.Do(s.ctx, policy, func() (bool, error) {
		err := s.connect(attach, func(event *Event) error {
			if event.GetOpened() != nil {
				// The caller has had its `opened`.
				reached, event = true, notice("reached it again")
			}
			return handle(event)
		})
		return reached, err
	})
}

// connect carries requests and events over one connection, until that ends.
func (s *Stream) connect(open *orchestratorv1.Open, handle func(*Event) error) error {
	var sending sync.WaitGroup
	defer sending.Wait()
	ctx, disconnect := context.WithCancel(s.ctx)
	defer disconnect()
	conn, err := s.client.Session(ctx)
	if err != nil {
		return err
	}
	// A send that fails says only that the stream has ended. Receiving says why.
	_ = conn.Send(&Request{Request: &orchestratorv1.SessionRequest_Open{Open: open}})
	for received, err := range rpc.Each(conn) {
		if err = cmp.Or(err, checkHeeded(open.GetOptions(), received.GetOpened())); err != nil {
			return err
		}
		for _, event := range s.track(received) {
			if err := s.withFetch(event, handle); err != nil {
				return err
			}
		}
		if received.GetOpened() != nil {
			sending.Go(func() { s.drainOutbox(ctx, conn) })
		}
	}
	return nil
}

// checkHeeded keeps a turn from running without what an older orchestrator has passed over.
func checkHeeded(options *orchestratorv1.Options, opened *orchestratorv1.Opened) error {
	asked := len(options.GetProtect()) > 0 || options.GetReview() || options.GetMaxTime() != nil || options.GetNotifyUrl() != ""
	if asked && opened != nil && !opened.GetHeedsSafeguards() {
		return errors.New("the orchestrator is too old for --protect, --review, --max-time and --notify; upgrade it")
	}
	spec := options.GetSandbox()
	asked = spec.GetSetup() != "" || len(spec.GetAllowHosts()) > 0 || len(spec.GetAddHosts()) > 0 || spec.GetContainer() != "" || spec.GetDevcontainer() ||
		len(options.GetCheckout().GetFiles()) > 0
	if asked && opened != nil && !opened.GetHeedsEnvironment() {
		return errors.New("the orchestrator is too old for --setup, --allow-host, --add-host, --container, --devcontainer and --branch-file; upgrade it")
	}
	return nil
}

func (s *Stream) track(event *Event) []*Event {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lastRecord = max(s.lastRecord, event.GetRecord())
	session := event.GetOpened().GetSession()
	if event.GetOpened() != nil && !s.opened {
		if s.ctx.Err() != nil {
			// It crossed a Stop, which has abandoned the stream.
			return nil
		}
		s.opened, s.sessionID, s.lastRecord, s.tracker.recordsBefore = true, session.GetId(), session.GetLastRecord(), session.GetLastRecord()
		if attach := s.open.GetAttach(); attach != nil {
			s.lastRecord = min(s.lastRecord, attach.GetAfterRecord())
		}
	}
	if !s.opened || event.GetOpened() != nil {
		return []*Event{event}
	}
	return s.tracker.receive(event)
}

func (s *Stream) drainOutbox(ctx context.Context, conn orchestratorv1.OrchestratorService_SessionClient) {
	for ctx.Err() == nil {
		s.mu.Lock()
		requests, closed := s.outbox, s.closed
		s.outbox = nil
		s.mu.Unlock()
		for _, request := range requests {
			_ = conn.Send(request)
		}
		if closed {
			_ = conn.CloseSend()
			return
		}
		select {
		case <-s.wake:
		case <-ctx.Done():
		}
	}
}
