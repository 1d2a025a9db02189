package report

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/longhaul/longhaul/cmd/agentctl/internal/display"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// The edges of the plotted area, within the viewBox of report.html.
const (
	left, right = 56.0, 984.0
	top, bottom = 16.0, 276.0
	// mostNumbered is the most compactions whose marks have room for a number.
	mostNumbered = 30
)

// plot is the size of the context by step, in the coordinates of the SVG.
type plot struct {
	Left, Right, Bottom float64
	Line, Area          string
	XTicks, YTicks      []label
	Threshold, Window   *label
	Marks               []mark
	Numbered            bool
}

type label struct {
	At   float64
	Text string
}

type mark struct {
	X, Y       float64
	Compaction *compaction
}

func newPlot(sizes []int32, compactions []*compaction, budget *transcriptv1.Budget) *plot {
	highest := max(slices.Max(sizes), budget.GetThreshold(), 1)
	for _, c := range compactions {
		highest = max(highest, c.GetTokensBefore())
	}
	// A window far above the threshold would flatten the line.
	showWindow := budget.GetWindow() > 0 && budget.GetWindow()/2 <= highest
	if showWindow {
		highest = max(highest, budget.GetWindow())
	}
	ceiling, steps := float64(highest)*1.06, float64(len(sizes))
	x := func(step float64) float64 { return tenth(left + (right-left)*step/(steps+0.5)) }
	y := func(tokens float64) float64 { return tenth(bottom - (bottom-top)*tokens/ceiling) }

	p := &plot{Left: left, Right: right, Bottom: bottom, Numbered: len(compactions) <= mostNumbered}
	var points []string
	point := func(step float64, tokens int32) {
		points = append(points, fmt.Sprintf("%g,%g", x(step), y(float64(tokens))))
	}
	point(0, sizes[0])
	for step := range len(sizes) + 1 {
		if step > 0 {
			point(float64(step), sizes[step-1])
		}
		for ; len(compactions) > 0 && compactions[0].step == step; compactions = compactions[1:] {
			c, between := compactions[0], float64(step)+0.5
			point(between, c.GetTokensBefore())
			point(between, c.GetTokensAfter())
			p.Marks = append(p.Marks, mark{x(between), y(float64(c.GetTokensBefore())), c})
		}
	}
	p.Line = strings.Join(points, " ")
	lastX, _, _ := strings.Cut(points[len(points)-1], ",")
	p.Area = fmt.Sprintf("%g,%g %s %s,%g", left, bottom, p.Line, lastX, bottom)

	for _, step := range ticks(steps, 10) {
		p.XTicks = append(p.XTicks, label{x(step), display.Number(int(step))})
	}
	for _, tokens := range ticks(ceiling, 6) {
		p.YTicks = append(p.YTicks, label{y(tokens), thousands(tokens)})
	}
	if threshold := budget.GetThreshold(); threshold > 0 {
		p.Threshold = &label{y(float64(threshold)), display.Number(threshold)}
	}
	if showWindow {
		p.Window = &label{y(float64(budget.GetWindow())), display.Number(budget.GetWindow())}
	}
	return p
}

// ticks gives round numbers from 0 up to limit, in at most so many intervals.
func ticks(limit, intervals float64) (values []float64) {
	least := max(limit/intervals, 1)
	stride := math.Pow(10, math.Floor(math.Log10(least)))
	for _, factor := range []float64{1, 2, 5, 10} {
		if stride*factor >= least {
			stride *= factor
			break
		}
	}
	for value := 0.0; value <= limit; value += stride {
		values = append(values, value)
	}
	return values
}

func thousands(n float64) string {
	if n < 1000 {
		return strconv.Itoa(int(n))
	}
	return strconv.FormatFloat(n/1000, 'f', -1, 64) + "k"
}

func tenth(n float64) float64 { return math.Round(n*10) / 10 }
