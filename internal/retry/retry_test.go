package retry

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

var errPassing, errFinal = errors.New("passing"), errors.New("final")

func TestDo(t *testing.T) {
	for name, test := range map[string]struct {
		errs     []error
		atLeast  time.Duration
		cancelAt time.Duration
		attempts int
		want     error
	}{
		"stops at success":        {errs: []error{errPassing, errPassing, nil}, attempts: 3},
		"stops at a final error":  {errs: []error{errPassing, errFinal}, attempts: 2, want: errFinal},
		"gives up after patience": {atLeast: 25 * time.Second, attempts: 3, want: errPassing},
		"begins no overlong wait": {atLeast: time.Hour, attempts: 1, want: errPassing},
		"ends with its context":   {atLeast: 25 * time.Second, cancelAt: 30 * time.Second, attempts: 2, want: context.DeadlineExceeded},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx := t.Context()
				if test.cancelAt > 0 {
					var cancel context.CancelFunc
					ctx, cancel = context.WithTimeout(ctx, test.cancelAt)
					defer cancel()
				}
				attempts := 0
				_, err := Do(ctx, Policy{
					First: time.Second, Patience: time.Minute,
					Retryable: func(err error) bool { return errors.Is(err, errPassing) },
					AtLeast:   func(error) time.Duration { return test.atLeast },
				}, func() (int, error) {
					if attempts++; attempts <= len(test.errs) {
						return 0, test.errs[attempts-1]
					}
					return 0, errPassing
				})
				if !errors.Is(err, test.want) || attempts != test.attempts {
					t.Errorf("got %v after %d attempts, want %v after %d", err, attempts, test.want, test.attempts)
				}
			})
		})
	}
}

func TestWaitsDoubleUpToTheLongest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var waits []time.Duration
		_, _ = Do(t.Context(), Policy{
			First: time.Second, Longest: 4 * time.Second, Patience: time.Minute,
			Retryable: func(error) bool { return len(waits) < 4 },
			OnRetry:   func(_ error, wait time.Duration) { waits = append(waits, wait) },
		}, func() (int, error) { return 0, errPassing })
		for i, most := range []time.Duration{time.Second, 2 * time.Second, 4 * time.Second, 4 * time.Second} {
			if waits[i] > most || waits[i] < most*3/4 {
				t.Errorf("wait %d is %v, want a little under %v", i+1, waits[i], most)
			}
		}
	})
}
