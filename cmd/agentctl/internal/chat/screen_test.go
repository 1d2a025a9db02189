package chat

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"unicode"

	tea "charm.land/bubbletea/v2"
	"github.com/charmbracelet/colorprofile"
	"github.com/charmbracelet/x/ansi"
	"google.golang.org/protobuf/encoding/prototext"
	"pgregory.net/rapid"
)

func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

// recorder numbers the requests from 1.
type recorder struct{ requests []*request }

func (r *recorder) Send(next *request) string {
	r.requests = append(r.requests, next)
	return strconv.Itoa(len(r.requests))
}
func (*recorder) Stop()    {}
func (*recorder) Abandon() {}

// testScreen has an open session. The test plays the orchestrator.
func testScreen(t *testing.T) *screen {
	c := &conversation{
		ctx: t.Context(), config: Config{HistoryFile: filepath.Join(t.TempDir(), "history")},
		conn: &connection{settled: true, sender: &recorder{}},
	}
	s := newScreen(c, colorprofile.ANSI)
	s.Update(tea.WindowSizeMsg{Width: 80, Height: 24})
	s.play(`opened {session {id: "s"} model {name: "m"} budget {window: 1000 threshold: 800 start: 700}}`)
	s.lines, s.last = nil, noBlock
	return s
}

func (s *screen) play(events ...string) {
	for _, text := range events {
		var next event
		if err := prototext.Unmarshal([]byte(text), &next); err != nil {
			panic(err)
		}
		s.receive(&next)
	}
}

func (s *screen) hit(codes ...rune) {
	for _, code := range codes {
		key := tea.KeyPressMsg{Code: code}
		if code < unicode.MaxRune && unicode.IsPrint(code) {
			key.Text = string(code)
		}
		s.press(key)
	}
}

func (s *screen) write(text string) { s.hit([]rune(text)...) }

func (s *screen) scrollback() string { return ansi.Strip(strings.Join(s.lines, "\n")) }

func (s *screen) sent() []*request { return s.conn.sender.(*recorder).requests }

func TestAReplyIsWholeEvenIfPiecesWereLost(t *testing.T) {
	for want, pieces := range map[string][]string{
		"one\ntwo\nthree": {`text: "one\nt"`},
		"one\nthree\n\nthe reply again, as it was stored:\n\none\ntwo\nthree": {`text: "one\n"`, `text: "three"`},
	} {
		for _, raw := range []bool{false, true} {
			s := testScreen(t)
			s.raw = raw
			s.play(append(pieces, `reply {role: ROLE_ASSISTANT text: "one\ntwo\nthree"}`)...)
			if got := s.scrollback(); got != want {
				t.Errorf("got %q, want %q", got, want)
			}
		}
	}
}

func TestTheChatIsIdleOnlyWhenAllIsAnswered(t *testing.T) {
	const first, second, done = `request_id: "1" prompt {role: ROLE_USER}`, `request_id: "2" prompt {role: ROLE_USER}`, `turn_end {outcome: OUTCOME_DONE}`
	for name, test := range map[string]struct{ typed, events []string }{
		"a steer":                {[]string{"a", "b"}, []string{first, second, done}},
		"a steer that came late": {[]string{"a", "b"}, []string{first, done, second, done}},
		"a prompt never stored":  {[]string{"a"}, []string{`request_id: "1" turn_end {outcome: OUTCOME_FAILED}`}},
		"answers out of order":   {[]string{"/pin a", "/model b"}, []string{`request_id: "2" rejected: "no"`, `request_id: "1" prompt {origin: ORIGIN_PIN}`}},
		"another's compaction":   {[]string{"/compact"}, []string{`request_id: "x" compaction {trigger: TRIGGER_MANUAL}`, `request_id: "1" compaction_skipped: "no"`}},
		"a continued turn":       {[]string{"/continue"}, []string{done}},
		"a refused /continue":    {[]string{"/continue"}, []string{`request_id: "1" rejected: "no"`}},
	} {
		s := testScreen(t)
		for _, text := range test.typed {
			s.enter(text)
		}
		for _, next := range test.events {
			if !s.working() {
				t.Errorf("%s: idle before %s", name, next)
			}
			s.play(next)
		}
		if s.working() {
			t.Errorf("%s: never idle", name)
		}
	}
}

func TestWhatIsACommand(t *testing.T) {
	for text, want := range map[string]string{
		"/pin keep\nthis":                    `pin:{text:"keep\nthis"}`,
		"/etc/hosts is wrong":                `prompt:{text:"/etc/hosts is wrong"}`,
		" /tmp is full":                      `prompt:{text:" /tmp is full"}`,
		"/pin":                               "",
		"/undo everything":                   "",
		"/nothing":                           "",
		strings.Repeat("a", maxInputBytes+1): "",
	} {
		s := testScreen(t)
		s.enter(text)
		got := ""
		for _, next := range s.sent() {
			got += prototext.MarshalOptions{}.Format(next)
		}
		if got != want || (want == "") != strings.HasPrefix(s.scrollback(), "✗") {
			t.Errorf("%.30q sent %q and showed %q", text, got, s.scrollback())
		}
	}
}

func TestAnAnswerMayNameAChoiceByItsNumber(t *testing.T) {
	for answer, want := range map[string]string{"1": "3", "2": "many", "3": "3", "4": "4", "a few": "a few"} {
		if got := chosen([]string{"3", "many", "none"}, answer); got != want {
			t.Errorf("%q chose %q, want %q", answer, got, want)
		}
	}
}

func TestTheMenuCompletes(t *testing.T) {
	s := testScreen(t)
	s.write("/pi\rx\r")
	s.offers = []choice{{text: "/model big-mini"}, {text: "/model other"}, {text: "/model big"}}
	s.fillInput()
	s.write("big\r")
	if sent := s.sent(); len(sent) != 2 || sent[0].GetPin().GetText() != "x" || sent[1].GetConfigure().GetModel().GetName() != "big" {
		t.Errorf("sent %v", sent)
	}
}

func TestHistoryKeepsPastesAndDrafts(t *testing.T) {
	s := testScreen(t)
	s.write("see\\\r")
	s.editor.paste("\ufeffa\r\n\tb")
	s.write("\rdraft")
	s.hit(tea.KeyUp, tea.KeyUp, tea.KeyDown)
	if got := s.editor.text(); got != "draft" {
		t.Errorf("the draft became %q", got)
	}
	s.controlC()

	later := newScreen(s.conversation, colorprofile.ANSI)
	later.hit(tea.KeyUp, tea.KeyUp)
	if got := later.editor.text(); got != "see\na\n\tb" {
		t.Errorf("another chat recalled %q", got)
	}
}

func TestHistoryIsBounded(t *testing.T) {
	h := &history{file: filepath.Join(t.TempDir(), "history")}
	for i := range 60 {
		if err := h.add(fmt.Sprint(strings.Repeat("a", maxEntryBytes-2), i)); err != nil {
			t.Fatal(err)
		}
	}
	loaded, err := loadHistory(h.file)
	if n := len(loaded.entries); err != nil || n < 16 || n > 34 || !slices.Equal(loaded.entries, h.entries[60-n:]) {
		t.Errorf("%d entries were loaded: %v", n, err)
	}
}

func TestTheGaugeMarksTheThreshold(t *testing.T) {
	budget := testScreen(t).budget
	for tokens, want := range map[int32]string{0: "░░░░░░░░┃░░", 500: "█████░░░┃░░", 900: "████████┃█░", 5000: "████████┃██"} {
		if got := ansi.Strip(gauge(tokens, budget, 11)); got != want {
			t.Errorf("%d tokens: got %s, want %s", tokens, got, want)
		}
	}
}

// Each $ is any text at all.
var anyEvent = rapid.SampledFrom([]string{
	`opened {session {id: $ workspace: $} model {name: $} image: $}`, `configured {model {name: $}}`,
	`prompt {role: ROLE_USER text: $ images {name: $}}`, `prompt {role: ROLE_USER origin: ORIGIN_PIN text: $}`,
	`prompt {role: ROLE_USER origin: ORIGIN_NOTICE text: $}`, `text: $`, `reasoning: $`, `reply {role: ROLE_ASSISTANT text: $}`,
	`tool_call {name: $ arguments: $}`, `tool_output {text: $}`, `tool_result {role: ROLE_TOOL tool_name: $ text: $}`,
	`tool_result {role: ROLE_TOOL diff: $}`, `compaction_started {trigger: TRIGGER_MANUAL}`, `summary_text: $`,
	`compaction {fallbacks: $}`, `compaction_skipped: $`, `turn_end {reason: $}`, `notice: $`, `retry {reason: $}`,
	`progress {activity: $}`, `todos {items {text: $ status: TODO_STATUS_ACTIVE}}`, `rejected: $`, `question {text: $ choices: $}`,
})

var styling = regexp.MustCompile("\x1b\\[[0-9;]*m")

func TestAnyEventsFitAnyTerminalAndCannotDriveIt(t *testing.T) {
	parts := rapid.SampledFrom([]string{"\x1b[2J", "\x1b]2;a\a", "\x1b", "\u009b", "\r", "\b", "\n", "\t", " ", "word", "日本語", "```", strings.Repeat("long", 60)})
	rapid.Check(t, func(r *rapid.T) {
		s := testScreen(t)
		s.Update(tea.WindowSizeMsg{Width: rapid.IntRange(4, 100).Draw(r, "width"), Height: rapid.IntRange(3, 40).Draw(r, "height")})
		for _, template := range rapid.SliceOfN(anyEvent, 5, 20).Draw(r, "events") {
			text := strings.Join(rapid.SliceOf(parts).Draw(r, "text"), "")
			s.play(strings.ReplaceAll(template, "$", fmt.Sprintf("%q", text)))
			s.editor.set(text)

			shown := strings.Split(s.View().Content, "\n")
			if len(shown) > s.liveRows() || slices.ContainsFunc(shown, func(line string) bool { return s.rowsOf(line) > 1 }) {
				r.Fatalf("the view is too large: %q", shown)
			}
			want, got := strings.ReplaceAll(expandTabs(s.scrollback()), "\n", ""), ""
			for room := s.height - s.liveRows(); len(s.lines)+len(s.broken) > 0; {
				rows := 0
				for _, line := range s.takeLines(room) {
					rows, got, shown = rows+s.rowsOf(line), got+ansi.Strip(line), append(shown, line)
				}
				if rows > room {
					r.Fatalf("a print of %d rows has room for %d", rows, room)
				}
			}
			if got != want {
				r.Fatalf("printed %q, want %q", got, want)
			}
			if all := strings.Join(shown, ""); strings.ContainsFunc(styling.ReplaceAllString(all, ""), unicode.IsControl) {
				r.Fatalf("a control character is in %q", all)
			}
		}
	})
}
