package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/longhaul/longhaul/cmd/agentctl/internal/config"
	"github.com/longhaul/longhaul/cmd/agentctl/internal/display"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
)

func (a *app) doctorCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "doctor",
		Short:   "Check the engine, image, model and database, and list the settings",
		Long:    "Check what a run with the same flags needs, and list each setting with where it\ncame from. It spends no tokens, and exits with 1 if something is wrong.",
		Example: "  agentctl doctor\n  agentctl doctor --base-url http://localhost:8080/v1 --image golang:1",
		Args:    arguments(0, 0),
		RunE:    a.connected(a.doctor),
	}
	config.AddFlags(command.Flags(), sessionFlags...)
	return command
}

// finding is an item of `doctor --json`: a Finding, with three more fields if its subject is "setting".
type finding struct {
	Subject string `json:"subject"`
	OK      bool   `json:"ok"`
	Detail  string `json:"detail"`
	Key     string `json:"key,omitempty"`
	Value   string `json:"value,omitempty"`
	From    string `json:"from,omitempty"`
}

func (a *app) doctor(ctx context.Context, client orchestrator, _ []string) error {
	findings, err := a.diagnose(ctx, client)
	switch {
	case !a.wantsJSON():
		// Also after an error, since a setting may be its cause.
		a.printFindings(findings)
	case err == nil:
		err = a.printFindingsJSON(findings)
	}
	if slices.ContainsFunc(findings, func(found finding) bool { return !found.OK }) {
		return exitError{status: exitFailed}
	}
	return err
}

func (a *app) diagnose(ctx context.Context, client orchestrator) (findings []finding, _ error) {
	open, err := a.baseOpen(target{})
	if err != nil {
		return nil, err
	}
	response, err := client.Diagnose(ctx, &orchestratorv1.DiagnoseRequest{Options: open.GetOptions()})
	for _, found := range response.GetFindings() {
		findings = append(findings, finding{Subject: found.GetSubject(), OK: found.GetOk(), Detail: found.GetDetail()})
	}
	for _, note := range a.settings.MissingProjects() {
		findings = append(findings, finding{Subject: "notice", OK: true, Detail: note})
	}
	return findings, err
}

func (a *app) printFindings(findings []finding) {
	var rows [][]string
	for _, found := range findings {
		verdict := "FAIL"
		if found.OK {
			verdict = "ok"
		}
		rows = append(rows, []string{verdict, found.Subject, found.Detail})
	}
	a.stdout.table(rows)
	a.stdout.sayf("\nThe config file is %s.", config.File())
	rows = [][]string{{"SETTING", "FROM", "VALUE"}}
	for _, setting := range a.settings.InForce() {
		rows = append(rows, []string{setting.Key, setting.From, setting.Value})
	}
	a.stdout.table(rows)
}

func (a *app) printFindingsJSON(findings []finding) error {
	for _, setting := range a.settings.InForce() {
		findings = append(findings, finding{
			Subject: "setting", OK: true, Detail: fmt.Sprintf("%s is %s, from %s", setting.Key, setting.Value, setting.From),
			Key: setting.Key, Value: setting.Value, From: setting.From,
		})
	}
	encoded, err := json.Marshal(findings)
	return cmp.Or(err, a.stdout.jsonLine(string(encoded)))
}

func (a *app) modelsCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "models",
		Short:   "List the models on offer, with their windows and prices",
		Example: "  agentctl models\n  agentctl models --base-url http://localhost:11434/v1",
		Args:    arguments(0, 0),
		RunE:    a.connected(a.models),
	}
	config.AddFlags(command.Flags(), config.Provider)
	return command
}

func (a *app) models(ctx context.Context, client orchestrator, _ []string) error {
	response, err := client.ListModels(ctx, &orchestratorv1.ListModelsRequest{Model: a.settings.ChosenModel()})
	if err != nil {
		return err
	}
	rows := [][]string{{"MODEL", "WINDOW", "FROM", "$/M IN", "$/M CACHED", "$/M OUT"}}
	for _, model := range response.GetModels() {
		if own := a.settings.PricesOf(model.GetName()); own != nil {
			model.Prices = own
		}
		row := []string{model.GetName(), "unknown", "-", "unknown", "unknown", "unknown"}
		if model.GetContextWindow() > 0 {
			row[1], row[2] = display.Number(model.GetContextWindow()), display.Enum(model.GetWindowSource())
		}
		if prices := model.GetPrices(); prices != nil {
			row[3], row[4], row[5] = price(prices.GetInput()), price(prices.GetCachedInput()), price(prices.GetOutput())
		}
		rows = append(rows, row)
	}
	switch {
	case a.wantsJSON():
		return jsonList(a.stdout, response.GetModels())
	case len(response.GetModels()) == 0:
		a.stdout.say("The server lists no models.")
	default:
		a.stdout.table(rows)
	}
	return nil
}

func price(dollars float64) string {
	return strconv.FormatFloat(dollars, 'g', 6, 64)
}
