// Package engine finds the user's Docker engine, and gets images into it.
package engine

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/docker/cli/cli/config"
	"github.com/docker/cli/cli/config/configfile"
	"github.com/docker/docker/client"
	"github.com/docker/go-connections/tlsconfig"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

const answerWithin = 10 * time.Second

// Engine is a client of an engine that has answered.
type Engine struct{ *client.Client }

// Lazy connects on first use, and tries again after a failure. Its zero value is usable.
type Lazy struct {
	mu     sync.Mutex
	engine *Engine
}

// Get returns the engine that Docker's variables and contexts select.
func (l *Lazy) Get(ctx context.Context) (*Engine, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	var err error
	if l.engine == nil {
		l.engine, err = connect(ctx)
	}
	return l.engine, err
}

// Close drops idle connections.
func (l *Lazy) Close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.engine != nil {
		_ = l.engine.Close()
	}
}

func connect(ctx context.Context) (*Engine, error) {
	api, err := newClient()
	if err != nil {
		return nil, status.Errorf(codes.FailedPrecondition, "cannot use Docker's settings: %s; check DOCKER_HOST and `docker context ls`", oneLine(err))
	}
	engine := &Engine{api}
	ctx, cancel := context.WithTimeout(ctx, answerWithin)
	defer cancel()
	ping, err := api.Ping(ctx)
	if err != nil {
		_ = api.Close()
		return nil, engine.silent(err)
	}
	api.NegotiateAPIVersionPing(ping)
	return engine, nil
}

func newClient() (*client.Client, error) {
	target, err := findEndpoint()
	if err != nil {
		return nil, err
	}
	if strings.HasPrefix(target.host, "ssh:") {
		return nil, fmt.Errorf("%s is reached by SSH, and cannot mount this machine's folders", target.host)
	}
	options := []client.Opt{client.WithHost(target.host), client.WithVersionFromEnv()}
	if target.tls != nil && strings.HasPrefix(target.host, "tcp:") {
		settings, err := tlsconfig.Client(*target.tls)
		if err != nil {
			return nil, err
		}
		secure := &http.Client{Transport: &http.Transport{TLSClientConfig: settings}, CheckRedirect: client.CheckRedirect}
		options = append([]client.Opt{client.WithHTTPClient(secure)}, options...)
	}
	return client.NewClientWithOpts(options...)
}

type endpoint struct {
	host string
	tls  *tlsconfig.Options
}

// findEndpoint chooses as the docker command does. The client library knows nothing of contexts.
func findEndpoint() (endpoint, error) {
	host, name := os.Getenv(client.EnvOverrideHost), os.Getenv("DOCKER_CONTEXT")
	if host == "" && name == "" {
		settings, err := loadConfig()
		if err != nil {
			return endpoint{}, err
		}
		name = settings.CurrentContext
	}
	if host == "" && name != "" && name != "default" {
		return contextEndpoint(name)
	}
	target := endpoint{host: cmp.Or(host, client.DefaultDockerHost)}
	if verify := os.Getenv(client.EnvTLSVerify) != ""; verify || os.Getenv("DOCKER_TLS") != "" {
		target.tls = certificates(cmp.Or(os.Getenv(client.EnvOverrideCertPath), configFolder()), !verify)
	}
	return target, nil
}

func contextEndpoint(name string) (endpoint, error) {
	id := fmt.Sprintf("%x", sha256.Sum256([]byte(name)))
	data, err := os.ReadFile(filepath.Join(configFolder(), "contexts", "meta", id, "meta.json"))
	var meta struct {
		Endpoints struct {
			Docker struct {
				Host          string
				SkipTLSVerify bool
			}
		}
	}
	if err == nil {
		err = json.Unmarshal(data, &meta)
	}
	if err != nil {
		return endpoint{}, fmt.Errorf("context %q: %w", name, err)
	}
	target := endpoint{host: meta.Endpoints.Docker.Host}
	files := certificates(filepath.Join(configFolder(), "contexts", "tls", id, "docker"), meta.Endpoints.Docker.SkipTLSVerify)
	if files.CAFile != "" || files.CertFile != "" || files.InsecureSkipVerify {
		target.tls = files
	}
	return target, nil
}

func certificates(folder string, skipVerify bool) *tlsconfig.Options {
	existing := func(name string) string {
		path := filepath.Join(folder, name)
		if _, err := os.Stat(path); err != nil {
			return ""
		}
		return path
	}
	return &tlsconfig.Options{
		CAFile: existing("ca.pem"), CertFile: existing("cert.pem"), KeyFile: existing("key.pem"),
		InsecureSkipVerify: skipVerify, ExclusiveRootPools: true,
	}
}

func configFolder() string {
	if folder := os.Getenv(config.EnvOverrideConfigDir); folder != "" {
		return folder
	}
	return config.Dir()
}

func loadConfig() (*configfile.ConfigFile, error) { return config.Load(configFolder()) }

// Explain turns the engine's error into one line that says what could not be done.
func (e *Engine) Explain(doing string, err error) error {
	if errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		return status.FromContextError(err).Err()
	}
	if client.IsErrConnectionFailed(err) {
		return e.silent(err)
	}
	if strings.Contains(err.Error(), "no space left on device") {
		return status.Errorf(codes.ResourceExhausted, "cannot %s: the Docker engine's disk is full; free some space (`docker system df` shows what takes it) and try again", doing)
	}
	return status.Errorf(codes.FailedPrecondition, "cannot %s: %s", doing, oneLine(err))
}

func (e *Engine) silent(err error) error {
	if errors.Is(err, fs.ErrPermission) {
		return status.Errorf(codes.FailedPrecondition, "this user may not use the Docker engine at %s: join the docker group, or use rootless Docker", e.DaemonHost())
	}
	cause := ""
	if text := oneLine(err); !strings.HasPrefix(text, "Cannot connect") {
		cause = " (" + text + ")"
	}
	return status.Errorf(codes.FailedPrecondition,
		"no Docker engine answers at %s%s: start Docker, set DOCKER_HOST, or install it from https://docs.docker.com/get-started/get-docker/", e.DaemonHost(), cause)
}

func oneLine(err error) string {
	return strings.Join(strings.Fields(strings.TrimPrefix(err.Error(), "Error response from daemon: ")), " ")
}
