package config

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/spf13/pflag"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/testing/protocmp"

	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
)

func load(t *testing.T, file string, args ...string) (options *orchestratorv1.Options, folder string, err error) {
	t.Helper()
	folder = t.TempDir()
	path := filepath.Join(folder, "config.toml")
	if err := os.WriteFile(path, []byte(file), 0o600); err != nil {
		t.Fatal(err)
	}
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	AddFlags(flags, Global, Provider, Model, Compaction, Limits, Workspace, Image, Sandbox)
	if err := flags.Parse(args); err != nil {
		t.Fatal(err)
	}
	settings, err := Load(path, flags)
	if err != nil {
		return nil, folder, err
	}
	options, err = settings.Options()
	return options, folder, err
}

func expect(t *testing.T, want, file string, args ...string) {
	t.Helper()
	got, _, err := load(t, file, args...)
	if err != nil {
		t.Fatal(err)
	}
	wanted := &orchestratorv1.Options{}
	if err := prototext.Unmarshal([]byte(want), wanted); err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(wanted, got, protocmp.Transform(), protocmp.IgnoreEmptyMessages()); diff != "" {
		t.Error(diff)
	}
}

func TestOnlyWhatWasSetIsSent(t *testing.T) {
	expect(t, ``, ``)
	expect(t, `max_steps: 0 policy {keep_messages: 0} sandbox {read_only: false}`, ``, "--max-steps=0", "--keep-messages=0", "--read-only=false")
}

func TestFlagBeatsVariableBeatsFile(t *testing.T) {
	t.Setenv("AGENTCTL_MODEL", "variable")
	t.Setenv("AGENTCTL_REASONING_EFFORT", "variable")
	t.Setenv("AGENTCTL_MAX_STEPS", "overridden, so never read")
	t.Setenv("AGENTCTL_ENV", `A=1,"B=2,3"`)
	expect(t, `model {name: "flag" reasoning_effort: "variable"} until: "file" max_steps: 5
		sandbox {env: ["A=1", "B=2,3"] publish: ["81", "82"] image: "flag"}`,
		"model = 'file'\nreasoning_effort = 'file'\nuntil = 'file'\nenv = ['C=1']\npublish = ['80']\ndockerfile = 'file'",
		"--model=flag", "--max-steps=5", "--publish=81", "--publish=82", "--image=flag")
}

func TestFileReadsTheSameHoweverItWasSaved(t *testing.T) {
	const file = `model = "big"
api = "responses"
context_window = 32_768
keep_tokens = "4k"
compact_at = 0.5
strategy = "prune"
max_cost = 2
git_write = true
summary_model = "small"
summary_instructions = """
Keep numbers.
Keep names."""

[prices.big]
input = 2
cached_input = 0.2
output = 8

[prices.other]
input = 1
output = 1
`
	const want = `model {name: "big" api: API_RESPONSES context_window: 32768 prices {input: 2 cached_input: 0.2 cache_write: 2 output: 8}}
		policy {keep_tokens: 4000 compact_at_share: 0.5 strategy: STRATEGY_PRUNE summary_model {name: "small"} summary_instructions: "Keep numbers.\nKeep names."}
		sandbox {git_write: true} max_cost_usd: 2
		prices {key: "big" value {input: 2 cached_input: 0.2 cache_write: 2 output: 8}} prices {key: "other" value {input: 1 cached_input: 1 cache_write: 1 output: 1}}`
	expect(t, want, file)
	expect(t, want, "\uFEFF"+strings.ReplaceAll(file, "\n", "\r\n"))
}

func TestCompactAt(t *testing.T) {
	for value, want := range map[string]string{"0.75": "share: 0.75", "75%": "share: 0.75", "1": "share: 1", "90000": "tokens: 90000", "90K": "tokens: 90000"} {
		expect(t, "policy {compact_at_"+want+"}", "compact_at = 5000", "--compact-at", value)
	}
}

func TestBareEnvNamePassesTheValueOn(t *testing.T) {
	t.Setenv("PASSED", "a,b=c")
	expect(t, `sandbox {env: ["PASSED=a,b=c", "EMPTY="]}`, ``, "--env=PASSED", "--env=EMPTY=")
}

func TestRelativePathsStartWhereTheyWereWritten(t *testing.T) {
	here := t.TempDir()
	t.Chdir(here)
	options, folder, err := load(t, `mount = ["cache:/cache:ro"]`, "--dockerfile", "ci/Dockerfile")
	if err != nil {
		t.Fatal(err)
	}
	mount := options.GetSandbox().GetMounts()[0]
	if mount.GetSource() != filepath.Join(folder, "cache") || mount.GetTarget() != "/cache" || !mount.GetReadOnly() {
		t.Errorf("mount: %v", mount)
	}
	if got := options.GetSandbox().GetDockerfile(); got != filepath.Join(here, "ci", "Dockerfile") {
		t.Errorf("dockerfile: %s", got)
	}
}

func TestMistakesAreNamed(t *testing.T) {
	for _, test := range []struct{ file, flag, want string }{
		{file: "\nmodell = 'x'", want: `line 2: unknown key "modell"`},
		{file: "[prices.a]\ninptu = 1", want: `line 2: unknown key "prices.a.inptu"`},
		{file: "[prices.a]\ninput = 1", want: "both input and output"},
		{file: "model = gpt", want: "line 1"},
		{file: "\nmax_steps = -1", want: `line 2: "-1" is not a whole number`},
		{file: "api = 'grpc'", want: "choose chat, responses or anthropic"},
		{file: "mount = ['data']", want: "SOURCE:TARGET"},
		{file: "#" + strings.Repeat(" ", maxFileBytes), want: "larger than 1 MiB"},
		{flag: "--compact-at=80", want: "--compact-at: \"80\" is neither"},
		{flag: "--compact-at=150%", want: "--compact-at"},
		{flag: "--context-window=9999999999", want: "--context-window"},
		{flag: "--max-cost=NaN", want: "--max-cost"},
		{flag: "--strategy=digest", want: "choose summary, prune or delete"},
		{flag: "--mount=a:b", want: "absolute target"},
		{flag: "--env=NOT_SET_ANYWHERE", want: "not set"},
		{flag: "--workspace=missing", want: "not a folder"},
	} {
		if _, _, err := load(t, test.file, strings.Fields(test.flag)...); err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("%.40q %s: got %v, want %q", test.file, test.flag, err, test.want)
		}
	}
}
