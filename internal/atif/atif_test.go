package atif

import (
	"encoding/json"
	"testing"
)

func TestReadsEachFormThatAFieldMayTake(t *testing.T) {
	var got Trajectory
	err := json.Unmarshal([]byte(`{"schema_version": "ATIF-v1.6", "agent": {"name": "other", "version": "1"},
		"extra": {"status": 3, "kind": []},
		"steps": [
			{"step_id": 1, "source": "user", "timestamp": "2026-01-02T03:04:05", "message": [
				{"type": "text", "text": "one"}, {"type": "image", "source": {"media_type": "image/png", "path": "a.png"}}, {"type": "text", "text": "two"}]},
			{"step_id": 2, "source": "agent", "message": "three", "reasoning_effort": 0.5, "metrics": {"prompt_tokens": null},
				"observation": {"results": [{"content": null}]}},
			{"step_id": 3, "source": "agent", "message": "", "reasoning_effort": "high", "observation": null}]}`), &got)
	if err != nil {
		t.Fatal(err)
	}
	steps := got.Steps
	if steps[0].Message.Text() != "one\ntwo" || steps[0].Message[1].Source.Path != "a.png" || steps[1].Message.Text() != "three" {
		t.Errorf("the messages are %+v", steps)
	}
	if steps[1].ReasoningEffort != "0.5" || steps[2].ReasoningEffort != "high" {
		t.Errorf("the efforts are %q and %q", steps[1].ReasoningEffort, steps[2].ReasoningEffort)
	}
}

func TestWritesAStringUnlessThereIsMedia(t *testing.T) {
	image := Part{Type: PartImage, Source: Media{MediaType: "image/png", Path: "a.png"}}
	for want, content := range map[string]Content{
		`""`:    nil,
		`"one"`: Text("one"),
		`[{"type":"image","source":{"media_type":"image/png","path":"a.png"}}]`: append(Text(""), image),
	} {
		if got, err := json.Marshal(content); err != nil || string(got) != want {
			t.Errorf("got %s, %v; want %s", got, err, want)
		}
	}
}
