package e2e

import (
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	collectorv1 "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	commonv1 "go.opentelemetry.io/proto/otlp/common/v1"
	"google.golang.org/protobuf/proto"

	"github.com/longhaul/longhaul/internal/llm/llmtest"
)

type collectedSpan struct {
	service, name, trace string
	attributes           map[string]string
}

// collector receives OTLP over HTTP.
type collector struct {
	mu    sync.Mutex
	spans []collectedSpan
	raw   []byte
}

func (c *collector) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	export := &collectorv1.ExportTraceServiceRequest{}
	if r.URL.Path != "/v1/traces" || proto.Unmarshal(body, export) != nil {
		w.WriteHeader(http.StatusBadRequest)
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.raw = append(c.raw, body...)
	for _, resource := range export.GetResourceSpans() {
		service := attributeTexts(resource.GetResource().GetAttributes())["service.name"]
		for _, scope := range resource.GetScopeSpans() {
			for _, span := range scope.GetSpans() {
				c.spans = append(c.spans, collectedSpan{service, span.GetName(), string(span.GetTraceId()), attributeTexts(span.GetAttributes())})
			}
		}
	}
}

func attributeTexts(attributes []*commonv1.KeyValue) map[string]string {
	texts := map[string]string{}
	for _, attribute := range attributes {
		texts[attribute.GetKey()] = attribute.GetValue().GetStringValue()
		if number, ok := attribute.GetValue().GetValue().(*commonv1.AnyValue_IntValue); ok {
			texts[attribute.GetKey()] = strconv.FormatInt(number.IntValue, 10)
		}
	}
	return texts
}

// find gives the first span of a service with a name, in a trace if one is given.
func (c *collector) find(t *testing.T, service, name, trace string) collectedSpan {
	t.Helper()
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, span := range c.spans {
		if span.service == service && strings.HasSuffix(span.name, name) && (trace == "" || span.trace == trace) {
			return span
		}
	}
	t.Errorf("%s has no span %q in trace %x", service, name, trace)
	return collectedSpan{}
}

// observed is a service on TCP with everything switched on.
type observed struct {
	Address, Metrics string
	command          *exec.Cmd
	logPath          string
}

func startObserved(u *user, name string, args ...string) *observed {
	s := &observed{logPath: filepath.Join(u.t.TempDir(), "log")}
	log, err := os.Create(s.logPath)
	if err != nil {
		u.t.Fatal(err)
	}
	defer log.Close()
	s.command = exec.CommandContext(u.t.Context(), binary(u.t, name),
		append(args, "--listen", "127.0.0.1:0", "--metrics-listen", "127.0.0.1:0", "--log-level", "debug")...)
	s.command.Env, s.command.Stderr = u.env, log
	if err := s.command.Start(); err != nil {
		u.t.Fatal(err)
	}
	u.t.Cleanup(func() { _ = s.command.Wait() })
	eventually(u.t, name+" has logged a line", func() bool { return strings.Contains(s.log(), "\n") })
	if first, _, _ := strings.Cut(s.log(), "\n"); json.Unmarshal([]byte(first), s) != nil {
		u.t.Fatal(first)
	}
	return s
}

func (s *observed) log() string {
	text, _ := os.ReadFile(s.logPath)
	return string(text)
}

func (s *observed) get(t *testing.T, path string) string {
	response, err := http.Get("http://" + s.Metrics + path)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	return string(body)
}

func TestATurnCanBeFollowedThroughEveryService(t *testing.T) {
	const key, token, words = "sk-the-model-key", "the-services-shared-token", "private-words"
	u, traces := newUser(t), &collector{}
	receiver := httptest.NewServer(traces)
	defer receiver.Close()
	step := llmtest.InOrder(append(
		slices.Repeat([]llmtest.Reply{{Calls: []llmtest.Call{{Name: "bash", Arguments: `{"command":"echo ` + words + ` $RANDOM; seq 450"}`}}}}, 8),
		llmtest.Reply{Text: words})...)
	model := u.serveModel(llmtest.Options{Key: key, Window: 8192, Slots: 1}, func(request llmtest.Request) llmtest.Reply {
		if request.Purpose == "step" {
			return step(request)
		}
		return llmtest.Reply{Text: "## Goal\nA summary of " + words}
	})
	u.env = append(u.env, "OPENAI_API_KEY="+key, "OPENAI_BASE_URL="+model.URL,
		"LONGHAUL_TOKEN="+token, "LONGHAUL_PRIVATE_NETWORK=1", "OTEL_EXPORTER_OTLP_ENDPOINT="+receiver.URL)
	store, compactor := startObserved(u, "store", "--data-dir", u.dataDir), startObserved(u, "compactor")
	sandboxd := startObserved(u, "sandboxd", "--data-dir", t.TempDir(), "--root", u.workspace)
	orchestrator := startObserved(u, "orchestrator", "--store-addr", store.Address, "--compactor-addr", compactor.Address, "--sandbox-addr", sandboxd.Address)

	u.ok("run", "--addr", orchestrator.Address, words)
	session := query[string](u, "SELECT id FROM sessions")[0]
	wrong := u.command("sessions", "list", "--addr", orchestrator.Address)
	wrong.Env = append(slices.Clone(u.env), "LONGHAUL_TOKEN=not-"+token)
	if result := finish(t, wrong); result.status == 0 || !strings.Contains(result.stderr, "token is missing or wrong") {
		t.Errorf("with a wrong token: %+v", result)
	}

	input := query[string](u, "SELECT sum(input_tokens) FROM charges WHERE purpose = 'step'")[0]
	var everything string
	for _, service := range []struct {
		*observed
		series []string
	}{
		{orchestrator, []string{
			`longhaul_turn_duration_seconds_count{outcome="done"} 1` + "\n",
			`longhaul_tool_duration_seconds_count{status="ok",tool="bash"} 8` + "\n",
			`longhaul_model_tokens_total{model="test-model",purpose="step",type="input"} ` + input + "\n",
			`longhaul_compactions_total{strategy="summary",trigger="threshold"} `,
			`longhaul_rpc_duration_seconds_count{code="Unauthenticated",method="unknown"} 1` + "\n",
		}},
		{compactor, []string{`longhaul_model_request_duration_seconds_count{model="test-model",purpose="summary",result="stop"} `}},
		{sandboxd, []string{`longhaul_rpc_open{method="/longhaul.sandbox.v1.SandboxService/Exec"} 0`}},
		{store, []string{`longhaul_rpc_duration_seconds_count{code="OK",method="/longhaul.store.v1.StoreService/Append"} `}},
	} {
		name, metrics := filepath.Base(service.command.Path), service.get(t, "/metrics")
		for _, series := range service.series {
			if !strings.Contains(metrics, series) {
				t.Errorf("%s has no series %s", name, series)
			}
		}
		if health := service.get(t, "/healthz"); health != "ok\n" {
			t.Errorf("%s's health is %q", name, health)
		}
		// A service sends its last spans as it stops.
		if err := errors.Join(service.command.Process.Signal(syscall.SIGTERM), service.command.Wait()); err != nil {
			t.Errorf("stopping %s: %v", name, err)
		}
		log := service.log()
		for line := range strings.Lines(log) {
			if !json.Valid([]byte(line)) {
				t.Errorf("%s logged no JSON: %s", name, line)
			}
		}
		if !strings.Contains(log, `"session":"`+session+`","trace":"`) {
			t.Errorf("%s's log never names the session and its trace", name)
		}
		everything += metrics + log
	}

	turn := traces.find(t, "orchestrator", "invoke_agent longhaul", "")
	traces.find(t, "store", "/Append", turn.trace)
	traces.find(t, "sandboxd", "/Exec", turn.trace)
	traces.find(t, "agentctl", "/Session", "")
	request, summary := traces.find(t, "orchestrator", "chat test-model", turn.trace), traces.find(t, "compactor", "chat test-model", turn.trace)
	for _, attribute := range []struct {
		span      collectedSpan
		key, want string
	}{
		{turn, "gen_ai.conversation.id", session},
		{request, "gen_ai.usage.input_tokens", strconv.Itoa(model.Requests("step")[0].Tokens)},
		{summary, "gen_ai.usage.cache_read.input_tokens", strconv.Itoa(model.Requests("summary")[0].Cached)},
		{summary, "gen_ai.conversation.id", session},
		{traces.find(t, "orchestrator", "execute_tool bash", turn.trace), "gen_ai.tool.call.id", "call_1"},
	} {
		if got := attribute.span.attributes[attribute.key]; got != attribute.want {
			t.Errorf("%s of %q is %q, want %q", attribute.key, attribute.span.name, got, attribute.want)
		}
	}
	for _, secret := range []string{key, token, words} {
		if strings.Contains(everything+string(traces.raw), secret) {
			t.Errorf("%q is in the logs, the metrics or the traces", secret)
		}
	}
}
