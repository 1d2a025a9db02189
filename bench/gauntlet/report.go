package main

import (
	"math"
	"os"
	"slices"
	"syscall"
	"time"
)

// Prices, in units of one uncached input token.
const cachedPrice, outputPrice = 0.1, 5

type tally struct {
	Reached       int  `json:"reached"`
	Repeated      int  `json:"repeated"`
	Overflows     int  `json:"overflows"`
	Malformed     int  `json:"malformed"`
	Compactions   int  `json:"compactions"`
	Summaries     int  `json:"summaries"`
	SummariesUsed int  `json:"summaries_used"`
	Unchained     int  `json:"unchained"`
	ResultsLost   int  `json:"results_lost"`
	Recalled      bool `json:"recalled"`

	concluded                   bool
	firstRequest, lastReply     time.Time
	gaps                        []time.Duration
	sizes                       []int
	withTask                    int
	uncached, cached, output    int
	summaryInput, summaryCached int
}

// report's fields are explained in bench/gauntlet/README.md.
type report struct {
	Finished bool `json:"finished"`
	Exit     int  `json:"exit"`
	tally
	TaskKept      float64 `json:"task_kept"`
	FirstTokens   int     `json:"first_tokens"`
	PeakFill      float64 `json:"peak_fill"`
	UncachedK     float64 `json:"uncached_k"`
	BilledK       float64 `json:"billed_k"`
	SummaryCached float64 `json:"summary_cached"`
	StartMs       float64 `json:"start_ms"`
	GapMs         float64 `json:"gap_ms"`
	LateGapMs     float64 `json:"late_gap_ms"`
	Stalls        int     `json:"stalls"`
	WallS         float64 `json:"wall_s"`
	CPUS          float64 `json:"cpu_s"`
	RSSMB         float64 `json:"rss_mb"`
}

func (t *tally) observeStep(arrived time.Time, size int, hasTask bool) {
	if t.firstRequest.IsZero() {
		t.firstRequest = arrived
	}
	if !t.lastReply.IsZero() {
		t.gaps = append(t.gaps, arrived.Sub(t.lastReply))
	}
	if len(t.sizes) > 0 && size < t.sizes[len(t.sizes)-1] {
		t.Compactions++
	}
	t.sizes = append(t.sizes, size)
	if hasTask {
		t.withTask++
	}
}

func (t *tally) observeCost(purpose string, r reply) {
	t.uncached += r.input - r.cached
	t.cached += r.cached
	t.output += r.output
	if purpose == "summary" {
		t.summaryInput += r.input
		t.summaryCached += r.cached
	}
}

func (m *model) report(start time.Time, p *os.ProcessState) report {
	m.mu.Lock()
	defer m.mu.Unlock()
	r := report{
		Finished:      m.concluded && p.Success(),
		Exit:          p.ExitCode(),
		tally:         m.tally,
		TaskKept:      ratio(m.withTask, len(m.sizes)),
		UncachedK:     ratio(m.uncached, 1000),
		BilledK:       round((float64(m.uncached) + cachedPrice*float64(m.cached) + outputPrice*float64(m.output)) / 1000),
		SummaryCached: ratio(m.summaryCached, m.summaryInput),
		GapMs:         medianMs(m.gaps),
		LateGapMs:     medianMs(m.gaps[len(m.gaps)*9/10:]),
		WallS:         round(time.Since(start).Seconds()),
		CPUS:          round((p.UserTime() + p.SystemTime()).Seconds()),
		RSSMB:         ratio(int(p.SysUsage().(*syscall.Rusage).Maxrss), 1024),
	}
	if len(m.sizes) > 0 {
		r.FirstTokens, r.PeakFill = m.sizes[0], ratio(slices.Max(m.sizes), m.sc.Window)
		r.StartMs = float64(m.firstRequest.Sub(start).Milliseconds())
	}
	for _, gap := range m.gaps {
		if m.sc.SummaryMs > 0 && gap > time.Duration(m.sc.SummaryMs)*time.Millisecond/2 {
			r.Stalls++
		}
	}
	return r
}

func medianMs(gaps []time.Duration) float64 {
	if len(gaps) == 0 {
		return 0
	}
	return round(slices.Sorted(slices.Values(gaps))[len(gaps)/2].Seconds() * 1000)
}

func ratio(a, b int) float64 { return round(float64(a) / float64(max(b, 1))) }

func round(x float64) float64 { return math.Round(x*1000) / 1000 }
