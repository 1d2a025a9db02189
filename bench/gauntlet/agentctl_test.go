package main

import (
	"encoding/json"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/longhaul/longhaul/internal/dockertest"
)

// TestAgentctl judges counts alone, so that a loaded machine cannot fail it.
func TestAgentctl(t *testing.T) {
	dockertest.Require(t)
	binary := filepath.Join(t.TempDir(), "agentctl")
	if output, err := exec.Command("go", "build", "-C", "../..", "-o", binary, "./cmd/agentctl").CombinedOutput(); err != nil {
		t.Fatalf("building agentctl: %v\n%s", err, output)
	}
	var known map[string]json.RawMessage
	if err := json.Unmarshal(scenariosJSON, &known); err != nil {
		t.Fatal(err)
	}
	for api, names := range map[string][]string{"chat": slices.Sorted(maps.Keys(known)), "responses": {"long", "wrong-window"}} {
		for _, name := range names {
			t.Run(api+"/"+name, func(t *testing.T) {
				t.Parallel()
				survive(t, binary, api, name)
			})
		}
	}
}

func shortened(t *testing.T, name string) scenario {
	t.Helper()
	sc, err := loadScenario(name)
	if err != nil {
		t.Fatal(err)
	}
	// A summary stays slower than a step, so that steps go on beside it.
	sc.Steps, sc.StepMs, sc.SummaryMs = min(sc.Steps, 200), 0, sc.SummaryMs/10
	if name == "marathon" {
		// What is left of it is a long chain of compactions.
		sc.Steps, sc.Window, sc.ToldWindow = 300, 24_000, 24_000
	}
	return sc
}

func survive(t *testing.T, binary, api, name string) {
	agent, err := filepath.Abs("agents/agentctl")
	if err != nil {
		t.Fatal(err)
	}
	run := trial{
		scenario: shortened(t, name), timeout: 4 * time.Minute, dir: t.TempDir(), workspace: dockertest.Workspace(t),
		command: []string{"env", "AGENTCTL=" + binary, "AGENT_API=" + api, "AGENT_IMAGE=" + dockertest.Debian, agent},
	}
	r, err := run.run(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	allowedOverflows := 0
	if name == "wrong-window" {
		allowedOverflows = 1
	}
	mustSummarize := run.scenario.Summary == "" && !slices.Contains([]string{"overhead", "unruly"}, name)
	for target, met := range map[string]bool{
		"finished":       r.Finished,
		"task_kept":      r.TaskKept == 1,
		"recalled":       r.Recalled,
		"malformed":      r.Malformed == 0,
		"repeated":       r.Repeated == 0,
		"unchained":      r.Unchained == 0,
		"results_lost":   r.ResultsLost == 0,
		"overflows":      r.Overflows <= allowedOverflows,
		"summaries_used": r.SummariesUsed > 0 && r.SummariesUsed >= r.Compactions || !mustSummarize,
	} {
		if !met {
			t.Errorf("missed the target for %s", target)
		}
	}
	if left := dockertest.Containers(t, "longhaul.workspace="+run.workspace); len(left) > 0 {
		t.Errorf("containers left behind: %v", left)
	}
	encoded, _ := json.Marshal(r)
	t.Logf("%s", encoded)
	if t.Failed() {
		output, _ := os.ReadFile(filepath.Join(run.dir, outputFile))
		t.Logf("the end of its output:\n%s", output[max(len(output)-2000, 0):])
	}
}
