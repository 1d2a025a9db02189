package config

import (
	"cmp"
	"encoding"
	"encoding/csv"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/pflag"
)

// Group is a set of flags that a command takes together.
type Group int

// The groups of flags.
const (
	// Global flags apply to every command.
	Global Group = iota
	// Provider flags say which server to ask.
	Provider
	Model
	Compaction
	// Limits bound a turn.
	Limits
	Workspace
	// Image flags choose the sandbox's image.
	Image
	Sandbox
	// Server flags are for serving on TCP.
	Server
	// Chat flags are for the chat alone.
	Chat
)

// flag is one row of the table. The word of its usage in backquotes names its value in the help.
type flag struct {
	group Group
	name  string
	field field
	usage string
}

// field stores the values that a flag or a variable gave.
type field struct {
	set            func(values []string) error
	isList, isBool bool
}

func (s *Settings) flags() []flag {
	return []flag{
		{Global, "data-dir", text(&s.DataDir), "`FOLDER` of the database (default: agentctl in the user's data folder)"},
		{Global, "addr", text(&s.Addr), "use the orchestrator at this `ADDRESS`, HOST:PORT or unix:PATH"},
		{Global, "json", boolean(&s.JSON), "write JSON"},
		{Global, "sandbox-addr", text(&s.SandboxAddr), "use the sandboxd at this `ADDRESS`"},
		{Global, "compactor-addr", text(&s.CompactorAddr), "use the compactor at this `ADDRESS`"},
		{Global, "store-addr", text(&s.StoreAddr), "use the store at this `ADDRESS`"},
		{Global, "token-file", text(&s.TokenFile), "`FILE` with the token for TCP (default: $LONGHAUL_TOKEN)"},
		{Global, "tls-ca", text(&s.TLSCA), "PEM `FILE` of the authority to trust (default: the system's)"},
		{Global, "private-network", boolean(&s.PrivateNetwork), "allow TCP without TLS"},
		{Server, "tls-cert", text(&s.TLSCert), "PEM `FILE` of the certificate to serve with"},
		{Server, "tls-key", text(&s.TLSKey), "PEM `FILE` of its key"},

		{Provider, "base-url", text(&s.BaseURL), "`URL` of the model server (default: that of the provider whose key is set)"},
		{Provider, "api", parsed(&s.API), "the server's `API`: chat, responses or anthropic"},
		{Model, "model", text(&s.Model), "`NAME` of the model"},
		{Model, "context-window", optional(&s.ContextWindow), "the model's window in `TOKENS` (default: looked up)"},
		{Model, "max-output", optional(&s.MaxOutput), "the longest reply in `TOKENS`, reasoning included (default: chosen for the model)"},
		{Model, "reasoning-effort", text(&s.ReasoningEffort), "the `LEVEL` of reasoning, such as low, medium or high"},

		{Compaction, "compact-at", parsed(&s.CompactAt), "compact at this `SIZE`: a share of the window, or tokens (default 80%)"},
		{Compaction, "keep-messages", optional(&s.KeepMessages), "keep the last `N` messages as they are (default 6)"},
		{Compaction, "keep-tokens", optional(&s.KeepTokens), "or the last `TOKENS`, if that is more (default: a tenth of the window)"},
		{Compaction, "strategy", parsed(&s.Strategy), "the `WAY` to compact: summary, prune or delete (default summary)"},
		{Compaction, "summary-model", text(&s.SummaryModel), "`NAME` of another model for summaries; gives up the prompt cache"},

		{Limits, "max-steps", optional(&s.MaxSteps), "stop a turn after `N` steps; 0 for no limit (default 1000)"},
		{Limits, "max-cost", optional(&s.MaxCost), "stop a turn that has cost this many US `DOLLARS`"},
		{Limits, "max-time", parsed(&s.MaxTime), "stop a turn after this `TIME`, such as 90m or 8h"},
		{Limits, "until", text(&s.Until), "keep working until this `COMMAND` succeeds in the sandbox"},
		{Limits, "protect", texts(&s.Protect), "run that check without the model's changes to files that match `GLOB` (repeatable)"},
		{Limits, "review", boolean(&s.Review), "have a reviewer hold the diff against your words before a turn is done"},
		{Limits, "notify", text(&s.Notify), "post a JSON message to this `URL` when a turn ends"},
		{Limits, "delegate", boolean(&s.Delegate), "let the model start sub-agents; =false forbids it (default true)"},

		{Workspace, "workspace", text(&s.Workspace), "`FOLDER` to work in (default: the current one)"},
		{Image, "image", text(&s.Image), "the sandbox's `IMAGE` (default: chosen from the workspace)"},
		{Sandbox, "branch", text(&s.Branch), "work in a private clone; the result is the git branch `NAME`"},
		{Sandbox, "branch-file", texts(&s.BranchFiles), "give that clone an ignored `FILE`, such as .env (repeatable)"},
		{Sandbox, "dockerfile", text(&s.Dockerfile), "build the sandbox's image from this `FILE`"},
		{Sandbox, "devcontainer", boolean(&s.Devcontainer), "build and set up what devcontainer.json describes"},
		{Sandbox, "container", text(&s.Container), "work in the running container of this `NAME`"},
		{Sandbox, "setup", optionalText(&s.Setup), "run this `COMMAND` in the sandbox before the first step"},
		{Sandbox, "network", text(&s.Network), "the sandbox's `NETWORK`; none cuts it off (default bridge)"},
		{Sandbox, "allow-host", texts(&s.AllowHosts), "reach only hosts that match `PATTERN`: NAME[:PORT] or *.DOMAIN[:PORT] (repeatable)"},
		{Sandbox, "add-host", texts(&s.AddHosts), "let `NAME[:ADDRESS]` stand for this machine, or that address (repeatable)"},
		{Sandbox, "env", texts(&s.Env), "set `NAME[=VALUE]` in the sandbox; a bare NAME passes yours on (repeatable)"},
		{Sandbox, "mount", mounts(&s.Mounts), "mount `SOURCE:TARGET[:ro]` in the sandbox (repeatable)"},
		{Sandbox, "publish", texts(&s.Publish), "publish `[HOST:]PORT` of the sandbox, on loopback (repeatable)"},
		{Sandbox, "read-only", boolean(&s.ReadOnly), "mount the workspace read-only"},
		{Sandbox, "git-write", boolean(&s.GitWrite), "let the agent write to .git"},

		{Chat, "alerts", boolean(&s.Alerts), "notify the terminal when a turn ends or a question waits; =false does not (default true)"},
	}
}

// AddFlags gives a command the flags of some groups. Load reads them.
func AddFlags(to *pflag.FlagSet, groups ...Group) {
	to.SortFlags = false
	for _, flag := range new(Settings).flags() {
		switch {
		case !slices.Contains(groups, flag.group):
		case flag.field.isBool:
			to.Bool(flag.name, false, flag.usage)
		case flag.field.isList:
			to.StringArray(flag.name, nil, flag.usage)
		default:
			to.String(flag.name, "", flag.usage)
		}
	}
}

func (f flag) key() string {
	return strings.ReplaceAll(f.name, "-", "_")
}

// readVariables does not read one that a flag overrides, so that it cannot be in the way.
func readVariables(given *pflag.FlagSet) (*layer, error) {
	variables := newLayer()
	for _, flag := range variables.values.flags() {
		variable := "AGENTCTL_" + strings.ToUpper(flag.key())
		if value := os.Getenv(variable); value != "" && !given.Changed(flag.name) {
			if err := flag.field.setFromVariable(value); err != nil {
				return nil, fmt.Errorf("%s: %w", variable, err)
			}
			variables.origins[flag.key()] = variable
		}
	}
	if variables.values.Dockerfile != "" {
		// A script that sets this one may have inherited AGENTCTL_IMAGE.
		variables.values.Image = ""
		delete(variables.origins, "image")
	}
	return variables, variables.values.makeAbsolute(".")
}

func readFlags(given *pflag.FlagSet) (*layer, error) {
	flags := newLayer()
	for _, flag := range flags.values.flags() {
		if !given.Changed(flag.name) {
			continue
		}
		value := given.Lookup(flag.name).Value
		values := []string{value.String()}
		if list, ok := value.(pflag.SliceValue); ok {
			// An empty value is no item, so by itself it clears the list. Protection is not to be lost to an unset shell variable.
			values = slices.DeleteFunc(list.GetSlice(), func(item string) bool { return item == "" && flag.name != "protect" })
		}
		if err := flag.field.set(values); err != nil {
			return nil, fmt.Errorf("--%s: %w", flag.name, err)
		}
		flags.origins[flag.key()] = "--" + flag.name
	}
	return flags, cmp.Or(flags.checkEnvironment(), flags.values.makeAbsolute("."))
}

func (f field) setFromVariable(value string) error {
	if !f.isList {
		return f.set([]string{value})
	}
	rows, err := csv.NewReader(strings.NewReader(value)).ReadAll()
	if err != nil {
		return fmt.Errorf("not a list with commas between its items: %w", err)
	}
	return f.set(slices.Concat(rows...))
}

func text(into *string) field {
	return field{set: func(values []string) error {
		*into = values[0]
		return nil
	}}
}

// optionalText tells an empty text, which clears a session's own, from none.
func optionalText(into **string) field {
	return field{set: func(values []string) error {
		*into = &values[0]
		return nil
	}}
}

func texts(into *[]string) field {
	return field{isList: true, set: func(values []string) error {
		*into = values
		return nil
	}}
}

func mounts(into *[]Mount) field {
	return field{isList: true, set: func(values []string) error {
		*into = make([]Mount, len(values))
		for i, value := range values {
			if err := (*into)[i].UnmarshalText([]byte(value)); err != nil {
				return err
			}
		}
		return nil
	}}
}

func boolean(into **bool) field {
	return field{isBool: true, set: func(values []string) error {
		value, err := strconv.ParseBool(values[0])
		if err != nil {
			return fmt.Errorf("%q is neither true nor false", values[0])
		}
		*into = &value
		return nil
	}}
}

func parsed(into encoding.TextUnmarshaler) field {
	return field{set: func(values []string) error { return into.UnmarshalText([]byte(values[0])) }}
}

func optional[T Count | Dollars, P interface {
	*T
	encoding.TextUnmarshaler
}](into *P) field {
	return field{set: func(values []string) error {
		*into = new(T)
		return (*into).UnmarshalText([]byte(values[0]))
	}}
}
