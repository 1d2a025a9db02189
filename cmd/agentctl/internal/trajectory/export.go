// Package trajectory writes a session in ATIF, Harbor's format for an agent's run.
package trajectory

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path"
	"strings"

	"github.com/longhaul/longhaul/cmd/agentctl/internal/plain"
	"github.com/longhaul/longhaul/internal/atif"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// Log is a session with its records, which should have their full text.
type Log struct {
	Session *transcriptv1.Session
	Records []*transcriptv1.Record
}

// Export is a session with its sub-agents and reviewers. Version is Longhaul's.
type Export struct {
	Version  string
	Log      Log
	Children []Log
}

// Write writes the trajectory alone. ATIF cannot hold an image's bytes, so a line of text stands for each. It counts those.
func (e Export) Write(out io.Writer) (images int, _ error) {
	text, err := e.encode(func(image *transcriptv1.Image) atif.Part {
		images++
		return atif.Part{Type: atif.PartText, Text: fmt.Sprintf("[image %q left out]", image.GetName())}
	})
	if err != nil {
		return 0, err
	}
	_, err = io.WriteString(out, text)
	return images, err
}

// Save writes trajectory.json and the folder images into a folder, which it makes if need be.
func (e Export) Save(folder string) error {
	files := map[string][]byte{}
	text, err := e.encode(func(image *transcriptv1.Image) atif.Part {
		name := fmt.Sprintf("images/%.8x.%s", sha256.Sum256(image.GetData()), strings.TrimPrefix(image.GetMediaType(), "image/"))
		files[name] = image.GetData()
		return atif.Part{Type: atif.PartImage, Source: atif.Media{MediaType: image.GetMediaType(), Path: name}}
	})
	if err != nil {
		return err
	}
	files["trajectory.json"] = []byte(text)

	if err := os.MkdirAll(folder, 0o755); err != nil {
		return err
	}
	// Harbor mounts this folder in the task's container, where the model could plant a link to a file of the user's.
	root, err := os.OpenRoot(folder)
	if err != nil {
		return err
	}
	defer root.Close()
	for name, data := range files {
		if err := replace(root, name, data); err != nil {
			return fmt.Errorf("write into %s: %w", folder, err)
		}
	}
	return nil
}

// replace never opens what is there, which may be a named pipe that no one reads.
func replace(root *os.Root, name string, data []byte) error {
	temporary := ".longhaul-" + rand.Text()
	defer func() { _ = root.Remove(temporary) }()
	if err := cmp.Or(root.MkdirAll(path.Dir(name), 0o755), root.WriteFile(temporary, data, 0o644)); err != nil {
		return err
	}
	return root.Rename(temporary, name)
}

func (e Export) encode(image func(*transcriptv1.Image) atif.Part) (string, error) {
	var subagents []atif.Trajectory
	var children []*transcriptv1.Session
	for _, child := range e.Children {
		// One that was killed at once has no steps, which ATIF does not allow.
		if converted := convert(child, nil, e.Version, image); len(converted.Steps) > 0 {
			subagents, children = append(subagents, converted), append(children, child.Session)
		}
	}
	whole := convert(e.Log, children, e.Version, image)
	if len(whole.Steps) == 0 {
		return "", fmt.Errorf("session %s has no messages, and a trajectory needs one", e.Log.Session.GetId())
	}
	whole.Subagents = subagents
	encoded, err := json.MarshalIndent(whole, "", "  ")
	return plain.JSON(string(encoded)) + "\n", err
}
