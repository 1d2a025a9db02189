package telemetry

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

func setOTEL(t *testing.T, variables string) {
	for _, name := range []string{"SDK_DISABLED", "TRACES_EXPORTER", "EXPORTER_OTLP_ENDPOINT", "EXPORTER_OTLP_TRACES_ENDPOINT", "EXPORTER_OTLP_PROTOCOL", "EXPORTER_OTLP_TRACES_PROTOCOL"} {
		t.Setenv("OTEL_"+name, "")
	}
	for variable := range strings.FieldsSeq(variables) {
		name, value, _ := strings.Cut(variable, "=")
		t.Setenv("OTEL_"+name, value)
	}
}

// No span is made here, so no exporter connects.
func TestTracesAreOffUnlessConfigured(t *testing.T) {
	const endpoint = "EXPORTER_OTLP_ENDPOINT=http://127.0.0.1:1 "
	for variables, want := range map[string]string{
		"":                            "off",
		"EXPORTER_OTLP_PROTOCOL=grpc": "off",
		endpoint:                      "on",
		"EXPORTER_OTLP_TRACES_ENDPOINT=http://127.0.0.1:1/v1/traces": "on",
		endpoint + "EXPORTER_OTLP_PROTOCOL=grpc":                     "on",
		endpoint + "SDK_DISABLED=TRUE":                               "off",
		endpoint + "TRACES_EXPORTER=none":                            "off",
		"TRACES_EXPORTER=zipkin":                                     "must be otlp or none",
		endpoint + "EXPORTER_OTLP_TRACES_PROTOCOL=http/json":         "must be http/protobuf or grpc",
	} {
		setOTEL(t, variables)
		got := "off"
		if exporter, err := configuredExporter(t.Context()); err != nil {
			got = err.Error()
		} else if exporter != nil {
			got, _ = "on", exporter.Shutdown(t.Context())
		}
		if !strings.HasSuffix(got, want) {
			t.Errorf("%s: got %q, want %q", variables, got, want)
		}
	}
}

func TestLostSpansAreReported(t *testing.T) {
	collector := httptest.NewServer(http.NotFoundHandler())
	defer collector.Close()
	setOTEL(t, "EXPORTER_OTLP_ENDPOINT="+collector.URL)
	flush, err := StartTraces(t.Context(), "test")
	if err != nil {
		t.Fatal(err)
	}
	_, end := Turn(t.Context())
	end(transcriptv1.Outcome_OUTCOME_DONE, 1)
	if err := flush(); err == nil || !strings.Contains(err.Error(), "404") {
		t.Errorf("got %v, want the collector's answer", err)
	}
}

func TestLogs(t *testing.T) {
	defer slog.SetDefault(slog.Default())
	defer logging.Store(false)
	var out bytes.Buffer
	serve := func(session string, err error) string {
		out.Reset()
		header, _ := sessionSender{}.GetRequestMetadata(WithSession(t.Context(), session))
		_, end := Call(metadata.NewIncomingContext(t.Context(), metadata.New(header)), "/Store/Append")
		end(err)
		return out.String()
	}
	slog.SetDefault(slog.New(slog.NewTextHandler(&out, nil)))
	if line := serve("abc", errors.New("disk")); line != "" {
		t.Errorf("logged before it was started: %s", line)
	}

	StartLogs(&out, "store", slog.LevelInfo)
	for _, err := range []error{nil, context.Canceled, status.Error(codes.NotFound, "no such session")} {
		if line := serve("abc", err); line != "" {
			t.Errorf("%v was logged: %s", err, line)
		}
	}
	line := serve("a\nb", errors.New("disk\nfull"))
	for _, want := range []string{`"level":"ERROR"`, `"service":"store"`, `"session":"a%0Ab"`, `"error":"disk\nfull"`} {
		if !strings.Contains(line, want) {
			t.Errorf("no %s in %s", want, line)
		}
	}
}

func TestLabelsAreBounded(t *testing.T) {
	var tools names
	if got := tools.label(strings.Repeat("x", 1000)); got != "other" {
		t.Errorf("a long name gave %.20q", got)
	}
	for i := range maxNames {
		tools.label(fmt.Sprint(i))
	}
	if known, fresh := tools.label("99"), tools.label("fresh"); known != "99" || fresh != "other" {
		t.Errorf("got %q and %q", known, fresh)
	}
}
