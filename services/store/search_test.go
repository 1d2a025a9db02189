package store_test

import (
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"pgregory.net/rapid"

	"github.com/longhaul/longhaul/internal/transcript"
	storev1 "github.com/longhaul/longhaul/proto/longhaul/store/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

func numbers(hits []*transcriptv1.SearchHit) (numbers []int32) {
	for _, hit := range hits {
		numbers = append(numbers, hit.GetNumber())
	}
	return numbers
}

func TestThePhraseRanksFirstThenAllWordsThenAny(t *testing.T) {
	c := start(t, t.TempDir())
	id := c.create(prompt("code code code"), prompt(strings.Repeat("filler ", 500)+"Release Code"), prompt("code for the release"), prompt("nothing"), prompt("released"))
	c.create(prompt("release code"))
	same(t, numbers(c.search(id, "release code")), []int32{2, 3, 1, 5})
	same(t, len(c.search("", "release code")), 5)
	same(t, len(c.search(id, id)), 0)
	same(t, numbers(must(c.Search(t.Context(), &storev1.SearchRequest{SessionId: id, Query: "release code", Limit: 2})).GetHits()), []int32{2, 3})
}

func TestPathsIdentifiersAndAnyScriptAreFound(t *testing.T) {
	c := start(t, t.TempDir())
	id := c.create(
		call("read_file", `{"path":"src/db/user_repo.ts"}`), result("bash", "undefined: parseConfigFile\x00afterwards"),
		call("write_file", `{"content":"one\nÜberweisung"}`), prompt("请修复数据库连接"), prompt("NOT this AND that"),
	)
	for query, want := range map[string]int32{
		"src/db/user_repo.ts": 1, "user_repo": 1, "parseconfigfile()": 2, "parseConfig": 2, "afterwards": 2, "überweisung": 3, "数据库": 4, `NOT "`: 5,
	} {
		same(t, numbers(c.search(id, query)), []int32{want})
	}
}

func TestASnippetShowsWhatFollowsTheMatch(t *testing.T) {
	c := start(t, t.TempDir())
	noise := strings.Repeat("this is a line of code, and it is long\n", 400)
	for _, fact := range []string{"The release code is\nKESTREL-4417.", "Release code: KESTREL-4417."} {
		text := noise + fact + "\n" + noise
		id := c.create(result("bash", text))
		for _, query := range []string{"release code", "release code is", "what is the release code?"} {
			hit := c.search(id, query)[0]
			shown := strings.Join(strings.Fields(text[hit.GetOffset():]), " ")
			if snippet := hit.GetSnippet(); !strings.Contains(snippet, "KESTREL-4417") || len(snippet) > 300 || !strings.HasPrefix(shown, snippet) {
				t.Errorf("%q gave %v", query, hit)
			}
		}
	}
}

func TestASearchDoesNotFindSearches(t *testing.T) {
	c := start(t, t.TempDir())
	mixed := call(transcript.ToolHistorySearch, `{"query":"needle\n`+strings.Repeat("x", 200)+`"}`)
	mixed.GetMessage().ToolCalls = append(mixed.GetMessage().ToolCalls, &transcriptv1.ToolCall{Name: "bash", Arguments: strings.Repeat("y ", 100) + "thread"})
	id := c.create(mixed, result(transcript.ToolHistorySearch, "needle"), result(transcript.ToolHistoryRead, "needle"))
	same(t, len(c.search(id, "needle")), 0)
	hit := c.search(id, "thread")[0]
	same(t, transcript.Readable(mixed.GetMessage())[hit.GetOffset():], hit.GetSnippet())
}

func TestAnyTextIsAQueryThatFindsItself(t *testing.T) {
	c := start(t, t.TempDir())
	syntax := rapid.SampledFrom([]string{`"`, "*", "(", ")", "NEAR", " OR ", "-", "^", "words:", "{", "'", "\x00", "İ", "́"})
	seeded(t, func(t *rapid.T) {
		text := strings.Join(rapid.SliceOfN(rapid.OneOf(syntax, rapid.String()), 0, 8).Draw(t, "parts"), "")
		id := c.create(prompt(text + " anchor"))
		c.search(id, text)
		if hits := c.search(id, text+" anchor"); len(hits) != 1 {
			t.Fatalf("got %v", hits)
		}
	})
	for _, request := range []*storev1.SearchRequest{{Query: strings.Repeat("a", 4097)}, {Limit: 101}} {
		_, err := c.Search(t.Context(), request)
		wantCode(t, err, codes.InvalidArgument)
	}
}
