package cli

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// The exit statuses.
const (
	exitDone        = 0
	exitFailed      = 1
	exitUsage       = 2
	exitIncomplete  = 3
	ExitInterrupted = 130
)

// exitError ends the program with a status. Its message is empty if the user has been told already.
type exitError struct {
	status  int
	message string
}

func (e exitError) Error() string { return e.message }

var errInterrupted = exitError{ExitInterrupted, "interrupted"}

func usagef(format string, args ...any) error {
	return exitError{exitUsage, fmt.Sprintf(format, args...)}
}

// asUsage marks an error, if there is one, as a mistake in what the user gave.
func asUsage(err error) error {
	if err == nil {
		return nil
	}
	return exitError{exitUsage, err.Error()}
}

// ending is how a turn or an analysis ended.
type ending interface {
	GetOutcome() transcriptv1.Outcome
	GetReason() string
}

// outcomeError is nil only for work that is done.
func outcomeError(end ending) error {
	switch end.GetOutcome() {
	case transcriptv1.Outcome_OUTCOME_DONE:
		return nil
	case transcriptv1.Outcome_OUTCOME_INCOMPLETE:
		return exitError{exitIncomplete, end.GetReason()}
	case transcriptv1.Outcome_OUTCOME_INTERRUPTED:
		return exitError{ExitInterrupted, end.GetReason()}
	default:
		return exitError{exitFailed, end.GetReason()}
	}
}

// statusOf gives the exit status for an error, and whether the error itself decides it.
func statusOf(err error) (code int, known bool) {
	if exit, ok := errors.AsType[exitError](err); ok {
		return exit.status, true
	}
	if status.Code(err) == codes.InvalidArgument {
		return exitUsage, true
	}
	return exitFailed, false
}

// arguments checks how many a command was given, and that none is blank, as an unset shell variable is.
func arguments(least, most int) cobra.PositionalArgs {
	return func(command *cobra.Command, args []string) error {
		if len(args) < least {
			return usagef("an argument is missing; usage: %s", command.UseLine())
		}
		if len(args) > most {
			return usagef("too many arguments (put quotes around a text of several words); usage: %s", command.UseLine())
		}
		for _, arg := range args {
			if strings.TrimSpace(arg) == "" {
				return usagef("an argument is empty; usage: %s", command.UseLine())
			}
		}
		return nil
	}
}
