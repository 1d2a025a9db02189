package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/longhaul/longhaul/internal/rpc"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
)

type event = orchestratorv1.SessionResponse

var errNoAnswer = errors.New("the orchestrator ended the session without an answer")

func openRequest(open *orchestratorv1.Open) *orchestratorv1.SessionRequest {
	return &orchestratorv1.SessionRequest{Request: &orchestratorv1.SessionRequest_Open{Open: open}}
}

func interruptRequest() *orchestratorv1.SessionRequest {
	return &orchestratorv1.SessionRequest{Request: &orchestratorv1.SessionRequest_Interrupt{Interrupt: &orchestratorv1.Interrupt{}}}
}

// errand is one request to a session: it opens the session, asks, and leaves once it has the answer.
type errand struct {
	open *orchestratorv1.Open
	// request is nil for an errand that only watches.
	request *orchestratorv1.SessionRequest
	// answers reports whether an event is the last that the request brings. A refusal always is.
	answers func(*event) bool
}

// run shows every event and returns the one that answered. It returns when the session is free.
// Cancelling ctx interrupts the work, and still waits for its end.
func (e errand) run(ctx context.Context, client orchestrator, show func(*event)) (*event, error) {
	streamCtx, abandon := context.WithCancel(context.WithoutCancel(ctx))
	defer abandon()
	out := &sender{abandon: abandon}
	defer context.AfterFunc(ctx, out.interrupt)()

	stream, err := client.Session(streamCtx)
	if err != nil {
		return nil, err
	}
	// A send that fails says only that the stream has ended. Receiving says why.
	_ = stream.Send(openRequest(e.open))

	var answer *event
	for next, err := range rpc.Each(stream) {
		if err != nil && answer == nil {
			return nil, err
		} else if err != nil {
			break
		}
		show(next)
		switch {
		case next.GetOpened() != nil && e.request != nil:
			out.ask(stream, e.request)
			if e.request.GetInterrupt() != nil {
				// An idle session answers it with nothing but the end of the stream.
				out.finish()
			}
		case answer == nil && (e.answers(next) || next.GetRejected() != ""):
			answer = next
			out.finish()
		}
		// Others keep the session open for a watcher, or for one whom they refuse.
		if answer != nil && (e.request == nil || answer.GetRejected() != "" && e.open.GetAttach() != nil) {
			break
		}
	}
	if answer == nil {
		return nil, errNoAnswer
	}
	if refusal := answer.GetRejected(); refusal != "" {
		return nil, errors.New(refusal)
	}
	return answer, nil
}

// sender guards a stream's sending side, which a signal uses from another goroutine.
type sender struct {
	mu      sync.Mutex
	abandon context.CancelFunc
	// stream is nil until the request has been sent.
	stream   grpc.BidiStreamingClient[orchestratorv1.SessionRequest, event]
	finished bool
}

func (s *sender) ask(stream grpc.BidiStreamingClient[orchestratorv1.SessionRequest, event], request *orchestratorv1.SessionRequest) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stream = stream
	_ = stream.Send(request)
}

func (s *sender) interrupt() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stream == nil {
		s.abandon()
	} else if !s.finished {
		_ = s.stream.Send(interruptRequest())
	}
}

func (s *sender) finish() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.finished = true
	if s.stream != nil {
		_ = s.stream.CloseSend()
	}
}

// writeEvent writes an event as JSON, with "type" naming the field that holds it.
func (o *output) writeEvent(next proto.Message) {
	message := next.ProtoReflect()
	field := message.WhichOneof(message.Descriptor().Oneofs().ByName("event"))
	if field == nil {
		// It is from a newer orchestrator.
		return
	}
	encoded, err := encode(next)
	if err == nil {
		err = o.jsonLine(fmt.Sprintf(`{"type":%q,%s`, field.Name(), strings.TrimPrefix(encoded, "{")))
	}
	if o.err == nil {
		o.err = err
	}
}
