package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	"google.golang.org/protobuf/proto"

	"github.com/longhaul/longhaul/cmd/agentctl/internal/config"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// checkJoin refuses a chat whose flags ask for what a running turn does not have, since that turn keeps its own settings.
func (a *app) checkJoin(ctx context.Context, runner orchestrator, task *orchestratorv1.Task) error {
	options, err := a.settings.Options()
	if err != nil {
		return asUsage(err)
	}
	options.Sandbox.Branch = &sandboxv1.Branch{Name: a.settings.Branch}
	found, err := runner.GetContext(ctx, &orchestratorv1.GetContextRequest{SessionId: task.GetSession().GetId()})
	if err != nil {
		return err
	}
	met := flagsMet(options, found.GetContext().GetSettings(), task.GetSession().GetLastTurn().GetLimits())
	var unmet []string
	ofSession := pflag.NewFlagSet("", pflag.ContinueOnError)
	config.AddFlags(ofSession, sessionFlags...)
	ofSession.VisitAll(func(flag *pflag.Flag) {
		if a.flags.Changed(flag.Name) && !met[flag.Name] {
			unmet = append(unmet, "--"+flag.Name)
		}
	})
	if len(unmet) > 0 {
		return a.cannotJoin(task, "whose turn would ignore "+strings.Join(unmet, ", "))
	}
	return nil
}

// flagsMet tells, by flag, whether a turn has what the options ask for. It lacks --notify and --branch-file, which are never stored.
func flagsMet(asked *orchestratorv1.Options, settings *transcriptv1.Settings, limits *transcriptv1.Limits) map[string]bool {
	model, policy, spec := settings.GetModel(), settings.GetPolicy(), settings.GetSandbox()
	askedModel, askedPolicy, askedSpec := asked.GetModel(), asked.GetPolicy(), asked.GetSandbox()
	return map[string]bool{
		"base-url":         strings.TrimRight(askedModel.GetBaseUrl(), "/") == strings.TrimRight(model.GetBaseUrl(), "/"),
		"api":              askedModel.GetApi() == model.GetApi(),
		"model":            askedModel.GetName() == model.GetName(),
		"context-window":   askedModel.GetContextWindow() == model.GetContextWindow(),
		"max-output":       askedModel.GetOutputCap() == model.GetOutputCap(),
		"reasoning-effort": askedModel.GetReasoningEffort() == model.GetReasoningEffort(),

		"compact-at":    askedPolicy.GetCompactAtShare() == policy.GetCompactAtShare() && askedPolicy.GetCompactAtTokens() == policy.GetCompactAtTokens(),
		"keep-messages": askedPolicy.GetKeepMessages() == policy.GetKeepMessages(),
		"keep-tokens":   askedPolicy.GetKeepTokens() == policy.GetKeepTokens(),
		"strategy":      askedPolicy.GetStrategy() == policy.GetStrategy(),
		"summary-model": askedPolicy.GetSummaryModel().GetName() == policy.GetSummaryModel().GetName(),

		"max-steps": asked.GetMaxSteps() == limits.GetMaxSteps(),
		"max-cost":  asked.GetMaxCostUsd() == limits.GetMaxCostUsd(),
		"max-time":  asked.GetMaxTime().AsDuration() == limits.GetMaxTime().AsDuration(),
		"until":     asked.GetUntil() == limits.GetUntil(),
		"protect":   slices.Equal(asked.GetProtect(), limits.GetProtect()),
		"review":    asked.GetReview() == limits.GetReview(),
		"delegate":  asked.GetWithoutDelegate() == limits.GetWithoutDelegate(),

		"workspace":  askedSpec.GetWorkspace() == spec.GetWorkspace(),
		"image":      askedSpec.GetImage() == spec.GetImage(),
		"branch":     askedSpec.GetBranch().GetName() == spec.GetBranch().GetName(),
		"dockerfile": askedSpec.GetDockerfile() == spec.GetDockerfile(),
		"network":    askedSpec.GetNetwork() == spec.GetNetwork(),
		"mount":      slices.EqualFunc(askedSpec.GetMounts(), spec.GetMounts(), func(a, b *sandboxv1.Mount) bool { return proto.Equal(a, b) }),
		"publish":    slices.Equal(askedSpec.GetPublish(), spec.GetPublish()),
		"read-only":  askedSpec.GetReadOnly() == spec.GetReadOnly(),
		"git-write":  askedSpec.GetGitWrite() == spec.GetGitWrite(),

		"container":    askedSpec.GetContainer() == spec.GetContainer(),
		"devcontainer": askedSpec.GetDevcontainer() == spec.GetDevcontainer(),
		"setup":        askedSpec.GetSetup() == spec.GetSetup(),
		"allow-host":   slices.Equal(askedSpec.GetAllowHosts(), spec.GetAllowHosts()),
		"add-host":     slices.Equal(askedSpec.GetAddHosts(), spec.GetAddHosts()),
		// Only the names are stored.
		"env": !slices.ContainsFunc(askedSpec.GetEnv(), func(pair string) bool {
			name, _, _ := strings.Cut(pair, "=")
			return !slices.Contains(limits.GetEnvNames(), name)
		}),
	}
}

func (a *app) cannotJoin(task *orchestratorv1.Task, why string) error {
	id := task.GetSession().GetId()
	return fmt.Errorf("session %s is in use by another run, %s\nto join it as it is: %s\nto steer it: %s TEXT",
		id, why, a.commandFor("--session", id), a.commandFor("send", id))
}
