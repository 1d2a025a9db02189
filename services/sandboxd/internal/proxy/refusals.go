package proxy

import (
	"net"
	"slices"
	"strings"

	"github.com/longhaul/longhaul/services/sandboxd/internal/spec"
)

const (
	maxRefusals = 100
	// maxLine is more than a refusal of the longest name takes.
	maxLine = 512
)

// Refusals reads Squid's log, which is written to it. It never blocks the writer.
type Refusals struct {
	// Entries gets each refused host once, as the entry of Spec.allow_hosts that would allow it.
	Entries chan string

	seen map[string]bool
	line []byte
}

// NewRefusals has seen none.
func NewRefusals() *Refusals {
	return &Refusals{Entries: make(chan string, maxRefusals), seen: map[string]bool{}}
}

func (r *Refusals) Write(data []byte) (int, error) {
	for _, char := range data {
		if char == '\n' {
			r.note(string(r.line))
			r.line = r.line[:0]
		} else if len(r.line) < maxLine {
			r.line = append(r.line, char)
		}
	}
	return len(data), nil
}

func (r *Refusals) note(line string) {
	fields := strings.Split(line, " ")
	if len(fields) != 3 || fields[0] != "TCP_DENIED/403" || len(r.seen) == maxRefusals {
		return
	}
	// Squid escapes the brackets of an IPv6 address.
	host := strings.TrimSuffix(strings.TrimPrefix(fields[1], "%5B"), "%5D")
	// A command chose the host, and the user may paste it into a shell. It must not pass for a flag, either.
	pattern, err := spec.ParsePattern(net.JoinHostPort(host, fields[2]))
	if err != nil || pattern.Wildcard || strings.HasPrefix(pattern.Name, "-") {
		return
	}
	if slices.Contains(spec.DefaultPorts, pattern.Port) {
		pattern.Port = 0
	}
	if entry := pattern.String(); !r.seen[entry] {
		r.seen[entry] = true
		r.Entries <- entry
	}
}
