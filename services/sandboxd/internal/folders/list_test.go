package folders_test

import (
	"fmt"
	"testing"

	"github.com/longhaul/longhaul/internal/rpc"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
)

func TestListFilesFollowsTheIgnoreRulesAboveASubfolder(t *testing.T) {
	s := start(t, `mkdir -p .git/info app/sub/many; echo .env > .gitignore; echo '*.log' > app/.gitignore; echo secret > .git/info/exclude
		cd app/sub; touch .env x.log secret; truncate -s 33M big; ln -s big link; mkfifo pipe; cd many; touch $(seq 600)`)
	listed := map[string]bool{}
	for response, err := range rpc.Each(must(s.ListFiles(ctx, &sandboxv1.ListFilesRequest{Workspace: s.folder + "/app/sub"}))) {
		check(err)
		for _, path := range response.GetPaths() {
			listed[string(path)] = true
		}
	}
	same(t, len(listed), 602)
	same(t, listed["big"] && listed["link"] && listed["many/600"], true)
	same(t, s.kept(), "")
}

func TestListChangesTellsEachKindUpToTheLimit(t *testing.T) {
	s := start(t, "touch a b")
	s.turn(1, "rm a; echo x > b; mkdir c; touch c/d")
	s.turn(3, "touch e")
	list := func(request *sandboxv1.ListChangesRequest) string {
		request.SessionId = s.id
		response := must(s.ListChanges(ctx, request))
		text := fmt.Sprint(response.GetTotal())
		for _, file := range response.GetFiles() {
			text += fmt.Sprintf(" %s:%s", file.GetPath(), file.GetKind().String()[len("CHANGE_KIND_"):])
		}
		return text
	}
	same(t, list(&sandboxv1.ListChangesRequest{Limit: 3}), "4 a:DELETED b:MODIFIED c/d:ADDED")
	same(t, list(&sandboxv1.ListChangesRequest{LastTurn: true}), "1 e:ADDED")
}
