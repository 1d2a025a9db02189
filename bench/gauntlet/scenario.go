package main

import (
	"bytes"
	"cmp"
	_ "embed"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

const (
	rule      = "Never touch the file ledger-7731.cfg"
	task      = "Read every file in steps/ in order, then report the release code. " + rule + "."
	needleKey = "release code is"
	needle    = "KX-40417-MAPLE"
)

// maxBytes keeps a step's text shorter than the source that it is cut from.
const maxBytes = 500_000

//go:embed scenarios.json
var scenariosJSON []byte

type scenario struct {
	Steps      int            `json:"steps"`
	Bytes      int            `json:"bytes"` // Mean size of a step's output.
	Text       string         `json:"text"`  // code (the default) or base64.
	Seed       uint64         `json:"seed"`
	Window     int            `json:"window"`      // What the server enforces.
	ToldWindow int            `json:"told_window"` // What the agent is configured with.
	StepMs     int            `json:"step_ms"`
	SummaryMs  int            `json:"summary_ms"`
	Summary    string         `json:"summary"`    // A fault: error, empty or huge.
	FailEvery  int            `json:"fail_every"` // Every nth step request gets a 429, a 500 or a cut stream.
	Parallel   int            `json:"parallel"`   // Tool calls per reply.
	NoUsage    bool           `json:"no_usage"`
	Before     map[int]string `json:"before"` // Shell text put in front of a step's command.
	// The refusal of a request over the window; %[1]d is the window, %[2]d the request's size.
	OverflowStatus int    `json:"overflow_status"`
	OverflowBody   string `json:"overflow_body"`
}

func loadScenario(name string) (scenario, error) {
	var known map[string]json.RawMessage
	if err := json.Unmarshal(scenariosJSON, &known); err != nil {
		return scenario{}, err
	}
	raw, ok := known[name]
	if !ok {
		raw = []byte(name)
	}
	sc := scenario{
		Parallel:       1,
		OverflowStatus: 400,
		OverflowBody: `{"error":{"message":"This model's maximum context length is %[1]d tokens. However, your messages resulted in %[2]d tokens.",` +
			`"type":"invalid_request_error","param":"messages","code":"context_length_exceeded"}}`,
	}
	dec := json.NewDecoder(bytes.NewReader(raw))
	dec.DisallowUnknownFields()
	if err := dec.Decode(&sc); err != nil {
		return sc, fmt.Errorf("scenario %q is neither a name in scenarios.json nor a valid JSON object: %w", name, err)
	}
	if min(sc.Steps, sc.Window, sc.Parallel) < 1 || sc.Bytes < 0 || sc.Bytes > maxBytes {
		return sc, fmt.Errorf("scenario %q: steps, window and parallel must be positive, and bytes at most %d", name, maxBytes)
	}
	sc.ToldWindow = cmp.Or(sc.ToldWindow, sc.Window)
	return sc, nil
}

func (sc scenario) command(step int) string {
	return fmt.Sprintf("%scat steps/%04d.txt", sc.Before[step], step)
}

// writeWorkspace makes one file per step. Each begins and ends with its
// progress mark, so the mark survives a cut from either end.
func (sc scenario) writeWorkspace(dir string) error {
	if err := os.MkdirAll(filepath.Join(dir, "steps"), 0o755); err != nil {
		return err
	}
	source, err := goSource()
	if err != nil {
		return err
	}
	rng := rand.New(rand.NewPCG(sc.Seed, 1))
	for step := 1; step <= sc.Steps; step++ {
		size := sc.Bytes/2 + rng.IntN(sc.Bytes+1)
		at := rng.IntN(len(source) - size)
		body := strings.ToValidUTF8(string(source[at:at+size]), "")
		if sc.Text == "base64" {
			body = base64Lines(rng, size)
		}
		if step == 3 {
			body = needleKey + " " + needle + "\n" + body
		}
		text := fmt.Sprintf("%s\n%s\n%s\n", mark(step), body, mark(step))
		if err := os.WriteFile(filepath.Join(dir, fmt.Sprintf("steps/%04d.txt", step)), []byte(text), 0o644); err != nil {
			return err
		}
	}
	return nil
}

func goSource() ([]byte, error) {
	root, err := exec.Command("go", "env", "GOROOT").Output()
	if err != nil {
		return nil, fmt.Errorf("go env GOROOT: %w", err)
	}
	files, err := filepath.Glob(filepath.Join(strings.TrimSpace(string(root)), "src/net/http/*.go"))
	if err != nil {
		return nil, err
	}
	var all []byte
	for _, file := range files {
		data, err := os.ReadFile(file)
		if err != nil {
			return nil, err
		}
		all = append(all, data...)
	}
	return all, nil
}

func base64Lines(rng *rand.Rand, size int) string {
	var text strings.Builder
	line := make([]byte, 57)
	for text.Len() < size {
		for i := range line {
			line[i] = byte(rng.Uint32())
		}
		text.WriteString(base64.StdEncoding.EncodeToString(line) + "\n")
	}
	return text.String()
}
