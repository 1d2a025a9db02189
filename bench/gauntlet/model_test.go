package main

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

// TestFaultsAreCounted shows that each count that agentctl is judged by can rise.
func TestFaultsAreCounted(t *testing.T) {
	const (
		user       = `{"role":"user","content":"go"}`
		call       = `{"role":"assistant","tool_calls":[{"id":"a","function":{"name":"bash","arguments":"{}"}}]}`
		result     = `{"role":"tool","tool_call_id":"a","content":"@@done 1@@"}`
		checkpoint = `{"role":"user","content":"@@summary 1@@"}`
	)
	type ask struct{ purpose, messages string }
	type counts struct{ malformed, overflows, repeated, lost, unchained, compactions int }
	for name, c := range map[string]struct {
		asks []ask
		want counts
	}{
		"a sound run":              {[]ask{{"step", user}, {"step", user + "," + call + "," + result}}, counts{}},
		"a call with no result":    {[]ask{{"step", user + "," + call + "," + user}}, counts{malformed: 1}},
		"a result with no call":    {[]ask{{"step", user + "," + result}}, counts{malformed: 1}},
		"a request too large":      {[]ask{{"step", `{"role":"user","content":"` + strings.Repeat("word ", 1000) + `"}`}}, counts{overflows: 1}},
		"a forgotten step":         {[]ask{{"step", user}, {"step", user}}, counts{repeated: 1, lost: 1}},
		"a shorter context":        {[]ask{{"step", user + "," + call + "," + result}, {"step", user}}, counts{compactions: 1, repeated: 1, lost: 1}},
		"a summary out of the row": {[]ask{{"step", checkpoint}, {"summary", user}}, counts{unchained: 1}},
	} {
		m, err := newModel(scenario{Steps: 5, Window: 1000, Parallel: 1, OverflowStatus: http.StatusBadRequest})
		if err != nil {
			t.Fatal(err)
		}
		for _, a := range c.asks {
			body := `{"tools":[{"function":{"name":"bash"}}],"messages":[` + a.messages + `]}`
			post := httptest.NewRequest(http.MethodPost, "/v1/chat/completions", strings.NewReader(body))
			post.Header.Set("X-Request-Purpose", a.purpose)
			m.ServeHTTP(httptest.NewRecorder(), post)
		}
		if got := (counts{m.Malformed, m.Overflows, m.Repeated, m.ResultsLost, m.Unchained, m.Compactions}); got != c.want {
			t.Errorf("%s: %+v, want %+v", name, got, c.want)
		}
	}
}

func TestBadScenariosAreRefused(t *testing.T) {
	for _, name := range []string{"lung", `{}`, `{"steps":1,"window":9,"stepz":1}`, `{"steps":1,"window":9,"bytes":9000000}`} {
		if _, err := loadScenario(name); err == nil {
			t.Errorf("%s was accepted", name)
		}
	}
}
