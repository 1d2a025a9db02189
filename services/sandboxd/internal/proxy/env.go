package proxy

import (
	"slices"
	"strings"
)

const (
	url      = "http://" + host + ":" + port
	loopback = "localhost,127.0.0.1,::1,0.0.0.0"
	// Maven heeds the others only with the last.
	javaOptions = "-Dhttp.proxyHost=" + host + " -Dhttp.proxyPort=" + port + " -Dhttps.proxyHost=" + host + " -Dhttps.proxyPort=" + port +
		" -Daether.connector.http.useSystemProperties=true"
)

// Env adds to a sandbox's variables those that send programs to the proxy.
// They replace any of the same name, with which a program would get nowhere.
func Env(env []string) []string {
	env = slices.Clone(env)
	take := func(name string) (value string) {
		if i := slices.IndexFunc(env, func(pair string) bool { return strings.HasPrefix(pair, name+"=") }); i >= 0 {
			value = env[i][len(name)+1:]
			env = slices.Delete(env, i, i+1)
		}
		return value
	}
	added := []string{
		"HTTP_PROXY=" + url, "http_proxy=" + url, "HTTPS_PROXY=" + url, "https_proxy=" + url, "NO_PROXY=" + loopback, "no_proxy=" + loopback,
		"NODE_USE_ENV_PROXY=1", "YARN_HTTP_PROXY=" + url, "YARN_HTTPS_PROXY=" + url,
		// This one has other uses too.
		"JAVA_TOOL_OPTIONS=" + strings.TrimSpace(take("JAVA_TOOL_OPTIONS")+" "+javaOptions),
	}
	for _, pair := range added {
		name, _, _ := strings.Cut(pair, "=")
		take(name)
	}
	return append(env, added...)
}
