package repl

import (
	"context"
	"errors"
	"sync"
	"time"
)

// grace is how long an interrupted cell has to stop before its REPL is killed.
const grace = 2 * time.Second

// Call is a cell's llm_query or, if it is Recursive, its rlm_query.
type Call struct {
	ID        int
	Prompt    string
	Recursive bool
	// Context is JSON; empty if none was given.
	Context string
}

// Answer is the state of `answer`.
type Answer struct {
	Content, Diff string
	Ready         bool
}

// Done is how a cell ended.
type Done struct {
	// Output is the first MiB of what it printed, and Dropped counts the bytes after that.
	Output  string
	Dropped int64
	// Error is a traceback.
	Error     string
	Variables []string
	// Answer is nil if `answer` could not be read.
	Answer *Answer

	TimedOut bool `json:"-"`
	// Lost says why the REPL has ended, with all of its variables. It is nil if it lives.
	Lost error `json:"-"`
}

// Cell is code to run.
type Cell struct {
	Code string
	// Timeout does not count the time for which a call is open.
	Timeout time.Duration
	// Serve answers a call, in a goroutine of its own.
	Serve func(context.Context, Call) (string, error)
}

type reply struct {
	ID    int    `json:"id"`
	Text  string `json:"text"`
	Error string `json:"error,omitempty"`
}

type code struct {
	Code string `json:"code"`
}

// Run runs a cell to its end. Calls that it leaves open are cancelled. If ctx ends, it is interrupted as by its timeout.
func (r *REPL) Run(ctx context.Context, cell Cell) (done Done) {
	var working sync.WaitGroup
	serving, stopServing := context.WithCancel(ctx)
	replies, open := make(chan reply), int32(0)
	defer func() {
		for stopServing(); open > 0; open-- {
			r.send(<-replies)
		}
		working.Wait()
	}()
	lost := func(why error) Done {
		r.Close()
		return Done{TimedOut: done.TimedOut, Lost: why}
	}

	var kill <-chan time.Time
	stop := ctx.Done()
	interrupt := func() {
		stop, kill = nil, time.After(grace)
		stopServing()
		working.Go(func() {
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), grace)
			defer cancel()
			r.interrupt(ctx)
		})
	}

	r.send(code{cell.Code})
	for left := cell.Timeout; ; {
		var timeout <-chan time.Time
		began := time.Now()
		if open == 0 && kill == nil {
			timeout = time.After(left)
		}
		select {
		case next := <-r.messages:
			switch {
			case next.Done != nil:
				next.Done.TimedOut = done.TimedOut
				return *next.Done
			case next.Call == nil:
				return lost(r.ending())
			case open >= r.setup.Concurrency:
				r.send(reply{ID: next.Call.ID, Error: "too many calls are open"})
			default:
				open++
				go func() { replies <- serve(serving, cell, *next.Call) }()
			}
		case answered := <-replies:
			open--
			r.send(answered)
		case <-timeout:
			done.TimedOut = true
			interrupt()
		case <-stop:
			interrupt()
		case <-kill:
			return lost(errors.New("it did not stop when it was interrupted"))
		}
		if timeout != nil {
			left -= time.Since(began)
		}
	}
}

func serve(ctx context.Context, cell Cell, call Call) reply {
	text, err := cell.Serve(ctx, call)
	if err != nil {
		return reply{ID: call.ID, Error: err.Error()}
	}
	return reply{ID: call.ID, Text: text}
}
