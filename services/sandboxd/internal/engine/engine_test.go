package engine

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/docker/docker/client"
)

func TestTheEngineIsChosenAsTheDockerCommandDoes(t *testing.T) {
	folder := t.TempDir()
	files := map[string]string{"config.json": `{"currentContext": "current"}`}
	for _, name := range []string{"current", "other"} {
		files[fmt.Sprintf("contexts/meta/%x/meta.json", sha256.Sum256([]byte(name)))] = `{"Endpoints": {"docker": {"Host": "unix:///` + name + `"}}}`
	}
	for name, content := range files {
		name = filepath.Join(folder, name)
		if err := os.MkdirAll(filepath.Dir(name), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(name, []byte(content), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	t.Setenv("DOCKER_CONFIG", folder)
	for _, c := range []struct{ host, context, want string }{
		{"", "", "unix:///current"},
		{"", "other", "unix:///other"},
		{"", "default", client.DefaultDockerHost},
		{"unix:///named", "", "unix:///named"},
		{"", "absent", ""},
	} {
		t.Setenv("DOCKER_HOST", c.host)
		t.Setenv("DOCKER_CONTEXT", c.context)
		if got, err := findEndpoint(); got.host != c.want || (err != nil) != (c.want == "") {
			t.Errorf("%+v: got %q, %v", c, got.host, err)
		}
	}
}
