package acp

import (
	"context"
	"encoding/json"
	"strings"
	"testing"

	"github.com/aymanbagabas/go-udiff"
	sdk "github.com/coder/acp-go-sdk"

	"github.com/longhaul/longhaul/cmd/agentctl/internal/sessionclient"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

type recorder struct {
	connection
	text string
}

func (r *recorder) SessionUpdate(_ context.Context, sent sdk.SessionNotification) error {
	r.text += sent.Update.AgentMessageChunk.Content.Text.Text
	return nil
}

func TestAReplyIsWholeWhicheverPiecesWereLost(t *testing.T) {
	for pieces, want := range map[string]string{
		"":               "one two three",
		"one |two":       "one two three",
		"one |two three": "one two three",
		"one |three":     "one three\n\n> the reply again, as it was stored:\n\none two three",
	} {
		editor := &recorder{}
		u := &updates{editor: editor}
		for piece := range strings.SplitSeq(pieces, "|") {
			u.show(&sessionclient.Event{Event: &orchestratorv1.SessionResponse_Text{Text: piece}})
		}
		// It is of a kind that a newer orchestrator has.
		u.show(&sessionclient.Event{})
		u.message(&transcriptv1.Message{Role: transcriptv1.Role_ROLE_ASSISTANT, Text: "one two three"})
		if editor.text != want {
			t.Errorf("after %q, the editor has %q", pieces, editor.text)
		}
	}
}

func TestPathsOnTheHost(t *testing.T) {
	mounted := &sandboxv1.Spec{Mounts: []*sandboxv1.Mount{{Source: "/srv/data", Target: "/workspace/data"}, {Source: "/srv/lib", Target: "/lib2"}}}
	clone, container := &sandboxv1.Spec{Branch: &sandboxv1.Branch{Subfolder: "web"}}, &sandboxv1.Spec{Container: "dev"}
	for _, c := range []struct {
		spec       *sandboxv1.Spec
		name, want string
	}{
		{nil, "a/../b", "/repo/web/b"}, {nil, "/workspace/b", "/repo/web/b"},
		{nil, "../b", ""}, {nil, "/workspace2/b", ""}, {nil, "/workspace/../etc/passwd", ""}, {nil, "~/b", ""}, {nil, "", ""},
		{mounted, "data/b", "/srv/data/b"}, {mounted, "/lib2/b", "/srv/lib/b"}, {mounted, "database", "/repo/web/database"},
		{clone, "b", "/repo/web/b"}, {clone, "../b", "/repo/b"}, {clone, "/workspace/b", "/repo/b"},
		{container, "b", "/repo/web/b"}, {container, "/workspace/b", ""},
	} {
		if got, ok := (paths{"/repo/web", c.spec}).onHost(c.name); ok != (c.want != "") || ok && got != c.want {
			t.Errorf("%q with %v is %q, %t; want %q", c.name, c.spec, got, ok, c.want)
		}
	}
}

func TestDiffOfSeveralFiles(t *testing.T) {
	diff := func(name, before, after string) string { return udiff.Unified("a/"+name, "b/"+name, before, after) }
	middle := strings.Repeat("=\n", 9)
	content, locations := diffContent(
		diff("two", "a\n"+middle+"z\n", "A\n"+middle+"Z")+diff("sql", "-- a/x\n", "++ b/x\n")+diff("gone", "x\n", "")+diff("/tmp/t", "", "```\n")+"…\n",
		paths{folder: "/p"})
	var got []string
	for _, item := range content {
		if item.Diff != nil {
			got = append(got, item.Diff.Path+" "+*item.Diff.OldText+"→"+item.Diff.NewText)
		} else {
			got = append(got, item.Content.Content.Text.Text)
		}
	}
	want := []string{
		"/p/two a\n=\n=\n=\n→A\n=\n=\n=\n", "/p/two =\n=\n=\nz\n→=\n=\n=\nZ", "/p/sql -- a/x\n→++ b/x\n", "/p/gone x\n→",
		"````diff\n--- a//tmp/t\n+++ b//tmp/t\n@@ -0,0 +1 @@\n+```\n````", "The diff is cut short here.",
	}
	if strings.Join(got, "|") != strings.Join(want, "|") {
		t.Errorf("got  %q\nwant %q", got, want)
	}
	if encoded, _ := json.Marshal(locations); string(encoded) != `[{"line":1,"path":"/p/two"},{"line":1,"path":"/p/sql"},{"line":1,"path":"/p/gone"}]` {
		t.Errorf("the locations are %s", encoded)
	}
}
