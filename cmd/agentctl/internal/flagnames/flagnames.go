// Package flagnames puts agentctl's flags, config keys and commands into what services say.
// A service knows only its own API, so it names a setting by proto message and field,
// as in Options.max_steps, and an action by service and method.
package flagnames

import (
	"cmp"
	"regexp"
	"strings"
)

var names = map[string]string{
	"Model.name":             "--model",
	"Model.api":              "--api",
	"Model.base_url":         "--base-url",
	"Model.context_window":   "--context-window",
	"Model.output_cap":       "--max-output",
	"Model.reasoning_effort": "--reasoning-effort",
	"Model.prices":           pricesTable,

	"Policy.compact_at":           "--compact-at",
	"Policy.compact_at_share":     "--compact-at",
	"Policy.compact_at_tokens":    "--compact-at",
	"Policy.keep_messages":        "--keep-messages",
	"Policy.keep_tokens":          "--keep-tokens",
	"Policy.strategy":             "--strategy",
	"Policy.summary_model":        "--summary-model",
	"Policy.summary_instructions": "summary_instructions",
	"Policy.planner_turns":        "planner_turns",

	"Options.max_steps":        "--max-steps",
	"Options.max_cost_usd":     "--max-cost",
	"Options.max_time":         "--max-time",
	"Options.until":            "--until",
	"Options.protect":          "--protect",
	"Options.review":           "--review",
	"Options.without_delegate": "--delegate",
	"Options.notify_url":       "--notify",
	"Options.prices":           pricesTable,

	"Spec.workspace":  "--workspace",
	"Spec.image":      "--image",
	"Spec.dockerfile": "--dockerfile",
	"Spec.network":    "--network",
	"Spec.env":        "--env",
	"Spec.mounts":     "--mount",
	"Spec.publish":    "--publish",
	"Spec.read_only":  "--read-only",
	"Spec.git_write":  "--git-write",
	"Spec.branch":     "--branch",

	"Spec.setup":        "--setup",
	"Spec.allow_hosts":  "--allow-host",
	"Spec.add_hosts":    "--add-host",
	"Spec.container":    "--container",
	"Spec.devcontainer": "--devcontainer",
	"Checkout.files":    "--branch-file",

	"Settings.image":                       "analyze.image",
	"Settings.worker_model":                "analyze.worker_model",
	"Settings.worker_model.context_window": "analyze.worker_window",
	"Settings.depth":                       "analyze.depth",
	"Settings.iterations":                  "analyze.iterations",
	"Settings.concurrency":                 "analyze.concurrency",
	"Settings.subprompt_chars":             "analyze.subprompt_chars",
	"Settings.cell_timeout":                "analyze.cell_timeout",
	"Settings.consecutive_errors":          "analyze.consecutive_errors",
	"Settings.max_subcalls":                "analyze.max_subcalls",
	"Settings.max_cost_usd":                "analyze.max_cost",
	"Settings.max_tokens":                  "analyze.max_tokens",
	"Settings.max_time":                    "analyze.max_time",

	"PruneSessionsRequest.older_than": "--older-than",
	"DeleteSessionRequest.force":      "--force",
	"PruneSessionsRequest.force":      "--force",
	"UndoRequest.redo":                "--redo",

	"OrchestratorService.ListSessions":      "`agentctl sessions list`",
	"OrchestratorService.ListModels":        "`agentctl models`",
	"OrchestratorService.GetDiff":           "`agentctl diff`",
	"OrchestratorService.Undo":              "`agentctl undo`",
	"OrchestratorService.DownloadWorkspace": "`agentctl pull`",
	"BranchService.FetchBundle":             "`agentctl pull`",
	"OrchestratorService.Diagnose":          "`agentctl doctor`",
}

const (
	anyModel    = `"MODEL"`
	pricesTable = "[prices." + anyModel + "] in the config file (input and output, in dollars for a million tokens)"
	quoted      = `"(?:[^"\\\n]|\\.)*"`
)

// mention matches a name with an optional key, as in Options.prices["gpt"]. It also matches quotations
// and paths, so that a name within one is passed over: those are not the service's own words.
var mention = regexp.MustCompile(quoted + `|[\w./-]*\b[A-Z]\w*(?:\.\w+)+(?:\[(` + quoted + `)\])?`)

// Replace rewrites a text that a service wrote. It is not for the words of a model, a tool or the user.
func Replace(text string) string {
	return mention.ReplaceAllStringFunc(text, func(found string) string {
		name, key, _ := strings.Cut(strings.TrimSuffix(found, "]"), "[")
		return cmp.Or(strings.Replace(names[name], anyModel, cmp.Or(key, anyModel), 1), found)
	})
}
