// Package branch keeps the private clone of a session that works on its own branch.
//
// Git runs only in a sandbox. What must outlast a kill is in the clone's record, which
// sandboxd keeps out of the model's reach. A step that rewrites the files first notes
// there that they need a checkout, so a half-written tree is never committed.
package branch

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/longhaul/longhaul/internal/retry"
	"github.com/longhaul/longhaul/internal/rpc"
	"github.com/longhaul/longhaul/internal/transcript"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	"github.com/longhaul/longhaul/services/orchestrator/internal/sandbox"
)

const (
	saveWithin      = 10 * time.Minute
	maxSubjectBytes = 72
)

// Clone is one session's clone. Only the holder of the session's lease may call
// Open, BeginTurn, EndTurn, Save, Merge and Restore, and one at a time.
type Clone struct {
	id     string
	host   sandbox.Host
	clones sandboxv1.CloneServiceClient
	spec   *sandboxv1.Spec
	// box is the open session's sandbox. Without one, each call starts its own.
	box *sandbox.Box
}

// For is nil unless the spec has a branch. It makes the spec name this session's clone.
func For(host sandbox.Host, sessionID string, spec *sandboxv1.Spec) *Clone {
	branch := spec.GetBranch()
	if branch == nil {
		return nil
	}
	if parent := branch.GetClone(); parent != "" && parent != sessionID {
		// A fork has its parent's settings, and needs a branch of its own.
		branch.Name = strings.TrimSuffix(branch.GetName(), "-"+parent) + "-" + sessionID
	}
	branch.Clone = sessionID
	return &Clone{id: sessionID, host: host, clones: sandboxv1.NewCloneServiceClient(host.Conn), spec: proto.CloneOf(spec)}
}

// Describe tells the model what it works in.
func Describe(spec *sandboxv1.Spec) string {
	text := fmt.Sprintf("/workspace is your own clone, on the branch %s, with no remote to push to. "+
		"Stay on that branch and commit as you go; what is uncommitted when a turn ends is committed for you.", spec.GetBranch().GetName())
	if subfolder := spec.GetBranch().GetSubfolder(); subfolder != "" {
		text += " The project is in " + path.Join("/workspace", subfolder) + ", where commands and relative paths start."
	}
	return text
}

// Record reads what sandboxd knows of the clone.
func (c *Clone) Record(ctx context.Context) (*sandboxv1.Clone, error) {
	response, err := patiently(ctx, func() (*sandboxv1.GetCloneResponse, error) {
		return c.clones.GetClone(ctx, &sandboxv1.GetCloneRequest{Id: c.id})
	})
	record := cmp.Or(response.GetClone(), &sandboxv1.Clone{})
	record.Work = cmp.Or(record.GetWork(), &sandboxv1.CloneWork{})
	return record, err
}

// Update replaces the parts of the record that are given.
func (c *Clone) Update(ctx context.Context, parts *sandboxv1.Clone) error {
	_, err := patiently(ctx, func() (*sandboxv1.UpdateCloneResponse, error) {
		return c.clones.UpdateClone(ctx, &sandboxv1.UpdateCloneRequest{Id: c.id, Clone: parts})
	})
	return err
}

// patiently outlasts a restart of sandboxd.
func patiently[T any](ctx context.Context, call func() (T, error)) (T, error) {
	return retry.Do(ctx, retry.Policy{
		First: 250 * time.Millisecond, Patience: 30 * time.Second,
		Retryable: func(err error) bool { return status.Code(err) == codes.Unavailable },
	}, call)
}

// withGit lends use the record and a sandbox.
func (c *Clone) withGit(ctx context.Context, use func(*editor) error) error {
	record, err := c.Record(ctx)
	if err != nil {
		return err
	}
	box := c.box
	if box == nil {
		spec := proto.CloneOf(c.spec)
		// The session may be running, and hold the ports.
		spec.Publish = nil
		box = sandbox.New(c.host.Sandboxes(), c.id, spec, spec.GetImage())
		defer box.Close()
	}
	work := record.GetWork()
	return use(&editor{clone: c, git: newGit(box, c.spec, work.GetSubmodules()), work: work, agreed: record.GetAgreed()})
}

// Open makes the clone, or brings it up to date with the client's branch. It returns what the user should know.
func (c *Clone) Open(ctx context.Context, box *sandbox.Box, checkout *sandboxv1.Checkout) (notices []string, err error) {
	if c.spec.GetReadOnly() {
		return nil, status.Error(codes.InvalidArgument, "a task on its own branch has to write: leave out Spec.read_only")
	}
	if err := checkCheckout(checkout); err != nil {
		return nil, err
	}
	c.box = box
	if checkout != nil {
		_, err := c.clones.CreateClone(ctx, &sandboxv1.CreateCloneRequest{Id: c.id})
		if status.Code(err) == codes.Unimplemented {
			return nil, status.Error(codes.FailedPrecondition, "the sandbox service keeps no clones: upgrade it and give it a data folder, or leave out Spec.branch")
		} else if err != nil {
			return nil, err
		}
	}
	err = c.withGit(ctx, func(e *editor) error {
		if e.work.GetTip() == "" {
			return e.create(ctx, checkout)
		}
		if _, err := e.output(ctx, "", "has_git"); err != nil {
			return err
		}
		if err := e.recover(ctx); err != nil {
			return err
		}
		notices, err = e.follow(ctx, checkout)
		return err
	})
	return notices, err
}

// BeginTurn notes where a turn starts. The prompt is empty for a resumed one. It returns what the model should be told, if anything.
func (c *Clone) BeginTurn(ctx context.Context, turn int32, prompt, check string) (news string, err error) {
	err = c.withGit(ctx, func(e *editor) error {
		if err := e.recover(ctx); err != nil {
			return err
		}
		work := e.work
		subject, _, _ := strings.Cut(strings.TrimSpace(prompt), "\n")
		work.Subject = cmp.Or(transcript.Line(transcript.Clean(subject), maxSubjectBytes), work.GetSubject())
		work.Running, work.Check = turn, cmp.Or(check, work.GetCheck())
		if last := lastOf(work.GetTurns()); last.GetTurn() == turn && last.GetEnd() == work.GetTip() {
			last.End = ""
		} else {
			work.Turns = append(work.GetTurns(), &sandboxv1.CloneTurn{Turn: turn, Start: work.GetTip()})
		}
		news, work.News = work.GetNews(), ""
		return e.store(ctx)
	})
	return news, err
}

// EndTurn commits what the turn has left, even if ctx has ended. It returns what the user should know.
func (c *Clone) EndTurn(ctx context.Context) (notices []string) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), saveWithin)
	defer cancel()
	err := c.withGit(ctx, func(e *editor) error {
		if e.work.GetRunning() == 0 {
			return nil
		}
		told := e.work.GetUnsaved()
		err := e.save(ctx)
		if unfinished := e.work.GetUnfinished(); unfinished != "" {
			notices = append(notices, "the clone's files were not committed: "+unfinished)
		}
		if unsaved := e.work.GetUnsaved(); unsaved != "" && unsaved != told {
			notices = append(notices, "only the branch comes back, and the clone also holds "+unsaved)
		}
		return err
	})
	if err != nil {
		return []string{"the turn's work is still in the clone, and could not be committed: " + rpc.Message(err)}
	}
	return notices
}

// Save commits what a killed turn has left.
func (c *Clone) Save(ctx context.Context) error {
	return c.withGit(ctx, func(e *editor) error { return e.recover(ctx) })
}

// Fork gives a new session a copy of the clone, as it was after the last turn that began by a record; 0 for the latest.
func (c *Clone) Fork(ctx context.Context, newID string, through int32) error {
	record, err := c.Record(ctx)
	if err != nil {
		return err
	}
	work := record.GetWork()
	delivered := record.GetDelivered() == work.GetTip()
	if later := slices.IndexFunc(work.GetTurns(), func(t *sandboxv1.CloneTurn) bool {
		return t.GetEnd() == "" || through > 0 && t.GetTurn() > through
	}); later >= 0 {
		work.Tip, work.Turns = work.GetTurns()[later].GetStart(), work.GetTurns()[:later]
		// The base may be a commit that a later landing merged.
		work.Base = work.GetTip()
		if later > 0 {
			work.Base = work.GetTurns()[0].GetStart()
		}
	}
	own := &sandboxv1.Clone{Work: &sandboxv1.CloneWork{
		Tip: work.GetTip(), Base: work.GetBase(), Turns: work.GetTurns(), Submodules: work.GetSubmodules(),
		Check: work.GetCheck(), Subject: work.GetSubject(), NeedsCheckout: true,
		News: fmt.Sprintf("This session was forked, and has a new clone at commit %.12s, without the ignored files of the old one.", work.GetTip()),
	}}
	if delivered {
		own.Delivered = new(work.GetTip())
	}
	_, err = c.clones.CreateClone(ctx, &sandboxv1.CreateCloneRequest{Id: newID, From: c.id, Clone: own})
	return err
}

// Discard deletes the clone of a session in which nothing was said.
func (c *Clone) Discard(ctx context.Context) {
	ctx = context.WithoutCancel(ctx)
	// What is left holds no work, and costs only space.
	_, _ = c.clones.DeleteClone(ctx, &sandboxv1.DeleteCloneRequest{Id: c.id})
	if c.spec.GetUpload() != "" {
		_, _ = c.host.Workspaces().Forget(ctx, &sandboxv1.ForgetRequest{SessionId: c.id})
	}
}

// Undelivered says what a clone holds that the client's repository lacks. It is empty if nothing.
func Undelivered(record *sandboxv1.Clone) string {
	switch work := record.GetWork(); {
	case work.GetRunning() != 0:
		return "the work of a turn that did not end"
	case work.GetTip() != record.GetDelivered():
		return "commits that have not been fetched"
	case work.GetUnfinished() != "":
		return "uncommitted files (" + work.GetUnfinished() + ")"
	default:
		return work.GetUnsaved()
	}
}

func lastOf(turns []*sandboxv1.CloneTurn) *sandboxv1.CloneTurn {
	if len(turns) == 0 {
		return nil
	}
	return turns[len(turns)-1]
}
