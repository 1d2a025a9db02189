package engine

import (
	"crypto/rand"
	mathrand "math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/docker/docker/api/types"
	"github.com/docker/docker/api/types/build"
	"github.com/docker/docker/api/types/filters"

	"github.com/longhaul/longhaul/internal/dockertest"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func put(t *testing.T, folder, name, text string) {
	t.Helper()
	path := filepath.Join(folder, name)
	must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	must(t, os.WriteFile(path, []byte(text), 0o644))
}

func newRecipe(t *testing.T) *Recipe {
	t.Helper()
	folder, err := filepath.EvalSymlinks(t.TempDir())
	must(t, err)
	return &Recipe{Context: folder, Dockerfile: filepath.Join(folder, "Dockerfile")}
}

// buildAndRun builds the steps on busybox, and returns what a command prints in the image.
func buildAndRun(t *testing.T, e *Engine, recipe *Recipe, network, steps, command string) string {
	t.Helper()
	put(t, recipe.Context, "Dockerfile", "FROM "+dockertest.Busybox+"\n"+steps)
	image, err := e.Build(t.Context(), recipe, network, ignore)
	must(t, err)
	defer dockertest.Docker(t, "rmi", image)
	return dockertest.Docker(t, "run", "--rm", "--network=none", image, "sh", "-c", command)
}

func TestRepeatedBuildsDoNotGrowTheCache(t *testing.T) {
	e, recipe := testEngine(t), newRecipe(t)
	// The size tells this context's records from those of other builds on the engine.
	size := 5<<20 + mathrand.IntN(4<<20)
	put(t, recipe.Context, "big", rand.Text()+strings.Repeat("x", size))
	var others []string
	copies := func() (ids []string) {
		usage, err := e.DiskUsage(t.Context(), types.DiskUsageOptions{Types: []types.DiskUsageObject{types.BuildCacheObject}})
		must(t, err)
		for _, record := range usage.BuildCache {
			if extra := int(record.Size) - size; extra >= 0 && extra < 32<<10 && !slices.Contains(others, record.ID) {
				ids = append(ids, record.ID)
			}
		}
		return ids
	}
	others = copies()
	defer func() {
		for _, id := range copies() {
			_, err := e.BuildCachePrune(t.Context(), build.CachePruneOptions{All: true, Filters: filters.NewArgs(filters.Arg("id", id))})
			must(t, err)
		}
	}()

	buildAndRun(t, e, recipe, "bridge", "LABEL made="+rand.Text(), "true")
	if got := copies(); len(got) > 0 {
		t.Errorf("a build without COPY left %d copies of the context", len(got))
	}

	var firstCopies int
	var firstStamp string
	for run := range 3 {
		put(t, recipe.Context, "small", strconv.Itoa(run))
		got := buildAndRun(t, e, recipe, "bridge", "COPY big /\nRUN cat /proc/sys/kernel/random/uuid >/stamp\nCOPY small /", "cat /stamp /small")
		stamp, small, _ := strings.Cut(got, "\n")
		left := len(copies())
		if run == 0 {
			firstCopies, firstStamp = left, stamp
		}
		if left == 0 || left > firstCopies {
			t.Errorf("build %d left %d copies of the context, and the first %d", run, left, firstCopies)
		}
		if stamp != firstStamp || small != strconv.Itoa(run) {
			t.Errorf("build %d has %q, and the first the stamp %s", run, got, firstStamp)
		}
	}
}
