package plain_test

import (
	"testing"

	"github.com/longhaul/longhaul/cmd/agentctl/internal/plain"
)

func TestVisibleDropsNothing(t *testing.T) {
	got := plain.Visible("echo\x1b_ ; touch hidden\r\n\té\u202e\u009b\x7f\xe9\uFFFD")
	if want := "echo^[_ ; touch hidden^M\n\té<U+202E><U+009B>^?<E9>\uFFFD"; got != want {
		t.Fatalf("got %q, want %q", got, want)
	}
}
