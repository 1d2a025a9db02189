//go:build unix

package sandboxd_test

import (
	"crypto/rand"
	_ "embed"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/longhaul/longhaul/internal/dockertest"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	"github.com/longhaul/longhaul/services/sandboxd"
	"github.com/longhaul/longhaul/services/sandboxd/internal/sandboxtest"
)

//go:embed testdata/server.py
var serverProgram string

func serve(t *testing.T, network sandboxtest.Network, names ...string) sandboxtest.Server {
	t.Helper()
	return network.Serve(t, names, dockertest.Debian, "python3", "-c", serverProgram)
}

// expectStatus checks the proxy's answer to both kinds of request for each HOST:PORT.
func expectStatus(t *testing.T, s *sandboxtest.Sandbox, want string, targets ...string) {
	t.Helper()
	for _, target := range targets {
		curl := fmt.Sprintf("curl -gs -o /dev/null --noproxy '' 'http://%s/'", target)
		s.Expect(t, curl+" -w '%{http_code} '; "+curl+" --proxytunnel -w '%{http_connect}'; true", want+" "+want)
	}
}

// expectNoWayPast checks that direct connections are refused, and not just left unanswered.
func expectNoWayPast(t *testing.T, s *sandboxtest.Sandbox, addresses ...string) {
	t.Helper()
	for _, address := range addresses {
		s.Expect(t, fmt.Sprintf("(: </dev/tcp/%s/80) 2>&1 | grep -om1 'Connection refused'", address), "Connection refused")
		s.Expect(t, fmt.Sprintf("(echo leak >/dev/udp/%s/53) 2>&1 | grep -o 'not permitted'", address), "not permitted")
	}
}

func startOpen(t *testing.T, client sandboxtest.Client, spec *sandboxv1.Spec) *sandboxtest.Sandbox {
	t.Helper()
	s, err := client.TryRequest(t, &sandboxv1.StartRequest{SessionId: rand.Text(), Spec: spec, OpenNetwork: true})
	must(t, err)
	return s
}

func closeNetwork(t testing.TB, s *sandboxtest.Sandbox) error {
	_, err := s.CloseNetwork(t.Context(), &sandboxv1.CloseNetworkRequest{SandboxId: s.ID})
	return err
}

// gateOf finds the container that owns a sandbox's network.
func gateOf(t testing.TB, s *sandboxtest.Sandbox) string {
	t.Helper()
	return strings.TrimPrefix(dockertest.Docker(t, "inspect", "--format", "{{.HostConfig.NetworkMode}}", s.ID), "container:")
}

func TestASandboxReachesItsListAndNothingElse(t *testing.T) {
	client, spec := begin(t, sandboxd.Config{}, dockertest.Debian)
	network := sandboxtest.PublicNetwork(t)
	server := serve(t, network, "example.com", "a.example.com", "ports.example.com", "example.org", "a.example.org", "b.a.example.org",
		"notexample.org", "exampleXcom", "xn--bcher-kva.example.com")
	spec.Network = network.Name
	spec.AllowHosts = []string{
		"Example.COM.", "example.com", "ports.example.com:8080", "*.example.org", "*.a.example.org", "a.example.org", "bücher.example.com",
		server.IPv4 + ":8080", "[" + server.IPv6 + "]:443",
	}
	spec.Env = []string{"https_proxy=http://elsewhere.example.com"}
	s := client.Start(t, spec)

	s.Expect(t, "curl -s example.com; echo \" $https_proxy\" | grep -c elsewhere; true", "reached0")
	expectStatus(t, s, "200", "example.com:80", "EXAMPLE.com.:443", "ports.example.com:8080", "a.example.org:80", "b.a.example.org:443",
		"xn--bcher-kva.example.com:80", server.IPv4+":8080", "["+server.IPv6+"]:443")
	reached := server.Log(t)

	expectStatus(t, s, "403", "a.example.com:80", "a.example.com:443", "example.com:8080", "ports.example.com:443", "example.org:80",
		"notexample.org:80", "exampleXcom:80", "a.example.org:8080", server.IPv4+":80", "["+server.IPv6+"]:8080")
	s.ExpectRefused(t, "a.example.com", "example.com:8080", "ports.example.com", "example.org",
		"notexample.org", "examplexcom", "a.example.org:8080", server.IPv4, "["+server.IPv6+"]:8080")
	s.Expect(t, "curl -s a.example.com", "The sandbox may not reach a.example.com on port 80: it is not among the allowed hosts.")
	expectNoWayPast(t, s, server.IPv4, server.IPv6, "::ffff:"+server.IPv4, "127.0.0.11")

	// Neither the proxy's own pages nor other protocols are served, and no entry would change that.
	s.Expect(t, `for url in http://example.com/squid-internal-mgr/menu ftp://example.com:80/; do
		curl -s -x $http_proxy -o /dev/null -w '%{http_code} ' $url; done`, "400 400")
	s.Output(t, "curl -s last.example.com")
	s.ExpectRefused(t, "last.example.com")
	if now := server.Log(t); now != reached {
		t.Errorf("the server also got %q", strings.TrimPrefix(now, reached))
	}
}

func TestAWildcardLeadsToNoPrivateAddress(t *testing.T) {
	client, spec := begin(t, sandboxd.Config{}, dockertest.Debian)
	public, private := sandboxtest.PublicNetwork(t), sandboxtest.PrivateNetwork(t)
	outer, inner := serve(t, public, "public.example.com", "public"), serve(t, private, "exact.example.com", "private.example.com")
	spec.Network, spec.AllowHosts = public.Name, []string{"*", "*.example.com:8080", "exact.example.com"}
	spec.AddHosts = []string{"added.example.com:" + inner.IPv4, "loop.example.com:127.0.0.1", "loop6.example.com:::1"}
	s := client.Start(t, spec)
	dockertest.Docker(t, "network", "connect", private.Name, gateOf(t, s))

	expectStatus(t, s, "200", "public.example.com:80", "public:443", "public.example.com:8080", "exact.example.com:80")
	expectStatus(t, s, "403", "private.example.com:80", "exact.example.com:8080", "added.example.com:80", "loop.example.com:80", "loop6.example.com:80",
		outer.IPv4+":80", "["+outer.IPv6+"]:80", "[::ffff:"+inner.IPv4+"]:80")
	s.ExpectRefused(t, "private.example.com", "exact.example.com:8080")
}

// divertQueries sends every query that gets past the firewall to the test's resolver, whichever it was meant for.
func divertQueries(t *testing.T, s *sandboxtest.Sandbox, resolver sandboxtest.Server) {
	t.Helper()
	dockertest.Docker(t, "exec", gateOf(t, s), "nft", `add table ip test; add chain ip test divert { type nat hook output priority 0; };
		add rule ip test divert ip daddr != 127.0.0.0/8 udp dport 53 dnat to `+resolver.IPv4)
}

func TestOnlyNamesOnTheListAreLookedUp(t *testing.T) {
	for _, kind := range []struct {
		name    string
		network func(testing.TB) sandboxtest.Network
	}{
		{"by the proxy", func(testing.TB) sandboxtest.Network { return sandboxtest.Network{Name: "bridge"} }},
		{"by the engine for the proxy", sandboxtest.PrivateNetwork},
	} {
		t.Run(kind.name, func(t *testing.T) {
			dockertest.Require(t)
			t.Parallel()
			network := kind.network(t)
			major, _, _ := strings.Cut(dockertest.Docker(t, "version", "--format", "{{.Server.Version}}"), ".")
			if network.Name != "bridge" && major >= "28" {
				t.Skip("this engine passes queries on from its own namespace, where the test cannot catch them")
			}
			workspace := dockertest.Workspace(t)
			if os.Getuid() == 0 {
				// The firewall cannot tell a sandbox that is root from the engine, so it stops both.
				must(t, os.Chown(workspace, sandboxtest.Stranger, sandboxtest.Stranger))
			}
			resolver := serve(t, network)
			s := sandboxtest.Serve(t, sandboxd.Config{AnyFolder: true}).Start(t, &sandboxv1.Spec{
				Workspace: workspace, Image: dockertest.Debian, Network: network.Name, AllowHosts: []string{"listed.example.com", "*.example.org", "192.0.2.1"},
			})
			divertQueries(t, s, resolver)

			s.Expect(t, "getent hosts secret.example.com listed.example.com "+resolver.IPv4+"; echo $?", "2")
			expectStatus(t, s, "403", "secret.example.com:80", "secret.listed.example.com:443", "secret.example.org:8080", "192.0.2.2:80")
			// These are looked up. The resolver's address is private.
			expectStatus(t, s, "403", "a.example.org:80")
			expectStatus(t, s, "503", "missing.example.org:80")
			expectStatus(t, s, "200", "listed.example.com:80")
			log := resolver.Log(t)
			if strings.Contains(log, "secret") || strings.Contains(log, "arpa") || !strings.Contains(log, "missing") {
				t.Errorf("the resolver got %s", log)
			}
			s.Expect(t, `python3 -c 'import socket as s; u = s.socket(type=s.SOCK_DGRAM); u.bind(("127.0.0.11", 53)); u.sendto(b"forged", ("127.0.0.1", 9))' 2>&1 | grep -c PermissionError`, "1")
		})
	}
}

func TestAWildcardLeadsToNoPrivateAddressInTheFormOfIPv6(t *testing.T) {
	client, spec := begin(t, sandboxd.Config{}, dockertest.Debian)
	// Squid asks for such addresses only on a network with IPv6.
	public, private := sandboxtest.PublicNetwork(t), sandboxtest.PrivateNetwork(t)
	resolver := serve(t, private)
	spec.Network, spec.AllowHosts = public.Name, []string{"*.example.org", "mapped.example.com"}
	s := startOpen(t, client, spec)
	dockertest.Docker(t, "network", "connect", private.Name, gateOf(t, s))
	dockertest.Docker(t, "exec", gateOf(t, s), "sh", "-c", "echo dns_nameservers "+resolver.IPv4+" >/tmp/resolvers.conf")
	must(t, closeNetwork(t, s))
	expectStatus(t, s, "200", "mapped.example.com:80")
	expectStatus(t, s, "403", "mapped.example.org:80")
}

func TestSetUpHasTheNetworkAndNothingKeepsIt(t *testing.T) {
	client, spec := begin(t, sandboxd.Config{}, dockertest.Debian)
	network := sandboxtest.PublicNetwork(t)
	server := serve(t, network, "example.com", "other.example.com")
	decoy := serve(t, network)
	spec.Network, spec.AllowHosts = network.Name, []string{"example.com"}
	s := startOpen(t, client, spec)
	expectStatus(t, s, "200", "other.example.com:8080")
	s.Expect(t, "curl -s --noproxy '*' other.example.com", "reached")

	put(t, spec.GetWorkspace()+"/hold.sh", `
trap '' PIPE
exec 3<>/dev/tcp/other.example.com/7 4<>/dev/tcp/127.0.0.1/${http_proxy##*:} 5>/dev/udp/other.example.com/53
printf 'CONNECT other.example.com:7 HTTP/1.1\r\n\r\n' >&4
read -u 4; read -u 4
try() { for held in 3 4; do echo $1 >&$held && read -u $held && echo $REPLY || echo cut; done >answers; echo $1 >&5; mv answers $1; }
try early
until [ -e closed ]; do sleep 0.05; done
try late
`)
	s.Expect(t, "bash hold.sh &>/dev/null & until [ -e early ]; do sleep 0.05; done; echo $(<early)", "early early")
	// Only root can do this.
	s.Run(t, fmt.Sprintf("echo %[1]s example.com >>/etc/hosts; echo nameserver %[1]s >/etc/resolv.conf", decoy.IPv4))
	for range 2 {
		must(t, closeNetwork(t, s))
	}
	s.Expect(t, "touch closed; until [ -e late ]; do sleep 0.05; done; echo $(<late)", "cut cut")
	expectStatus(t, s, "200", "example.com:80")
	expectStatus(t, s, "403", "other.example.com:8080")
	s.ExpectRefused(t, "other.example.com:8080")
	expectNoWayPast(t, s, server.IPv4, server.IPv6)
	if log := server.Log(t); strings.Contains(log, "late") || strings.Count(log, "early") != 3 {
		t.Errorf("the server got %s", log)
	}
	if log := decoy.Log(t); log != "ready" {
		t.Errorf("set-up sent the proxy elsewhere: %s", log)
	}
}

func TestTheProxyIsNeverTheSandboxsUser(t *testing.T) {
	if os.Getuid() != 0 {
		t.Skip("only root can give a workspace to the proxy's usual user")
	}
	client, spec := begin(t, sandboxd.Config{}, dockertest.Debian)
	network := sandboxtest.PublicNetwork(t)
	server := serve(t, network, "example.com")
	spec.Network, spec.AllowHosts = network.Name, []string{"example.com"}
	must(t, os.Chown(spec.GetWorkspace(), 13, 13))
	s := client.Start(t, spec)
	s.Expect(t, "echo $(id -u) $(curl -s example.com)", "13 reached")
	expectNoWayPast(t, s, server.IPv4)
}

func TestOnlyPublishedPortsAnswer(t *testing.T) {
	client, spec := begin(t, sandboxd.Config{}, dockertest.Busybox)
	network := sandboxtest.PublicNetwork(t)
	spec.Network, spec.AllowHosts, spec.Publish = network.Name, []string{"example.com"}, []string{"8000", "9000/udp"}
	s := client.Start(t, spec)
	address := s.Output(t, "echo reached >page; httpd -p 8000; httpd -p 8001; ip -4 -o address show eth0 | grep -o '203[0-9.]*' | head -n 1")
	s.Expect(t, "wget -Y off -qO- http://127.0.0.1:8001/page", "reached")

	// The port is on the loopback of the engine's machine, which need not be this one.
	published := strings.Fields(dockertest.Docker(t, "port", gateOf(t, s), "8000"))[0]
	if got := dockertest.Docker(t, "run", "--rm", "--network", "host", dockertest.Busybox, "wget", "-qO-", "http://"+published+"/page"); got != "reached" {
		t.Errorf("the published port gave %q", got)
	}
	neighbour := client.Start(t, &sandboxv1.Spec{Workspace: spec.GetWorkspace(), Image: dockertest.Busybox, Network: network.Name})
	for _, port := range []string{"8001", s.Output(t, "echo ${http_proxy##*:}")} {
		neighbour.Expect(t, "wget -qO- http://"+address+":"+port+"/page 2>&1 | grep -o 'Connection refused'", "Connection refused")
	}
}

func TestAGateHasNothingOfTheCallersAndEndsWithItsSandbox(t *testing.T) {
	dockertest.Require(t)
	t.Parallel()
	spec := &sandboxv1.Spec{Workspace: dockertest.Workspace(t), Image: dockertest.Busybox, AllowHosts: []string{"example.com"}, Env: []string{"KEY=secret"}}
	client, process := sandboxtest.Spawn(t, sandboxd.Config{AnyFolder: true}, nil)
	nothingLeft := func() bool { return len(containers(t, spec)) == 0 }

	s := client.Start(t, spec)
	gate := gateOf(t, s)
	if got := dockertest.Docker(t, "inspect", "--format", "{{len .Mounts}} {{.HostConfig.Memory}} {{.HostConfig.PidsLimit}} {{.Config.Env}}", gate); !strings.HasPrefix(got, "0 268435456 64 ") || strings.Contains(got, "secret") {
		t.Errorf("the gate has %s", got)
	}
	squid := `$(grep -lx squid /proc/[0-9]*/comm | cut -d/ -f3)`
	if got := strings.Fields(dockertest.Docker(t, "exec", gate, "sh", "-c", "grep CapPrm /proc/"+squid+"/status")); !slices.Equal(got, []string{"CapPrm:", "0000000000000000"}) {
		t.Errorf("Squid has %s", got)
	}
	stop(t, s)
	must(t, s.Wait())
	if !nothingLeft() {
		t.Error("Stop left a container")
	}

	for _, kill := range []func(*sandboxtest.Sandbox) []string{
		func(s *sandboxtest.Sandbox) []string { return []string{"kill", s.ID} },
		func(s *sandboxtest.Sandbox) []string { return []string{"kill", gateOf(t, s)} },
		func(s *sandboxtest.Sandbox) []string {
			return []string{"exec", "--detach", "--user", "13", gateOf(t, s), "sh", "-c", "kill -9 " + squid}
		},
	} {
		s = client.Start(t, spec)
		dockertest.Docker(t, kill(s)...)
		sandboxtest.WantError(t, s.Wait(), codes.Aborted, "start another")
		sandboxtest.WantError(t, closeNetwork(t, s), codes.Aborted)
		if !nothingLeft() {
			t.Error("a lost sandbox left a container")
		}
	}

	client.Start(t, spec)
	must(t, process.Process.Kill())
	sandboxtest.Eventually(t, "both containers have removed themselves", nothingLeft)
}

func TestASandboxThatCannotStartLeavesNoGate(t *testing.T) {
	client, spec := begin(t, sandboxd.Config{}, "longhaul-test:missing")
	spec.Network, spec.AllowHosts = "", []string{"example.com"}
	_, err := client.TryStart(t, spec)
	sandboxtest.WantError(t, err, codes.FailedPrecondition, "no image longhaul-test:missing")
	if left := containers(t, spec); len(left) > 0 {
		t.Errorf("left %v", left)
	}
}

func TestTheLongestListStarts(t *testing.T) {
	client, spec := begin(t, sandboxd.Config{}, dockertest.Debian)
	spec.Network, spec.AllowHosts = "", []string{"*", "::1", "127.0.0.1", "127.0.0.1"}
	for i := len(spec.AllowHosts); i < 256; i++ {
		spec.AllowHosts = append(spec.AllowHosts, fmt.Sprintf("*.%sn%d:%d", strings.Repeat("a.", 124), i, i))
	}
	s := client.Start(t, spec)
	expectStatus(t, s, "403", "example.com:8080")
	s.Expect(t, "curl -s --noproxy '' 127.0.0.1", "The sandbox's proxy could not connect to 127.0.0.1 on port 80: (111) Connection refused")
}

func TestASandboxWhoseNetworkCannotCloseEnds(t *testing.T) {
	client, spec := begin(t, sandboxd.Config{}, dockertest.Busybox)
	spec.Network, spec.AllowHosts = "", []string{"example.com"}
	s := startOpen(t, client, spec)
	dockertest.Docker(t, "exec", gateOf(t, s), "sh", "-c", "echo acl >/tmp/resolvers.conf")
	sandboxtest.WantError(t, closeNetwork(t, s), codes.FailedPrecondition, "start the proxy", "FATAL")
	sandboxtest.WantError(t, s.Wait(), codes.Aborted)
}

func TestWithNoNetworkAListOpensNothing(t *testing.T) {
	dockertest.Require(t)
	t.Parallel()
	spec := &sandboxv1.Spec{Workspace: dockertest.Workspace(t), Image: dockertest.Busybox, AllowHosts: []string{"example.com"}}
	// This operator allows no network.
	client := sandboxtest.Serve(t, sandboxd.Config{Roots: []string{spec.GetWorkspace()}})
	s := startOpen(t, client, spec)
	s.Expect(t, "grep eth /proc/net/dev; env | grep -i proxy; true", "")
	must(t, closeNetwork(t, s))
	if got := containers(t, spec); len(got) != 1 {
		t.Errorf("there are %d containers", len(got))
	}
	spec.Network = "bridge"
	_, err := client.TryStart(t, spec)
	sandboxtest.WantError(t, err, codes.InvalidArgument, "does not allow the network")
}

func TestTheEnginesMachineIsReachedByNameWhereItIsAllowed(t *testing.T) {
	client, spec := begin(t, sandboxd.Config{}, dockertest.Debian)
	gateway := dockertest.Docker(t, "network", "inspect", "--format", "{{(index .IPAM.Config 0).Gateway}}", "bridge")
	server := sandboxtest.Network{Name: "host"}.Serve(t, nil, dockertest.Debian, "python3", "-u", "-c", `
from http.server import *
server = ThreadingHTTPServer(("`+gateway+`", 0), SimpleHTTPRequestHandler)
print("ready", server.server_port)
server.serve_forever()`)
	port := strings.TrimPrefix(server.Log(t), "ready ")

	spec.Network, spec.AddHosts = "", []string{"machine", "db.example.com:192.0.2.7"}
	s := client.Start(t, spec)
	s.Expect(t, "curl -s -o /dev/null -w '%{http_code} ' machine:"+port+"; getent hosts db.example.com | cut -d' ' -f1", "200 192.0.2.7")

	spec.AllowHosts = []string{"host.docker.internal:" + port}
	s = client.Start(t, spec)
	expectStatus(t, s, "200", "host.docker.internal:"+port)
	expectStatus(t, s, "403", "machine:"+port)
}

func BenchmarkAllowedHosts(b *testing.B) {
	dockertest.Require(b)
	client := sandboxtest.Serve(b, sandboxd.Config{AnyFolder: true})
	plain := &sandboxv1.Spec{Workspace: dockertest.Workspace(b), Image: dockertest.Debian}
	listed := &sandboxv1.Spec{Workspace: plain.GetWorkspace(), Image: dockertest.Debian, AllowHosts: []string{"example.com", "*.example.org"}}
	for _, kind := range []struct {
		name  string
		spec  *sandboxv1.Spec
		close bool
	}{{"StartWithout", plain, false}, {"Start", listed, false}, {"StartOpenAndClose", listed, true}} {
		b.Run(kind.name, func(b *testing.B) {
			for b.Loop() {
				s, err := client.TryRequest(b, &sandboxv1.StartRequest{SessionId: rand.Text(), Spec: kind.spec, OpenNetwork: kind.close})
				must(b, err)
				must(b, closeNetwork(b, s))
				b.StopTimer()
				stop(b, s)
				b.StartTimer()
			}
		})
	}
	b.Run("Memory", func(b *testing.B) {
		var used float64
		var unit string
		_, err := fmt.Sscanf(dockertest.Docker(b, "stats", "--no-stream", "--format", "{{.MemUsage}}", gateOf(b, client.Start(b, listed))), "%f%s", &used, &unit)
		must(b, err)
		b.ReportMetric(used, unit)
		b.ReportMetric(0, "ns/op")
	})
}
