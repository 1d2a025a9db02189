// Package acp lets an editor drive Longhaul through version 1 of the Agent Client Protocol.
// Tools stay in the sandbox: it never calls the editor's methods for files or terminals.
package acp

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"time"

	sdk "github.com/coder/acp-go-sdk"
	"github.com/tidwall/gjson"

	"github.com/longhaul/longhaul/cmd/agentctl/internal/sessionclient"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
)

const (
	// maxMessageBytes is what the SDK can read, with the line's end. A longer line would end its connection.
	maxMessageBytes = 10 << 20
	// maxRefusedBytes is the longest line that is still read to find out which request to refuse.
	maxRefusedBytes = 128 << 20
	// lastWordsWithin is how long the editor is still written to, once the sessions are to close.
	lastWordsWithin = 5 * time.Second
)

// Config is what the command line provides.
type Config struct {
	Version string
	// Client finds and lists sessions.
	Client sessionclient.Client
	// WithTarget lends use a session in a folder, with that folder's settings. An empty ID means a new one.
	// ctx bounds only the preparation.
	WithTarget func(ctx context.Context, folder, id string, use func(Target) error) error
	// MCPEnv lets the variables of the editor's MCP servers into the sandbox.
	MCPEnv bool
	// Log takes what happens while a session opens, when the editor has nowhere to show it.
	Log io.Writer
}

// Target is a session to open.
type Target struct {
	Client sessionclient.Client
	Open   *orchestratorv1.Open
	// Warnings are what the user should know of its options.
	Warnings []string
}

// Serve talks to an editor until in or ctx ends. It then stops every turn, and returns
// once the logs are whole and the sandboxes gone.
func Serve(ctx context.Context, config Config, in io.Reader, editor io.Writer) error {
	// Writes to a pipe never interleave, and end when it is closed, even if the editor has stopped reading.
	toEditor, out := io.Pipe()
	written := make(chan struct{})
	go func() {
		defer close(written)
		_, err := io.Copy(editor, toEditor)
		toEditor.CloseWithError(err)
	}()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	a := &agent{config: config, serving: ctx, sessions: map[sdk.SessionId]*session{}}
	checked, toSDK := io.Pipe()
	defer toSDK.Close()
	a.editor = sdk.NewAgentSideConnection(a, out, checked)
	a.editor.SetLogger(slog.New(slog.NewTextHandler(config.Log, &slog.HandlerOptions{Level: slog.LevelWarn, ReplaceAttr: withoutMessage})))

	read := make(chan error, 1)
	go func() { read <- forward(in, toSDK, out) }()
	var err error
	select {
	case err = <-read:
	case <-ctx.Done():
	case <-a.editor.Done():
		err = errors.New("the editor sent notifications faster than they could be handled")
	}
	a.mu.Lock()
	stop()
	a.mu.Unlock()
	late, cancel := context.WithTimeout(context.WithoutCancel(ctx), lastWordsWithin)
	defer cancel()
	context.AfterFunc(late, func() { _ = out.Close() })
	a.running.Wait()
	_ = out.Close()
	select {
	case <-written:
	case <-late.Done():
	}
	return err
}

// withoutMessage keeps the SDK from logging a message whole, as one may hold an MCP server's secrets.
func withoutMessage(_ []string, attribute slog.Attr) slog.Attr {
	if attribute.Key == "raw" {
		return slog.Attr{}
	}
	return attribute
}

// forward passes lines on to the SDK, and itself answers those for which that would leave the editor waiting.
func forward(in io.Reader, toSDK, out io.Writer) error {
	lines := bufio.NewScanner(in)
	lines.Buffer(nil, maxRefusedBytes)
	for lines.Scan() {
		var err error
		switch line := strings.TrimSpace(lines.Text()); {
		case line == "":
		case !gjson.Valid(line):
			err = refuse(out, "", sdk.NewParseError(nil))
		case line[0] != '{' || gjson.Get(line, "method").Exists() && gjson.Get(line, "method").Type != gjson.String:
			err = refuse(out, gjson.Get(line, "id").Raw, sdk.NewInvalidRequest(nil))
		case len(line) >= maxMessageBytes:
			err = refuse(out, gjson.Get(line, "id").Raw, invalid("a message may have 10 MiB, with its images; send fewer at a time, or link to the files"))
		default:
			_, err = fmt.Fprintln(toSDK, line)
		}
		if err != nil {
			return err
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return errors.New("standard input has a line of over 128 MiB; a message may have 10 MiB")
	}
	return lines.Err()
}

// refuse answers the request whose ID is given as JSON, or is empty if unknown.
func refuse(out io.Writer, id string, why *sdk.RequestError) error {
	response := struct {
		Version string            `json:"jsonrpc"`
		ID      json.RawMessage   `json:"id"`
		Error   *sdk.RequestError `json:"error"`
	}{Version: "2.0", Error: why}
	if id != "" {
		response.ID = json.RawMessage(id)
	}
	return json.NewEncoder(out).Encode(response)
}
