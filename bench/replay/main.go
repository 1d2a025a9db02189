// Command replay plays a folder of recorded transcripts through the compactor. See docs/performance.md.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"

	"github.com/longhaul/longhaul/internal/rpc"
	compactorv1 "github.com/longhaul/longhaul/proto/longhaul/compactor/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/compactor"
)

func main() {
	windows := flag.String("windows", "16000,32000,128000", "context windows, in tokens")
	strategies := flag.String("strategies", "summary,prune,delete", "the strategies to try first")
	flag.Usage = func() {
		fmt.Fprintln(os.Stderr, "usage: replay [flags] FOLDER\n\nFOLDER holds NAME.jsonl, one Chat Completions message a line, and optionally usage/NAME.json.")
		flag.PrintDefaults()
	}
	flag.Parse()
	if flag.NArg() != 1 {
		flag.Usage()
		os.Exit(2)
	}
	if err := run(context.Background(), os.Stdout, flag.Arg(0), *windows, *strategies); err != nil {
		fmt.Fprintln(os.Stderr, "replay:", err)
		os.Exit(1)
	}
}

// setup is one way to replay the transcripts.
type setup struct {
	window   int32
	strategy transcriptv1.Strategy
}

func parseSetups(windows, strategies string) ([]setup, error) {
	var setups []setup
	for window := range strings.SplitSeq(windows, ",") {
		tokens, err := strconv.ParseInt(strings.TrimSpace(window), 10, 32)
		if err != nil {
			return nil, fmt.Errorf("-windows: %q is no number of tokens", window)
		}
		for name := range strings.SplitSeq(strategies, ",") {
			strategy := transcriptv1.Strategy_value["STRATEGY_"+strings.ToUpper(strings.TrimSpace(name))]
			if strategy == 0 {
				return nil, fmt.Errorf("-strategies: %q is not summary, prune or delete", name)
			}
			setups = append(setups, setup{int32(tokens), transcriptv1.Strategy(strategy)})
		}
	}
	return setups, nil
}

// run writes the report, and fails if a request overflowed.
func run(ctx context.Context, out io.Writer, folder, windows, strategies string) error {
	setups, err := parseSetups(windows, strategies)
	if err != nil {
		return err
	}
	recordings, err := load(folder)
	if err != nil {
		return err
	}
	listener, conn, err := rpc.InMemory()
	if err != nil {
		return err
	}
	defer conn.Close()
	ctx, stop := context.WithCancel(ctx)
	served := make(chan error, 1)
	go func() { served <- compactor.Serve(ctx, listener, compactor.Config{}) }()
	err = report(ctx, out, compactorv1.NewCompactorServiceClient(conn), recordings, setups)
	stop()
	return errors.Join(err, <-served)
}
