package llm

import (
	"cmp"
	"errors"
	"net"
	"net/url"
	"os"
	"strings"

	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

const (
	openAIURL     = "https://api.openai.com/v1"
	anthropicURL  = "https://api.anthropic.com"
	openRouterURL = "https://openrouter.ai/api/v1"
)

// Credentials are the keys of the user who owns this process, and the endpoints
// that they were meant for. The zero value has none.
type Credentials struct {
	// The keys are pointers so that printing a struct that holds them shows no key.
	openAIKey, anthropicKey          *string
	named, openAIBase, anthropicBase string
}

// CredentialsFromEnv reads the providers' usual variables. baseURL is the
// endpoint that this process's own user named, or "".
func CredentialsFromEnv(baseURL string) Credentials {
	env := func(name string) string { return strings.TrimSpace(os.Getenv(name)) }
	return Credentials{
		openAIKey:     new(env("OPENAI_API_KEY")),
		anthropicKey:  new(env("ANTHROPIC_API_KEY")),
		named:         strings.TrimSpace(baseURL),
		openAIBase:    env("OPENAI_BASE_URL"),
		anthropicBase: env("ANTHROPIC_BASE_URL"),
	}
}

// NamesServer reports whether this process has been given a base URL to use for an API.
func (c Credentials) NamesServer(api transcriptv1.Api) bool {
	if api == transcriptv1.Api_API_ANTHROPIC {
		return c.named != "" || c.anthropicBase != ""
	}
	return c.named != "" || c.openAIBase != ""
}

func reveal(key *string) string {
	if key == nil {
		return ""
	}
	return *key
}

// keyFor gives the key that was meant for an endpoint, or "", and the variable that holds it.
func (c Credentials) keyFor(api transcriptv1.Api, base string) (key, variable string) {
	secret, variable, home := c.openAIKey, "OPENAI_API_KEY", cmp.Or(c.openAIBase, openAIURL)
	if sameEndpoint(base, anthropicURL) || api == transcriptv1.Api_API_ANTHROPIC && !sameEndpoint(base, openAIURL) {
		secret, variable, home = c.anthropicKey, "ANTHROPIC_API_KEY", cmp.Or(c.anthropicBase, anthropicURL)
	}
	if sameEndpoint(base, home) || sameEndpoint(base, c.named) {
		return reveal(secret), variable
	}
	return "", variable
}

// baseOf is where a model's requests go.
func baseOf(model *transcriptv1.Model) string {
	if model.GetApi() == transcriptv1.Api_API_ANTHROPIC {
		return cmp.Or(model.GetBaseUrl(), anthropicURL)
	}
	return cmp.Or(model.GetBaseUrl(), openAIURL)
}

// rootOf is a base URL without its API version.
func rootOf(base string) string {
	return strings.TrimSuffix(strings.TrimRight(base, "/"), "/v1")
}

// sameEndpoint compares paths too, because a gateway may serve many tenants from one host.
func sameEndpoint(a, b string) bool {
	first, errFirst := url.Parse(rootOf(a))
	second, errSecond := url.Parse(rootOf(b))
	return errFirst == nil && errSecond == nil && first.Host != "" &&
		sameOrigin(first, second) && first.EscapedPath() == second.EscapedPath()
}

func sameOrigin(a, b *url.URL) bool {
	return a.Scheme == b.Scheme && strings.EqualFold(a.Host, b.Host)
}

func isOfficial(base string) bool {
	return sameEndpoint(base, openAIURL) || sameEndpoint(base, anthropicURL)
}

// isLocal reports whether a base URL names this machine or a private network.
func isLocal(base string) bool {
	parsed, err := url.Parse(base)
	if err != nil {
		return false
	}
	host := parsed.Hostname()
	if ip := net.ParseIP(host); ip != nil {
		return ip.IsLoopback() || ip.IsPrivate() || ip.IsUnspecified()
	}
	return !strings.Contains(host, ".") || strings.HasSuffix(host, ".local") || strings.HasSuffix(host, ".internal")
}

// checkBase never quotes the URL, which may hold a secret.
func checkBase(base string) error {
	parsed, err := url.Parse(base)
	switch {
	case err != nil || parsed.Host == "" || parsed.Scheme != "http" && parsed.Scheme != "https":
		return errors.New("the base URL is not an http or https URL; it should look like http://localhost:8080/v1")
	case parsed.User != nil || parsed.RawQuery != "" || parsed.Fragment != "":
		return errors.New("the base URL is stored with the session, so it may hold no password or query; put the key in OPENAI_API_KEY or ANTHROPIC_API_KEY")
	}
	return nil
}
