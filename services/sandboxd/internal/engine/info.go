package engine

import (
	"context"
	"encoding/json"
	"errors"
	"net"
	"net/http"
	"slices"
)

// Info is what an engine says about how it treats users and files.
type Info struct {
	OperatingSystem string
	SecurityOptions []string
	// Rootless is the only way in which Podman 4.3 says so.
	Rootless       bool
	BuildahVersion string
}

// IsPodman goes by a field that Docker lacks.
func (i Info) IsPodman() bool { return i.BuildahVersion != "" }

// Has reports whether a security option is on.
func (i Info) Has(option string) bool {
	return slices.Contains(i.SecurityOptions, "name="+option)
}

// IsRootless means that a container's root is the engine's user.
func (i Info) IsRootless() bool { return i.Rootless || i.Has("rootless") }

// Describe makes the request itself, as Docker's client drops the fields that are not Docker's.
func (e *Engine) Describe(ctx context.Context) (Info, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://engine/v"+e.ClientVersion()+"/info", nil)
	if err != nil {
		return Info{}, err
	}
	transport := http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) { return e.Dialer()(ctx) }}
	response, err := transport.RoundTrip(request)
	if err != nil {
		// The client's own error tells best why an engine is silent.
		if _, silent := e.Ping(ctx); silent != nil {
			err = silent
		}
		return Info{}, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return Info{}, errors.New(response.Status)
	}
	var info Info
	err = json.NewDecoder(response.Body).Decode(&info)
	return info, err
}
