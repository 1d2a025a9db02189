package e2e

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/longhaul/longhaul/internal/llm/llmtest"
)

// replCase is a cell, and what the model must be told of it.
type replCase struct {
	code string
	want []string
}

func (a analyst) runCells(worker func(llmtest.Request) llmtest.Reply, cases []replCase) {
	a.t.Helper()
	var cells []string
	for _, c := range cases {
		cells = append(cells, c.code)
	}
	model := a.serveModel(llmtest.Options{}, pythonCells(worker, append(cells, pythonAnswer("'end'"))...))
	a.ok("analyze", "Try the REPL.")
	results := cellResults(model)
	if len(results) != len(cases) {
		a.t.Fatalf("%d cells gave %d results", len(cases), len(results))
	}
	for i, c := range cases {
		if a.expect(results[i], c.want...); len(results[i]) > 2000 || strings.Contains(results[i], "main.py") {
			a.t.Errorf("the result of %q is %s", c.code, results[i])
		}
	}
}

func TestAnalyzeREPLTellsWhatHappened(t *testing.T) {
	a := newAnalyst(t, "consecutive_errors = 20\nsubprompt_chars = 100")
	a.env = append(a.env, "OPENAI_API_KEY=sk-kept-outside")
	a.runCells(func(request llmtest.Request) llmtest.Reply {
		if request.Last().Text == "bad" {
			return llmtest.Reply{Status: 400, Error: "that will not do"}
		}
		return llmtest.Reply{Text: strings.ToUpper(request.Last().Text)}
	}, []replCase{
		{"import os, subprocess\nrows = [1, 2]", []string{"[no output]"}},
		{"SHOW_VARS()", []string{"rows: list of length 2"}},
		{"print('é' * 800)", []string{strings.Repeat("é", 800)}},
		{"print('<' + 'é' * 800)", []string{"<" + strings.Repeat("é", 199) + "\n[… 802 characters", "Variables: rows"}},
		{"print('x' * 5_000_000)", []string{"5000001 characters"}},
		{`print("a"); subprocess.run("echo b >&2; printf 'c\\377\\0'; cat", shell=True); None`, []string{"a\nb\nc\uFFFD\uFFFD"}},
		{"def f():\n    raise ValueError('v' * 9000 + ' end')\nf()", []string{"line 2, in f", "[…]", "v end"}},
		{"1 +", []string{"SyntaxError"}},
		{"exit(3)", []string{"SystemExit: 3"}},
		{"answer = 'text'", []string{"answer must stay a dict"}},
		{"answer['ready'] = True", []string{`answer["content"] is empty`}},
		{"llm_query('x' * 101)", []string{"101 characters, and the limit is 100"}},
		{"llm_query('bad')", []string{"QueryError", "that will not do"}},
		{"llm_query_batched(['a', 'bad', 'c'])", []string{"['A', 'Error: ", "'C']", "1 of 3 sub-calls failed"}},
		{"from concurrent.futures import ThreadPoolExecutor as P\n''.join(P(20).map(llm_query, 'abcdefghij'))", []string{"ABCDEFGHIJ"}},
		{"open('new', 'w')", []string{"Read-only file system"}},
		{"import socket\n[name for _, name in socket.if_nameindex() if name.startswith('eth')], 'kept-outside' in str(os.environ)", []string{"([], False)"}},
	})
}

func TestAnalyzeStopsAHungCellAndSaysWhatWasLost(t *testing.T) {
	newAnalyst(t, "consecutive_errors = 20\ncell_timeout = '1s'").runCells(
		func(llmtest.Request) llmtest.Reply {
			return llmtest.Reply{Text: "slow", Delay: 1500 * time.Millisecond}
		},
		[]replCase{
			{"kept = llm_query('Waiting does not count.')\nkept", []string{"slow"}},
			{"while True: print('flood')", []string{"stopped after 1s", "Nothing was lost"}},
			{"import re\nre.match('(a*)*b', 'a' * 99)", []string{"stopped after 1s", "Nothing was lost"}},
			{"kept", []string{"slow"}},
			{"import itertools\nsum(itertools.count())", []string{"stopped after 1s", "Lost: all imports, and answer, kept"}},
			{"other = 1\nprint(context)\nkept", []string{"[]", "NameError"}},
			{"import os\nos._exit(7)", []string{"status 7", "Lost: all imports, and answer, other"}},
		})
}

func TestAnalyzePacksTextAndRefreshesWhatChanged(t *testing.T) {
	a := newAnalyst(t, "")
	for path, content := range map[string]string{
		".gitignore": "\uFEFF*.log\r\n\r\n", ".git/info/exclude": "private", "run.log": "ignored", "private": "ignored",
		"plain": "é\n", "crlf": "\uFEFFé\r\n", "wide": "\xff\xfe\xe9\x00\r\x00\n\x00", "gone": "é\n",
		"image": "PNG\x00", "largest": strings.Repeat("x", 1<<20), "too large": strings.Repeat("x", 1<<20+1),
	} {
		a.write(path, content)
		if err := os.Chtimes(filepath.Join(a.workspace, path), time.Time{}, time.Unix(1e9, 0)); err != nil {
			t.Fatal(err)
		}
	}
	if err := os.Symlink("plain", filepath.Join(a.workspace, "link")); err != nil {
		t.Fatal(err)
	}
	a.serveModel(llmtest.Options{}, func(request llmtest.Request) llmtest.Reply {
		code := pythonAnswer(`" ".join(f"{f['path']}={f['content'][:2]!r}" for f in context)`)
		if request.Contains("Damage") {
			code += "\nimport glob, os\nopen(glob.glob(os.path.expanduser('~/.cache/longhaul/*.db'))[0], 'w').write('damaged' * 999)"
		}
		return pythonCell(code)
	})

	first := a.run("analyze", "List.")
	a.expect(first.stdout, `.gitignore='*.' crlf='é\n' gone='é\n' largest='xx' plain='é\n' wide='é\n'`+"\n")
	a.expect(first.stderr, "packed 6 files", "(6 read anew)", "skipped 1 binary, 1 over 1 MiB, 1 linked or unreadable")

	// The size and the time of modification stay the same.
	a.write("plain", "ü\n")
	if err := errors.Join(os.Chtimes(filepath.Join(a.workspace, "plain"), time.Time{}, time.Unix(1e9, 0)), os.Remove(filepath.Join(a.workspace, "gone"))); err != nil {
		t.Fatal(err)
	}
	second := a.run("analyze", "Damage the pack, and list.")
	a.expect(second.stdout, `.gitignore='*.' crlf='é\n' largest='xx' plain='ü\n' wide='é\n'`+"\n")
	a.expect(second.stderr, "packed 5 files", "(1 read anew)", "skipped 1 binary")

	third := a.run("analyze", "List.")
	a.expect(third.stdout, second.stdout)
	a.expect(third.stderr, "(5 read anew)")
}

func TestAnalyzeIgnoresWhatGitDoes(t *testing.T) {
	a := newAnalyst(t, "")
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(from ...string) string { return from[random.IntN(len(from))] }
	rules := func() (text string) {
		for range 4 {
			text += pick("", "", "", "!", "/", "!/", "#", "**/")
			for more := true; more; {
				text += pick("a", "b", "*", "**", "?", "*.c", "[a-b]", "[!a]", "[^b]*", "[[:digit:]]", `\#`, `\*`, `\!`, `a\ `, "a*c", `[\]1]`)
				if more = random.IntN(3) == 0; more {
					text += "/"
				}
			}
			text += pick("", "", "/", " ") + pick("\n", "\r\n")
		}
		return text
	}
	for trial := range 150 {
		a.write(fmt.Sprintf("%d/.gitignore", trial), rules())
		a.write(fmt.Sprintf("%d/a/.gitignore", trial), rules())
		for range 10 {
			a.write(fmt.Sprintf("%d/%s%s", trial, pick("", "a/", "b/", "a/b/", "a/a/b/"), pick("c", "a.c", "1", "#", "*", "!", "a ", "]", "ab")), "")
		}
	}
	model := a.serveModel(llmtest.Options{}, pythonCells(nil, `import subprocess
listed = subprocess.check_output("git init -q /tmp/g && git --git-dir /tmp/g/.git --work-tree . ls-files -oz --exclude-standard", shell=True, text=True)
differ = sorted(set(listed.split("\0")[:-1]) ^ {f["path"] for f in context})`+pythonAnswer(`f"{500 < len(context) < 1400} {differ}"`)))
	a.expect(a.ok("analyze", "Compare."), "True []")
	if listed := strings.Count(model.Requests()[0].Last().Text, "\n\""); listed != 200 {
		t.Errorf("the model was shown %d files", listed)
	}
}
