package cli

import (
	"os"
	"path/filepath"
	"testing"

	"google.golang.org/grpc"

	"github.com/longhaul/longhaul/internal/stack"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
)

// BenchmarkStatusOf5000Sessions times the whole command, with the start of the services.
func BenchmarkStatusOf5000Sessions(b *testing.B) {
	const transcript = `{"role": "user", "content": "Mend the parser"}` + "\n" + `{"role": "assistant", "content": "It is mended."}`
	data := b.TempDir()
	err := embed(stack.Config{DataDir: data}, func(conn grpc.ClientConnInterface) error {
		for range 5000 {
			upload, err := orchestratorv1.NewOrchestratorServiceClient(conn).ImportSession(b.Context())
			if err != nil {
				return err
			}
			_ = upload.Send(&orchestratorv1.ImportSessionRequest{Workspace: data, Data: []byte(transcript)})
			if _, err := upload.CloseAndRecv(); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		b.Fatal(err)
	}
	out, err := os.Create(filepath.Join(data, "out"))
	if err != nil {
		b.Fatal(err)
	}
	defer out.Close()
	for b.Loop() {
		if status := Run(b.Context(), []string{"status", "--data-dir", data, "--addr=", "--store-addr="}, os.Stdin, out, os.Stderr); status != exitDone {
			b.Fatalf("exit status %d", status)
		}
	}
}
