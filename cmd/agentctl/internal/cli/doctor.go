package cli

import (
	"context"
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
		Short:   "Check the engine, image, model, window and database",
		Long:    "Check what a run with the same flags needs. It spends no tokens, and exits with\n1 if something is wrong.",
		Example: "  agentctl doctor\n  agentctl doctor --base-url http://localhost:8080/v1 --image golang:1",
		Args:    arguments(0, 0),
		RunE:    a.connected(a.doctor),
	}
	config.AddFlags(command.Flags(), sessionFlags...)
	return command
}

func (a *app) doctor(ctx context.Context, client orchestrator, _ []string) error {
	open, err := a.baseOpen(target{})
	if err != nil {
		return err
	}
	response, err := client.Diagnose(ctx, &orchestratorv1.DiagnoseRequest{Options: open.GetOptions()})
	if err != nil {
		return err
	}
	findings := response.GetFindings()
	if a.wantsJSON() {
		err = jsonList(a.stdout, findings)
	} else {
		var rows [][]string
		for _, finding := range findings {
			verdict := "FAIL"
			if finding.GetOk() {
				verdict = "ok"
			}
			rows = append(rows, []string{verdict, finding.GetSubject(), finding.GetDetail()})
		}
		a.stdout.table(rows)
	}
	if slices.ContainsFunc(findings, func(finding *orchestratorv1.Finding) bool { return !finding.GetOk() }) {
		return exitError{status: exitFailed}
	}
	return err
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
