package main

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// record writes a run that reads 40 files and then edits the first. Step i grew the request by growth(i).
func record(t *testing.T, growth func(step int) int) string {
	lines := []string{`{"role":"user","content":"Read them all."}`, `{"role":"user","content":""}`}
	var counts []string
	size := 1000
	for step := range 41 {
		counts = append(counts, fmt.Sprintf(`{"message_index":%d,"prompt_tokens":%d}`, len(lines), size))
		lines = append(lines,
			fmt.Sprintf(`{"role":"assistant","tool_calls":[{"id":"c%d","function":{"name":"read_file","arguments":"{\"path\":\"src/f%d.go\"}"}}]}`, step, step%40),
			fmt.Sprintf(`{"role":"tool","tool_call_id":"c%d","content":%q}`, step, strings.Repeat("a b ", 450)))
		size += growth(step)
	}
	folder := t.TempDir()
	write(t, filepath.Join(folder, "run.jsonl"), "\uFEFF"+strings.Join(lines, "\r\n\r\n"))
	write(t, filepath.Join(folder, "usage", "run.json"), "["+strings.Join(counts, ",")+"]")
	return folder
}

func write(t *testing.T, path, text string) {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
}

func TestReport(t *testing.T) {
	var out strings.Builder
	if err := run(t.Context(), &out, record(t, func(int) int { return 1400 }), "16000", "summary,prune,delete"); err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{
		`\| 16000 \| summary \| 41 \| \d+ summary \| 0 \| \d\d% \| 1 \| 100.0% \| 0.0% \|`,
		`\| 16000 \| prune \| 41 \| .*\d+ prune \| 0 \|`,
		`\| 16000 \| delete \| 41 \| \d+ delete \| 0 \|`,
		`\| run \| 40 \| 0\.\d% \| 67\.\d% \|`,
	} {
		if !regexp.MustCompile(want).MatchString(out.String()) {
			t.Errorf("no %s in:\n%s", want, &out)
		}
	}
}

func TestAnOverflowFailsTheRun(t *testing.T) {
	// Every other step takes three times its estimate, which is more than so small a window holds in reserve.
	folder := record(t, func(step int) int { return 500 + step%2*5000 })
	if err := run(t.Context(), &strings.Builder{}, folder, "5000,6000,7000,8000", "summary"); err == nil || !strings.Contains(err.Error(), "overflowed") {
		t.Errorf("got %v", err)
	}
}

func TestBadInputIsNamed(t *testing.T) {
	good, broken, miscounted := record(t, func(int) int { return 1 }), t.TempDir(), record(t, func(int) int { return 1 })
	write(t, filepath.Join(broken, "bad.jsonl"), "{\"role\":\"user\",\"content\":\"hi\"}\nnonsense\n")
	write(t, filepath.Join(miscounted, "usage", "run.json"), `[{"message_index":999}]`)
	for want, args := range map[string][3]string{
		"no .jsonl file":    {t.TempDir(), "16000", "summary"},
		"bad.jsonl: line 2": {broken, "16000", "summary"},
		"message_index 999": {miscounted, "16000", "summary"},
		"-windows":          {good, "16k", "summary"},
		"too small":         {good, "100", "summary"},
		"-strategies":       {good, "16000", "forget"},
	} {
		if err := run(t.Context(), &strings.Builder{}, args[0], args[1], args[2]); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
