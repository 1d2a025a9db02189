//go:build unix

package spec_test

import (
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"

	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	"github.com/longhaul/longhaul/services/sandboxd/internal/sandboxtest"
	"github.com/longhaul/longhaul/services/sandboxd/internal/spec"
)

func checkHosts(t *testing.T, network string, allow, add []string) (*spec.Plan, error) {
	return spec.Policy{Open: true}.Check(&sandboxv1.Spec{Workspace: t.TempDir(), Network: network, AllowHosts: allow, AddHosts: add}, "")
}

func TestPatternsAreReadAsProgramsSendHosts(t *testing.T) {
	for text, want := range map[string]string{
		"Example.COM.": "example.com", "my_db:05432": "my_db:5432", "*": "*", "*:8080": "*:8080", "*.Example.com:443": "*.example.com:443",
		"*.Bücher.example": "*.xn--bcher-kva.example", "192.0.2.1:80": "192.0.2.1:80", "::ffff:192.0.2.1": "192.0.2.1",
		"2001:DB8:0::1": "2001:db8::1", "[2001:db8::1]": "2001:db8::1", "[2001:db8::1]:8443": "[2001:db8::1]:8443",
	} {
		if got, err := spec.ParsePattern(text); err != nil || got.String() != want {
			t.Errorf("%q gave %q, %v; want %q", text, got, err, want)
		}
	}
}

func TestBadHostsAreRefusedWithTheirMend(t *testing.T) {
	for mend, texts := range map[string][]string{
		"host of a URL":    {"https://example.com"},
		"without a path":   {"example.com/path", "192.0.2.0/24"},
		"entry of its own": {"a.example.com,b.example.com", "example.com all"},
		"from 1 to 65535":  {"example.com:", "example.com:0", "example.com:65536", "example.com:80-90", "example.com:*"},
		"*.example.com":    {".example.com", "*example.com", "a.*.example.com", "*.*"},
		"write a name": {
			"", "*.", "a..b", "a\nb", "a\n", "$(id)", "a'b", "me@example.com", "127.1", "0x7f000001", "0.0.0.0", "::", "fe80::1%$(id)", "*.192.0.2.1",
			"ü_$.example", strings.Repeat("a", 64) + ".com", strings.Repeat("a.", 127) + "com",
		},
	} {
		for _, text := range texts {
			// The list is checked even where it has no effect.
			_, err := checkHosts(t, "none", []string{text}, nil)
			sandboxtest.WantError(t, err, codes.InvalidArgument, "Spec.allow_hosts", mend)
		}
	}
	for _, text := range []string{"", "db:", "db:5432", "db:other", "db:192.0.2.7:5432", "*.example.com", "192.0.2.7", "a\nb"} {
		_, err := checkHosts(t, "", nil, []string{text})
		sandboxtest.WantError(t, err, codes.InvalidArgument, "Spec.add_hosts", "NAME:ADDRESS")
	}
	many := slices.Repeat([]string{"example.com"}, 257)
	_, err := checkHosts(t, "", many, nil)
	sandboxtest.WantError(t, err, codes.InvalidArgument, "Spec.allow_hosts", "256")
	_, err = checkHosts(t, "", nil, many)
	sandboxtest.WantError(t, err, codes.InvalidArgument, "Spec.add_hosts", "256")
}

func TestTheListImpliesTheEnginesMachineUnlessThatIsGiven(t *testing.T) {
	list := []string{"host.docker.internal:3000", "host.docker.internal:5432"}
	for added, want := range map[string]string{
		"DB:[2001:db8::7] machine":       "db:2001:db8::7 machine:host-gateway host.docker.internal:host-gateway",
		"host.docker.internal:192.0.2.7": "host.docker.internal:192.0.2.7",
	} {
		plan, err := checkHosts(t, "", list, strings.Fields(added))
		if err != nil {
			t.Fatal(err)
		}
		if got := strings.Join(plan.Hosts.Added, " "); got != want {
			t.Errorf("%q gave %q, want %q", added, got, want)
		}
	}
}
