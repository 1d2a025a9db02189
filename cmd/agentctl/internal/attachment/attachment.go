// Package attachment adds the user's files to a prompt.
package attachment

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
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
	MaxImages     = 8
)

// Prompt makes a prompt of a text and files. A text file follows the text; an image goes beside it.
func Prompt(text string, paths []string, workspace string) (*orchestratorv1.Prompt, error) {
	prompt := &orchestratorv1.Prompt{Text: transcript.Clean(text)}
	for _, path := range paths {
		if err := addPath(prompt, path, workspace); err != nil {
			return nil, fmt.Errorf("cannot attach %s: %w", path, config.WithoutPath(err))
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

func addPath(prompt *orchestratorv1.Prompt, path, workspace string) error {
	file, err := open(path, workspace)
	if err != nil {
		return err
	}
	defer file.Close()
	return add(prompt, filepath.Base(path), file, MaxTextBytes)
}

// add leaves the prompt as it was if it fails. The prompt's text may grow to limit bytes.
func add(prompt *orchestratorv1.Prompt, name string, file io.Reader, limit int) error {
	data, err := io.ReadAll(io.LimitReader(file, MaxTextBytes+1))
	if err != nil {
		return err
	}
	name = transcript.Clean(name)
	switch mediaType := http.DetectContentType(data); mediaType {
	case "image/png", "image/jpeg", "image/gif", "image/webp":
		if len(data) > maxImageBytes {
			return errors.New("an image may have 3.75 MiB; scale it down")
		}
		if len(prompt.GetImages()) == MaxImages {
			return fmt.Errorf("a prompt may have %d images; send the rest with the next one", MaxImages)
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
	if err != nil || len(data) > MaxTextBytes {
		return errTooLong
	}
	return addText(prompt, "file", name, text, limit)
}

func addText(prompt *orchestratorv1.Prompt, tag, name, text string, limit int) error {
	text = Block(tag, name, text)
	if len(prompt.GetText())+len(text) > limit {
		return errTooLong
	}
	prompt.Text += text
	return nil
}

// Block is a text as it follows the words of a prompt. The tag is file or folder.
func Block(tag, name, text string) string {
	return fmt.Sprintf("\n\n<%s name=%q>\n%s\n</%[1]s>", tag, name, strings.TrimRight(transcript.Clean(text), "\n"))
}

// heading begins what Block writes, after the end of the attachment before, if there is one.
var heading = regexp.MustCompile(`(\n</(?:file|folder)>)?\n\n<(?:file|folder) name=(".*")>\n`)

// Split parts a prompt's text into what the user wrote and the names of its text attachments.
func Split(text string) (written string, names []string) {
	written = text
	if !strings.HasSuffix(text, "\n</file>") && !strings.HasSuffix(text, "\n</folder>") {
		return written, nil
	}
	for _, at := range heading.FindAllStringSubmatchIndex(text, -1) {
		if name, err := strconv.Unquote(text[at[4]:at[5]]); err == nil && (names == nil || at[2] >= 0) {
			written, names = written[:min(len(written), at[0])], append(names, name)
		}
	}
	return written, names
}

var (
	errTooLong = errors.New("a prompt and its text files may have 8 MiB; put the file in the workspace, and name it in the prompt")
	errNotText = errors.New("it is neither text nor a PNG, JPEG, GIF or WebP image; put it in the workspace, and name it in the prompt")
)
