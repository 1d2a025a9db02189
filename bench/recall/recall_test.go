// Package recall measures how often history_search shows the answer to a question about a
// recorded transcript. See docs/performance.md.
package recall

import (
	"encoding/json"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/longhaul/longhaul/internal/dockertest"
	"github.com/longhaul/longhaul/internal/llm/llmtest"
	"github.com/longhaul/longhaul/internal/pgtest"
)

var (
	folder     = flag.String("transcripts", "", "the `FOLDER` that holds NAME.jsonl, as an absolute path")
	probesFile = flag.String("probes", "probes.json", "the `FILE` of questions")
	onPostgres = flag.Bool("postgres", false, "keep the sessions in a PostgreSQL server that is started here, in place of SQLite")
)

// probe is a question, the ways in which a model might search for it, and a pattern that only its answer matches.
type probe struct {
	Transcript, Question, Answer string
	Queries                      []string
}

const (
	searchPrompt = "Go on."
	announcement = "Let me check the history for "
)

// searcher runs agentctl against a model that says what it looks for, searches, and answers with the page.
type searcher struct {
	*testing.B
	binary, workspace string
	env               []string
	query             chan string
	page              chan string
}

func newSearcher(b *testing.B) *searcher {
	dockertest.Require(b)
	s := &searcher{B: b, binary: build(b, "./cmd/agentctl"), workspace: dockertest.Workspace(b), query: make(chan string, 1), page: make(chan string, 1)}
	server := llmtest.Serve(b, llmtest.Options{}, s.reply)
	s.env = append(os.Environ(), "XDG_CONFIG_HOME="+b.TempDir(), "AGENTCTL_DATA_DIR="+b.TempDir(), "OPENAI_API_KEY=", "ANTHROPIC_API_KEY=",
		"AGENTCTL_IMAGE="+dockertest.Debian, "AGENTCTL_BASE_URL="+server.URL, "AGENTCTL_MODEL="+llmtest.ModelName)
	if *onPostgres {
		s.env = append(s.env, "AGENTCTL_STORE_ADDR="+startStore(b))
	}
	return s
}

func build(b *testing.B, command string) (binary string) {
	binary = filepath.Join(b.TempDir(), filepath.Base(command))
	if output, err := exec.Command("go", "build", "-C", "../..", "-o", binary, command).CombinedOutput(); err != nil {
		b.Fatalf("building %s: %v\n%s", command, err, output)
	}
	return binary
}

// startStore starts PostgreSQL and a store on it. Both end with the benchmark.
func startStore(b *testing.B) (address string) {
	socket := filepath.Join(b.TempDir(), "s")
	store := exec.CommandContext(b.Context(), build(b, "./services/store/cmd/store"),
		"--listen", "unix:"+socket, "--postgres", pgtest.Start(b).URL, "--log-level", "warn")
	store.Stderr = os.Stderr
	if err := store.Start(); err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() { _ = store.Wait() })
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		if _, err := os.Stat(socket); err == nil {
			return "unix:" + socket
		}
	}
	b.Fatal("the store did not start")
	return ""
}

func (s *searcher) reply(request llmtest.Request) llmtest.Reply {
	switch last := request.Last(); {
	case request.Purpose == "summary":
		return llmtest.Reply{Text: "## Goal\nAs the user asked.\n\n## Progress\nSome of it is done.\n\n## Next steps\nThe rest."}
	case last.Role == "tool":
		s.page <- last.Text
	case len(s.query) > 0:
		query := <-s.query
		arguments, _ := json.Marshal(map[string]string{"query": query})
		return llmtest.Reply{Text: announcement + query + ".", Calls: []llmtest.Call{{Name: "history_search", Arguments: string(arguments)}}}
	}
	return llmtest.Reply{Text: "Done."}
}

func (s *searcher) agentctl(args ...string) string {
	command := exec.Command(s.binary, args...)
	var progress strings.Builder
	command.Dir, command.Env, command.Stderr = s.workspace, s.env, &progress
	output, err := command.Output()
	if err != nil {
		s.Fatalf("agentctl %q: %v\n%s", args, err, &progress)
	}
	return strings.TrimSpace(string(output))
}

// open imports a transcript, and compacts it as a small window would.
func (s *searcher) open(transcript string) (session string) {
	session = s.agentctl("sessions", "import", filepath.Join(*folder, transcript+".jsonl"))
	s.agentctl("run", "--session", session, "--context-window", "32768", "Wait.")
	return session
}

// search runs in a fork, so that no query finds an earlier one. A search that finds itself gets no credit.
func (s *searcher) search(session, query string) (page string) {
	s.query <- query
	s.agentctl("run", "--session", s.agentctl("sessions", "fork", session), "--context-window", "128000", searchPrompt)
	return strings.ReplaceAll(<-s.page, announcement+query, "")
}

func BenchmarkRecall(b *testing.B) {
	if *folder == "" {
		b.Skip("name the transcripts' folder with -transcripts")
	}
	var probes []probe
	text, err := os.ReadFile(*probesFile)
	if err == nil {
		err = json.Unmarshal(text, &probes)
	}
	if err != nil || len(probes) == 0 {
		b.Fatalf("%s is no list of probes: %v", *probesFile, err)
	}
	s, sessions := newSearcher(b), map[string]string{}
	var answered, early float64
	var sizes []int
	for _, p := range probes {
		if sessions[p.Transcript] == "" {
			sessions[p.Transcript] = s.open(p.Transcript)
		}
		for _, query := range p.Queries {
			page := s.search(sessions[p.Transcript], query)
			sizes = append(sizes, len(page))
			at := regexp.MustCompile(p.Answer).FindStringIndex(page)
			if at == nil {
				b.Logf("missed: %s | %s", p.Question, query)
				continue
			}
			if answered++; at[0] < 1000 {
				early++
			}
		}
	}
	slices.Sort(sizes)
	queries := float64(len(sizes))
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(queries, "queries")
	b.ReportMetric(100*answered/queries, "%answered")
	b.ReportMetric(100*early/queries, "%in-first-1000-bytes")
	b.ReportMetric(float64(sizes[len(sizes)/2]), "median-bytes")
}
