package proxy_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/longhaul/longhaul/services/sandboxd/internal/proxy"
)

func refused(log string) (entries []string) {
	refusals := proxy.NewRefusals()
	for piece := range slices.Chunk([]byte(log), 7) {
		_, _ = refusals.Write(piece)
	}
	for len(refusals.Entries) > 0 {
		entries = append(entries, <-refusals.Entries)
	}
	return entries
}

func TestARefusalIsAnEntryThatIsSafeToPaste(t *testing.T) {
	log := "TCP_MISS/403 allowed.example.com 80\nTCP_DENIED/400 ftp.example.com 21\n"
	for _, target := range []string{
		"example.com 80", "example.com 443", "example.com 22", "%5B2001:db8::2%5D 443", "%5B2001:db8::2%5D 22",
		"* 80", "*.example.com 80", "a$(id).example.com 80", "a%1B.example.com 80", "--git-write 80", "- -", "a.example.com 0", "a b 80",
		strings.Repeat("a.", 4000) + "com 80", "last.example.com 80",
	} {
		log += "TCP_DENIED/403 " + target + "\n"
	}
	want := []string{"example.com", "example.com:22", "2001:db8::2", "[2001:db8::2]:22", "last.example.com"}
	if got := refused(log); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestAFloodOfRefusalsDoesNotStopTheProxy(t *testing.T) {
	var log strings.Builder
	for i := range 1000 {
		fmt.Fprintf(&log, "TCP_DENIED/403 n%d.example.com 80\n", i)
	}
	if got := refused(log.String()); len(got) != 100 {
		t.Errorf("got %d", len(got))
	}
}

func TestTheProxysVariablesReplaceOthersButJavasOptionsStay(t *testing.T) {
	env := "\n" + strings.Join(proxy.Env([]string{"A=b", "no_proxy=elsewhere", "JAVA_TOOL_OPTIONS=-Xmx1g"}), "\n")
	if !strings.Contains(env, "\nA=b\n") || strings.Contains(env, "elsewhere") ||
		!strings.Contains(env, "\nJAVA_TOOL_OPTIONS=-Xmx1g -Dhttp.proxyHost=") || strings.Count(env, "JAVA_TOOL_OPTIONS") != 1 {
		t.Errorf("got %s", env)
	}
}
