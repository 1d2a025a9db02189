package engine

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	cerrdefs "github.com/containerd/errdefs"
	"github.com/distribution/reference"
	"github.com/docker/cli/cli/config/credentials"
	"github.com/docker/docker/api/types/image"
	"github.com/docker/docker/api/types/registry"

	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
)

const (
	// hubLogin is the name under which `docker login` keeps Docker Hub's credentials.
	hubLogin    = "https://index.docker.io/v1/"
	reportEvery = 100 * time.Millisecond
)

// Report is told how a pull or a build is going.
type Report func(*sandboxv1.Progress)

// Has reports whether the engine has an image.
func (e *Engine) Has(ctx context.Context, name string) (bool, error) {
	_, err := e.ImageInspect(ctx, name)
	if err != nil && !cerrdefs.IsNotFound(err) {
		return false, e.Explain("look for the image "+name, err)
	}
	return err == nil, nil
}

// probe asks the registry whether an image could be pulled.
func (e *Engine) probe(ctx context.Context, name string) error {
	ctx, cancel := context.WithTimeout(ctx, answerWithin)
	defer cancel()
	login, loginErr := loginFor(name)
	_, err := e.DistributionInspect(ctx, name, login)
	if errors.Is(err, context.DeadlineExceeded) {
		err = errors.New("its registry does not answer")
	}
	return withLoginError(err, loginErr)
}

// Pull gets an image from its registry.
func (e *Engine) Pull(ctx context.Context, name string, report Report) error {
	activity := "pulling " + name
	report(&sandboxv1.Progress{Activity: activity})
	// A broken credential helper matters only if the image turns out to be private.
	login, loginErr := loginFor(name)
	body, err := e.ImagePull(ctx, name, image.PullOptions{RegistryAuth: login})
	if err != nil {
		return e.pullError(name, withLoginError(err, loginErr))
	}
	defer body.Close()
	layers := download{}
	var reported time.Time
	err = follow(body, func(m message) {
		if layers.note(m) && time.Since(reported) >= reportEvery {
			reported = time.Now()
			report(layers.progress(activity))
		}
	})
	if err != nil {
		return e.pullError(name, withLoginError(err, loginErr))
	}
	report(layers.progress(activity))
	return nil
}

func withLoginError(err, loginErr error) error {
	if err == nil || loginErr == nil {
		return err
	}
	return fmt.Errorf("%w (and the stored credentials cannot be read: %w)", err, loginErr)
}

func (e *Engine) pullError(name string, err error) error {
	return e.Explain("pull the image "+name, fmt.Errorf("%w; check its name, the network and `docker login`, or choose another with --image", err))
}

func loginFor(name string) (string, error) {
	named, err := reference.ParseNormalizedNamed(name)
	if err != nil {
		return "", err
	}
	login, err := storedLogin(reference.Domain(named))
	if err != nil {
		return "", err
	}
	return registry.EncodeAuthConfig(login)
}

func storedLogin(server string) (registry.AuthConfig, error) {
	if server == "docker.io" || server == "registry-1.docker.io" {
		server = hubLogin
	}
	logins, err := storedLogins(server)
	return logins[server], err
}

// storedLogins reads the credentials for one server, or for all if none is named.
func storedLogins(server string) (map[string]registry.AuthConfig, error) {
	settings, err := loadConfig()
	if err != nil {
		return nil, err
	}
	if !settings.ContainsAuth() {
		settings.CredentialsStore = credentials.DetectDefaultStore("")
	}
	servers := []string{server}
	if server == "" {
		all, err := settings.GetAllCredentials()
		if err != nil {
			return nil, err
		}
		servers = nil
		for known := range all {
			servers = append(servers, known)
		}
	}
	logins := map[string]registry.AuthConfig{}
	for _, server := range servers {
		stored, err := settings.GetAuthConfig(server)
		if err != nil {
			return logins, err
		}
		logins[server] = registry.AuthConfig{
			Username: stored.Username, Password: stored.Password, ServerAddress: server,
			IdentityToken: stored.IdentityToken, RegistryToken: stored.RegistryToken,
		}
	}
	return logins, nil
}

// message is one line of the engine's account of a pull or a build.
type message struct {
	ID, Status, Stream, Error string
	ProgressDetail            layer
	Aux                       json.RawMessage
}

type layer struct{ Current, Total int64 }

// follow reads such an account to its end. A failure comes in it, after an HTTP status of 200.
func follow(body io.Reader, each func(message)) error {
	for decoder := json.NewDecoder(body); ; {
		var m message
		if err := decoder.Decode(&m); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if m.Error != "" {
			return errors.New(strings.TrimSpace(m.Error))
		}
		each(m)
	}
}

type download map[string]layer

// note reports whether the message told of downloaded bytes.
func (d download) note(m message) bool {
	switch m.Status {
	case "Downloading":
		d[m.ID] = layer{m.ProgressDetail.Current, max(m.ProgressDetail.Current, m.ProgressDetail.Total)}
	case "Download complete", "Pull complete":
		d[m.ID] = layer{d[m.ID].Total, d[m.ID].Total}
	default:
		return false
	}
	return true
}

func (d download) progress(activity string) *sandboxv1.Progress {
	progress := &sandboxv1.Progress{Activity: activity}
	for _, layer := range d {
		progress.DoneBytes += layer.Current
		progress.TotalBytes += layer.Total
	}
	return progress
}
