package acp

import (
	"fmt"
	"path/filepath"
	"slices"

	sdk "github.com/coder/acp-go-sdk"

	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
)

// addServers adds the editor's MCP servers to those of the config file, which win if they have the same name.
// An editor passes on its servers' tokens unasked, so without withEnv no variable goes where the model could read it.
func addServers(options *orchestratorv1.Options, servers []sdk.McpServer, folder string, withEnv bool) (warnings []string) {
	for _, given := range servers {
		server := serverOf(given, folder)
		switch {
		case server == nil:
			warnings = append(warnings, "one of the editor's MCP servers is left out: only stdio and streamable HTTP are supported")
		case slices.ContainsFunc(options.GetMcpServers(), func(other *orchestratorv1.McpServer) bool { return other.GetName() == server.GetName() }):
		case len(server.GetEnv()) > 0 && !withEnv:
			warnings = append(warnings, fmt.Sprintf("the editor's MCP server %q is left out: it would run in the sandbox, where the model can read its variables; to allow that, add --mcp-env", server.GetName()))
		default:
			options.McpServers = append(options.McpServers, server)
		}
	}
	return warnings
}

// serverOf is nil for a transport that the orchestrator lacks.
func serverOf(given sdk.McpServer, folder string) *orchestratorv1.McpServer {
	switch {
	case given.Http != nil:
		server := &orchestratorv1.McpServer{Name: given.Http.Name, Url: given.Http.Url}
		for _, header := range given.Http.Headers {
			server.Headers = append(server.Headers, header.Name+": "+header.Value)
		}
		return server
	case given.Stdio != nil:
		server := &orchestratorv1.McpServer{Name: given.Stdio.Name}
		for i, word := range append([]string{given.Stdio.Command}, given.Stdio.Args...) {
			if relative, ok := inFolder(folder, word); ok {
				word = "./" + relative
			} else if i == 0 && filepath.IsAbs(word) {
				// The host's program is not in the sandbox, but the image may have its like.
				word = filepath.Base(word)
			}
			server.Command = append(server.Command, word)
		}
		for _, variable := range given.Stdio.Env {
			server.Env = append(server.Env, variable.Name+"="+variable.Value)
		}
		return server
	}
	return nil
}
