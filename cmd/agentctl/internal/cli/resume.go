package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/pflag"

	"github.com/longhaul/longhaul/internal/shellquote"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

func (a *app) offerResume(err error, shown *progress, flags string) {
	if status, _ := statusOf(err); err != nil && status != exitUsage && shown.session != nil && !a.wantsJSON() {
		shown.line("to resume: " + a.resumeCommand(shown.session.GetId(), flags))
		a.mentionNotify()
	}
}

// mentionNotify follows a line that says how to resume.
func (a *app) mentionNotify() {
	if a.flags.Changed("notify") {
		a.stderr.say("add --notify again if you want it: its URL is a secret, and is not shown")
	}
}

// commandFor is the command line that does something with a session.
func (a *app) commandFor(verb, id string) string {
	return "agentctl " + verb + " " + shellquote.IfNeeded(id) + a.repeat(connectionFlags...)
}

func (a *app) resumeCommand(id, turnFlags string) string {
	return a.commandFor("run --session", id) + turnFlags
}

// connectionFlags are those that it takes to find a session again.
var connectionFlags = []string{"addr", "data-dir", "sandbox-addr", "compactor-addr", "store-addr", "token-file", "tls-ca", "private-network"}

// turnFlags repeats the flags that are of one turn, that let the key go to the model's server, or that a standing setting would undo.
func (a *app) turnFlags() string {
	line := a.repeat("base-url", "until", "protect", "review", "max-cost", "max-steps", "max-time", "delegate") + a.repeat(a.settings.OverridingFlags()...)
	if a.flags.Changed("env") {
		// Only the names are shown: the values may be secrets.
		for _, entry := range a.settings.Env {
			name, _, _ := strings.Cut(entry, "=")
			line += flagForEach("env", name)
		}
	}
	return line
}

// storedTurnFlags is turnFlags for a turn that another command line began. A resume keeps the check, its protection and the review by itself.
func storedTurnFlags(model *transcriptv1.Model, limits *transcriptv1.Limits) (line string) {
	if model.GetBaseUrl() != "" && !model.GetBaseUrlImplied() {
		line += flagForEach("base-url", model.GetBaseUrl())
	}
	if cost := limits.GetMaxCostUsd(); cost > 0 {
		line += fmt.Sprint(" --max-cost ", cost)
	}
	if limits != nil {
		line += fmt.Sprint(" --max-steps ", limits.GetMaxSteps())
	}
	if limits.GetMaxTime() != nil {
		line += fmt.Sprint(" --max-time ", limits.GetMaxTime().AsDuration())
	}
	if limits.GetWithoutDelegate() {
		line += " --delegate=false"
	}
	return line + flagForEach("env", limits.GetEnvNames()...)
}

// storedCheckFlags is what a new turn needs, besides storedTurnFlags, to be held to the same standard.
func storedCheckFlags(limits *transcriptv1.Limits) (line string) {
	if limits.GetUntil() != "" {
		line = flagForEach("until", limits.GetUntil()) + flagForEach("protect", limits.GetProtect()...)
	}
	if limits.GetReview() {
		line += " --review"
	}
	return line
}

func flagForEach(name string, values ...string) (flags string) {
	for _, value := range values {
		flags += " --" + name + " " + shellquote.IfNeeded(value)
	}
	return flags
}

// repeat writes those of the named flags that the command line had.
func (a *app) repeat(names ...string) (flags string) {
	for _, name := range names {
		switch flag := a.flags.Lookup(name); {
		case !a.flags.Changed(name):
		case flag.NoOptDefVal != "":
			flags += " --" + name + strings.TrimSuffix("="+flag.Value.String(), "=true")
		default:
			values := []string{flag.Value.String()}
			if list, ok := flag.Value.(pflag.SliceValue); ok {
				values = list.GetSlice()
			}
			flags += flagForEach(name, values...)
		}
	}
	return flags
}
