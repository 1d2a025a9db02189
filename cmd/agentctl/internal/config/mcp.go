package config

import (
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"

	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
)

// MCPServer is a table [mcp.NAME]. In the values of Env and Headers, ${NAME} stands for the user's variable.
type MCPServer struct {
	Command []string          `toml:"command"`
	Env     map[string]string `toml:"env"`
	URL     string            `toml:"url"`
	Headers map[string]string `toml:"headers"`
}

var (
	serverName = regexp.MustCompile(`^[A-Za-z0-9_-]{1,32}$`)
	reference  = regexp.MustCompile(`\$\{\w+\}`)
)

func (m MCPServer) check(name string) error {
	switch {
	case !serverName.MatchString(name):
		return fmt.Errorf("the name of the MCP server %q must be at most 32 letters, digits, - and _", name)
	case (len(m.Command) == 0) == (m.URL == ""):
		return fmt.Errorf("[mcp.%s] needs either a command or a url", name)
	case m.URL != "" && len(m.Env) > 0, m.URL == "" && len(m.Headers) > 0:
		return fmt.Errorf("[mcp.%s]: env goes with a command, and headers go with a url", name)
	}
	return nil
}

// MCPServers lists the servers by name. One that needs a variable which is not set is left out.
func (s *Settings) MCPServers() (servers []*orchestratorv1.McpServer, leftOut []*orchestratorv1.McpStatus) {
	for _, name := range slices.Sorted(maps.Keys(s.MCP)) {
		var unset string
		lines := func(values map[string]string, separator string) (lines []string) {
			for _, key := range slices.Sorted(maps.Keys(values)) {
				lines = append(lines, key+separator+reference.ReplaceAllStringFunc(values[key], func(written string) string {
					value, ok := os.LookupEnv(written[2 : len(written)-1])
					if !ok {
						unset = written
					}
					return value
				}))
			}
			return lines
		}
		given := s.MCP[name]
		server := &orchestratorv1.McpServer{Name: name, Command: given.Command, Env: lines(given.Env, "="), Url: given.URL, Headers: lines(given.Headers, ": ")}
		if unset != "" {
			leftOut = append(leftOut, &orchestratorv1.McpStatus{Name: name, Reason: unset + " is not set"})
		} else {
			servers = append(servers, server)
		}
	}
	return servers, leftOut
}
