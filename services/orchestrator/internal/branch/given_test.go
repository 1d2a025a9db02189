package branch

import (
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
)

func TestAClientsFilesAreChecked(t *testing.T) {
	check := func(name string, size int) error {
		return checkCheckout(&sandboxv1.Checkout{Files: []*sandboxv1.GivenFile{{Path: name, Content: make([]byte, size)}}})
	}
	for _, name := range []string{"", ".", "..", "../a", "/a", "a/../b", "a/", ".git/config", "a/.GIT", "a\nb", strings.Repeat("a", 501)} {
		if err := check(name, 0); status.Code(err) != codes.InvalidArgument {
			t.Errorf("%q gave %v", name, err)
		}
	}
	if fits, tooLarge := check(".github/..env", 16<<20), check("a", 16<<20+1); fits != nil || tooLarge == nil {
		t.Errorf("at the limit: %v; past it: %v", fits, tooLarge)
	}
}
