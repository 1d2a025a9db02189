package stack_test

import (
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/longhaul/longhaul/"

// mayImport lists, for what only some code may use, the folders of that code.
var mayImport = map[string][]string{
	"github.com/docker/docker":       {"services/sandboxd/"},
	"github.com/jackc":               {"services/store/internal/postgres/"},
	"k8s.io/":                        {"services/sandboxd/internal/pods/", "services/sandboxd/cmd/"},
	"github.com/jmoiron/sqlx":        {"services/store/"},
	"modernc.org/sqlite":             {"services/store/"},
	module + "services/orchestrator": {"services/orchestrator/", "internal/stack/"},
	module + "services/sandboxd":     {"services/sandboxd/", "internal/stack/"},
	module + "services/compactor":    {"services/compactor/", "internal/stack/", "bench/"},
	module + "services/store":        {"services/store/", "internal/stack/"},
	// No service starts a program on the host.
	"os/exec": {"cmd/agentctl/", "internal/dockertest/", "internal/pgtest/", "internal/programtest/", "services/sandboxd/internal/sandboxtest/", "services/sandboxd/internal/pods/podstest/", "bench/", "e2e/"},
}

func TestServicesKeepToTheirOwnJobs(t *testing.T) {
	root, imports := os.DirFS("../.."), 0
	err := fs.WalkDir(root, ".", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
			return err
		}
		file, err := parser.ParseFile(token.NewFileSet(), "../../"+path, nil, parser.ImportsOnly)
		if err != nil {
			return err
		}
		for _, imported := range file.Imports {
			for prefix, folders := range mayImport {
				if strings.HasPrefix(imported.Path.Value, `"`+prefix) {
					imports++
					if !slices.ContainsFunc(folders, func(folder string) bool { return strings.HasPrefix(path, folder) }) {
						t.Errorf("%s imports %s", path, imported.Path.Value)
					}
				}
			}
		}
		return nil
	})
	if err != nil || imports == 0 {
		t.Fatalf("%d imports were checked: %v", imports, err)
	}
}

// One person on one machine pays nothing for what a team's deployment needs.
func TestAgentctlLinksNoClientOfPostgreSQLOrKubernetes(t *testing.T) {
	output, err := exec.Command("go", "list", "-deps", module+"cmd/agentctl").Output()
	linked := strings.Fields(string(output))
	if err != nil || !slices.Contains(linked, module+"services/store") {
		t.Fatalf("go list gave %d packages: %v", len(linked), err)
	}
	for _, name := range linked {
		if strings.HasPrefix(name, "github.com/jackc/") || strings.Contains(name, "k8s.io/") {
			t.Errorf("agentctl links %s", name)
		}
	}
}
