package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/longhaul/longhaul/internal/dockertest"
	"github.com/longhaul/longhaul/internal/llm/llmtest"
)

// analyst is a user whose config file has these lines under [analyze].
type analyst struct{ *user }

func newAnalyst(t *testing.T, settings string) analyst {
	t.Helper()
	t.Parallel()
	a := analyst{newUser(t)}
	a.write(filepath.Join(a.configDir, "agentctl", "config.toml"), fmt.Sprintf("[analyze]\nimage = %q\n%s\n", dockertest.Debian, settings))
	return a
}

// write takes a path that is absolute, or else in the workspace.
func (a analyst) write(path, content string) {
	a.t.Helper()
	if !filepath.IsAbs(path) {
		path = filepath.Join(a.workspace, path)
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		a.t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(content), 0o644); err != nil {
		a.t.Fatal(err)
	}
}

func (a analyst) expect(got string, wanted ...string) {
	a.t.Helper()
	for _, want := range wanted {
		if !strings.Contains(got, want) {
			a.t.Errorf("%q is not in:\n%.3000s", want, got)
		}
	}
}

func pythonCell(code string) llmtest.Reply {
	arguments, _ := json.Marshal(map[string]string{"code": code})
	return llmtest.Reply{Calls: []llmtest.Call{{Name: "python", Arguments: string(arguments)}}}
}

func pythonAnswer(expression string) string {
	return fmt.Sprintf("\nanswer['content'] = %s\nanswer['ready'] = True", expression)
}

// pythonCells has the root run cells in order, and worker answer every other request.
func pythonCells(worker func(llmtest.Request) llmtest.Reply, cells ...string) func(llmtest.Request) llmtest.Reply {
	var replies []llmtest.Reply
	for _, code := range cells {
		replies = append(replies, pythonCell(code))
	}
	root := llmtest.InOrder(replies...)
	return func(request llmtest.Request) llmtest.Reply {
		if request.Purpose == "step" {
			return root(request)
		}
		return worker(request)
	}
}

// cellResults is what the root was told after each of its replies.
func cellResults(model *llmtest.Server) (results []string) {
	for _, request := range model.Requests("step")[1:] {
		results = append(results, request.Last().Text)
	}
	return results
}

func TestAnalyzeComputesAnAnswerOverFiftyWindows(t *testing.T) {
	const window = 8000
	a := newAnalyst(t, "concurrency = 3\nworker_model = 'small'\nworker_window = 8000\n[analyze.root]\ntemperature = 0.25\n[analyze.worker]\ntop_p = 0.5")
	want := 0
	for file := range 400 {
		var text strings.Builder
		for line := range 100 {
			fmt.Fprintf(&text, "var filler%d = compute(%d, %d)\n", line, file, line)
		}
		fmt.Fprintf(&text, "// weight %d\n", file*file%97)
		want += file * file % 97
		a.write(fmt.Sprintf("pkg%d/file%d.go", file%20, file), text.String())
	}
	weights := regexp.MustCompile(`weight (\d+)`)
	var open, mostOpen atomic.Int32
	var first sync.Once
	overlapped := make(chan struct{})
	model := a.serveModel(llmtest.Options{Window: window}, pythonCells(func(request llmtest.Request) llmtest.Reply {
		now := open.Add(1)
		defer open.Add(-1)
		if now > mostOpen.Load() {
			mostOpen.Store(now)
		}
		if now == 3 {
			first.Do(func() { close(overlapped) })
		}
		select {
		case <-overlapped:
		case <-time.After(patience):
		}
		sum := 0
		for _, match := range weights.FindAllStringSubmatch(request.Last().Text, -1) {
			weight, _ := strconv.Atoi(match[1])
			sum += weight
		}
		return llmtest.Reply{Text: fmt.Sprint("sum=", sum)}
	},
		`sums = llm_query_batched(["Add up:\n" + "".join(f["content"] for f in context[i:i+4]) for i in range(0, len(context), 4)])`,
		pythonAnswer(`sum(int(s[4:]) for s in sums)`)))

	result := a.run("analyze", "What do the weights add up to?")
	if result.status != 0 || result.stdout != fmt.Sprintln(want) {
		t.Fatalf("want %d, got %+v", want, result)
	}
	a.expect(result.stderr, "packed 400 files", "→ cell 2", "done after 2 cells and 100 sub-calls")
	read := 0
	for _, request := range model.Requests("subquery") {
		read += request.Tokens
		if request.Model != "small" || request.Overflowed || !strings.Contains(string(request.Body), `"top_p":0.5`) {
			t.Fatalf("a sub-call is wrong: %.300s", request.Body)
		}
	}
	if read < 50*window || mostOpen.Load() != 3 {
		t.Errorf("the worker read %d tokens, in up to %d requests at a time", read, mostOpen.Load())
	}
	for _, request := range model.Requests("step") {
		if request.Contains("filler") || request.Tokens > window/2 || !strings.Contains(string(request.Body), `"temperature":0.25`) {
			t.Errorf("a root request is wrong: %s", request.Body)
		}
	}

	stored := query[int](a.user, "SELECT count(*) FROM charges WHERE purpose = 'subquery' UNION ALL SELECT sum(input_tokens) FROM charges WHERE purpose = 'subquery'")
	if !slices.Equal(stored, []int{100, read}) {
		t.Errorf("the stored sub-calls and their tokens are %v, want 100 and %d", stored, read)
	}
	export := a.ok("sessions", "export", query[string](a.user, "SELECT id FROM sessions")[0])
	a.expect(export, "What do the weights add up to?", "llm_query_batched", "sub-call 100", "sum=", fmt.Sprintf(`"%d"`, want))
	a.requireNoContainer()
}

func TestAnalyzeRecursesToItsDepth(t *testing.T) {
	for depth, want := range map[int]string{1: "plain", 2: "child of 2 [plain]", 3: "child of 2 [grandchild of 3]"} {
		t.Run(fmt.Sprint(depth), func(t *testing.T) {
			a := newAnalyst(t, fmt.Sprint("depth = ", depth))
			for _, name := range []string{"a", "b", "c"} {
				a.write(name, name)
			}
			model := a.serveModel(llmtest.Options{}, pythonCells(func(request llmtest.Request) llmtest.Reply {
				switch {
				case len(request.Tools) == 0:
					return llmtest.Reply{Text: "plain"}
				case request.Messages[0].Text == "first":
					return pythonCell("assert 'secret' not in globals()" + pythonAnswer(`f"child of {len(context)} [{rlm_query('second')}]"`))
				}
				return pythonCell(pythonAnswer(`f"grandchild of {len(context)}"`))
			}, "secret = 1"+pythonAnswer(`rlm_query("first", context[:2])`)))
			if got := a.ok("analyze", "Recurse."); got != want+"\n" {
				t.Errorf("got %q, want %q", got, want)
			}
			if charges := query[int](a.user, "SELECT count(*) FROM charges")[0]; charges != len(model.Requests()) {
				t.Errorf("%d of %d requests are on the bill", charges, len(model.Requests()))
			}
		})
	}
}

func TestAnalyzeKeepsVariablesThroughCompaction(t *testing.T) {
	a := newAnalyst(t, "max_tokens = '500k'")
	cells := []string{"treasure = 6 * 7"}
	for i := range 14 {
		cells = append(cells, fmt.Sprintf("print(*range(%d, %d))", 1000+i*150, 1150+i*150))
	}
	model := a.serveModel(llmtest.Options{Window: 4500}, pythonCells(
		func(llmtest.Request) llmtest.Reply { return llmtest.Reply{Text: "Summary: Numbers were printed."} },
		append(cells, pythonAnswer("treasure"))...))
	if got := a.ok("analyze", "Where is the treasure?"); got != "42\n" {
		t.Errorf("got %q", got)
	}
	steps := model.Requests("step")
	last := steps[len(steps)-1]
	if len(steps) != 16 || last.Contains("6 * 7") || !last.Contains("Numbers were printed.") || !last.Contains("Where is the treasure?") || !last.Contains("Variables: treasure") {
		t.Errorf("after %d steps, the last request was %s", len(steps), last.Body)
	}
	if charges := query[int](a.user, "SELECT count(*) FROM charges WHERE purpose = 'summary'")[0]; charges != len(model.Requests("summary")) {
		t.Errorf("%d of %d summaries are on the bill", charges, len(model.Requests("summary")))
	}
}

func TestAnalyzeLearnsASmallerWindow(t *testing.T) {
	a := newAnalyst(t, "")
	cells := slices.Repeat([]string{"print(*range(1000, 1150))"}, 12)
	model := a.serveModel(llmtest.Options{Window: 4500, HideWindow: true}, pythonCells(
		func(llmtest.Request) llmtest.Reply { return llmtest.Reply{Text: "Numbers were printed."} },
		append(cells, pythonAnswer("'fits'"))...))
	a.expect(a.ok("analyze", "Print."), "fits")
	if refused := slices.DeleteFunc(model.Requests(), func(request llmtest.Request) bool { return !request.Overflowed }); len(refused) != 1 {
		t.Errorf("%d requests were refused, want 1", len(refused))
	}
}

func TestAnalyzeAppliesADiffOnlyWhenAskedAndWhole(t *testing.T) {
	a := newAnalyst(t, "")
	a.write("a.txt", "one\ntwo\n")
	a.write("b.txt", "one\r\ntwo\r\n")
	a.serveModel(llmtest.Options{}, func(request llmtest.Request) llmtest.Reply {
		return pythonCell(fmt.Sprintf(`import difflib
if %q == "true": context[1]["content"] = "one\nstale\n"
answer["diff"] = "".join(line for f in context for line in difflib.unified_diff(
    f["content"].splitlines(True), f["content"].replace("one", "1").splitlines(True), "a/" + f["path"], "b/" + f["path"]))`,
			strconv.FormatBool(request.Contains("wrongly"))) + pythonAnswer(`"Use digits."`))
	})
	files := func() string {
		first, _ := os.ReadFile(filepath.Join(a.workspace, "a.txt"))
		second, _ := os.ReadFile(filepath.Join(a.workspace, "b.txt"))
		return string(first) + string(second)
	}
	before := files()

	a.expect(a.ok("analyze", "Change it."), "Use digits.\n\n--- a/a.txt", "+1\n")
	refused := a.run("analyze", "--apply", "Change it wrongly.")
	a.expect(refused.stderr, `"b.txt"`, "nothing was changed")
	if refused.status != 1 || files() != before {
		t.Fatalf("status %d, files %q", refused.status, files())
	}
	if a.ok("analyze", "--apply", "Change it."); files() != "1\ntwo\n1\r\ntwo\r\n" {
		t.Errorf("the files are %q", files())
	}
}

func TestAnalyzeIsAToolWhenTheConfigSaysSo(t *testing.T) {
	for _, offered := range []bool{false, true} {
		t.Run(fmt.Sprint(offered), func(t *testing.T) {
			a := newAnalyst(t, fmt.Sprint("tool = ", offered))
			a.write("notes.txt", "seventeen")
			model := a.serveModel(llmtest.Options{}, func(request llmtest.Request) llmtest.Reply {
				switch {
				case request.Purpose == "subquery":
					return llmtest.Reply{Text: strings.ToUpper(request.Last().Text)}
				case slices.Contains(request.Tools, "python"):
					return pythonCell(pythonAnswer(`llm_query(context[0]["content"])`))
				case request.Last().Role == "tool":
					return llmtest.Reply{Text: "It says " + request.Last().Text}
				}
				return llmtest.Reply{Calls: []llmtest.Call{{Name: "analyze", Arguments: `{"question":"What do the notes say?"}`}}}
			})
			answer := a.ok("run", "Read the notes.")
			if !offered {
				a.expect(answer, `there is no tool "analyze"`)
				return
			}
			a.expect(answer, "It says SEVENTEEN")
			if bills := query[int](a.user, "SELECT count(*) FROM charges GROUP BY session_id ORDER BY 1"); !slices.Equal(bills, []int{2, len(model.Requests())}) {
				t.Errorf("the sessions' bills have %v requests, of %d", bills, len(model.Requests()))
			}
			a.requireNoContainer()
		})
	}
}

func TestAnalyzeRefusesBeforeItSpends(t *testing.T) {
	a := newAnalyst(t, "")
	model := a.serveModel(llmtest.Options{Window: 8000}, llmtest.InOrder(llmtest.Reply{Text: "unwanted"}))
	for _, c := range []struct {
		args   []string
		status int
		want   string
	}{
		{[]string{"--image", dockertest.Busybox, "Why?"}, 1, "needs python3"},
		{[]string{"--max-cost", "1", "Why?"}, 1, "needs the price of test-model"},
		{[]string{strings.Repeat("why ", 5000)}, 2, "shorten it"},
		{[]string{"-"}, 2, "give a question"},
	} {
		result := a.run(append([]string{"analyze"}, c.args...)...)
		if a.expect(result.stderr, c.want); result.status != c.status {
			t.Errorf("%q: status %d", c.want, result.status)
		}
	}
	if sessions := query[string](a.user, "SELECT id FROM sessions"); len(sessions)+len(model.Requests()) > 0 {
		t.Errorf("sessions %v and %d requests were left", sessions, len(model.Requests()))
	}
}
