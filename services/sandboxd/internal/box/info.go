package box

import (
	"context"
	"encoding/json"
	"errors"
	"net"
	"net/http"
	"slices"

	"github.com/longhaul/longhaul/services/sandboxd/internal/engine"
)

// engineInfo is what an engine says about how it treats users and files.
type engineInfo struct {
	OperatingSystem string
	SecurityOptions []string
	// Rootless is the only way in which Podman 4.3 says so.
	Rootless       bool
	BuildahVersion string
}

func (i engineInfo) isPodman() bool { return i.BuildahVersion != "" }

func (i engineInfo) has(option string) bool {
	return slices.Contains(i.SecurityOptions, "name="+option)
}

func (i engineInfo) isRootless() bool { return i.Rootless || i.has("rootless") }

// describeEngine makes the request itself, as Docker's client drops the fields that are not Docker's.
func describeEngine(ctx context.Context, e *engine.Engine) (engineInfo, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://engine/v"+e.ClientVersion()+"/info", nil)
	if err != nil {
		return engineInfo{}, err
	}
	transport := http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) { return e.Dialer()(ctx) }}
	response, err := transport.RoundTrip(request)
	if err != nil {
		// The client's own error tells best why an engine is silent.
		if _, silent := e.Ping(ctx); silent != nil {
			err = silent
		}
		return engineInfo{}, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return engineInfo{}, errors.New(response.Status)
	}
	var info engineInfo
	err = json.NewDecoder(response.Body).Decode(&info)
	return info, err
}
