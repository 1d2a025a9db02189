//go:build unix

package contract

import (
	"context"
	"errors"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/longhaul/longhaul/internal/rpc"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	"github.com/longhaul/longhaul/services/sandboxd/internal/sandboxtest"
)

var attachCases = map[string]func(*testing.T, subject){
	"a program converses, and ends with its input": func(t *testing.T, s subject) {
		stream := attach(t.Context(), t, s.Sandbox, &sandboxv1.Program{
			Argv: []string{"sh", "-c", `cat; printf '%s' "$1 $NOTE $PWD" >&2; exit 5`, "sh", "$(not run)"},
			Env:  []string{"NOTE=a b"},
		})
		for _, line := range []string{"one\n", "\x00\xfftwo"} {
			if err := stream.Send(input(line)); err != nil {
				t.Fatal(err)
			}
			if reply, err := stream.Recv(); err != nil || string(reply.GetStdout()) != line {
				t.Fatalf("%q came back as %v, %v", line, reply, err)
			}
		}
		_ = stream.CloseSend()
		if got, err := finish(stream); err != nil || got != (ending{stderr: "$(not run) a b " + s.top, code: 5}) {
			t.Errorf("got %+v, %v", got, err)
		}
	},
	"a program passes on megabytes": func(t *testing.T, s subject) {
		stream := attach(t.Context(), t, s.Sandbox, &sandboxv1.Program{Argv: []string{"cat"}})
		text := strings.Repeat("0123456789", 300_000)
		go func() {
			_ = stream.Send(input(text))
			_ = stream.CloseSend()
		}()
		if got, err := finish(stream); err != nil || got != (ending{stdout: text}) {
			t.Errorf("got %d bytes, exit %d, %v", len(got.stdout), got.code, err)
		}
	},
	"a program that redirects its output keeps its input": func(t *testing.T, s subject) {
		stream := attach(t.Context(), t, s.Sandbox, &sandboxv1.Program{Argv: []string{"sh", "-c", `exec >"$0/copy" 2>&1; : >"$0/redirected"; exec cat`, s.dir}})
		s.Output(t, "until [ -e "+s.dir+"/redirected ]; do sleep 0.02; done; sleep 0.2")
		_ = stream.Send(input("late"))
		_ = stream.CloseSend()
		if got, err := finish(stream); err != nil || got != (ending{}) {
			t.Errorf("got %+v, %v", got, err)
		}
		s.Expect(t, "cat "+s.dir+"/copy", "late")
	},
	"a missing program is named": func(t *testing.T, s subject) {
		got, err := finish(attach(t.Context(), t, s.Sandbox, &sandboxv1.Program{Argv: []string{"no-such-program"}}))
		if err != nil || got.code != 127 || !strings.Contains(got.stderr, "no-such-program") {
			t.Errorf("got %+v, %v", got, err)
		}
		_, err = finish(attach(t.Context(), t, s.Sandbox, &sandboxv1.Program{}))
		sandboxtest.WantError(t, err, codes.InvalidArgument)
	},
	"cancelling kills a program's process group": func(t *testing.T, s subject) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		first, err := attach(ctx, t, s.Sandbox, &sandboxv1.Program{Argv: []string{"sh", "-c", "sleep 600 & echo $! $$; wait"}}).Recv()
		if err != nil {
			t.Fatal(err)
		}
		cancel()
		s.waitUntilDead(t, string(first.GetStdout()))
	},
	"a terminal has a size, takes every key, and is resized": func(t *testing.T, s subject) {
		// A new size may be overtaken by later input.
		const resized = `for i in $(seq 600); do [ "$(stty size)" = "31 97" ] || break; sleep 0.1; done`
		stream := attach(t.Context(), t, s.Sandbox, &sandboxv1.Program{
			Argv:     []string{"sh", "-c", `read -r first; stty raw -echo; stty size >&2; head -c 1 | od -An -tx1; head -c 1; ` + resized + `; stty size; exit 5`},
			Terminal: &sandboxv1.TerminalSize{Rows: 31, Columns: 97},
		})
		_ = stream.Send(input("typed ahead\n"))
		readUntil(t, stream, "31 97")
		_ = stream.Send(input("\x10"))
		readUntil(t, stream, "10")
		_ = stream.Send(&sandboxv1.AttachRequest{Event: &sandboxv1.AttachRequest_Resize{Resize: &sandboxv1.TerminalSize{Rows: 12, Columns: 40}}})
		_ = stream.Send(input("="))
		if got, err := finish(stream); err != nil || !strings.Contains(got.stdout, "=12 40") || got.code != 5 {
			t.Errorf("got %+v, %v", got, err)
		}
	},
	"a hang-up ends a terminal's jobs": func(t *testing.T, s subject) {
		for _, cancels := range []bool{true, false} {
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			stream := attach(ctx, t, s.Sandbox, &sandboxv1.Program{
				Argv: []string{"sh", "-c", "set -m; trap '' HUP; sleep 600 & echo $! $$.; wait"}, Terminal: &sandboxv1.TerminalSize{},
			})
			pids := readUntil(t, stream, ".")
			if cancels {
				cancel()
			} else {
				_ = stream.CloseSend()
			}
			s.waitUntilDead(t, pids)
		}
	},
}

// readUntil gives the output before a text.
func readUntil(t *testing.T, stream sandboxv1.SandboxService_AttachClient, text string) string {
	t.Helper()
	for output := ""; ; {
		message, err := stream.Recv()
		if err != nil {
			t.Fatalf("no %q in %q: %v", text, output, err)
		}
		output += string(message.GetStdout())
		if before, _, found := strings.Cut(output, text); found {
			return before
		}
	}
}

func attach(ctx context.Context, t *testing.T, s *sandboxtest.Sandbox, program *sandboxv1.Program) sandboxv1.SandboxService_AttachClient {
	t.Helper()
	stream, err := s.Attach(ctx)
	if err != nil {
		t.Fatal(err)
	}
	program.SandboxId = s.ID
	if err := stream.Send(&sandboxv1.AttachRequest{Event: &sandboxv1.AttachRequest_Start{Start: program}}); err != nil {
		t.Fatal(err)
	}
	return stream
}

func input(text string) *sandboxv1.AttachRequest {
	return &sandboxv1.AttachRequest{Event: &sandboxv1.AttachRequest_Stdin{Stdin: []byte(text)}}
}

type ending struct {
	stdout, stderr string
	code           int32
}

func finish(stream sandboxv1.SandboxService_AttachClient) (ending, error) {
	var stdout, stderr strings.Builder
	for message, err := range rpc.Each(stream) {
		if err != nil {
			return ending{}, err
		}
		stdout.Write(message.GetStdout())
		stderr.Write(message.GetStderr())
		if exit := message.GetExit(); exit != nil {
			return ending{stdout.String(), stderr.String(), exit.GetCode()}, nil
		}
	}
	return ending{}, errors.New("the stream ended without an exit")
}
