package acp

import (
	"encoding/base64"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"strings"

	sdk "github.com/coder/acp-go-sdk"

	"github.com/longhaul/longhaul/cmd/agentctl/internal/attachment"
	"github.com/longhaul/longhaul/internal/transcript"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// draft is a prompt that is being put together. Each resource is named where it stands among the words, and follows them.
type draft struct {
	folder       string
	words, files strings.Builder
	images       []*transcriptv1.Image
	// afterText is set if the last block was text.
	afterText bool
}

func promptOf(blocks []sdk.ContentBlock, folder string) (*orchestratorv1.Prompt, error) {
	d := &draft{folder: folder}
	for _, block := range blocks {
		if err := d.add(block); err != nil {
			return nil, err
		}
		if d.words.Len()+d.files.Len() > attachment.MaxTextBytes {
			return nil, errors.New("a prompt and its text files may have 8 MiB; name the files in words, and let the model read them")
		}
		// Refusing here keeps many links from making a request too large to send.
		if len(d.images) > attachment.MaxImages {
			return nil, fmt.Errorf("a prompt may have %d images; send the rest with the next one", attachment.MaxImages)
		}
	}
	text := d.words.String() + d.files.String()
	if strings.TrimSpace(text) == "" && len(d.images) > 0 {
		// The orchestrator takes no prompt without words.
		text = "(an image)"
	}
	return &orchestratorv1.Prompt{Text: transcript.Clean(text), Images: d.images}, nil
}

func (d *draft) add(block sdk.ContentBlock) error {
	afterText := d.afterText
	switch d.afterText = block.Text != nil; {
	case block.Text != nil:
		if afterText {
			d.words.WriteString("\n")
		}
		d.words.WriteString(block.Text.Text)
		return nil
	case block.Image != nil:
		d.afterText = afterText
		return d.addImage("image", block.Image.Data)
	case block.ResourceLink != nil:
		return d.addLink(block.ResourceLink.Uri)
	case block.Resource != nil && block.Resource.Resource.TextResourceContents != nil:
		resource := block.Resource.Resource.TextResourceContents
		d.files.WriteString(attachment.Block("file", d.mention(resource.Uri), resource.Text))
		return nil
	case block.Resource != nil && block.Resource.Resource.BlobResourceContents != nil:
		resource := block.Resource.Resource.BlobResourceContents
		return d.addImage(d.mention(resource.Uri), resource.Blob)
	}
	return errors.New("a prompt may hold text, images and resources, but no audio")
}

// addImage leaves the kind and the size to the orchestrator.
func (d *draft) addImage(name, encoded string) error {
	data, err := base64.StdEncoding.DecodeString(encoded)
	if err != nil {
		return fmt.Errorf("%s is not in base64: %w", name, err)
	}
	d.images = append(d.images, &transcriptv1.Image{Name: transcript.Clean(name), Data: data})
	return nil
}

// addLink attaches a local file. What is in the workspace and cannot be attached, such as a folder, is left for the model to look at.
func (d *draft) addLink(uri string) error {
	d.mention(uri)
	name, _, isFile := localFile(uri)
	if !isFile {
		return nil
	}
	var attached *orchestratorv1.Prompt
	// Opening a named pipe would wait for ever.
	err := fmt.Errorf("cannot attach %s: it is not a file, and the sandbox cannot see it", name)
	if info, missing := os.Stat(name); missing != nil || info.Mode().IsRegular() {
		attached, err = attachment.Prompt("", []string{name}, d.folder)
	}
	if _, inside := inFolder(d.folder, name); err != nil && !inside {
		return err
	}
	d.files.WriteString(attached.GetText())
	d.images = append(d.images, attached.GetImages()...)
	return nil
}

// mention adds the name of a resource to the words, and returns it. A file in the workspace goes by the path that the model can use.
func (d *draft) mention(uri string) string {
	name, lines, isFile := localFile(uri)
	if !isFile {
		name = uri
	} else if relative, inside := inFolder(d.folder, name); inside {
		name = relative
	}
	if lines != "" {
		name += "#" + lines
	}
	if words := d.words.String(); words != "" && words == strings.TrimRight(words, " \t\n") {
		d.words.WriteString(" ")
	}
	d.words.WriteString("`" + name + "`")
	return name
}

// localFile gives the path of a file: URI, and its fragment, in which editors put a range of lines.
func localFile(uri string) (name, fragment string, ok bool) {
	parsed, err := url.Parse(uri)
	if err != nil || parsed.Scheme != "file" || parsed.Host != "" && parsed.Host != "localhost" || !path.IsAbs(parsed.Path) {
		return "", "", false
	}
	if name = filepath.FromSlash(parsed.Path); !filepath.IsAbs(name) {
		// On Windows, a slash comes before the drive.
		name = name[1:]
	}
	return name, parsed.Fragment, true
}
