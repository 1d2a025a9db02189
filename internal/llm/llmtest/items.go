package llmtest

import (
	"encoding/base64"
	"errors"
	"fmt"
	"image"
	_ "image/jpeg" // For image.DecodeConfig.
	_ "image/png"  // For image.DecodeConfig.
	"regexp"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
)

// Anthropic's limits, which are the strictest.
const (
	maxBody        = 32 << 20
	maxImageBase64 = 5 << 20
	maxImages      = 100
	maxSide        = 8000
	// Past manyImages, a side may have only maxSideOfMany pixels.
	manyImages, maxSideOfMany = 20, 2000
)

var (
	toolName     = regexp.MustCompile(`^[a-zA-Z0-9_-]{1,64}$`)
	propertyName = regexp.MustCompile(`^[a-zA-Z0-9_.-]{1,64}$`)
)

// Image is an image in a request. Width and Height are 0 unless it is a PNG or a JPEG.
type Image struct {
	MediaType     string
	Width, Height int
	base64        string
}

// addImage reads an image part of any API.
func (r *Request) addImage(part gjson.Result) {
	added := Image{MediaType: part.Get("source.media_type").Str, base64: part.Get("source.data").Str}
	if url, ok := strings.CutPrefix(part.Get("image_url.url").Str+part.Get("image_url").Str, "data:"); ok {
		added.MediaType, added.base64, _ = strings.Cut(url, ";base64,")
	}
	r.Images = append(r.Images, added)
}

// checkItems refuses what one image, tool or call can get wrong.
func checkItems(r *Request) error {
	if len(r.Body) > maxBody {
		return errors.New("request_too_large: the request exceeds the maximum size")
	}
	if len(r.Images) > maxImages {
		return fmt.Errorf("a request may have at most %d images", maxImages)
	}
	for i, sent := range r.Images {
		config, format, err := image.DecodeConfig(base64.NewDecoder(base64.StdEncoding, strings.NewReader(sent.base64)))
		r.Images[i].Width, r.Images[i].Height = config.Width, config.Height
		switch side := max(config.Width, config.Height); {
		case len(sent.base64) > maxImageBase64:
			return errors.New("image exceeds 5 MB maximum")
		case side > maxSide, side > maxSideOfMany && len(r.Images) > manyImages:
			return errors.New("at least one of the image dimensions exceed max allowed size")
		case err == nil && sent.MediaType != "image/"+format:
			return fmt.Errorf("the image does not match the media type %s", sent.MediaType)
		}
	}
	for i, name := range r.Tools {
		if !toolName.MatchString(name) || slices.Contains(r.Tools[:i], name) {
			return fmt.Errorf("tools.%d.name: %q is not valid or not unique", i, name)
		}
		if err := checkSchema(gjson.Parse(r.Schemas[i])); err != nil {
			return fmt.Errorf("tools.%d.input_schema: %w", i, err)
		}
	}
	for _, message := range r.Messages {
		if at := slices.IndexFunc(message.Calls, func(c Call) bool { return !toolName.MatchString(c.Name) }); at >= 0 {
			return fmt.Errorf("the name %q of a call does not match the pattern", message.Calls[at].Name)
		}
	}
	return nil
}

func checkSchema(schema gjson.Result) error {
	if schema.Get("type").Str != "object" || !schema.Get("properties").IsObject() || schema.Get("[anyOf,oneOf,allOf].0").Exists() {
		return errors.New("the top level must be an object with properties, and no anyOf, oneOf or allOf")
	}
	for key := range schema.Get("properties").Map() {
		if !propertyName.MatchString(key) {
			return fmt.Errorf("the property key %q does not match the pattern", key)
		}
	}
	return nil
}
