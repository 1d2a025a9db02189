package sandbox_test

import (
	"context"
	"maps"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	"github.com/longhaul/longhaul/services/orchestrator/internal/sandbox"
)

// health is a connection that answers health checks, or is down.
type health struct {
	grpc.ClientConnInterface
	up bool
}

func (h health) Invoke(_ context.Context, _ string, _, reply any, _ ...grpc.CallOption) error {
	if !h.up {
		return status.Error(codes.Unavailable, "down")
	}
	reply.(*grpc_health_v1.HealthCheckResponse).Status = grpc_health_v1.HealthCheckResponse_SERVING
	return nil
}

func TestWhichHostASessionGets(t *testing.T) {
	embedded := sandbox.Host{}
	a, b := sandbox.Host{Address: "a", Conn: health{up: true}}, sandbox.Host{Address: "b", Conn: health{up: true}}
	down := sandbox.Host{Address: "down", Conn: health{}}
	for name, c := range map[string]struct {
		hosts   sandbox.Hosts
		spec    *sandboxv1.Spec
		want    []string
		refusal string
	}{
		"a new one gets any that is up":         {hosts: sandbox.Hosts{a, down, b}, want: []string{"a", "b"}},
		"none is up":                            {hosts: sandbox.Hosts{down, down}, refusal: "none of the 2"},
		"it stays on its own":                   {hosts: sandbox.Hosts{a, b}, spec: &sandboxv1.Spec{Host: "b"}, want: []string{"b"}},
		"even while that is down":               {hosts: sandbox.Hosts{a, down}, spec: &sandboxv1.Spec{Host: "down"}, want: []string{"down"}},
		"a mounted folder outlives its host":    {hosts: sandbox.Hosts{a, b}, spec: &sandboxv1.Spec{Host: "gone"}, want: []string{"a", "b"}},
		"and may go on in this process":         {hosts: sandbox.Hosts{embedded}, spec: &sandboxv1.Spec{Host: "a"}, want: []string{""}},
		"an upload does not":                    {hosts: sandbox.Hosts{a, b}, spec: &sandboxv1.Spec{Host: "gone", Upload: "u"}, refusal: `"gone"`},
		"nor is it sought in this process":      {hosts: sandbox.Hosts{embedded}, spec: &sandboxv1.Spec{Host: "a", Upload: "u"}, refusal: `"a"`},
		"a lone host may have had another name": {hosts: sandbox.Hosts{b}, spec: &sandboxv1.Spec{Host: "a", Upload: "u"}, want: []string{"b"}},
	} {
		t.Run(name, func(t *testing.T) {
			got := map[string]bool{}
			for range 100 {
				host, err := c.hosts.For(t.Context(), c.spec)
				if err == nil {
					got[host.Address] = true
				} else if c.refusal == "" || status.Code(err) != codes.FailedPrecondition || !strings.Contains(err.Error(), c.refusal) {
					t.Fatal(err)
				}
			}
			if hosts := slices.Sorted(maps.Keys(got)); !slices.Equal(hosts, c.want) {
				t.Errorf("got %q, want %q", hosts, c.want)
			}
		})
	}
}
