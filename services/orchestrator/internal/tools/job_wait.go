package tools

import (
	"context"
	"fmt"
	"regexp"
	"time"
)

const (
	// drainTime is how long the end of a job's output may lag behind its command's exit.
	drainTime = 3 * time.Second
	// inputPatience is how long a wait lasts for a job that only waits for input.
	inputPatience = 3 * time.Second
	// maxLookSeconds is the longest pause between two looks at a job.
	maxLookSeconds = 20
	// idleTicksPerSecond is a fiftieth of a processor.
	idleTicksPerSecond = 2
)

// wait returns when there is something to tell, with the rest of the sentence "job 1 is still running". A timeout of 0 is none.
func (j *job) wait(ctx context.Context, call Call, matched chan struct{}, timeout time.Duration) (string, error) {
	if j.hasEnded() {
		return "", nil
	}
	watching, stop := context.WithCancel(ctx)
	stalls := make(chan string)
	go func() {
		defer close(stalls)
		j.watch(watching, call, stalls)
	}()
	defer func() {
		stop()
		for range stalls {
		}
	}()

	var expired, drained <-chan time.Time
	if timeout > 0 {
		expired = time.After(timeout)
	}
	exited := j.exited
	if j.exitTold.Load() {
		exited = nil
	}
	for {
		select {
		case <-j.ended:
			return "", nil
		case <-exited:
			exited, drained = nil, time.After(drainTime)
		case <-drained:
			j.exitTold.Store(true)
			return "", nil
		case <-matched:
			return ", and printed what you waited for", nil
		case <-expired:
			return fmt.Sprint(" after ", timeout.Round(time.Second)), nil
		case stall := <-stalls:
			// A stall is a guess, and a call with a timeout needs none.
			if timeout == 0 && ctx.Err() == nil {
				return ", but " + stall + ". To wait all the same, give timeout_seconds", nil
			}
		case <-ctx.Done():
			return "", ctx.Err()
		}
	}
}

// prompt matches an unfinished line that asks for something. An event loop reads its input in a way that job_look cannot see.
var prompt = regexp.MustCompile(`(?:[?:>] ?|[\])$#›] )\z`)

// watch tells of a job that is idle and will not end by itself, until ctx ends. All the while
// it has a command running in the sandbox, so sandboxd does not remove that as idle.
func (j *job) watch(ctx context.Context, call Call, stalls chan<- string) {
	var last struct {
		state string
		ticks int
		since time.Time
	}
	for seconds := 1; ctx.Err() == nil; seconds = min(seconds+1, maxLookSeconds) {
		var ticks, reads, port int
		result, err := call.quietShell(ctx, j.script(fmt.Sprint("job_look ", seconds)))
		if _, unreadable := fmt.Sscan(result.Text, &ticks, &reads, &port); err != nil || unreadable != nil {
			// The job's own stream tells of a lost sandbox.
			select {
			case <-time.After(time.Second):
			case <-ctx.Done():
			}
			continue
		}
		stall, state, patience := "", "", inputPatience
		if output := j.output.end(); !j.inputClosed.Load() && (reads > 0 || prompt.MatchString(withoutEscapes(output))) {
			stall, state = "seems to wait for input: type some, or close it", "input "+output
		} else if port > 0 {
			stall = fmt.Sprintf("only listens on port %d, as a server does", port)
			state, patience = stall, call.Jobs.serverPatience
		}
		if used := ticks - last.ticks; state != last.state || used < 0 || used > idleTicksPerSecond*seconds {
			last.state, last.since = state, time.Now()
		} else if stall != "" && time.Since(last.since) >= patience {
			stalls <- stall
		}
		last.ticks = ticks
	}
}
