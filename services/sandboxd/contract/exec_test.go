//go:build unix

package contract

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	"github.com/longhaul/longhaul/services/sandboxd/internal/sandboxtest"
)

const long = time.Minute

var execCases = map[string]func(*testing.T, subject){
	"a command gives its output and its code": func(t *testing.T, s subject) {
		for command, want := range map[string]sandboxtest.Result{
			"":                                       {},
			"pwd":                                    {Output: s.top + "\n"},
			"echo a; echo b >&2; printf c; exit 3":   {Output: "a\nb\nc", Code: 3},
			"echo a >/dev/stdout; echo >/dev/stderr": {Output: "a\n\n"},
			`printf '\000\377\001\342\202'`:          {Output: "\x00\xff\x01\xe2\x82"},
			"cat; read line || echo end":             {Output: "end\n"},
			"cat <<'E'\n$x `y` \\ \"é\" \x01\nE":     {Output: "$x `y` \\ \"é\" \x01\n"},
			"echo $# \"$1\" # no arguments":          {Output: "0 \n"},
			"yes | head -n 1":                        {Output: "y\n"},
			"kill -9 $$":                             {Code: 137},
			"kill 0":                                 {Code: 143},
			"kill -INT $$; sleep 5":                  {Code: 130},
			"exec >&- 2>&-; exit 4":                  {Code: 4},
		} {
			if got := s.Run(t, command); got != want {
				t.Errorf("%q gave %+v, want %+v", command, got, want)
			}
		}
	},
	"a command leaves no state, even if it is broken": func(t *testing.T, s subject) {
		for _, broken := range []string{"echo 'open", "if true; then", "no-such-program", "cd /tmp; export LEFT=1; set -e; false"} {
			if got := s.Run(t, broken); got.Code == 0 {
				t.Errorf("%q gave %+v", broken, got)
			}
			s.Expect(t, `echo "$PWD$LEFT"`, s.top)
		}
	},
	"bash runs commands where there is one": func(t *testing.T, s subject) {
		s.Expect(t, `! command -v bash >/dev/null || [ -n "$BASH_VERSION" ] && echo right`, "right")
	},
	"a command may have 1 MiB": func(t *testing.T, s subject) {
		const frame = "wc -c <<'E'\n\nE"
		text := strings.Repeat("é' $x\\", 1<<18)[:(1<<20-len(frame))/7*7]
		s.Expect(t, "wc -c <<'E'\n"+text+"\nE", fmt.Sprint(len(text)+1))
		_, err := s.Try(t.Context(), strings.Repeat("#", 1<<20+1), long)
		sandboxtest.WantError(t, err, codes.ResourceExhausted, "1 MiB")
		_, err = s.Try(t.Context(), "echo \x00", long)
		sandboxtest.WantError(t, err, codes.InvalidArgument, "NUL")
	},
	"a flood keeps its head and tail": func(t *testing.T, s subject) {
		got := s.Run(t, "printf head; head -c 20000000 /dev/zero; printf tail")
		if len(got.Output) != 1<<20 || got.Skipped != 20000008-1<<20 || !strings.HasPrefix(got.Output, "head") || !strings.HasSuffix(got.Output, "tail") {
			t.Errorf("got %d bytes and %d skipped, from %.8q to %q", len(got.Output), got.Skipped, got.Output, got.Output[max(0, len(got.Output)-8):])
		}
	},
	"a slow reader misses nothing": func(t *testing.T, s subject) {
		stream, err := s.Exec(t.Context(), &sandboxv1.ExecRequest{SandboxId: s.ID, Command: "head -c 400000 /dev/zero"})
		total := 0
		for message := (&sandboxv1.ExecResponse{}); err == nil && message.GetExit() == nil; total += len(message.GetOutput()) {
			time.Sleep(5 * time.Millisecond)
			message, err = stream.Recv()
		}
		if err != nil || total != 400000 {
			t.Errorf("got %d bytes, %v", total, err)
		}
	},
	"a timeout kills the process group": func(t *testing.T, s subject) {
		var got sandboxtest.Result
		// A busy machine may need more time to get as far as the output.
		for timeout := 200 * time.Millisecond; strings.Count(got.Output, "\n") < 2 && timeout < long; timeout *= 3 {
			var err error
			if got, err = s.Try(t.Context(), "trap '' TERM; sleep 600 & echo $!; echo $$; sleep 600", timeout); err != nil || !got.TimedOut || got.Code != 137 {
				t.Fatalf("got %+v, %v", got, err)
			}
		}
		s.waitUntilDead(t, got.Output)
	},
	"cancelling reaches what timeout(1) has moved to a group of its own": func(t *testing.T, s subject) {
		s.cancelOnOutput(t, `timeout 600 sh -c 'echo $$; exec sleep 600'; true`)
	},
	"a timeout ends an endless flood": func(t *testing.T, s subject) {
		if got, err := s.Try(t.Context(), "yes", 100*time.Millisecond); err != nil || !got.TimedOut {
			t.Errorf("got timed out %t, %v", got.TimedOut, err)
		}
	},
	"output is streamed, and cancelling kills the process group": func(t *testing.T, s subject) {
		s.cancelOnOutput(t, "sleep 600 & echo $! $$; wait")
	},
	"a background job that keeps printing outlives its call": func(t *testing.T, s subject) {
		beats := s.dir + "/beats"
		s.Output(t, "(while :; do head -c 100000 /dev/zero && echo >>"+beats+" || exit; sleep 0.02; done) & echo $! >"+s.dir+"/pid")
		if got, err := s.Try(t.Context(), "sleep 600", 50*time.Millisecond); err != nil || !got.TimedOut {
			t.Fatalf("got %+v, %v", got, err)
		}
		s.Output(t, ": >"+beats)
		sandboxtest.Eventually(t, "the job has gone on", func() bool {
			content, _ := s.Read(t, beats)
			return len(content) >= 3
		})
		s.Expect(t, "kill -9 $(cat "+s.dir+"/pid) && echo only this", "only this")
	},
	"commands run side by side": func(t *testing.T, s subject) {
		var all sync.WaitGroup
		for i := range 3 {
			all.Go(func() {
				command := fmt.Sprintf("cd %s; touch %d; until [ -e 0 -a -e 1 -a -e 2 ]; do sleep 0.02; done; printf %[2]d", s.dir, i)
				if got, err := s.Try(t.Context(), command, long); err != nil || got.Output != fmt.Sprint(i) {
					t.Errorf("command %d gave %+v, %v", i, got, err)
				}
			})
		}
		all.Wait()
	},
}

// hardeningCases hold only in a container of the service's making.
var hardeningCases = map[string]func(*testing.T, subject){
	"commands start in /workspace": func(t *testing.T, s subject) {
		s.Expect(t, "pwd", "/workspace")
	},
	"orphans leave no zombies": func(t *testing.T, s subject) {
		s.waitUntilDead(t, s.Output(t, "for i in $(seq 100); do (sleep 0.01 & echo $!); done"))
	},
	"commands have no privileges": func(t *testing.T, s subject) {
		s.Expect(t, "echo $(grep -E '^(CapEff|CapBnd|NoNewPrivs)' /proc/self/status)", "CapEff: 0000000000000000 CapBnd: 0000000000000000 NoNewPrivs: 1")
		s.Expect(t, `[ -O "$HOME" -a -w "$HOME" ] && echo own`, "own")
		s.Output(t, "whoami")
	},
}

// cancelOnOutput cancels a command when it has printed process IDs, and waits for those to end.
func (s subject) cancelOnOutput(t *testing.T, command string) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	stream, err := s.Exec(ctx, &sandboxv1.ExecRequest{SandboxId: s.ID, Command: command})
	if err != nil {
		t.Fatal(err)
	}
	first, err := stream.Recv()
	if err != nil {
		t.Fatal(err)
	}
	cancel()
	s.waitUntilDead(t, string(first.GetOutput()))
}
