package main

import (
	"context"
	"errors"
	"fmt"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/longhaul/longhaul/internal/pgtest"
	"github.com/longhaul/longhaul/internal/rpc"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

type load struct {
	options
	folder   string
	services []service
	client   orchestratorv1.OrchestratorServiceClient
}

func measure(ctx context.Context, o options) (*report, error) {
	folder, err := os.MkdirTemp("", "load-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(folder)
	if err := os.Mkdir(filepath.Join(folder, "work"), 0o755); err != nil {
		return nil, err
	}
	l := &load{options: o, folder: folder}
	storage := "--data-dir=" + filepath.Join(folder, "data")
	if o.postgres {
		database, err := pgtest.Launch()
		if err != nil {
			return nil, err
		}
		defer database.Close()
		storage, o.others["PostgreSQL"] = "--postgres="+database.URL, database.PID()
	}
	l.services, err = startServices(ctx, folder, storage, o)
	defer func() {
		for _, s := range slices.Backward(l.services) {
			s.stop()
		}
	}()
	if err != nil {
		return nil, err
	}
	conn, err := rpc.Dial(address(folder, "orchestrator"))
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	l.client = orchestratorv1.NewOrchestratorServiceClient(conn)

	// One short session pays for what is loaded once, such as the tokenizer.
	warm := *l
	warm.sessions, warm.steps, warm.think = 1, 3, 0
	if r, err := warm.run(ctx); err != nil {
		return nil, err
	} else if len(r.errors) > 0 {
		return nil, r.errors[0]
	}
	return l.run(ctx)
}

// run starts all sessions at one moment.
func (l *load) run(ctx context.Context) (*report, error) {
	m := &model{think: l.think, sessions: make([]modelSession, l.sessions)}
	server := httptest.NewServer(m)
	defer server.Close()
	r := &report{options: l.options}
	var err error
	if r.before, err = l.snapshot(); err != nil {
		return nil, err
	}
	failures := make([]error, l.sessions)
	var sessions sync.WaitGroup
	for number := range l.sessions {
		sessions.Go(func() {
			if err := l.session(ctx, number, server.URL+"/v1"); err != nil {
				failures[number] = fmt.Errorf("session %d: %w", number, err)
			}
		})
	}
	sessions.Wait()
	r.errors, r.gaps = slices.DeleteFunc(failures, func(err error) bool { return err == nil }), m.gaps()
	r.after, err = l.snapshot()
	return r, errors.Join(err, ctx.Err())
}

func (l *load) session(ctx context.Context, number int, baseURL string) error {
	workspace := filepath.Join(l.folder, "work", strconv.Itoa(number))
	if err := os.MkdirAll(workspace, 0o755); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	spec := &sandboxv1.Spec{Workspace: workspace, Image: l.image}
	if l.volume != "" {
		upload, err := l.client.UploadWorkspace(ctx)
		if err != nil {
			return err
		}
		// Two blocks of zeros are an empty tar archive.
		_ = upload.Send(&orchestratorv1.UploadWorkspaceRequest{Chunk: make([]byte, 1024)})
		uploaded, err := upload.CloseAndRecv()
		if err != nil {
			return err
		}
		spec.Upload, spec.Host = uploaded.GetUpload(), uploaded.GetHost()
	}
	stream, err := l.client.Session(ctx)
	if err != nil {
		return err
	}
	// A send that fails says only that the stream has ended. Receiving says why.
	_ = stream.Send(&orchestratorv1.SessionRequest{Request: &orchestratorv1.SessionRequest_Open{Open: &orchestratorv1.Open{
		WithoutSandbox: !l.tools,
		Options: &orchestratorv1.Options{
			Model:    &transcriptv1.Model{Name: "load", BaseUrl: baseURL, ContextWindow: 400_000},
			Sandbox:  spec,
			MaxSteps: new(int32(0)),
		},
	}}})
	turns, commands := l.steps+2, 0
	if l.tools {
		turns, commands = 1, l.steps+1
	}
	for event, err := range rpc.Each(stream) {
		switch result, end := event.GetToolResult(), event.GetTurnEnd(); {
		case err != nil:
			return err
		case event.GetRejected() != "", event.GetNotice() != "", event.GetRetry() != nil,
			result != nil && result.GetToolStatus() != transcriptv1.ToolStatus_TOOL_STATUS_OK,
			end != nil && end.GetOutcome() != transcriptv1.Outcome_OUTCOME_DONE:
			return fmt.Errorf("%v", event)
		case end == nil && event.GetOpened() == nil:
		case turns == 0:
			turns--
			_ = stream.CloseSend()
		default:
			turns--
			_ = stream.Send(&orchestratorv1.SessionRequest{Request: &orchestratorv1.SessionRequest_Prompt{
				Prompt: &orchestratorv1.Prompt{Text: fmt.Sprintf(prompt, number, commands)},
			}})
		}
	}
	if turns >= 0 {
		return errors.New("the stream ended before the work did")
	}
	return nil
}

// snapshot is what has been used by one moment.
type snapshot struct {
	time     time.Time
	machine  time.Duration
	others   map[string]time.Duration
	self     use
	services map[string]use
}

func (l *load) snapshot() (s snapshot, err error) {
	s = snapshot{time: time.Now(), services: map[string]use{}, others: map[string]time.Duration{}}
	for _, service := range l.services {
		if s.services[service.name], err = useOf(service.command.Process.Pid); err != nil {
			return s, err
		}
	}
	for name, pid := range l.others {
		if s.others[name], err = cpuWithChildren(pid); err != nil {
			return s, err
		}
	}
	if s.self, err = useOf(os.Getpid()); err != nil {
		return s, err
	}
	s.machine, err = machineCPU()
	return s, err
}
