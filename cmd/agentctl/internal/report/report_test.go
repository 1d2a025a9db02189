package report

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"golang.org/x/net/html"

	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// session has text in every field that a user, a model or a tool can fill.
func session(steps, compactEvery int, text string) Input {
	input := Input{
		Session: &transcriptv1.Session{Id: "id", Title: text, Workspace: text, Model: text, OutcomeReason: text},
		Budget:  &transcriptv1.Budget{Window: 32000, Threshold: 25600},
	}
	files := &transcriptv1.FileList{Files: []*transcriptv1.FileUse{{Path: text}}}
	input.Session.LastTurn = &transcriptv1.Turn{
		Answer: text, Check: &transcriptv1.Check{Command: text, Output: text}, Review: &transcriptv1.Review{Findings: text}, ProtectedChanges: files,
	}
	input.Task = &orchestratorv1.Task{Reason: text, Branch: text}
	input.Children = []*transcriptv1.Session{{Id: text, Title: text, OutcomeReason: text, Parent: &transcriptv1.Parent{Reply: 2}}}
	input.Diff = Diff{Text: "diff --git a/f b/f\n--- a/f\n+++ b/f\n@@ -0,0 +1 @@\n+" + strings.ReplaceAll(text, "\n", " ") + "\n", Notices: []string{text}}
	var covered []int32
	add := func(record *transcriptv1.Record) {
		record.Number = int32(len(input.Log) + 1)
		input.Log = append(input.Log, record)
	}
	say := func(message *transcriptv1.Message) {
		message.Text, message.Tokens = text, 300
		add(&transcriptv1.Record{Kind: &transcriptv1.Record_Message{Message: message}})
		covered = append(covered, int32(len(input.Log)))
	}
	say(&transcriptv1.Message{Role: transcriptv1.Role_ROLE_USER, Images: []*transcriptv1.Image{{Name: text}}})
	for step := 1; step <= steps; step++ {
		say(&transcriptv1.Message{
			Role: transcriptv1.Role_ROLE_ASSISTANT, Reasoning: []*transcriptv1.Reasoning{{Text: text}},
			ToolCalls: []*transcriptv1.ToolCall{{Name: text, Arguments: text}},
		})
		say(&transcriptv1.Message{Role: transcriptv1.Role_ROLE_TOOL, ToolName: text})
		if step%compactEvery == 0 {
			add(&transcriptv1.Record{Kind: &transcriptv1.Record_Compaction{Compaction: &transcriptv1.Compaction{
				Covered: covered, TokensBefore: 25700, TokensAfter: 2000, Focus: text, Fallbacks: []string{text},
				Checkpoint: &transcriptv1.Checkpoint{Summary: text}, Rendered: &transcriptv1.Message{Text: text},
			}}})
			covered = nil
		}
	}
	return input
}

func render(t *testing.T, input Input) (source string, page *html.Node) {
	t.Helper()
	var out strings.Builder
	if err := Write(&out, input); err != nil {
		t.Fatal(err)
	}
	page, err := html.Parse(strings.NewReader(out.String()))
	if err != nil {
		t.Fatal(err)
	}
	return out.String(), page
}

func TestMarkupStaysText(t *testing.T) {
	const markup = `</title></pre></svg>"'><script>alert(1)</script><img src=x onerror=alert(1)><!--`
	read := func(text string) (elements []string, texts []string) {
		_, page := render(t, session(4, 2, text))
		for node := range page.Descendants() {
			if node.Type == html.TextNode {
				texts = append(texts, node.Data)
			} else {
				elements = append(elements, fmt.Sprint(node.Data, node.Attr))
			}
		}
		return elements, texts
	}
	harmless, _ := read("words")
	elements, texts := read(markup)
	if !slices.Equal(elements, harmless) {
		t.Error("markup changed the page's elements or attributes")
	}
	if !slices.Contains(texts, markup) {
		t.Error("the markup is not shown as text")
	}
}

func TestEveryLinkStaysInThePage(t *testing.T) {
	_, page := render(t, session(120, 40, "words"))
	ids, links := map[string]bool{}, []string{}
	for node := range page.Descendants() {
		for _, attribute := range node.Attr {
			switch attribute.Key {
			case "id":
				ids["#"+attribute.Val] = true
			case "href", "src":
				links = append(links, attribute.Val)
			}
		}
	}
	if len(links) < 240 {
		t.Errorf("%d links cannot lead to every replaced message", len(links))
	}
	for _, link := range links {
		if !ids[link] {
			t.Errorf("%s leads nowhere", link)
		}
	}
}

func TestPlotFollowsTheContext(t *testing.T) {
	input := session(3, 2, "words")
	input.Log[3].GetMessage().Usage = &transcriptv1.Usage{InputTokens: 25600}
	p := newPage(input)
	points := strings.Fields(p.Plot.Line)
	if len(points) != 6 || len(p.Plot.Marks) != 1 || p.Peak != 25600 {
		t.Fatalf("points %v, marks %v, peak %d", points, p.Plot.Marks, p.Peak)
	}
	height := func(i int) string { return strings.Split(points[i], ",")[1] }
	if height(2) != fmt.Sprint(p.Plot.Threshold.At) {
		t.Errorf("step 2 was counted at the threshold %v, but is drawn at %s", p.Plot.Threshold.At, points[2])
	}
	if height(5) != height(4) {
		t.Errorf("step 3 has no count, and does not start where the compaction ended: %v", points)
	}
}

func TestSessionsWithLittleToShow(t *testing.T) {
	imported := session(1, 9, "")
	imported.Budget = nil
	for want, input := range map[string]Input{"There are no messages": {}, "no step yet": session(0, 9, "words"), "<polyline": imported} {
		if source, _ := render(t, input); !strings.Contains(source, want) || strings.Contains(source, "NaN") {
			t.Errorf("the page lacks %q, or has NaN", want)
		}
	}
}

func TestADiffThatIsCutSaysSo(t *testing.T) {
	input := session(1, 9, "words")
	input.Diff.OmittedBytes = 3 << 20
	if source, _ := render(t, input); !strings.Contains(source, "3.0 MiB more") || strings.Contains(source, "1 file changed") {
		t.Error("the start of a diff passes for the whole")
	}
}

func BenchmarkWrite3000Steps(b *testing.B) {
	input := session(3000, 40, strings.Repeat("a line of a tool's output\n", 40))
	for b.Loop() {
		if err := Write(io.Discard, input); err != nil {
			b.Fatal(err)
		}
	}
}
