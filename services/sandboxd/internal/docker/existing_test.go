package docker_test

import (
	"io"
	"testing"
	"time"

	"github.com/longhaul/longhaul/internal/dockertest"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	"github.com/longhaul/longhaul/services/sandboxd/internal/box"
	"github.com/longhaul/longhaul/services/sandboxd/internal/docker"
	"github.com/longhaul/longhaul/services/sandboxd/internal/sandboxtest"
	"github.com/longhaul/longhaul/services/sandboxd/internal/spec"
)

func TestABackgroundProcessInARunningContainerIsSeen(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	plan, err := spec.Policy{Open: true}.Check(&sandboxv1.Spec{Container: sandboxtest.RunContainer(t, dockertest.Busybox)}, "")
	must(err)
	backend := docker.New(spec.Policy{Open: true}, docker.Limits{})
	defer backend.Close()
	b, err := backend.Start(t.Context(), box.Options{Plan: plan})
	must(err)
	defer func() { must(b.Remove()) }()

	// In a container of the service's making, exactly one such process is the main shell.
	_, err = b.Exec(t.Context(), "exec >/dev/null 2>&1; sleep 600 &", time.Minute, io.Discard)
	must(err)
	if !b.HasBackground(t.Context()) {
		t.Error("a background process was overlooked")
	}
}
