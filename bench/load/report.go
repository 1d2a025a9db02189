package main

import (
	"fmt"
	"io"
	"maps"
	"math"
	"runtime"
	"slices"
	"time"
)

type report struct {
	options
	before, after snapshot
	gaps          []time.Duration
	errors        []error
}

// percentile is the nearest-rank one, of values in order.
func percentile(sorted []time.Duration, share float64) time.Duration {
	if len(sorted) == 0 {
		return 0
	}
	return sorted[int(math.Ceil(share*float64(len(sorted))))-1]
}

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1000 }

func (r *report) print(w io.Writer) {
	slices.Sort(r.gaps)
	wall, busy := r.after.time.Sub(r.before.time), r.after.machine-r.before.machine
	requests := float64(r.sessions * (r.steps + 2))
	fmt.Fprintf(w, "%d sessions, tools %t, PostgreSQL %t, think %v: %d errors\n", r.sessions, r.tools, r.postgres, r.think, len(r.errors))
	fmt.Fprintf(w, "step latency over %d steps: median %.1f ms, 99th percentile %.1f ms\n",
		len(r.gaps), milliseconds(percentile(r.gaps, 0.5)), milliseconds(percentile(r.gaps, 0.99)))
	fmt.Fprintf(w, "%.0f steps a second for %.1f s, with %d cores %.0f%% busy\n\n",
		requests/wall.Seconds(), wall.Seconds(), runtime.NumCPU(), 100*busy.Seconds()/wall.Seconds()/float64(runtime.NumCPU()))

	fmt.Fprint(w, "| Process | CPU ms a step | Peak MiB | KiB a session |\n|---|--:|--:|--:|\n")
	for _, name := range slices.Sorted(maps.Keys(r.after.services)) {
		before, after := r.before.services[name], r.after.services[name]
		busy -= after.cpu - before.cpu
		fmt.Fprintf(w, "| %s | %.2f | %d | %d |\n", name,
			milliseconds(after.cpu-before.cpu)/requests, after.peakKiB>>10, (after.peakKiB-before.peakKiB)/r.sessions)
	}
	for _, name := range slices.Sorted(maps.Keys(r.others)) {
		used := r.after.others[name] - r.before.others[name]
		busy -= used
		fmt.Fprintf(w, "| %s | %.2f | | |\n", name, milliseconds(used)/requests)
	}
	self := r.after.self.cpu - r.before.self.cpu
	fmt.Fprintf(w, "| the model and the clients | %.2f | | |\n", milliseconds(self)/requests)
	fmt.Fprintf(w, "| the engine, the containers and all else | %.2f | | |\n", milliseconds(busy-self)/requests)
}
