// Package remote is the client's side of a session whose sandbox cannot reach its folder.
//
// For each upload it keeps, under pulls/ in the data folder, the path of the
// folder that was uploaded and the hashes that both sides last agreed on.
package remote

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/longhaul/longhaul/internal/workspace"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
)

// Upload copies spec's workspace to a sandbox service, and sets spec's upload and host. It reports what it left out.
func Upload(ctx context.Context, client orchestratorv1.OrchestratorServiceClient, dataDir string, spec *sandboxv1.Spec) ([]workspace.Skipped, error) {
	folder, err := workspace.Open(spec.GetWorkspace(), dataDir)
	if err != nil {
		return nil, err
	}
	defer folder.Close()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := client.UploadWorkspace(ctx)
	if err != nil {
		return nil, err
	}
	out := workspace.ChunkWriter(func(chunk []byte) error { return stream.Send(&orchestratorv1.UploadWorkspaceRequest{Chunk: chunk}) })
	packed, err := folder.Pack(ctx, out)
	if err == nil {
		err = out.Flush()
	}
	// A stream that the other end has closed gives its reason to the receiver.
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, fmt.Errorf("cannot upload the workspace: %w", err)
	}
	uploaded, err := stream.CloseAndRecv()
	if err != nil {
		return nil, err
	}
	if err := packed.Save(baseFile(dataDir, uploaded.GetUpload(), folder.Folder())); err != nil {
		return nil, err
	}
	spec.Upload, spec.Host = uploaded.GetUpload(), uploaded.GetHost()
	return packed.Skipped(), workspace.ReplaceFile(originFile(dataDir, uploaded.GetUpload()), []byte(folder.Folder()))
}

// Pull brings a session's changes into a folder, or for "" into the one that was
// uploaded from here. The server never chooses where files are written, and none of protected is.
func Pull(ctx context.Context, client orchestratorv1.OrchestratorServiceClient, dataDir, sessionID, into string, protected []string) (workspace.Pulled, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := client.DownloadWorkspace(ctx, &orchestratorv1.DownloadWorkspaceRequest{SessionId: sessionID})
	if err != nil {
		return workspace.Pulled{}, err
	}
	first, err := stream.Recv()
	if err != nil {
		return workspace.Pulled{}, err
	}
	if into == "" {
		if into, err = origin(dataDir, first.GetUpload()); err != nil {
			return workspace.Pulled{}, err
		}
	}
	folder, err := workspace.Open(into, dataDir)
	if err != nil {
		return workspace.Pulled{}, err
	}
	defer folder.Close()
	folder.Protected = protected
	archive := workspace.ChunkReader(stream.Recv)
	pulled, err := folder.Pull(ctx, archive, baseFile(dataDir, first.GetUpload(), folder.Folder()))
	return pulled, cmp.Or(archive.Err(), err)
}

func origin(dataDir, upload string) (string, error) {
	folder, err := os.ReadFile(originFile(dataDir, upload))
	if errors.Is(err, fs.ErrNotExist) || err == nil && len(folder) == 0 {
		return "", errors.New("the session's workspace was not uploaded from here; name the folder to pull into with --workspace")
	}
	return string(folder), err
}

func originFile(dataDir, upload string) string {
	return filepath.Join(dataDir, "pulls", fileName(upload), "origin")
}

func baseFile(dataDir, upload, folder string) string {
	return filepath.Join(dataDir, "pulls", fileName(upload), fileName(folder))
}

func fileName(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:12])
}
