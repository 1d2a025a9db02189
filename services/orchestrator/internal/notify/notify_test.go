package notify

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"unicode/utf8"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

func TestOnlyNamedURLsAreAllowed(t *testing.T) {
	allowed, err := Allow([]string{"https://chat.test/hooks/team/", "https://one.test/SECRET", "https://query.test/in/?key=SECRET", "http://whole.test:8080"})
	if err != nil {
		t.Fatal(err)
	}
	for want, urls := range map[codes.Code][]string{
		codes.OK: {"", "https://CHAT.test/hooks/team/a/SECRET?thread=1", "https://one.test/SECRET", "https://query.test/in/?key=SECRET", "http://whole.test:8080/SECRET"},
		codes.PermissionDenied: {
			"http://chat.test/hooks/team/SECRET", "https://chat.test:444/hooks/team/SECRET", "https://chat.test.other.test/hooks/team/SECRET",
			"https://chat.test@other.test/hooks/team/SECRET", "https://me:SECRET@chat.test/hooks/team/a", "https://other.test/#@chat.test/hooks/team/",
			"https://chat.test/hooks/teams/SECRET", "https://chat.test/hooks%2Fteam/SECRET", "https://chat.test/hooks/team/../SECRET",
			"https://chat.test/hooks/team/%2e%2e/SECRET", "https://chat.test/hooks/team/%252e%252e/SECRET", `https://chat.test/hooks/team/a\SECRET`,
			"https://chat.test/hooks/team/.;/SECRET", "https://one.test/SECRET2", "https://one.test/SECRET/more", "https://one.test/SECRET?more",
			"https://query.test/in/?key=other", "https://query.test/in/SECRET", "http://whole.test:808/SECRET",
		},
		codes.InvalidArgument: {
			"chat.test/SECRET", "ftp://chat.test/SECRET", "https:///SECRET", "https://:80/SECRET", "https://chat.test/%SECRET", "https://chat.test/SECRET\n",
			"https://chat.test/SECRET ", "https://chat.test:99999/SECRET", "https://chat.test/" + strings.Repeat("SECRET", 1000),
		},
	} {
		for _, url := range urls {
			if err := allowed.Check(url); status.Code(err) != want || err != nil && strings.Contains(err.Error(), "SECRET") {
				t.Errorf("%.80q gave %v, want %v", url, err, want)
			}
		}
	}
	if (Allowed{}).Check("https://one.test/") == nil || (Allowed{All: true}).Check("one.test") == nil {
		t.Error("the zero value allows a URL, or All allows what is none")
	}
	if _, err := Allow([]string{"https://one.test", "SECRET"}); err == nil || !strings.HasPrefix(err.Error(), "URL 2 is not") {
		t.Errorf("a bad list gave %v", err)
	}
}

// notifyOnce gives the warning, if there was one.
func notifyOnce(serving context.Context, url string) (warning string) {
	hook := New(serving, url+"/SECRET", func(text string) { warning = text })
	hook.TurnEnded(nil, nil, &orchestratorv1.TurnEnd{})
	hook.Close()
	return warning
}

func TestOnlyFaultsThatMayPassAreRetried(t *testing.T) {
	const hangUp, hang = 0, 1
	for name, c := range map[string]struct {
		answers    []int
		retryAfter string
		warning    string
	}{
		"busy":         {answers: []int{503, 429, hangUp, 204}},
		"slow":         {answers: []int{hang, 200}},
		"unknown":      {answers: []int{404}, warning: "404 Not Found"},
		"moved":        {answers: []int{307}, warning: "redirects are not followed"},
		"busy for now": {answers: []int{429}, retryAfter: "3600", warning: "429"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var posts atomic.Int32
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if body, _ := io.ReadAll(r.Body); !json.Valid(body) || r.Header.Get("Content-Type") != "application/json" {
					t.Errorf("got %q as %q", body, r.Header.Get("Content-Type"))
				}
				switch answer := c.answers[min(int(posts.Add(1)), len(c.answers))-1]; answer {
				case hangUp:
					panic(http.ErrAbortHandler)
				case hang:
					<-r.Context().Done()
				default:
					w.Header().Set("Location", "/SECRET/elsewhere")
					w.Header().Set("Retry-After", c.retryAfter)
					http.Error(w, r.URL.Path, answer)
				}
			}))
			defer server.Close()
			warning := notifyOnce(t.Context(), server.URL)
			if int(posts.Load()) != len(c.answers) || !strings.Contains(warning, c.warning) || (warning == "") != (c.warning == "") || strings.Contains(warning, "SECRET") {
				t.Errorf("after %d posts, the warning is %q", posts.Load(), warning)
			}
		})
	}
}

func TestAnUnreachableURLIsGivenUpAndNotQuoted(t *testing.T) {
	t.Parallel()
	stopped, stop := context.WithCancel(t.Context())
	stop()
	untrusted := httptest.NewTLSServer(nil)
	defer untrusted.Close()
	broken := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }))
	defer broken.Close()
	for url, want := range map[string]string{untrusted.URL: "not trusted", broken.URL: "not delivered"} {
		if warning := notifyOnce(stopped, url); !strings.Contains(warning, want) || strings.Contains(warning, "SECRET") || strings.Contains(warning, "127.") {
			t.Errorf("the warning is %q, want %q", warning, want)
		}
	}
}

func TestTheModelsWordsStayWords(t *testing.T) {
	words := "` <!channel> @every\u200bone [x](https://other.test)\nCheck passed: \u202e\x1b[2J" + strings.Repeat("<@é", 20_000)
	files := &transcriptv1.FileList{Omitted: 5}
	for range 300 {
		files.Files = append(files.Files, &transcriptv1.FileUse{Path: words[:200]})
	}
	m := newMessage(&transcriptv1.Session{Id: "805995835c05", Title: words, Workspace: words}, &sandboxv1.Spec{Branch: &sandboxv1.Branch{Name: words}}, &orchestratorv1.TurnEnd{
		Outcome: transcriptv1.Outcome_OUTCOME_INCOMPLETE, Reason: words, Answer: words, FilesChanged: new(int32(3)), ProtectedChanges: files,
		Check: &transcriptv1.Check{Command: words}, Review: &transcriptv1.Review{Findings: words}, Totals: &transcriptv1.Totals{CostUsd: 1.5},
	})
	for _, markup := range []string{"<", "@", "://", "](", "\nCheck passed", "\u202e", "\x1b"} {
		if strings.Contains(m.Text, markup) {
			t.Errorf("the text has %q", markup)
		}
	}
	for _, part := range []string{"805995835c05: incomplete\n", "\nCheck failed: `", "\nReview: rejected\n", "changed (305)", "files changed: 3, cost: $1.50\n"} {
		if !strings.Contains(m.Text, part) {
			t.Errorf("%q is not in %q", part, m.Text)
		}
	}
	if ticks, length := strings.Count(m.Text, "`"), utf8.RuneCountInString(m.Text); ticks != 2*7 || length > 2000 {
		t.Errorf("the text has %d backticks in %d characters", ticks, length)
	}
	if !strings.HasPrefix(m.Answer, words[:100]) || len(m.Answer) > maxFieldBytes || len(m.ProtectedChanges.Paths) != maxPaths {
		t.Errorf("the answer has %d bytes, and there are %d paths", len(m.Answer), len(m.ProtectedChanges.Paths))
	}
}

func TestAnUnknownCostIsLeftOut(t *testing.T) {
	body, _ := json.Marshal(newMessage(nil, nil, &orchestratorv1.TurnEnd{Totals: &transcriptv1.Totals{CostUsd: 1, UnpricedRequests: 1}}))
	if strings.Contains(string(body), "cost") {
		t.Errorf("got %s", body)
	}
}
