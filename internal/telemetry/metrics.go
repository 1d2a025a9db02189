package telemetry

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

// maxNames bounds the models, and the tools, that get series of their own: callers and models choose these names.
const maxNames = 100

type instruments struct {
	calls, turns, requests, tools *prometheus.HistogramVec
	openCalls                     *prometheus.GaugeVec
	tokens, cost, compactions     *prometheus.CounterVec
	takeovers                     *prometheus.CounterVec
	modelNames, toolNames         names
}

// metrics is nil until StartMetrics.
var metrics atomic.Pointer[instruments]

// StartMetrics serves /metrics for Prometheus and /healthz for probes, until the listener is closed.
func StartMetrics(listener net.Listener) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	metrics.Store(newInstruments(promauto.With(prometheus.WrapRegistererWithPrefix("longhaul_", registry))))

	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: 8}))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	server := &http.Server{Handler: mux, ReadTimeout: 10 * time.Second, WriteTimeout: 30 * time.Second, IdleTimeout: 2 * time.Minute}
	go func() {
		if err := server.Serve(listener); !errors.Is(err, net.ErrClosed) {
			slog.Error("metrics are no longer served", "error", err)
		}
	}()
}

func newInstruments(factory promauto.Factory) *instruments {
	seconds := func(name, help string, shortest float64, labels ...string) *prometheus.HistogramVec {
		return factory.NewHistogramVec(prometheus.HistogramOpts{
			Name: name + "_duration_seconds", Help: help, Buckets: prometheus.ExponentialBuckets(shortest, 2.5, 12),
		}, labels)
	}
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return factory.NewCounterVec(prometheus.CounterOpts{Name: name + "_total", Help: help}, labels)
	}
	return &instruments{
		calls:       seconds("rpc", "Calls and streams that this service has served.", 0.0005, "method", "code"),
		turns:       seconds("turn", "Turns that have ended.", 0.5, "outcome"),
		requests:    seconds("model_request", "Requests to a model. Each retry counts.", 0.025, "model", "purpose", "result"),
		tools:       seconds("tool", "Tool calls.", 0.01, "tool", "status"),
		openCalls:   factory.NewGaugeVec(prometheus.GaugeOpts{Name: "rpc_open", Help: "Calls and streams that are being served."}, []string{"method"}),
		tokens:      counter("model_tokens", "Tokens by the provider's count. Input includes cached and cache_write.", "model", "purpose", "type"),
		cost:        counter("model_cost_usd", "The cost of the requests whose price is known.", "model", "purpose"),
		compactions: counter("compactions", "Compactions that were stored.", "trigger", "strategy"),
		takeovers:   counter("takeovers", "Turns that went on here after they had lost their orchestrator."),
	}
}

// names keeps a label's values few and short.
type names struct {
	mu   sync.Mutex
	seen map[string]bool
}

func (n *names) label(name string) string {
	const longest = 128
	n.mu.Lock()
	defer n.mu.Unlock()
	if !n.seen[name] && (len(n.seen) == maxNames || len(name) > longest) {
		return "other"
	}
	if n.seen == nil {
		n.seen = map[string]bool{}
	}
	n.seen[name] = true
	return name
}
