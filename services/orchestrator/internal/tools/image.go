package tools

import (
	"fmt"
	"net/http"
	"slices"

	"github.com/longhaul/longhaul/internal/chatlog"
	"github.com/longhaul/longhaul/internal/transcript"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// imageTokens is what the compactor counts for an image.
const imageTokens = 1600

// imageType is empty unless data is in a format that every provider takes.
func imageType(data []byte) string {
	if mediaType := http.DetectContentType(data); slices.Contains(chatlog.ImageTypes, mediaType) {
		return mediaType
	}
	return ""
}

// AddImage adds an image to a result if it can be shown, and gives the line that says so, or why not.
func (c Call) AddImage(result *Result, name string, data []byte) (note string, shown bool) {
	mediaType := imageType(data)
	var reason string
	switch {
	case mediaType == "":
		reason = "it is no PNG, JPEG, GIF or WebP"
	case len(data) > chatlog.MaxImageBytes:
		reason = "it is over 3.75 MiB, so make a smaller copy"
	// An image cannot be cut to fit. Half the room is enough for the last, or a small window could show none.
	case len(result.Images)*imageTokens+imageTokens/2 > int(c.Limit):
		reason = "this step has no room for it, so ask for fewer at once"
	default:
		result.Images = append(result.Images, &transcriptv1.Image{Name: transcript.Clean(name), MediaType: mediaType, Data: data})
		return fmt.Sprintf("[the image %s: %s, %d bytes]", name, mediaType, len(data)), true
	}
	return fmt.Sprintf("[the image %s is not shown: %s]", name, reason), false
}
