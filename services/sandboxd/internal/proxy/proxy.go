// Package proxy sets up Squid and the firewall that hold a sandbox to its list of hosts, and reads Squid's log.
// It only makes and reads text: package box runs it.
package proxy

import (
	"embed"
	"fmt"
	"regexp"
	"strings"
	"text/template"

	"github.com/docker/go-connections/nat"

	"github.com/longhaul/longhaul/services/sandboxd/internal/spec"
)

// Squid listens here. The port is unusual, since the sandbox cannot use it, and below those that the kernel hands out.
const (
	host = "127.0.0.1"
	port = "31280"
)

// AwaitCommand returns when Squid takes connections.
const AwaitCommand = "until : 2>/dev/null </dev/tcp/" + host + "/" + port + "; do sleep 0.01; done"

//go:embed install.sh rules.nft squid.conf
var files embed.FS

var templates = template.Must(template.New("").Funcs(template.FuncMap{"hostACL": hostACL, "ports": ports}).ParseFS(files, "*"))

// Config is the state of one sandbox's network.
type Config struct {
	Allowed   []spec.Pattern
	Published []nat.Port
	// SandboxUser is the ID of the user that commands run as.
	SandboxUser int
	// Open lets everything through, by the proxy or past it.
	Open bool
}

// User is Squid's ID. The firewall tells Squid from the sandbox by that alone.
func (c Config) User() int {
	const debianProxy = 13
	if c.SandboxUser == debianProxy {
		return debianProxy + 1
	}
	return debianProxy
}

// SandboxIsRoot means that the firewall cannot tell the sandbox from the engine.
func (c Config) SandboxIsRoot() bool { return c.SandboxUser == 0 }

// Address is where Squid listens.
func (Config) Address() string { return host + ":" + port }

// InstallCommand sets the firewall and writes Squid's files. Root runs it: first before the sandbox starts, and again for a change.
func (c Config) InstallCommand() (string, error) {
	var command strings.Builder
	for _, part := range []struct{ before, file, after string }{
		{"rules=$(cat <<'END'\n", "rules.nft", "END\n)\n"},
		{"squid_conf=$(cat <<'END'\n", "squid.conf", "END\n)\n"},
		{"", "install.sh", ""},
	} {
		command.WriteString(part.before)
		if err := templates.ExecuteTemplate(&command, part.file, c); err != nil {
			return "", err
		}
		command.WriteString(part.after)
	}
	// A checkout on Windows may have changed the line ends.
	return strings.ReplaceAll(command.String(), "\r", ""), nil
}

// SquidArgv runs Squid without privileges until its input closes. Its output is the log that Refusals reads.
func (c Config) SquidArgv() []string {
	// Squid opens its output by name, which it may do only with a pipe of its own user's.
	const script = `exec 3<&0; { cat; kill -9 $$; } <&3 &>/dev/null & exec squid -N -d 0 -f /tmp/squid.conf </dev/null > >(cat)`
	id := fmt.Sprint(c.User())
	return []string{"setpriv", "--reuid", id, "--regid", id, "--clear-groups", "--inh-caps", "-all", "bash", "-c", script}
}

func hostACL(pattern spec.Pattern) string {
	name := regexp.QuoteMeta(pattern.Name)
	switch {
	case pattern.Address.IsValid():
		return "dst -n " + pattern.Address.String()
	case !pattern.Wildcard:
		return "dstdom_regex -n ^" + name + "$"
	case name == "":
		// An address is no name: its last part starts with a digit, or ends in a bracket.
		return `dstdom_regex -n ^([a-z0-9_-]+\.)*[a-z][a-z0-9_-]*$`
	}
	return `dstdom_regex -n ^([a-z0-9_-]+\.)+` + name + "$"
}

func ports(pattern spec.Pattern) []uint16 {
	if pattern.Port == 0 {
		return spec.DefaultPorts
	}
	return []uint16{pattern.Port}
}
