package llm

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"slices"

	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// One request's images fit Gemini's body of 20 MB as base64, and Anthropic's count for its smaller models.
const (
	maxRequestImageBytes = 13 << 20
	maxRequestImages     = 100
)

// omission is why an image is left out of a request.
type omission byte

const (
	notOmitted omission = iota
	omittedUnsupported
	omittedRefused
	omittedHuge
	omittedForRoom
)

func (o omission) reason() string {
	return [...]string{
		omittedUnsupported: "this model takes no images",
		omittedRefused:     "the server refused it",
		omittedHuge:        fmt.Sprintf("it has over %d million pixels", maxImagePixels/1_000_000),
		omittedForRoom:     "the request has no room for it",
	}[o]
}

// note is what the model reads in an image's place.
func (o omission) note(image *transcriptv1.Image) string {
	return fmt.Sprintf("[The image %q was left out: %s.]", image.GetName(), o.reason())
}

// imageLimits are what a server's refusals have shown of the images that it takes.
type imageLimits struct {
	unsupported bool
	refused     [][sha256.Size]byte
	// bytes and count limit one request, and largest one image's bytes; 0 for the usual limits.
	bytes, count, largest int32
}

// sentImage is an image that is in a request.
type sentImage struct {
	fittedImage
	message, index int
}

// chooseImages decides which images are sent. It gives, by message, one omission for each image.
func (e *encoder) chooseImages() map[int]string {
	maxBytes, maxCount := int(lowest(maxRequestImageBytes, e.images.bytes)), int(lowest(maxRequestImages, e.images.count))
	omissions, size := map[int][]byte{}, 0
	omit := func(message, index int, why omission) {
		omissions[message][index] = byte(why)
		e.warn(fmt.Sprintf("the image %q is not shown to the model: %s", e.Messages[message].GetImages()[index].GetName(), why.reason()))
	}
	for i, message := range e.Messages {
		for j, image := range message.GetImages() {
			omissions[i] = append(omissions[i], byte(notOmitted))
			if e.images.unsupported {
				omit(i, j, omittedUnsupported)
				continue
			}
			switch fitted := e.memos.images.get(image, fitImage); {
			case fitted.image == nil:
				omit(i, j, omittedHuge)
			case slices.Contains(e.images.refused, fitted.digest):
				omit(i, j, omittedRefused)
			case e.images.largest > 0 && len(fitted.image.GetData()) > int(e.images.largest):
				omit(i, j, omittedForRoom)
			default:
				e.sentImages, size = append(e.sentImages, sentImage{fitted, i, j}), size+len(fitted.image.GetData())
			}
			if size <= maxBytes && len(e.sentImages) <= maxCount {
				continue
			}
			// Leaving out an old image loses the cache from there on, so a third of them go at once.
			for len(e.sentImages) > 1 && (size > maxBytes*2/3 || len(e.sentImages) > maxCount-maxCount/3) {
				oldest := e.sentImages[0]
				omit(oldest.message, oldest.index, omittedForRoom)
				e.sentImages, size = e.sentImages[1:], size-len(oldest.image.GetData())
			}
		}
	}
	for _, sent := range e.sentImages {
		e.warn(sent.warning)
	}
	keys := make(map[int]string, len(omissions))
	for i, reasons := range omissions {
		keys[i] = string(reasons)
	}
	return keys
}

// learnSize halves the room for images after a body that had too many bytes. The newest image goes last.
func (l *imageLimits) learnSize(r *refusal, sent *encoder) bool {
	if len(sent.sentImages) == 0 || !r.hasTooManyBytes() {
		return false
	}
	var size int32
	for _, image := range sent.sentImages {
		size += int32(len(image.image.GetData()))
	}
	if len(sent.sentImages) == 1 {
		l.largest = max(size-1, 1)
	} else {
		l.bytes = max(size/2, 1)
	}
	return true
}

// learn answers a refusal that speaks of images.
func (l *imageLimits) learn(r *refusal, sent *encoder) bool {
	// llama.cpp and Ollama give these a 500, and OpenRouter a 404.
	relevant := r.isInvalidRequest() || slices.Contains([]int{0, http.StatusOK, http.StatusNotFound, http.StatusInternalServerError}, r.status)
	if len(sent.sentImages) == 0 || !relevant || !r.mentions("image", "multimodal", "vision input", "support vision") {
		return false
	}
	switch most := r.figure(`(?:at most|up to|maximum of) (\d+) image`); {
	case most > 0 && int(most) < len(sent.sentImages):
		l.count = most
	case r.mentions("not support", "only supported", "unsupported content", "multimodal", "unknown variant", "support image", "required for image input", "at most 0 image") &&
		!r.mentions("format", "media_type", "mime"):
		l.unsupported = true
	default:
		l.refuse(sent)
	}
	return true
}

// suspect blames the images for an invalid request that nothing else explains.
func (l *imageLimits) suspect(r *refusal, failure *Error, sent *encoder) bool {
	if len(sent.sentImages) == 0 || !r.isInvalidRequest() || failure.Kind != Fatal || failure.Lasting {
		return false
	}
	l.refuse(sent)
	return true
}

// refuse leaves out the likeliest culprits: the images that do not decode, or else the newest message's, and at last all.
func (l *imageLimits) refuse(sent *encoder) {
	suspects := slices.DeleteFunc(slices.Clone(sent.sentImages), func(image sentImage) bool { return decodes(image.image) })
	if len(suspects) == 0 {
		newest := sent.sentImages[len(sent.sentImages)-1].message
		answered := slices.ContainsFunc(sent.Messages[newest:], func(m *transcriptv1.Message) bool { return m.GetRole() == transcriptv1.Role_ROLE_ASSISTANT })
		suspects = slices.DeleteFunc(slices.Clone(sent.sentImages), func(image sentImage) bool { return !answered && image.message != newest })
	}
	l.refused = slices.Clone(l.refused)
	for _, image := range suspects {
		l.refused = append(l.refused, image.digest)
	}
}
