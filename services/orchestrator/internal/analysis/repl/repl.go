// Package repl runs a persistent Python process in a sandbox, with the workspace in a variable.
package repl

import (
	"bufio"
	"context"
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"sync"

	"github.com/longhaul/longhaul/internal/rpc"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	"github.com/longhaul/longhaul/services/orchestrator/internal/sandbox"
)

//go:embed python/*.py
var sources embed.FS

const (
	folder = "/tmp/longhaul-repl"
	// maxMessageBytes is a little over what streams.py sends.
	maxMessageBytes = 49 << 20
)

// Setup is what a REPL starts with.
type Setup struct {
	// Concurrency is how many calls it may have open.
	Concurrency int32 `json:"concurrency"`
	PromptChars int32 `json:"prompt_chars"`
	// Context is the JSON of its `context`; empty for the workspace.
	Context string `json:"context"`
	// Files are the workspace's paths, each ended by a NUL. If it is nil, the REPL finds them itself, without ignore rules.
	Files []byte `json:"files"`
}

// ListFiles gives Setup.Files: what git does not ignore, by the same rules as the snapshots.
func ListFiles(ctx context.Context, client sandboxv1.WorkspaceServiceClient, spec *sandboxv1.Spec) ([]byte, error) {
	stream, err := client.ListFiles(ctx, &sandboxv1.ListFilesRequest{Workspace: spec.GetWorkspace(), Upload: spec.GetUpload()})
	if err != nil {
		return nil, err
	}
	files := []byte{}
	for response, err := range rpc.Each(stream) {
		if err != nil {
			return nil, err
		}
		for _, path := range response.GetPaths() {
			files = append(append(files, path...), 0)
		}
	}
	return files, nil
}

// Ready describes a REPL's `context`: by Pack if it is the workspace, and else by Shape.
type Ready struct {
	PID     int
	Pack    *Pack
	Shape   string
	Failure string
}

// Pack sums up the workspace. Binary, Large and Other count the files that were left out.
type Pack struct {
	Files, Refreshed     int32
	Bytes, Tokens        int64
	Binary, Large, Other int32
	// Folders has at most 30 top-level folders, those with the most files first.
	Folders []struct {
		Path  string
		Files int32
	}
	// Listing has at most 200 files, the shallowest first.
	Listing []struct {
		Path   string
		Tokens int64
	}
}

// message is one line from Python. Cells can forge it, so nothing in it is trusted.
type message struct {
	Ready *Ready
	Call  *Call
	Done  *Done
}

// REPL is one Python process, for one goroutine.
type REPL struct {
	Ready

	box     *sandbox.Box
	process *sandbox.Process
	setup   Setup
	// messages is closed when the process has ended, and broken then says why.
	messages chan message
	broken   error
	closed   chan struct{}
	close    sync.Once
}

// Start runs a REPL, and waits until it has its context.
func Start(ctx context.Context, box *sandbox.Box, setup Setup) (*REPL, error) {
	if err := box.Use(ctx, func(id string) error { return install(ctx, box.Client, id) }); err != nil {
		return nil, err
	}
	// The flags keep out what the agent has put in HOME, and keep prints in order with those of subprocesses.
	process, err := box.Attach(ctx, []string{"python3", "-EsBu", "-X", "utf8", path.Join(folder, "main.py")}, nil)
	if err != nil {
		return nil, err
	}
	r := &REPL{box: box, process: process, setup: setup, messages: make(chan message), closed: make(chan struct{})}
	go r.read()
	r.send(setup)
	select {
	case first := <-r.messages:
		switch {
		case first.Ready == nil:
			err = fmt.Errorf("the REPL did not start; its image needs python3, 3.9 or later (%w)", r.ending())
		case first.Ready.Failure != "":
			err = errors.New(first.Ready.Failure)
		default:
			r.Ready = *first.Ready
			return r, nil
		}
	case <-ctx.Done():
		err = ctx.Err()
	}
	r.Close()
	return nil, err
}

func install(ctx context.Context, client sandboxv1.SandboxServiceClient, id string) error {
	return fs.WalkDir(sources, "python", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := sources.ReadFile(name)
		if err == nil {
			_, err = client.WriteFile(ctx, &sandboxv1.WriteFileRequest{SandboxId: id, Path: path.Join(folder, entry.Name()), Content: content})
		}
		return err
	})
}

func (r *REPL) read() {
	defer close(r.messages)
	lines := bufio.NewScanner(r.process)
	lines.Buffer(nil, maxMessageBytes)
	for lines.Scan() {
		var next message
		if json.Unmarshal(lines.Bytes(), &next) != nil {
			r.broken = errors.New("it wrote something that is no message")
			return
		}
		select {
		case r.messages <- next:
		case <-r.closed:
			return
		}
	}
	if r.broken = lines.Err(); r.broken == nil {
		r.broken = r.process.Ending()
	}
}

// ending closes the REPL, and says why it had stopped making sense.
func (r *REPL) ending() error {
	r.Close()
	for range r.messages {
	}
	if r.broken == nil {
		return errors.New("it wrote a message out of turn")
	}
	return r.broken
}

func (r *REPL) send(message any) {
	// If the process is gone, the reader hears why.
	_ = json.NewEncoder(r.process).Encode(message)
}

// interrupt sends a signal, which unlike a message reaches a cell that never lets other threads run.
func (r *REPL) interrupt(ctx context.Context) {
	// If this fails, the cell goes on, and the REPL is killed.
	_ = r.box.Use(ctx, func(id string) error {
		stream, err := r.box.Client.Exec(ctx, &sandboxv1.ExecRequest{SandboxId: id, Command: fmt.Sprint("kill -INT ", r.PID)})
		if err == nil {
			for _, err = range rpc.Each(stream) {
			}
		}
		return err
	})
}

// Close kills the process, with all that it has started.
func (r *REPL) Close() {
	r.close.Do(func() {
		close(r.closed)
		_ = r.process.Close()
	})
}
