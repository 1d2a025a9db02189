package branch

import (
	"bytes"
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"path"
	"regexp"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/longhaul/longhaul/internal/rpc"
	"github.com/longhaul/longhaul/internal/transcript"
	"github.com/longhaul/longhaul/internal/workspace"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	"github.com/longhaul/longhaul/services/orchestrator/internal/sandbox"
)

//go:embed clone.sh
var script string

const (
	// The exit codes that clone.sh gives a meaning.
	exitNoGit    = 90
	exitConflict = 91

	maxOutputBytes = 64 << 20
	maxErrorBytes  = 600
)

var (
	errNoGit = status.Error(codes.FailedPrecondition,
		"the image has no git, which a task on its own branch needs: name one that has it with Spec.image or Spec.dockerfile")
	errConflict = errors.New("the change does not apply")
	hashPattern = regexp.MustCompile(`^([0-9a-f]{40}|[0-9a-f]{64})$`)
)

// git calls the functions of clone.sh in a sandbox.
type git struct {
	box  *sandbox.Box
	spec *sandboxv1.Spec
	env  []string
}

func newGit(box *sandbox.Box, spec *sandboxv1.Spec, work *sandboxv1.CloneWork) git {
	var mounted []string
	for _, mount := range spec.GetMounts() {
		if name, inside := strings.CutPrefix(path.Clean(mount.GetTarget()), "/workspace/"); inside {
			mounted = append(mounted, name)
		}
	}
	return git{box, spec, []string{
		"BRANCH=" + spec.GetBranch().GetName(),
		"SUBMODULES=" + strings.Join(work.GetSubmodules(), "\n"),
		"GIVEN=" + strings.Join(work.GetGiven(), "\n"),
		"MOUNTED=" + strings.Join(mounted, "\n"),
		"USER_NAME=" + cmp.Or(spec.GetGitUser().GetName(), "Longhaul"),
		"USER_EMAIL=" + cmp.Or(spec.GetGitUser().GetEmail(), "longhaul@localhost"),
	}}
}

// output calls a function that is safe to repeat, and returns what it printed.
func (g git) output(ctx context.Context, input string, call ...string) (string, error) {
	var out limitedBuffer
	err := g.stream(ctx, strings.NewReader(input), &out, call...)
	if sandbox.IsLost(err) {
		// The container may have gone long ago, for idleness.
		out.buffer.Reset()
		err = g.stream(ctx, strings.NewReader(input), &out, call...)
	}
	return out.buffer.String(), err
}

func (g git) stream(ctx context.Context, input io.Reader, output io.Writer, call ...string) error {
	return g.box.Use(ctx, func(id string) error {
		ctx, cancel := context.WithCancelCause(ctx)
		defer cancel(nil)
		stream, err := g.box.Client.Attach(ctx)
		if err != nil {
			return err
		}
		program := &sandboxv1.Program{SandboxId: id, Argv: append([]string{"/bin/sh", "-c", strings.ReplaceAll(script, "\r", ""), "sh"}, call...), Env: g.env}
		// If a send fails, the receiver hears why.
		_ = stream.Send(&sandboxv1.AttachRequest{Event: &sandboxv1.AttachRequest_Start{Start: program}})
		go func() {
			stdin := workspace.ChunkWriter(func(chunk []byte) error {
				return stream.Send(&sandboxv1.AttachRequest{Event: &sandboxv1.AttachRequest_Stdin{Stdin: chunk}})
			})
			if _, err := io.Copy(stdin, input); err != nil && !errors.Is(err, io.EOF) {
				cancel(err)
			}
			_ = stdin.Flush()
			_ = stream.CloseSend()
		}()
		var complaints string
		for response, err := range rpc.Each(stream) {
			if err != nil {
				return cmp.Or(context.Cause(ctx), err)
			}
			if exit := response.GetExit(); exit != nil {
				return exitError(exit.GetCode(), complaints)
			}
			complaints = transcript.Tail(complaints+string(response.GetStderr()), maxErrorBytes)
			if _, err := output.Write(response.GetStdout()); err != nil {
				return err
			}
		}
		return status.Error(codes.Internal, "the sandbox service did not say how git ended")
	})
}

func exitError(code int32, complaints string) error {
	switch code {
	case 0:
		return nil
	case exitNoGit:
		return errNoGit
	case exitConflict:
		return errConflict
	}
	return gitFailure{cmp.Or(oneLine(complaints), fmt.Sprint("exit status ", code))}
}

// gitFailure is git's own refusal, as opposed to a fault of the sandbox. The model may be able to mend its cause.
type gitFailure struct{ complaint string }

func (f gitFailure) Error() string { return "git fails in the clone: " + f.complaint }

func (f gitFailure) GRPCStatus() *status.Status {
	return status.New(codes.FailedPrecondition, f.Error())
}

func isGitFailure(err error) bool {
	_, found := errors.AsType[gitFailure](err)
	return found
}

func splitNul(listing string) []string {
	return strings.FieldsFunc(listing, func(r rune) bool { return r == 0 })
}

func oneLine(text string) string {
	return transcript.Line(strings.Join(strings.Fields(transcript.Clean(text)), " "), maxErrorBytes)
}

// limitedBuffer bounds what the model, who controls the clone, can make this service hold.
type limitedBuffer struct{ buffer bytes.Buffer }

func (b *limitedBuffer) Write(data []byte) (int, error) {
	if b.buffer.Len()+len(data) > maxOutputBytes {
		return 0, status.Error(codes.ResourceExhausted, "git printed more than 64 MiB in the clone")
	}
	return b.buffer.Write(data)
}

func checkHashes(hashes ...string) error {
	for _, hash := range hashes {
		if !hashPattern.MatchString(hash) {
			return status.Errorf(codes.InvalidArgument, "%.80q is not a commit's full hash", hash)
		}
	}
	return nil
}
