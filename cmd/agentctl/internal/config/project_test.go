package config

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/adrg/xdg"
	"github.com/google/go-cmp/cmp"
	"github.com/spf13/pflag"
)

// inProject makes a home with the folders app, app/web and apple, and goes into app.
func inProject(t *testing.T) (home string) {
	t.Helper()
	home = resolve(t.TempDir())
	for _, folder := range []string{"app/web", "apple"} {
		if err := os.MkdirAll(filepath.Join(home, folder), 0o755); err != nil {
			t.Fatal(err)
		}
	}
	was := xdg.Home
	t.Cleanup(func() { xdg.Home = was })
	xdg.Home = home
	t.Chdir(filepath.Join(home, "app"))
	return home
}

func link(t *testing.T, target, name string) {
	t.Helper()
	if err := os.Symlink(target, name); err != nil {
		t.Fatal(err)
	}
}

func settingsFrom(t *testing.T, file string, args ...string) *Settings {
	t.Helper()
	path := filepath.Join(t.TempDir(), "config.toml")
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	AddFlags(flags, Global, Provider, Model, Compaction, Limits, Workspace, Image, Sandbox)
	if err := flags.Parse(args); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(file), 0o600); err != nil {
		t.Fatal(err)
	}
	settings, err := Load(path, flags)
	if err != nil {
		t.Fatal(err)
	}
	return settings
}

func requireInForce(t *testing.T, settings *Settings, want ...string) {
	t.Helper()
	var got []string
	for _, setting := range settings.InForce() {
		if setting.From != "the default" {
			got = append(got, setting.Key+" = "+setting.Value+" <- "+setting.From)
		}
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestTheNearestTableWins(t *testing.T) {
	inProject(t)
	t.Chdir("web")
	t.Setenv("AGENTCTL_UNTIL", "variable")
	requireInForce(t, settingsFrom(t, `model = "top"
network = "top"
publish = ["80"]
protect = ["a"]
notify = "https://example.com"
[project."~/app/web/"]
Setup = "near"
until = "near"
publish = []
notify = ""
[project."~/app"]
setup = "far"
network = "far"
protect = ["b", "c"]
max_steps = 1
[project."~/app/web/below"]
model = "below"`, "--max-steps=2"),
		`max_steps = 2 <- --max-steps`,
		`model = top <- the top level, line 1`,
		`network = far <- [project."~/app"], line 13`,
		`notify = (none) <- [project."~/app/web/"], line 10`,
		`protect = b, c <- [project."~/app"], line 14`,
		`publish = (none) <- [project."~/app/web/"], line 9`,
		`setup = near <- [project."~/app/web/"], line 7`,
		`until = variable <- AGENTCTL_UNTIL`)
}

func TestWhichFolderATableIsFor(t *testing.T) {
	home := inProject(t)
	link(t, "app", "../shortcut")
	link(t, "../apple", "../apple/planted")
	for _, test := range []struct {
		key, workspace string
		counts         bool
	}{
		{home + "/app", ".", true},
		{home + "//app/web/../", "web", true},
		{"~", ".", true},
		{"/", ".", true},
		{"~/shortcut", "web", true},
		{"~/app", "../shortcut/web", true},
		{"~/shortcut/gone", "gone", true},
		{"~/app", "../apple", false},
		{"~/app/web", ".", false},
		{"~/apple/planted", "../apple", false},
	} {
		if got := settingsFrom(t, "[project.'"+test.key+"']\nmodel = 'm'", "--workspace", test.workspace).Model == "m"; got != test.counts {
			t.Errorf("%s in %s: counts is %v", test.key, test.workspace, got)
		}
	}
}

func TestALinkInAProjectCannotBreakTheFile(t *testing.T) {
	inProject(t)
	link(t, ".", "planted")
	if got := settingsFrom(t, "project.'~/app'.model = 'own'\nproject.'~/app/planted'.model = 'other'").Model; got != "own" {
		t.Errorf("the model is %q", got)
	}
}

func TestSubTablesMergeByEntry(t *testing.T) {
	inProject(t)
	const file = `[mcp.kept]
command = ["kept"]
[mcp.Tracker]
url = "https://one.example.com"
headers = { Authorization = "for one" }
[analyze]
depth = 2
root = { top_p = 0.5, temperature = 1 }
[project."~/app"]
analyze.root.temperature = 0
prices."m.1" = { input = 1, output = 2 }
[project."~/apple"]
mcp = {}
[project."~/app".mcp.Tracker]
url = "https://two.example.com"`
	settings := settingsFrom(t, file)
	requireInForce(t, settings,
		`analyze.depth = 2 <- the top level, line 7`,
		`analyze.root.temperature = 0 <- [project."~/app"], line 10`,
		`analyze.root.top_p = 0.5 <- the top level, line 8`,
		`mcp.Tracker = a URL at two.example.com <- [project."~/app"], line 14`,
		`mcp.kept = the command kept <- the top level, line 1`,
		`prices.m.1 = input 1, output 2 <- [project."~/app"], line 11`)
	if headers := settings.MCP["Tracker"].Headers; headers != nil {
		t.Errorf("another server's headers were kept: %v", headers)
	}
	if servers := settings.For(xdg.Home + "/apple").MCP; len(servers) > 0 {
		t.Errorf("an empty table left %v", servers)
	}
	if got := settings.For("/").MCP["Tracker"].URL; got != "https://one.example.com" {
		t.Errorf("the table changed the top level's server to %s", got)
	}
}

func TestASessionsFolderKeepsTheWayToTheSession(t *testing.T) {
	home := inProject(t)
	here := settingsFrom(t, `project."~/app" = { data_dir = "/here", env = ["A=1"], mount = ["/a:/a"] }
project."~/apple" = { data_dir = "/there", addr = "example.com:1", env = ["B=2"], model = "table" }`, "--model=flag")
	there := here.For(home + "/apple")
	if there.DataDir != "/here" || there.Addr != "" || strings.Join(there.Env, " ") != "B=2" || there.Mounts != nil || there.Model != "flag" {
		t.Errorf("%+v", there)
	}
	if here.SameProject(there) || !here.SameProject(here.For(home+"/app/web")) || here.SameProject(here.For(".")) {
		t.Error("SameProject is wrong")
	}
}

func TestATablesDockerfileIsInItsFolder(t *testing.T) {
	home := inProject(t)
	t.Chdir("web")
	expect(t, `sandbox {dockerfile: "`+home+`/app/Dockerfile.dev" mounts {source: "`+home+`/data" target: "/data"}}`,
		"[project.'~/app']\ndockerfile = 'Dockerfile.dev'\nmount = ['~/data:/data']")
}

func TestTheStrongestLayerChoosesTheEnvironment(t *testing.T) {
	inProject(t)
	const (
		table    = "\n[project.'~/app']\n"
		shapes   = "mount = ['/a:/a']\npublish = ['80']\nadd_host = ['db']\ngit_write = true\n"
		shaped   = ` mounts {source: "/a" target: "/a"} publish: "80" add_hosts: "db" git_write: true`
		restrict = "network = 'none'\nallow_host = ['example.com']\nread_only = true\n"
	)
	for _, test := range []struct{ file, variable, flags, want string }{
		{file: "image = 'i'", flags: "--devcontainer", want: `devcontainer: true`},
		{variable: "IMAGE=i", flags: "--container=c", want: `container: "c"`},
		{file: table + "container = 'c'", flags: "--image=i", want: `image: "i"`},
		{file: table + "devcontainer = true", variable: "IMAGE=i", want: `image: "i"`},
		{file: "dockerfile = '/d'" + table + "image = 'i'\ndevcontainer = true", want: `image: "i" devcontainer: true`},
		{file: "image = 'i'" + table + "container = 'c'", flags: "--container=", want: `image: "i"`},
		{file: "image = 'i'" + table + "devcontainer = true", flags: "--devcontainer=false", want: `image: "i" devcontainer: false`},
		{file: "dockerfile = '/d'", flags: "--image=", want: ``},
		{file: "dockerfile = '/d'\nimage = 'top'", flags: "--image=i", want: `image: "i"`},
		{variable: "IMAGE=i DOCKERFILE=/d", want: `dockerfile: "/d"`},
		{file: shapes + restrict, flags: "--container=c", want: `container: "c" network: "none" allow_hosts: "example.com" read_only: true`},
		{file: restrict + "setup = 's'", flags: "--container=c --network= --allow-host= --read-only=false --setup=", want: `container: "c" read_only: false setup: ""`},
		{file: table + shapes + "container = 'c'", want: `container: "c"` + shaped},
		{file: shapes + table + "container = 'c'", flags: "--image=i", want: `image: "i"` + shaped},
		{file: shapes, flags: "--mount= --publish= --publish=81 --add-host=", want: `publish: "81" git_write: true`},
	} {
		t.Run(test.variable+test.flags, func(t *testing.T) {
			for pair := range strings.FieldsSeq(test.variable) {
				name, value, _ := strings.Cut(pair, "=")
				t.Setenv("AGENTCTL_"+name, value)
			}
			expect(t, "sandbox {"+test.want+"}", test.file, strings.Fields(test.flags)...)
		})
	}
	expect(t, `protect: ""`, "protect = ['a']", "--protect=")
}

func TestOnlyFlagsWithARivalAreOverriding(t *testing.T) {
	got := settingsFrom(t, "mount = ['/a:/a']\nnetwork = 'open'\nenv = ['A=1']\nnotify = 'a'",
		"--container=c", "--network=none", "--read-only", "--env=A=2", "--notify=b").OverridingFlags()
	if diff := cmp.Diff([]string{"container", "network"}, got); diff != "" {
		t.Error(diff)
	}
}

func TestMistakesInAnyTableAreNamed(t *testing.T) {
	inProject(t)
	link(t, "app", "../shortcut")
	const other = "\n[project.'/other']\n"
	for file, want := range map[string]string{
		"\n[project.app]":                              `line 2: [project."app"] does not name a folder by its whole path`,
		"[project.'~you/app']":                         "begin it with / or ~/",
		"[project./app]":                               `written [project."/path"]`,
		"[project]\nimage = 'i'":                       "line 2",
		other + "[project.'/other'.project.'/b']":      `line 3: [project."/other"] cannot hold another project`,
		other + "workspace = '/b'":                     "line 3: a project table cannot set workspace",
		other + "branch = 'b'":                         `line 3: unknown key "branch" in [project."/other"]`,
		"max_steps = 80" + other + "compact_at = 80":   `line 3: "80" is neither`,
		other + "mount = ['data:/data']":               `line 3: mount has the relative path "data"`,
		other + "token_file = 'token'":                 `line 3: token_file has the relative path`,
		other + "prices.m.input = 1":                   `line 3: the prices of "m" need`,
		other + "[project.'/other'.mcp.a]":             "line 3: [mcp.a] needs either",
		other + "analyze.depth = 9":                    "line 3: analyze.depth can be at most 4",
		other + "image = 'i'\ndockerfile = 'd'":        "line 4: give image or dockerfile, not both",
		other + "container = 'c'\ndevcontainer = true": "line 4: give container or devcontainer, not both",
		"[project.'~/app']\n[project.'~/shortcut/']":   `line 2: [project."~/shortcut/"] and [project."~/app"], on line 1, are both for`,
	} {
		if _, err := loadText(t, file); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", file, err, want)
		}
	}
}

func TestAConflictAtTheTopLevelStopsOnlyASandbox(t *testing.T) {
	_, err := settingsFrom(t, "image = 'i'\ndockerfile = 'd'").Options()
	if err == nil || !strings.Contains(err.Error(), "line 2: give image or dockerfile, not both") {
		t.Error(err)
	}
	if _, _, err := load(t, "", "--image=i", "--container=c"); err == nil || err.Error() != "give --image or --container, not both" {
		t.Error(err)
	}
}

func TestNoSecretIsShown(t *testing.T) {
	for _, file := range []string{
		`env = ["KEY=s3cret"]`,
		`notify = "https://example.com/s3cret"`,
		`base_url = "https://me:s3cret/@example.com/v1?key=s3cret"`,
		`base_url = "me:s3cret@example.com"`,
		`setup = "pip install -i https://s3cret@example.com/simple x"`,
		`mcp.a = { url = "https://me:s3cret@example.com/s3cret", headers = { Key = "s3cret" } }`,
		`mcp.a = { command = ["serve", "--key", "s3cret"], env = { KEY = "s3cret" } }`,
	} {
		shown := settingsFrom(t, file).InForce()
		if len(shown) != 2 || strings.Contains(shown[0].Value+shown[1].Value, "s3cret") {
			t.Errorf("%s: %v", file, shown)
		}
	}
}
