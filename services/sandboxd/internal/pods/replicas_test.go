//go:build unix

package pods_test

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	"github.com/longhaul/longhaul/services/sandboxd/internal/pods/podstest"
	"github.com/longhaul/longhaul/services/sandboxd/internal/sandboxtest"
)

const patience = time.Minute

func TestADeletedPodAbortsItsCallsAndLeavesItsFiles(t *testing.T) {
	n := newNamespace(t)
	holder, other := n.Serve(t), n.Serve(t)
	spec := upload(t, holder, map[string]string{"file": "uploaded\n"})
	sandbox := holder.Start(t, spec)
	sandbox.Output(t, "echo changed >>file; echo cached >~/cache")
	ended := make(chan error, 2)
	for _, replica := range []sandboxtest.Client{holder, other} {
		go func() {
			_, err := through(replica, sandbox).Try(t.Context(), "echo >>/tmp/running; sleep 600", patience)
			ended <- err
		}()
	}
	sandbox.Output(t, `until [ "$(wc -l </tmp/running)" = 2 ]; do sleep 0.05; done`)
	n.Kubectl(t, "delete", "pod", sandbox.ID, "--wait=false")
	for _, err := range []error{<-ended, <-ended, sandbox.Wait()} {
		sandboxtest.WantError(t, err, codes.Aborted, "pod was deleted")
	}
	other.Start(t, spec).Expect(t, "cat file ~/cache", "uploaded\nchanged\ncached")
}

func TestStopWorksThroughAnyReplicaAndOnlyOnSandboxes(t *testing.T) {
	n := newNamespace(t)
	holder, other := n.Serve(t), n.Serve(t)
	n.Apply(t, strangersPod)
	n.Kubectl(t, "wait", "pod/stranger", "--for=condition=Ready", "--timeout=2m")
	sandbox := holder.Start(t, upload(t, holder, nil))
	for _, id := range []string{sandbox.ID, "stranger", "../secrets", ""} {
		_, err := other.Stop(t.Context(), &sandboxv1.StopRequest{SandboxId: id})
		must(t, err)
		_, err = through(other, &sandboxtest.Sandbox{ID: id}).Try(t.Context(), "true", patience)
		sandboxtest.WantError(t, err, codes.Aborted)
	}
	must(t, sandbox.Wait())
	sandboxtest.Eventually(t, "only the stranger's pod is left", func() bool { return podNames(t, n) == "stranger" })
}

// strangersPod looks like a sandbox of another deployment.
const strangersPod = `
apiVersion: v1
kind: Pod
metadata:
  name: stranger
  labels: {app.kubernetes.io/name: longhaul-sandbox, longhaul/holder: unknown}
spec:
  terminationGracePeriodSeconds: 0
  securityContext: {runAsNonRoot: true, runAsUser: 1000, seccompProfile: {type: RuntimeDefault}}
  containers:
    - name: sandbox
      image: ` + podstest.Busybox + `
      command: [sleep, "600"]
      securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
`

func TestThePodsOfAReplicaThatIsGoneAreRemoved(t *testing.T) {
	n := newNamespace(t)
	n.Config.Beat = 500 * time.Millisecond
	var living []string
	// A frozen replica keeps its connections, as one on a lost node does.
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL, syscall.SIGSTOP, 0, 0} {
		replica, process := n.Spawn(t)
		sandbox := replica.Start(t, upload(t, replica, nil))
		t.Cleanup(func() { _ = process.Process.Signal(syscall.SIGCONT) })
		if must(t, process.Process.Signal(signal)); signal == 0 {
			living = append(living, sandbox.ID)
			defer sandbox.Expect(t, "echo alive", "alive")
		}
	}
	sandboxtest.Eventually(t, "only the living replicas have pods and files", func() bool {
		holders, _ := os.ReadDir(filepath.Join(n.Config.DataDir, "holders"))
		return len(holders) == len(living) && len(strings.Fields(podNames(t, n))) == len(living)
	})
}

func TestAKilledReplicaEndsOnlyTheCommandsThatItServed(t *testing.T) {
	n := newNamespace(t)
	holder, _ := n.Spawn(t)
	other, process := n.Spawn(t)
	sandbox := holder.Start(t, upload(t, holder, nil))
	through(other, sandbox).Output(t, "sleep 600 & echo $! >job")
	stream, err := other.Exec(t.Context(), &sandboxv1.ExecRequest{SandboxId: sandbox.ID, Command: "echo $$; sleep 600"})
	must(t, err)
	first, err := stream.Recv()
	must(t, err)
	must(t, process.Process.Kill())
	sandbox.Output(t, "while [ -e /proc/"+strings.TrimSpace(string(first.GetOutput()))+" ]; do sleep 0.05; done; kill $(cat job)")
}

func TestCallsThroughAnotherReplicaKeepASandboxFromIdling(t *testing.T) {
	n := newNamespace(t)
	n.Config.IdleTimeout = 8 * time.Second
	holder, other := n.Serve(t), n.Serve(t)
	sandbox := holder.Start(t, upload(t, holder, nil))
	through(other, sandbox).Expect(t, "sleep 12; echo alive", "alive")
	sandboxtest.WantError(t, sandbox.Wait(), codes.Aborted, "without a call")
}

func TestAnyReplicaKnowsOfASessionsProcesses(t *testing.T) {
	n := newNamespace(t)
	holder, other := n.Serve(t), n.Serve(t)
	spec := upload(t, holder, map[string]string{"test": "first"})
	workspaces := sandboxv1.NewWorkspaceServiceClient(other.Conn)
	_, err := workspaces.Protect(t.Context(), &sandboxv1.ProtectRequest{SessionId: "one", Spec: spec, Patterns: []string{"test"}})
	must(t, err)
	model, err := holder.TryRequest(t, &sandboxv1.StartRequest{SessionId: "one", Spec: spec})
	must(t, err)
	// No call tells of it for an upload, so this looks at the mark that a turn's end leaves while processes run.
	for _, turn := range []struct {
		command string
		marks   int
	}{{"echo changed >test; sleep 600 & echo $! >/tmp/job", 1}, {"kill $(cat /tmp/job); while [ -e /proc/$(cat /tmp/job) ]; do sleep 0.05; done; sleep 1", 0}} {
		model.Output(t, turn.command)
		_, err := workspaces.EndProtectedTurn(t.Context(), &sandboxv1.EndProtectedTurnRequest{SessionId: "one", Spec: spec})
		must(t, err)
		if marks, _ := filepath.Glob(n.Config.DataDir + "/protected/one/exposed"); len(marks) != turn.marks {
			t.Errorf("after %q there are %d marks, want %d", turn.command, len(marks), turn.marks)
		}
	}
	check, err := other.TryRequest(t, &sandboxv1.StartRequest{SessionId: "one", Spec: spec, ProtectedCopy: true})
	must(t, err)
	check.Expect(t, "cat test; echo >test; touch new", "first")
	model.Expect(t, "cat *", "changed")
}

func TestHomeGoesWithItsUpload(t *testing.T) {
	n := newNamespace(t)
	client := n.Serve(t)
	kept, deleted := upload(t, client, nil), upload(t, client, nil)
	sandbox := client.Start(t, kept)
	sandbox.Output(t, "echo cached >~/cache")
	client.Start(t, deleted).Output(t, "mkdir -m 500 ~/locked")
	workspaces := sandboxv1.NewWorkspaceServiceClient(client.Conn)
	_, err := workspaces.Checkpoint(t.Context(), &sandboxv1.CheckpointRequest{SessionId: "one", Workspace: deleted.GetWorkspace(), Upload: deleted.GetUpload(), Turn: 1})
	must(t, err)
	_, err = workspaces.Forget(t.Context(), &sandboxv1.ForgetRequest{SessionId: "one"})
	must(t, err)
	if homes, _ := filepath.Glob(n.Config.DataDir + "/homes/*"); len(homes) != 1 {
		t.Errorf("the homes are %q", homes)
	}
	sandbox.Expect(t, "cat ~/cache", "cached")
}
