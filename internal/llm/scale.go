package llm

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"image"
	imagedraw "image/draw"
	_ "image/gif" // For image.Decode.
	"image/jpeg"
	"image/png"

	_ "golang.org/x/image/webp" // For image.Decode.

	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

const (
	// maxImageSide is Anthropic's limit in a request with over 20 images. Models see little more in any case.
	maxImageSide  = 2000
	maxImageBytes = 1 << 20
	// maxImagePixels bounds the memory that decoding takes, since a small file can claim any size.
	maxImagePixels = 50_000_000
	jpegQuality    = 85
)

// fittedImage is an image as every provider takes it.
type fittedImage struct {
	// image is nil if the original has too many pixels to be scaled.
	image   *transcriptv1.Image
	digest  [sha256.Size]byte
	warning string
}

// fitImage shrinks an image that is too large. One that does not decode is left for the server to judge.
func fitImage(original *transcriptv1.Image) fittedImage {
	data := original.GetData()
	fitted := fittedImage{image: original, digest: sha256.Sum256(data)}
	config, format, err := image.DecodeConfig(bytes.NewReader(data))
	if err != nil {
		return fitted
	}
	if int64(config.Width)*int64(config.Height) > maxImagePixels {
		return fittedImage{}
	}
	// Anthropic refuses a media type that is not the data's.
	fitted.image = &transcriptv1.Image{Name: original.GetName(), MediaType: "image/" + format, Data: data}
	longest := max(config.Width, config.Height)
	if longest <= maxImageSide && len(data) <= maxImageBytes {
		return fitted
	}
	decoded, _, err := image.Decode(bytes.NewReader(data))
	if err != nil || decoded.Bounds().Empty() {
		return fitted
	}
	for side := min(longest, maxImageSide); ; side = side * 3 / 4 {
		width, height := max(config.Width*side/longest, 1), max(config.Height*side/longest, 1)
		fitted.image.Data, fitted.image.MediaType = encodeImage(shrink(decoded, width, height), format)
		if len(fitted.image.GetData()) > maxImageBytes {
			continue
		}
		fitted.warning = fmt.Sprintf("the image %q was scaled from %d×%d to %d×%d pixels for the model", original.GetName(), config.Width, config.Height, width, height)
		if side == longest {
			fitted.warning = fmt.Sprintf("the image %q was compressed for the model", original.GetName())
		}
		return fitted
	}
}

// encodeImage prefers PNG, which keeps the text in a screenshot sharp.
func encodeImage(pixels image.Image, format string) (data []byte, mediaType string) {
	var out bytes.Buffer
	if format != "jpeg" && png.Encode(&out, pixels) == nil && out.Len() <= maxImageBytes {
		return out.Bytes(), "image/png"
	}
	out.Reset()
	_ = jpeg.Encode(&out, pixels, &jpeg.Options{Quality: jpegQuality}) // It fails only for a writer's fault, or a side over 65,535.
	return out.Bytes(), "image/jpeg"
}

// shrink gives each pixel the mean of those that it replaces, on white. It reads one row at a
// time, where the scalers of x/image that keep thin lines need 32 bytes for each pixel.
func shrink(source image.Image, width, height int) *image.RGBA {
	bounds := source.Bounds()
	out, row := image.NewRGBA(image.Rect(0, 0, width, height)), image.NewRGBA(image.Rect(0, 0, bounds.Dx(), 1))
	sums := make([]int, len(out.Pix)/height)
	span := func(at, from, to int) (int, int) { return at * from / to, max((at+1)*from/to, at*from/to+1) }
	for y := range height {
		clear(sums)
		top, bottom := span(y, bounds.Dy(), height)
		for line := top; line < bottom; line++ {
			imagedraw.Draw(row, row.Bounds(), image.White, image.Point{}, imagedraw.Src)
			imagedraw.Draw(row, row.Bounds(), source, bounds.Min.Add(image.Pt(0, line)), imagedraw.Over)
			for x := range width {
				left, right := span(x, bounds.Dx(), width)
				for i, value := range row.Pix[4*left : 4*right] {
					sums[4*x+i%4] += int(value)
				}
			}
		}
		for i, sum := range sums {
			left, right := span(i/4, bounds.Dx(), width)
			out.Pix[y*out.Stride+i] = uint8(sum / ((right - left) * (bottom - top)))
		}
	}
	return out
}

// decodes reports whether a fitted image is whole.
func decodes(fitted *transcriptv1.Image) bool {
	_, _, err := image.Decode(bytes.NewReader(fitted.GetData()))
	return err == nil
}
