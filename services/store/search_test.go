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

// unrelated makes the words of a test rare, as BM25 needs them to be.
func unrelated(records ...*transcriptv1.Record) []*transcriptv1.Record {
	for range 20 {
		records = append(records, result("bash", "nothing to see"))
	}
	return records
}

func TestThePhraseRanksFirstThenAllWordsThenAny(t *testing.T) {
	onBoth(t, func(t *testing.T, c *client) {
		id := c.create(unrelated(prompt("some other code"), prompt("a Release Code"), prompt("code of release"))...)
		c.create(prompt("release code"))
		same(t, numbers(c.search(id, "release code")), []int32{2, 3, 1})
		same(t, len(c.search("", "release code")), 4)
		same(t, len(c.search(id, id)), 0)
		same(t, numbers(must(c.Search(t.Context(), &storev1.SearchRequest{SessionId: id, Query: "release code", Limit: 2})).GetHits()), []int32{2, 3})
	})
}

func TestARareWordCountsForMoreThanACommonOne(t *testing.T) {
	onBoth(t, func(t *testing.T, c *client) {
		id := c.create(unrelated(result("bash", "one zircon among many other words"), result("bash", "see see see"))...)
		for _, scope := range []string{id, ""} {
			same(t, numbers(c.search(scope, "see zircon"))[:2], []int32{1, 2})
		}
	})
}

func TestWhatWasSaidRanksAboveToolOutput(t *testing.T) {
	onBoth(t, func(t *testing.T, c *client) {
		said := message(&transcriptv1.Message{Role: transcriptv1.Role_ROLE_ASSISTANT, Text: "The crash came from a stale cache."})
		notice := message(&transcriptv1.Message{Role: transcriptv1.Role_ROLE_USER, Origin: transcriptv1.Origin_ORIGIN_NOTICE, Text: "a stale cache"})
		id := c.create(unrelated(said, result("bash", "stale cache"), notice)...)
		same(t, numbers(c.search(id, "cache")), []int32{1, 2, 3})
	})
}

func TestTheWordUserFindsTheUsersWords(t *testing.T) {
	onBoth(t, func(t *testing.T, c *client) {
		said := message(&transcriptv1.Message{Role: transcriptv1.Role_ROLE_ASSISTANT, Text: "README done"})
		id := c.create(unrelated(prompt("the README is too long"), said)...)
		same(t, numbers(c.search(id, "user README")), []int32{1, 2})
	})
}

func TestOneLineOfALongLogIsNotBuried(t *testing.T) {
	onBoth(t, func(t *testing.T, c *client) {
		noise := strings.Repeat("compiling a module of the build\n", 2000)
		records := []*transcriptv1.Record{result("bash", noise+"The release code is KESTREL-4417.\n"+noise)}
		for range 15 {
			records = append(records, prompt("tidy the code"))
		}
		hit := c.search(c.create(records...), "release code")[0]
		if hit.GetNumber() != 1 || !strings.Contains(hit.GetSnippet(), "KESTREL-4417") {
			t.Errorf("the best hit is %v", hit)
		}
	})
}

func TestAPhraseIsFoundAtAnyPlaceInAMessage(t *testing.T) {
	onBoth(t, func(t *testing.T, c *client) {
		for before := 85; before < 105; before++ {
			id := c.create(result("bash", strings.Repeat("x ", before)+"red green blue "+strings.Repeat("x ", 200)), result("bash", "blue green red "+strings.Repeat("x ", 90)))
			same(t, numbers(c.search(id, "red green blue")), []int32{1, 2})
		}
	})
}

func TestEndingsAndStopWordsDoNotMatter(t *testing.T) {
	onBoth(t, func(t *testing.T, c *client) {
		id := c.create(prompt("it retried twice"), prompt("what is the time"))
		same(t, numbers(c.search(id, "what is the retry")), []int32{1})
		same(t, numbers(c.search(id, "what is")), []int32{2})
	})
}

func TestShortProseIsShownWhole(t *testing.T) {
	onBoth(t, func(t *testing.T, c *client) {
		text := "Use port 4417. " + strings.Repeat("Some more words. ", 30) + "That is for the proxy."
		same(t, c.search(c.create(prompt(text)), "proxy")[0].GetSnippet(), text)
	})
}

func TestASearchCanStopBeforeARecord(t *testing.T) {
	onBoth(t, func(t *testing.T, c *client) {
		id := c.create(prompt("needle"), settings("m"), prompt("needle"), prompt("needle"))
		for before, want := range map[int32][]int32{1: nil, 2: {1}, 4: {3, 1}, 9: {4, 3, 1}} {
			same(t, numbers(must(c.Search(t.Context(), &storev1.SearchRequest{SessionId: id, Query: "needle", Before: before})).GetHits()), want)
		}
	})
}

func TestADeletedSessionLeavesNoPassages(t *testing.T) {
	onBoth(t, func(t *testing.T, c *client) {
		id := c.create(prompt(strings.Repeat("needle ", 500)))
		same(t, len(c.search(id, "needle")), 1)
		check(c.delete(id))
		// The new message takes the ID of the deleted one.
		c.create(prompt("thread"))
		same(t, len(c.search("", "needle")), 0)
	})
}

func TestPathsIdentifiersAndAnyScriptAreFound(t *testing.T) {
	onBoth(t, func(t *testing.T, c *client) {
		id := c.create(
			call("cat", `{"path":"src/db/user_repo.ts"}`), result("bash", "undefined: parseConfigFile\x00afterwards"),
			call("write", `{"content":"one\nÜberweisung"}`), prompt("请修复数据库连接"), prompt("NOT this AND that"),
		)
		for query, want := range map[string]int32{
			"src/db/user_repo.ts": 1, "user_repo": 1, "parseconfigfile()": 2, "parseConfig": 2, "config file": 2, "parsecon": 2, "afterwards": 2, "überweisung": 3, "数据库": 4, `NOT "`: 5,
		} {
			same(t, numbers(c.search(id, query))[0], want)
		}
	})
}

func TestASnippetShowsWhatFollowsTheMatch(t *testing.T) {
	onBoth(t, func(t *testing.T, c *client) {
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
	})
}

func TestASearchDoesNotFindSearches(t *testing.T) {
	onBoth(t, func(t *testing.T, c *client) {
		mixed := call(transcript.ToolHistorySearch, `{"query":"needle\n`+strings.Repeat("x", 200)+`"}`)
		mixed.GetMessage().ToolCalls = append(mixed.GetMessage().ToolCalls, &transcriptv1.ToolCall{Name: "bash", Arguments: strings.Repeat("y ", 100) + "thread"})
		id := c.create(mixed, result(transcript.ToolHistorySearch, "needle"), result(transcript.ToolHistoryRead, "needle"))
		same(t, len(c.search(id, "needle")), 0)
		hit := c.search(id, "thread")[0]
		same(t, transcript.Readable(mixed.GetMessage())[hit.GetOffset():], hit.GetSnippet())
	})
}

func TestAnyTextIsAQueryThatFindsItself(t *testing.T) {
	onBoth(t, func(t *testing.T, c *client) {
		syntax := rapid.SampledFrom([]string{`"`, "*", "(", ")", "NEAR", " OR ", "-", "^", "words:", "{", "'", "\x00", "İ", "́"})
		seeded(t, func(t *rapid.T) {
			text := strings.Join(rapid.SliceOfN(rapid.OneOf(syntax, rapid.String()), 0, 8).Draw(t, "parts"), "")
			id := c.create(prompt(text + " anchor"))
			c.search(id, text)
			c.search("", text)
			if hits := c.search(id, text+" anchor"); len(hits) != 1 {
				t.Fatalf("got %v", hits)
			}
		})
		for _, request := range []*storev1.SearchRequest{{Query: strings.Repeat("a", 4097)}, {Limit: 101}, {Before: 1}} {
			_, err := c.Search(t.Context(), request)
			wantCode(t, err, codes.InvalidArgument)
		}
	})
}
