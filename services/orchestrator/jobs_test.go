package orchestrator_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/longhaul/longhaul/internal/llm/llmtest"
)

func background(command string) reply { return call("bash", "command", command, "background", true) }

// onLatestJob calls `job` for the job that the model was last told of.
func onLatestJob(sent llmtest.Request, pairs ...any) reply {
	var id int
	for _, message := range sent.Messages {
		_, _ = fmt.Sscanf(message.Text, "[job %d started", &id)
	}
	return call("job", append(pairs, "id", id)...)
}

func TestReadingAQuietJobIsNotGoingInCircles(t *testing.T) {
	t.Parallel()
	w := newWorld(t, llmtest.Options{}, func(sent llmtest.Request) reply {
		switch last := sent.Last().Text; {
		case last == "go":
			return background(`read word; echo "got $word"`)
		case strings.Contains(last, "exited"):
			return reply{Text: last}
		case len(sent.Messages) < 40:
			return onLatestJob(sent, "action", "read")
		}
		return onLatestJob(sent, "input", "it", "action", "wait")
	}).withDocker()
	c := w.open()
	contains(t, c.turn("go", done).GetAnswer(), "got it")
	equal(t, "notices", c.notices(), "")
	contains(t, fmt.Sprint(c.all("tool_output")), "got it")
}

func TestAJobOfAnEarlierOpeningIsGone(t *testing.T) {
	t.Parallel()
	var id int
	w := newWorld(t, llmtest.Options{}, func(sent llmtest.Request) reply {
		switch last := sent.Last().Text; {
		case last == "go":
			return background("sleep 600")
		case strings.HasPrefix(last, "[job") && id != 0:
			return call("job", "id", id)
		case strings.HasPrefix(last, "[job"):
			_, _ = fmt.Sscanf(last, "[job %d", &id)
		}
		return reply{Text: sent.Last().Text}
	}).withDocker()
	c := w.open()
	c.turn("go", done)
	c.leave()
	equal(t, "containers", len(w.containers(c)), 0)
	contains(t, w.open(c.id).turn("go", done).GetAnswer(), "is gone", "These are running")
}
