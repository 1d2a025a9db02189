package folders

import (
	"context"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/longhaul/longhaul/internal/gitfiles"
	"github.com/longhaul/longhaul/internal/workspace"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	"github.com/longhaul/longhaul/services/sandboxd/internal/clones"
)

// placeFile lies beside a baseline. It has the part of the spec that says where the files are, and is as old as the baseline.
const placeFile = "place"

func (s *Server) placePath(session string) string {
	return filepath.Join(s.baselinePath(session), placeFile)
}

func (s *Server) savePlace(session string, spec *sandboxv1.Spec) error {
	encoded, err := proto.Marshal(&sandboxv1.Spec{Workspace: spec.GetWorkspace(), Upload: spec.GetUpload(), Branch: spec.GetBranch()})
	if err != nil {
		return err
	}
	return workspace.ReplaceFile(s.placePath(session), encoded)
}

// samePlace reports whether two specs are for one folder of the user's, or for one branch of one repository.
func samePlace(a, b *sandboxv1.Spec) bool {
	top := func(spec *sandboxv1.Spec) string {
		return gitfiles.Resolve(strings.TrimSuffix(filepath.ToSlash(spec.GetWorkspace()), "/"+spec.GetBranch().GetSubfolder()))
	}
	return a.GetBranch().GetName() == b.GetBranch().GetName() && top(a) == top(b)
}

// past finds the other protected sessions of the request's place.
func (s *Server) past(ctx context.Context, request *sandboxv1.ProtectRequest) workspace.Past {
	spec, places, active := request.GetSpec(), map[string]*sandboxv1.Spec{}, map[string]time.Time{}
	entries, _ := os.ReadDir(s.baselinePath(""))
	for _, entry := range entries {
		session, place := entry.Name(), &sandboxv1.Spec{}
		encoded, err := os.ReadFile(s.placePath(session))
		if err != nil || session == request.GetSessionId() || s.check(session) != nil || proto.Unmarshal(encoded, place) != nil || !samePlace(spec, place) {
			continue
		}
		places[session] = place
		for _, name := range []string{s.placePath(session), s.exposedPath(session)} {
			if info, err := os.Stat(name); err == nil && info.ModTime().After(active[session]) {
				active[session] = info.ModTime()
			}
		}
	}
	landed := hasLanded(request.GetUnlanded())
	return workspace.Past{
		Sessions: slices.SortedFunc(maps.Keys(places), func(a, b string) int { return active[b].Compare(active[a]) }),
		Load: func(session string) (*workspace.Baseline, func(time.Time) bool, error) {
			return s.loadEarlier(ctx, session, places[session], spec)
		},
		Accepted: func(session, name string) bool { return places[session] == nil || landed(name) },
		HowToAccept: func(session string) string {
			if spec.GetBranch() != nil {
				return "to accept a change, commit an edit of the file, force the landing, or delete session " + session + " and start a new one"
			}
			return "to accept a change, edit the file, or delete session " + session + " and start a new one"
		},
	}
}

// hasLanded gives the test for a path that is the same on the task's branch and on the user's.
func hasLanded(unlanded *sandboxv1.PathList) func(name string) bool {
	changed := map[string]bool{}
	for _, name := range unlanded.GetPaths() {
		changed[string(name)] = true
	}
	return func(name string) bool {
		for ; name != "."; name = path.Dir(name) {
			if changed[name] {
				return false
			}
		}
		return unlanded != nil
	}
}

// loadEarlier is Past.Load, for a new session that has the spec. It changes nothing that is stored.
func (s *Server) loadEarlier(ctx context.Context, session string, place, spec *sandboxv1.Spec) (*workspace.Baseline, func(time.Time) bool, error) {
	baseline, err := workspace.LoadBaseline(s.baselinePath(session))
	if err != nil {
		return nil, nil, err
	}
	if place.GetUpload() == "" && place.GetBranch() == nil {
		byUser, err := s.unexposed(session)
		return baseline, byUser, err
	}
	// Git's filters, or the model, may have made a commit differ from the clone's files.
	if tip := s.tip(ctx, place); tip != "" && tip == s.tip(ctx, spec) {
		return baseline, never, nil
	}
	// A turn that was killed has not noted what it left, but its upload or its clone still has that.
	files, err := s.openFiles(place)
	if code := status.Code(err); code == codes.NotFound || code == codes.FailedPrecondition {
		return baseline, always, nil
	} else if err != nil {
		return nil, nil, err
	}
	defer files.Close()
	_, err = baseline.Attribute(ctx, files, never)
	return baseline, always, err
}

// tip is empty unless the spec has a clone.
func (s *Server) tip(ctx context.Context, spec *sandboxv1.Spec) string {
	found, _ := clones.New(s.dataDir).GetClone(ctx, &sandboxv1.GetCloneRequest{Id: spec.GetBranch().GetClone()})
	return found.GetClone().GetWork().GetTip()
}

func never(time.Time) bool  { return false }
func always(time.Time) bool { return true }
