// Command load runs many sessions at once through the four binaries. See docs/performance.md.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"syscall"
	"time"
)

type options struct {
	sessions, steps int
	tools, postgres bool
	think           time.Duration
	image           string
	// volume is where the claim of the namespace "load" keeps its files. It is empty for Docker.
	volume string
	// others has, by name, the main process of each other program whose CPU is reported.
	others map[string]int
}

func main() {
	o := options{others: map[string]int{}}
	flag.IntVar(&o.sessions, "sessions", 50, "how many sessions run at once")
	flag.IntVar(&o.steps, "steps", 30, "measured steps in each session")
	flag.BoolVar(&o.tools, "tools", true, "each step runs a command in a container; if false, each is a turn with no tool")
	flag.BoolVar(&o.postgres, "postgres", false, "the store uses a PostgreSQL server that is started here, in place of SQLite")
	flag.DurationVar(&o.think, "think", 2*time.Second, "the model's mean time for a reply; 0 finds the highest rate")
	flag.StringVar(&o.image, "image", "longhaul-test:debian", "the sandboxes' image")
	flag.StringVar(&o.volume, "volume", "", "run the sandboxes as pods, with this folder as their volume; run sets it for -pods")
	flag.Func("report", "also report the CPU of `NAME=PID`", func(value string) (err error) {
		name, pid, _ := strings.Cut(value, "=")
		o.others[name], err = strconv.Atoi(pid)
		return err
	})
	flag.Parse()
	if flag.NArg() > 0 || o.sessions < 1 || o.steps < 1 || o.think < 0 {
		flag.Usage()
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	r, err := measure(ctx, o)
	stop()
	if err == nil {
		r.print(os.Stdout)
		err = errors.Join(r.errors...)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "load:", err)
		os.Exit(1)
	}
}
