package llm

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/longhaul/longhaul/internal/llm/llmtest"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

func setEnv(t *testing.T, openAIBase, anthropicBase string) {
	for name, value := range map[string]string{
		"OPENAI_API_KEY": "secret-openai\r\n", "ANTHROPIC_API_KEY": "secret-anthropic", "OPENAI_BASE_URL": openAIBase, "ANTHROPIC_BASE_URL": anthropicBase,
		// The SDKs would send these to any server.
		"OPENAI_ADMIN_KEY": "secret-admin", "OPENAI_ORG_ID": "secret-org", "OPENAI_CUSTOM_HEADERS": "X-Extra: secret-header", "ANTHROPIC_AUTH_TOKEN": "secret-token",
	} {
		t.Setenv(name, value)
	}
}

func TestAKeyGoesOnlyWhereItWasMeantTo(t *testing.T) {
	const gateway = "https://gateway.example/team/v1"
	for _, c := range []struct {
		named, env string
		api        transcriptv1.Api
		base, want string
	}{
		{"", "", apiResponses, openAIURL, "secret-openai"},
		{"", "", apiAnthropic, anthropicURL, "secret-anthropic"},
		{"", "", apiChat, anthropicURL + "/v1", "secret-anthropic"},
		{"", "", apiChat, gateway, ""},
		{"", "", apiChat, "http://api.openai.com/v1", ""},
		{"", "", apiChat, "https://api.openai.com.example/v1", ""},
		{gateway, "", apiChat, "https://GATEWAY.example/team/v1/", "secret-openai"},
		{gateway, "", apiAnthropic, gateway, "secret-anthropic"},
		{gateway, "", apiChat, "https://gateway.example/other/v1", ""},
		{gateway, "", apiChat, "https://gateway.example:444/team/v1", ""},
		{"", gateway, apiChat, gateway, "secret-openai"},
		{"", gateway, apiAnthropic, gateway, ""},
		{"", gateway, apiResponses, openAIURL, ""},
	} {
		setEnv(t, c.env, "")
		key, _ := CredentialsFromEnv(c.named).keyFor(c.api, c.base)
		equal(t, fmt.Sprint(c), key, c.want)
	}
	if printed := fmt.Sprintf("%v %+[1]v %#[1]v", struct{ c Credentials }{CredentialsFromEnv("")}); strings.Contains(printed, "secret") {
		t.Errorf("printing shows a key: %s", printed)
	}
}

func TestNothingSecretReachesAnotherServer(t *testing.T) {
	for _, api := range llmtest.APIs {
		c := newTalk(t, api, llmtest.Options{}, answer{Text: "Hi."})
		redirecting := serve(t, func(w http.ResponseWriter, r *http.Request) {
			http.Redirect(w, r, rootOf(c.server.URL)+r.URL.Path, http.StatusTemporaryRedirect)
		})
		setEnv(t, redirecting, redirecting)

		c.client, _ = New(CredentialsFromEnv(""), &model{Name: "m", Api: api, BaseUrl: redirecting})
		failure := c.fail()
		wantError(t, failure, "not followed")
		equal(t, "after a redirect", []any{failure.Kind, len(c.server.Requests())}, []any{Fatal, 0})

		c.client, _ = New(CredentialsFromEnv(""), c.server.Model(api))
		c.step()
		if headers := fmt.Sprint(c.last().Header); strings.Contains(headers, "secret") {
			t.Errorf("a server that nobody named was sent %s", headers)
		}
	}
}

func TestAKeyThatTheServerEchoesIsHidden(t *testing.T) {
	setEnv(t, "", "")
	for _, api := range llmtest.APIs {
		c := newTalk(t, api, llmtest.Options{Key: "another"})
		c.client, _ = New(CredentialsFromEnv(c.server.URL), c.server.Model(api))
		wantError(t, c.fail(), "Incorrect API key provided: [key] (check ")
	}
}
