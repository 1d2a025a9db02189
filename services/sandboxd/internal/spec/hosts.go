package spec

import (
	"errors"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"golang.org/x/net/idna"
)

const (
	maxHosts = 256
	// engineMachine is the usual name of the engine's machine, and engineGateway is the engine's word for its address.
	engineMachine = "host.docker.internal"
	engineGateway = "host-gateway"
)

// DefaultPorts are those of a pattern that gives none.
var DefaultPorts = []uint16{80, 443}

// The last label starts with a letter, because resolvers take 127.1 and 0x7f000001 for addresses.
var hostName = regexp.MustCompile(`^([a-z0-9_-]{1,63}\.)*[a-z][a-z0-9_-]{0,62}$`)

// Hosts are what a sandbox may reach, and the names that it knows.
type Hosts struct {
	// Allowed is empty if there is no list, or no network for it to limit.
	Allowed []Pattern
	// Added are NAME:ADDRESS, as the engine takes them.
	Added []string
}

// NeedsProxy reports whether the sandbox is held to a list of hosts.
func (h Hosts) NeedsProxy() bool { return len(h.Allowed) > 0 }

// Pattern is a checked entry of Spec.allow_hosts.
type Pattern struct {
	// Name is lower-case ASCII. It is empty for an address, and for the wildcard that covers every name.
	Name string
	// Wildcard stands for the names under Name, and not for that one.
	Wildcard bool
	Address  netip.Addr
	// Port is 0 for DefaultPorts.
	Port uint16
}

// String gives the pattern as ParsePattern takes it.
func (p Pattern) String() string {
	host := p.Name
	if p.Address.IsValid() {
		host = p.Address.String()
	} else if p.Wildcard {
		host = strings.TrimSuffix("*."+p.Name, ".")
	}
	if p.Port == 0 {
		return host
	}
	return net.JoinHostPort(host, strconv.Itoa(int(p.Port)))
}

// ParsePattern reads an entry of Spec.allow_hosts. Its error says how to mend one.
func ParsePattern(text string) (pattern Pattern, err error) {
	switch {
	case strings.Contains(text, "://"):
		return Pattern{}, errors.New("give the host of a URL alone, as in example.com or example.com:8443")
	case strings.Contains(text, "/"):
		return Pattern{}, errors.New("give one host, without a path or a range of addresses")
	case strings.ContainsAny(text, ", "):
		return Pattern{}, errors.New("give each host as an entry of its own, without spaces")
	}
	host := text
	if before, port, err := net.SplitHostPort(text); err == nil {
		number, err := strconv.ParseUint(port, 10, 16)
		if err != nil || number == 0 {
			return Pattern{}, errors.New("a port is one number from 1 to 65535")
		}
		host, pattern.Port = before, uint16(number)
	}
	if address, ok := parseAddress(host); ok {
		pattern.Address = address
		return pattern, nil
	}
	if host == "*" {
		pattern.Wildcard = true
		return pattern, nil
	}
	host, pattern.Wildcard = strings.CutPrefix(host, "*.")
	if strings.Contains(host, "*") || strings.HasPrefix(host, ".") {
		return Pattern{}, errors.New("write a wildcard as *.example.com, or as * for every name")
	}
	var ok bool
	if pattern.Name, ok = parseName(host); !ok {
		return Pattern{}, errors.New("write a name, *.DOMAIN or an address, with :PORT if need be, as in example.com:8443 or [2001:db8::1]:8443")
	}
	return pattern, nil
}

func parseAddress(text string) (netip.Addr, bool) {
	if strings.HasPrefix(text, "[") && strings.HasSuffix(text, "]") {
		text = text[1 : len(text)-1]
	}
	address, err := netip.ParseAddr(text)
	// A zone is free text.
	return address.Unmap(), err == nil && address.Zone() == "" && !address.Unmap().IsUnspecified()
}

// parseName gives a name as programs send it.
func parseName(text string) (string, bool) {
	var err error
	if strings.ContainsFunc(text, func(r rune) bool { return r > unicode.MaxASCII }) {
		text, err = idna.Lookup.ToASCII(text)
	}
	name := strings.TrimSuffix(strings.ToLower(text), ".")
	return name, err == nil && len(name) <= 253 && hostName.MatchString(name)
}

func (p *Plan) checkHosts() error {
	allowed, added := p.spec.GetAllowHosts(), p.spec.GetAddHosts()
	if len(allowed) > maxHosts {
		return invalid("Spec.allow_hosts has %d entries, and may have %d: cover some with a wildcard", len(allowed), maxHosts)
	}
	if len(added) > maxHosts {
		return invalid("Spec.add_hosts has %d entries, and may have %d: drop some", len(added), maxHosts)
	}
	for _, text := range added {
		entry, ok := parseAdded(text)
		if !ok {
			return invalid("Spec.add_hosts cannot take %.100q: write NAME for the engine's machine, or NAME:ADDRESS as in db:192.0.2.7, with no port", text)
		}
		p.Hosts.Added = append(p.Hosts.Added, entry)
	}
	for _, text := range allowed {
		pattern, err := ParsePattern(text)
		if err != nil {
			return invalid("Spec.allow_hosts cannot take %.100q: %v", text, err)
		}
		if p.Network != "none" {
			p.Hosts.allow(pattern)
		}
	}
	return nil
}

func (h *Hosts) allow(pattern Pattern) {
	h.Allowed = append(h.Allowed, pattern)
	known := slices.ContainsFunc(h.Added, func(entry string) bool { return strings.HasPrefix(entry, engineMachine+":") })
	if pattern.Name == engineMachine && !pattern.Wildcard && !known {
		h.Added = append(h.Added, engineMachine+":"+engineGateway)
	}
}

func parseAdded(text string) (entry string, ok bool) {
	host, target, hasTarget := strings.Cut(text, ":")
	name, ok := parseName(host)
	if !hasTarget || target == engineGateway {
		return name + ":" + engineGateway, ok
	}
	address, isAddress := parseAddress(target)
	return name + ":" + address.String(), ok && isAddress
}
