package spec

// Hosts are what a sandbox may reach, and the names that it knows.
type Hosts struct{}

// NeedsProxy reports whether the sandbox is held to a list of hosts.
func (h Hosts) NeedsProxy() bool { return false }

func (p *Plan) checkHosts() error {
	if len(p.spec.GetAllowHosts()) > 0 || len(p.spec.GetAddHosts()) > 0 {
		return invalid("this sandboxd takes neither Spec.allow_hosts nor Spec.add_hosts")
	}
	return nil
}
