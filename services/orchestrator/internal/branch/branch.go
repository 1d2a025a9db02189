// Package branch keeps the private clone of a session that works on its own branch.
//
// Git runs only in a sandbox. What must outlast a kill is in the clone's record, which
// sandboxd keeps out of the model's reach. A step that rewrites the files first notes
// there that they need a checkout, so a half-written tree is never committed.
package branch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/longhaul/longhaul/internal/retry"
	"github.com/longhaul/longhaul/internal/rpc"
	"github.com/longhaul/longhaul/internal/transcript"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/orchestrator/internal/events"
	"github.com/longhaul/longhaul/services/orchestrator/internal/sandbox"
)

const (
	saveWithin      = 10 * time.Minute
	maxSubjectBytes = 72
)

// ErrNoClones is for a sandbox service without CloneService.
var ErrNoClones = status.Error(codes.FailedPrecondition, "the sandbox service keeps no clones: upgrade it and give it a data folder, or leave out Spec.branch")

// Clone is one session's clone. Only the holder of the session's lease may call
// Create, Open, BeginTurn, EndTurn, BeginShell, BeginEdits, EndShell, Save, Merge and Restore, and one at a time.
type Clone struct {
	// Events takes the warnings of BeginTurn.
	Events *events.Sink

	id   string
	host sandbox.Host
	spec *sandboxv1.Spec

	// using is held for reading by each call that runs git, and guards box.
	using sync.RWMutex
	// box is the open session's sandbox. Without one, each call starts its own.
	box *sandbox.Box
}

// For takes a spec that has a branch, and makes it name this session's clone.
func For(host sandbox.Host, sessionID string, spec *sandboxv1.Spec) *Clone {
	branch := spec.GetBranch()
	if parent := branch.GetClone(); parent != "" && parent != sessionID {
		// A fork has its parent's settings, and needs a branch of its own.
		branch.Name = strings.TrimSuffix(branch.GetName(), "-"+parent) + "-" + sessionID
	}
	branch.Clone = sessionID
	return &Clone{id: sessionID, host: host, spec: proto.CloneOf(spec)}
}

// CheckOptions refuses options that would give a stored session a clone, or part it from the one that it has.
func CheckOptions(stored *sandboxv1.Spec, options *orchestratorv1.Options) error {
	given := options.GetSandbox()
	switch {
	case given.GetBranch() == nil && stored.GetBranch() == nil:
	case given.GetReadOnly():
		return status.Error(codes.InvalidArgument, "a task on its own branch has to write: leave out Spec.read_only")
	case stored == nil && (given.GetBranch().GetName() == "" || given.GetBranch().GetClone() != "" || len(options.GetCheckout().GetRepositories()) == 0):
		return status.Error(codes.InvalidArgument, "a new clone needs Branch.name and Options.checkout, and no Branch.clone")
	case stored == nil:
	case given.GetBranch() != nil:
		return status.Error(codes.InvalidArgument, "Spec.branch is for a new session: leave it out, or start one")
	case options.GetWorkspaceNamed() && given.GetWorkspace() != stored.GetWorkspace(), given.GetUpload() != "" && given.GetUpload() != stored.GetUpload():
		return status.Errorf(codes.FailedPrecondition, "the session works in a clone of %q, and cannot move; start a new session on its branch", stored.GetWorkspace())
	}
	return checkCheckout(options.GetCheckout())
}

// Describe tells the model what it works in. It leaves out the branch's name, so that a fork finds its parent's cache.
func Describe(branch *sandboxv1.Branch) string {
	text := "/workspace is your own clone, with no remote to push to. " +
		"Stay on its branch and commit as you go; what is uncommitted when a turn ends is committed for you."
	if subfolder := branch.GetSubfolder(); subfolder != "" {
		text += " The project is in " + path.Join("/workspace", subfolder) + ", where commands and relative paths start."
	}
	return text
}

// Record reads what sandboxd knows of the clone.
func (c *Clone) Record(ctx context.Context) (*sandboxv1.Clone, error) {
	response, err := retry.Do(ctx, sandbox.WhileRestarting, func() (*sandboxv1.GetCloneResponse, error) {
		return c.host.Clones().GetClone(ctx, &sandboxv1.GetCloneRequest{Id: c.id})
	})
	record := cmp.Or(response.GetClone(), &sandboxv1.Clone{})
	record.Work = cmp.Or(record.GetWork(), &sandboxv1.CloneWork{})
	return record, err
}

// MarkDelivered is BranchService.MarkDelivered.
func (c *Clone) MarkDelivered(ctx context.Context, tip string, onBranch bool) error {
	if err := checkHashes(tip); err != nil {
		return err
	}
	parts := &sandboxv1.Clone{Delivered: &tip}
	if onBranch {
		parts.Agreed = &tip
	}
	return c.update(ctx, parts)
}

// update replaces the parts of the record that are given.
func (c *Clone) update(ctx context.Context, parts *sandboxv1.Clone) error {
	_, err := retry.Do(ctx, sandbox.WhileRestarting, func() (*sandboxv1.UpdateCloneResponse, error) {
		return c.host.Clones().UpdateClone(ctx, &sandboxv1.UpdateCloneRequest{Id: c.id, Clone: parts})
	})
	return err
}

// withGit lends use the record and a sandbox.
func (c *Clone) withGit(ctx context.Context, use func(*editor) error) error {
	return c.withGitIn(ctx, c.spec, use)
}

// withGitIn takes the spec for a sandbox of the call's own, which it needs unless the session is open.
func (c *Clone) withGitIn(ctx context.Context, spec *sandboxv1.Spec, use func(*editor) error) error {
	record, err := c.Record(ctx)
	if err != nil {
		return err
	}
	c.using.RLock()
	defer c.using.RUnlock()
	box := c.box
	if box == nil {
		spec = proto.CloneOf(spec)
		// The session may be running elsewhere, and hold the ports.
		spec.Publish = nil
		// The box has the spec's image pulled or built first.
		box = sandbox.New(c.host.Sandboxes(), c.id, spec, nil)
		defer box.Close()
	}
	work := record.GetWork()
	return use(&editor{clone: c, git: newGit(box, spec, work), work: work, agreed: record.GetAgreed()})
}

// Create makes a new session's clone. Until Close, git runs in the box.
func (c *Clone) Create(ctx context.Context, box *sandbox.Box, checkout *sandboxv1.Checkout) error {
	c.box = box
	// An opening that was killed may have left half of one, in which no turn has run.
	_, err := c.host.Clones().DeleteClone(ctx, &sandboxv1.DeleteCloneRequest{Id: c.id})
	if err == nil {
		_, err = c.host.Clones().CreateClone(ctx, &sandboxv1.CreateCloneRequest{Id: c.id})
	}
	if status.Code(err) == codes.Unimplemented {
		return ErrNoClones
	} else if err != nil {
		return err
	}
	return c.withGit(ctx, func(e *editor) error { return e.create(ctx, checkout) })
}

// Open brings the clone up to date with the client's branch, and returns what the user should know. Until Close, git runs in the box.
func (c *Clone) Open(ctx context.Context, box *sandbox.Box, checkout *sandboxv1.Checkout) (notices []string, err error) {
	c.box = box
	err = c.withGit(ctx, func(e *editor) error {
		// If git itself fails, the next save says so.
		if _, err := e.output(ctx, "", "reopen"); err != nil && !isGitFailure(err) {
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

// Close waits for the calls that use the session's box, and gives that up.
func (c *Clone) Close() {
	c.using.Lock()
	defer c.using.Unlock()
	c.box = nil
}

// BeginTurn notes where a turn starts. The prompt is empty for a resumed one. It returns what the model should be told, if anything.
func (c *Clone) BeginTurn(ctx context.Context, state *transcriptv1.Turn, prompt string) (news string, err error) {
	turn, check := state.GetPrompt(), state.GetLimits().GetUntil()
	err = c.withGit(ctx, func(e *editor) error {
		if err := e.recover(ctx); err != nil {
			return err
		}
		warnings, err := e.protectTurn(ctx, state.GetLimits().GetProtect())
		if err != nil {
			return err
		}
		c.Events.Warn(warnings...)
		work := e.work
		subject, _, _ := strings.Cut(strings.TrimSpace(prompt), "\n")
		work.Subject = cmp.Or(transcript.Line(transcript.Clean(subject), maxSubjectBytes), work.GetSubject())
		work.Running, work.Check, work.Review = turn, cmp.Or(check, work.GetCheck()), work.GetReview() || state.GetLimits().GetReview()
		if last := lastOf(work.GetTurns()); last.GetTurn() == turn && last.GetEnd() == work.GetTip() {
			last.End = ""
		} else {
			work.Turns = append(work.GetTurns(), &sandboxv1.CloneTurn{Turn: turn, Start: work.GetTip()})
		}
		news, work.News = work.GetNews(), ""
		if unfinished := work.GetUnfinished(); unfinished != "" {
			news = strings.TrimSpace(news + " Your work cannot be committed while " + unfinished + ".")
		}
		return e.store(ctx)
	})
	return news, err
}

// Ready returns at once: a turn starts from a commit.
func (c *Clone) Ready(context.Context) error { return nil }

// EndTurn commits what the turn has left, even if ctx has ended. It returns what the
// user should know, and an error if the branch lacks some of the turn's files.
func (c *Clone) EndTurn(ctx context.Context, turn *transcriptv1.Turn) (notices []string, err error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), saveWithin)
	defer cancel()
	err = c.withGit(ctx, func(e *editor) error {
		if e.work.GetRunning() == 0 {
			return nil
		}
		if len(e.work.GetProtect()) > 0 {
			notices = c.protection().End(ctx, turn)
		}
		told := e.work.GetUnsaved()
		if err := e.save(ctx); err != nil {
			return err
		}
		if unsaved := e.work.GetUnsaved(); unsaved != "" && unsaved != told {
			notices = append(notices, "only the branch comes back, and the clone also holds "+unsaved)
		}
		if unfinished := e.work.GetUnfinished(); unfinished != "" {
			return errors.New(unfinished)
		}
		turn.FilesChanged = e.countChanged(ctx, turn.GetPrompt())
		return nil
	})
	if err != nil {
		err = status.Errorf(status.Code(err), "the turn's files are still in the clone, and could not be committed: %s", rpc.Message(err))
	}
	return notices, err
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
		Protect: work.GetProtect(), Allowed: work.GetAllowed(), Review: work.GetReview(), Given: work.GetGiven(),
		Check: work.GetCheck(), Subject: work.GetSubject(), NeedsCheckout: true,
		News: fmt.Sprintf("This session was forked, and has a new clone at commit %.12s, without the ignored files that were made in the old one.", work.GetTip()),
	}}
	if delivered {
		own.Delivered = new(work.GetTip())
	}
	_, err = c.host.Clones().CreateClone(ctx, &sandboxv1.CreateCloneRequest{Id: newID, From: c.id, Clone: own})
	if err == nil && (c.spec.GetUpload() != "" || len(work.GetProtect()) > 0) {
		// An upload lasts only as long as a session has a snapshot of it, and the baseline is kept there too.
		_, err = c.host.Workspaces().Fork(ctx, &sandboxv1.ForkRequest{SessionId: c.id, NewSessionId: newID})
	}
	return err
}

// Undelivered says what a session's clone on a host holds that the client's repository lacks. It is empty if nothing.
// It fails with NOT_FOUND if the host has no such clone.
func Undelivered(ctx context.Context, host sandbox.Host, sessionID string) (string, error) {
	const fetchable = ", which BranchService.FetchBundle brings back"
	found, err := host.Clones().GetClone(ctx, &sandboxv1.GetCloneRequest{Id: sessionID})
	record := found.GetClone()
	switch work := record.GetWork(); {
	case err != nil:
		return "", err
	case work.GetRunning() == shellRunning:
		return "the edits of a shell that did not end" + fetchable, nil
	case work.GetRunning() != 0:
		return "the work of a turn that did not end" + fetchable, nil
	case work.GetTip() != record.GetDelivered():
		return "commits that your repository lacks" + fetchable, nil
	case work.GetUnfinished() != "":
		return "uncommitted files (" + work.GetUnfinished() + ")", nil
	default:
		return work.GetUnsaved(), nil
	}
}

func lastOf(turns []*sandboxv1.CloneTurn) *sandboxv1.CloneTurn {
	if len(turns) == 0 {
		return nil
	}
	return turns[len(turns)-1]
}
