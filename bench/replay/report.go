package main

import (
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/longhaul/longhaul/internal/rpc"
	compactorv1 "github.com/longhaul/longhaul/proto/longhaul/compactor/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// report writes Markdown tables.
func report(ctx context.Context, out io.Writer, compactor compactorv1.CompactorServiceClient, recordings []recording, setups []setup) error {
	providers := make([]*provider, len(recordings))
	for i, r := range recordings {
		providers[i] = newProvider(r)
	}
	fmt.Fprintln(out, "| Window | Strategy | Steps | Compactions | Overflows | Peak fill | Paths used | In view | Without the checkpoint |")
	fmt.Fprintln(out, "|--:|---|--:|---|--:|--:|--:|--:|--:|")
	overflows := 0
	for _, how := range setups {
		total := &tally{compactions: map[transcriptv1.Strategy]int{}}
		for i, r := range recordings {
			if err := replay(ctx, compactor, r, providers[i], how, total); err != nil {
				return fmt.Errorf("%s: %s", r.name, rpc.Message(err))
			}
		}
		counts := []string{}
		for _, strategy := range slices.Sorted(maps.Keys(total.compactions)) {
			counts = append(counts, fmt.Sprint(total.compactions[strategy], " ", nameOf(strategy)))
		}
		fmt.Fprintf(out, "| %d | %s | %d | %s | %d | %.0f%% | %d | %s | %s |\n", how.window, nameOf(how.strategy), total.steps, strings.Join(counts, ", "),
			total.overflows, 100*total.peakFill, total.paths.used, percent(total.paths.inView, total.paths.used), percent(total.paths.inMessages, total.paths.used))
		overflows += total.overflows
	}
	if err := reportGrowth(ctx, out, compactor, recordings); err != nil {
		return err
	}
	if overflows > 0 {
		return fmt.Errorf("%d requests overflowed", overflows)
	}
	return nil
}

func reportGrowth(ctx context.Context, out io.Writer, compactor compactorv1.CompactorServiceClient, recordings []recording) error {
	var rows strings.Builder
	row := func(name string, steps []growth) {
		typical, total := errorOf(steps, func(step growth) float64 { return step.estimated })
		naiveTypical, naiveTotal := errorOf(steps, func(step growth) float64 { return step.fourBytes })
		fmt.Fprintf(&rows, "| %s | %d | %.1f%% | %.1f%% | %.1f%% | %.1f%% |\n", name, len(steps), 100*typical, 100*naiveTypical, 100*total, 100*naiveTotal)
	}
	var all []growth
	for _, r := range recordings {
		steps, err := growths(ctx, compactor, r)
		if err != nil {
			return fmt.Errorf("%s: %s", r.name, rpc.Message(err))
		}
		if all = append(all, steps...); len(steps) > 0 {
			row(r.name, steps)
		}
	}
	if len(all) > 0 {
		row("All", all)
		fmt.Fprint(out, "\n| Transcript | Steps | Median error | At 4 bytes a token | Summed error | At 4 bytes a token |\n|---|--:|--:|--:|--:|--:|\n", &rows)
	}
	return nil
}

func nameOf(strategy transcriptv1.Strategy) string {
	return strings.ToLower(strings.TrimPrefix(strategy.String(), "STRATEGY_"))
}

func percent(part, whole int) string {
	if whole == 0 {
		return "-"
	}
	return fmt.Sprintf("%.1f%%", 100*float64(part)/float64(whole))
}
