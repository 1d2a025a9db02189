package llm

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"image"
	"image/color"
	"image/png"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/longhaul/longhaul/internal/llm/llmtest"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

func asPNG(t testing.TB, name string, pixels image.Image) *transcriptv1.Image {
	var data bytes.Buffer
	if err := png.Encode(&data, pixels); err != nil {
		t.Fatal(err)
	}
	return &transcriptv1.Image{Name: name, MediaType: "image/png", Data: data.Bytes()}
}

func picture(t testing.TB, name string, width, height int) *transcriptv1.Image {
	return asPNG(t, name, image.NewGray(image.Rect(0, 0, width, height)))
}

func showing(images ...*transcriptv1.Image) *message {
	return &message{Role: transcriptv1.Role_ROLE_USER, Text: "See.", Images: images}
}

func widths(r llmtest.Request) (all []int) {
	for _, sent := range r.Images {
		all = append(all, sent.Width)
	}
	return all
}

func TestImagesAreMadeFitAndNamed(t *testing.T) {
	// The header claims 60,000 by 60,000 pixels.
	huge := picture(t, "huge.png", 1, 1)
	copy(huge.Data[16:], []byte{0, 0, 0xea, 0x60, 0, 0, 0xea, 0x60})
	binary.BigEndian.PutUint32(huge.Data[29:], crc32.ChecksumIEEE(huge.Data[12:29]))
	mislabelled := picture(t, "a.jpg", 7, 7)
	mislabelled.MediaType = "image/jpeg"
	eachAPI(t, func(t *testing.T, api transcriptv1.Api) {
		c := newTalk(t, api, llmtest.Options{}, answer{Calls: runLs})
		c.step()
		c.request.Messages[2].Images = []*transcriptv1.Image{picture(t, "tall.png", 18, 9000), huge, mislabelled}
		wantWarnings(t, c.step(), `"huge.png" is not shown`, `"tall.png" was scaled from 18×9000 to 4×2000`)
		first := c.last()
		equal(t, "widths", widths(first), []int{4, 7})
		equal(t, "the model is told", first.Contains(`"huge.png" was left out`), true)
		wantWarnings(t, c.step())
		equal(t, "cached", c.last().Cached, first.Tokens)
		equal(t, "images in the log", len(c.request.Messages[2].GetImages()), 3)
	})
}

func TestAHeavyImageIsCompressed(t *testing.T) {
	noise := image.NewGray(image.Rect(0, 0, 1100, 1000))
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise.Pix)
	fitted := fitImage(asPNG(t, "noise.png", noise))
	equal(t, "image", []any{fitted.image.GetMediaType(), len(fitted.image.GetData()) <= maxImageBytes, strings.Contains(fitted.warning, "noise.png")}, []any{"image/jpeg", true, true})
}

func TestShrinkingKeepsThinLines(t *testing.T) {
	source := image.NewNRGBA(image.Rect(2, 2, 10, 6))
	for y := 2; y < 6; y++ {
		source.Set(3, y, color.Black)
	}
	equal(t, "a line in one of four columns, and then transparency", shrink(source, 2, 1).Pix, []byte{191, 191, 191, 255, 255, 255, 255, 255})
}

func TestTheOldestImagesMakeRoomInBatches(t *testing.T) {
	c := newTalk(t, apiAnthropic, llmtest.Options{}, answer{Text: "Seen."})
	misses := 0
	for step := range 15 {
		var images []*transcriptv1.Image
		for i := range 10 {
			images = append(images, picture(t, "a.png", 10*step+i+1, 1))
		}
		c.add(showing(images...))
		if c.step(); step > 0 && c.last().Cached < 1000 {
			misses++
		}
		sent := widths(c.last())
		equal(t, "the newest", sent[len(sent)-10], 10*step+1)
	}
	equal(t, "cache misses", misses, 2)

	heavy := &message{Role: transcriptv1.Role_ROLE_USER}
	for range 40 {
		heavy.Images = append(heavy.Images, &transcriptv1.Image{Data: make([]byte, maxImageBytes)})
	}
	e := newEncoder(Request{Messages: []*message{heavy}}, &model{}, learned{}, &memos{})
	if sent := len(e.history()[0].GetImages()); sent < 8 || sent*maxImageBytes > maxRequestImageBytes {
		t.Errorf("%d images of a mebibyte are sent", sent)
	}
}

func TestARefusedImageIsLeftOutAndLaterOnesAreNot(t *testing.T) {
	for _, words := range []string{"messages.2.content.1.image.source.base64.data: Could not process image", "Invalid content."} {
		eachAPI(t, func(t *testing.T, api transcriptv1.Api) {
			c := scriptedTalk(t, api, llmtest.Options{}, func(r llmtest.Request) answer {
				if slices.Contains(widths(r), 13) {
					return answer{Status: 400, Error: words}
				}
				return answer{Text: "Seen."}
			})
			c.add(showing(picture(t, "good.png", 1, 1)))
			c.step()
			c.add(showing(picture(t, "bad.png", 13, 1)))
			wantWarnings(t, c.step(), `"bad.png" is not shown`)
			cut := picture(t, "cut.png", 13, 2)
			cut.Data = cut.Data[:40]
			c.add(showing(cut, picture(t, "later.png", 2, 1)))
			wantWarnings(t, c.step(), `"cut.png" is not shown`)
			equal(t, "widths", widths(c.last()), []int{1, 2})

			// A resumed session's client knows nothing of the refusals.
			c.use(c.server.Model(api))
			c.add(user("Go on."))
			c.step()
		})
	}
}

func TestAServersLimitsOnImagesAreLearned(t *testing.T) {
	for _, c := range []struct {
		status int
		words  string
		want   []int
	}{
		{500, "image input is not supported - hint: you may need to provide the mmproj", nil},
		{500, "this model is missing data required for image input", nil},
		{404, "No endpoints found that support image input", nil},
		{400, "At most 1 image(s) may be provided in one prompt.", []int{4}},
		{413, "<html>Request Entity Too Large</html>", []int{4}},
	} {
		talk := scriptedTalk(t, apiChat, llmtest.Options{}, func(r llmtest.Request) answer {
			if len(r.Images) > len(c.want) {
				return answer{Status: c.status, Error: c.words}
			}
			return answer{Text: "Seen."}
		})
		for i := 1; i <= 2; i++ {
			talk.add(showing(picture(t, fmt.Sprint(2*i-1), 2*i-1, 1)), showing(picture(t, fmt.Sprint(2*i), 2*i, 1)))
			talk.step()
		}
		equal(t, c.words, []any{widths(talk.last()), len(talk.server.Requests())}, []any{c.want, 3})
	}
}

func TestAWrongGuessAtARefusalIsForgotten(t *testing.T) {
	invalid := answer{Status: 400, Error: "No."}
	c := newTalk(t, apiChat, llmtest.Options{}, invalid, invalid, answer{Text: "Seen."})
	c.add(showing(picture(t, "a.png", 1, 1)))
	equal(t, "kind", c.fail().Kind, Fatal)
	wantWarnings(t, c.step())
	equal(t, "images", len(c.last().Images), 1)
}
