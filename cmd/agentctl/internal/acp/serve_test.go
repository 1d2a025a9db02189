package acp

import (
	"context"
	"io"
	"strings"
	"testing"
	"testing/synctest"
)

func TestWhatIsNoRequestIsRefused(t *testing.T) {
	var out, log strings.Builder
	in := strings.NewReader(`[{"jsonrpc":"2.0","id":1,"method":"session/new","params":{"secret":"sesame"}}]` + "\n" + `{"id":2,"method":5}` + "\n")
	if err := Serve(t.Context(), Config{Log: &log}, in, &out); err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{`"id":null,"error":{"code":-32600`, `"id":2,"error":{"code":-32600`} {
		if !strings.Contains(out.String(), want) || strings.Contains(log.String(), "sesame") {
			t.Errorf("want %s in %s; the log is %s", want, &out, &log)
		}
	}
}

// If Serve waited for ever, synctest would report a deadlock.
func TestServeEndsThoughTheEditorHasStoppedReading(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		unread, out := io.Pipe()
		defer unread.Close()
		ctx, stop := context.WithCancel(t.Context())
		go func() {
			synctest.Wait()
			stop()
		}()
		if err := Serve(ctx, Config{Log: io.Discard}, strings.NewReader("?\n?\n?\n"), out); err != nil {
			t.Error(err)
		}
	})
}
