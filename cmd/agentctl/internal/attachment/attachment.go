// Package attachment adds the user's files to a prompt.
package attachment

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"

	"github.com/longhaul/longhaul/cmd/agentctl/internal/config"
	"github.com/longhaul/longhaul/internal/gitfiles"
	"github.com/longhaul/longhaul/internal/transcript"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// The limits of a prompt, as its contract states them.
const (
	MaxTextBytes  = 8 << 20
	maxImageBytes = 15 << 20 / 4
	maxImages     = 8
)

// Prompt makes a prompt of a text and files. A text file follows the text; an image goes beside it.
func Prompt(text string, paths []string, workspace string) (*orchestratorv1.Prompt, error) {
	prompt := &orchestratorv1.Prompt{Text: transcript.Clean(text)}
	for _, path := range paths {
		if err := add(prompt, path, workspace); err != nil {
			if failed, ok := errors.AsType[*fs.PathError](err); ok {
				err = failed.Err
			}
			return nil, fmt.Errorf("cannot attach %s: %w", path, err)
		}
	}
	return prompt, nil
}

// open follows no link that leads out of the workspace, since the model may have made it.
func open(path, workspace string) (*os.File, error) {
	absolute, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	within := func(path string) bool {
		return workspace != "" && gitfiles.Within(gitfiles.Resolve(workspace), gitfiles.Resolve(path))
	}
	for step := absolute; step != filepath.Dir(step); step = filepath.Dir(step) {
		if within(step) && !within(absolute) {
			return nil, fmt.Errorf("a link leads out of the workspace, to %q; attach that path if you mean it", gitfiles.Resolve(absolute))
		}
	}
	return os.Open(absolute)
}

func add(prompt *orchestratorv1.Prompt, path, workspace string) error {
	file, err := open(path, workspace)
	if err != nil {
		return err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, MaxTextBytes+1))
	if err != nil {
		return err
	}
	name := transcript.Clean(filepath.Base(path))
	switch mediaType := http.DetectContentType(data); mediaType {
	case "image/png", "image/jpeg", "image/gif", "image/webp":
		if len(data) > maxImageBytes {
			return errors.New("an image may have 3.75 MiB; scale it down")
		}
		if len(prompt.GetImages()) == maxImages {
			return fmt.Errorf("a prompt may have %d images; send the rest with the next one", maxImages)
		}
		prompt.Images = append(prompt.Images, &transcriptv1.Image{Name: name, MediaType: mediaType, Data: data})
		return nil
	case "application/pdf":
		return errNotText
	}
	text, err := config.ReadText(bytes.NewReader(data), MaxTextBytes)
	if strings.ContainsRune(text, 0) {
		return errNotText
	}
	prompt.Text += fmt.Sprintf("\n\n<file name=%q>\n%s\n</file>", name, strings.TrimRight(text, "\n"))
	if err != nil || len(data) > MaxTextBytes || len(prompt.GetText()) > MaxTextBytes {
		return errors.New("a prompt and its text files may have 8 MiB; put the file in the workspace, and name it in the prompt")
	}
	return nil
}

var errNotText = errors.New("it is neither text nor a PNG, JPEG, GIF or WebP image; put it in the workspace, and name it in the prompt")
