package agent

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/longhaul/longhaul/internal/chatlog"
	"github.com/longhaul/longhaul/internal/transcript"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/orchestrator/internal/events"
)

const (
	maxPromptBytes = 8 << 20
	maxImages      = 8
)

// check refuses what is wrong whatever the state of the session.
func check(request *orchestratorv1.SessionRequest) error {
	switch request := request.GetRequest().(type) {
	case *orchestratorv1.SessionRequest_Prompt:
		return errors.Join(checkText("prompt", request.Prompt.GetText()), checkImages(request.Prompt.GetImages()))
	case *orchestratorv1.SessionRequest_Pin:
		return checkText("pin", request.Pin.GetText())
	case *orchestratorv1.SessionRequest_Open:
		return errors.New("the session is open already; use another stream for another session")
	case nil:
		return errors.New("the request is empty, or of a kind that this orchestrator is too old to know")
	}
	return nil
}

func checkText(kind, text string) error {
	switch {
	case strings.TrimSpace(text) == "":
		return fmt.Errorf("the %s is empty", kind)
	case len(text) > maxPromptBytes:
		return fmt.Errorf("the %s has %d bytes, and the limit is 8 MiB; put the text in a file in the workspace", kind, len(text))
	}
	return nil
}

func checkImages(images []*transcriptv1.Image) error {
	if len(images) > maxImages {
		return fmt.Errorf("the prompt has %d images, and the limit is %d", len(images), maxImages)
	}
	for _, image := range images {
		// An image that a provider refuses would fail every later request too.
		if image.MediaType = http.DetectContentType(image.GetData()); !slices.Contains(chatlog.ImageTypes, image.GetMediaType()) {
			return fmt.Errorf("%q is no PNG, JPEG, GIF or WebP image", image.GetName())
		}
		if len(image.GetData()) > chatlog.MaxImageBytes {
			return fmt.Errorf("%q has %d bytes, and the limit is 3.75 MiB; scale it down", image.GetName(), len(image.GetData()))
		}
	}
	return nil
}

func (s *Session) addPrompt(ctx context.Context, prompt *orchestratorv1.Prompt) error {
	message := &transcriptv1.Message{Role: transcriptv1.Role_ROLE_USER, Text: transcript.Clean(prompt.GetText()), Images: prompt.GetImages()}
	s.fit(ctx, message, s.budget.GetUserMessage())
	capped := message.GetFullText() != ""
	if err := s.add(ctx, message); err != nil {
		return err
	}
	if capped {
		s.notify("the prompt is too long for the window: it is stored whole, and the model gets its start, its end and a way to read the rest")
	}
	s.turn.circles = circles{}
	return nil
}

// addPin refuses a pin that a checkpoint could not keep word for word.
func (s *Session) addPin(ctx context.Context, text string) error {
	pin := &transcriptv1.Message{Role: transcriptv1.Role_ROLE_USER, Origin: transcriptv1.Origin_ORIGIN_PIN, Text: transcript.Clean(text)}
	pins := []*transcriptv1.Message{pin}
	for _, words := range s.journal.Context.GetCompaction().GetCheckpoint().GetUserWords() {
		if words.GetPinned() {
			pins = append(pins, &transcriptv1.Message{Text: words.GetText()})
		}
	}
	s.measure(ctx, pins...)
	for _, message := range s.journal.Context.GetMessages() {
		if message.GetOrigin() == transcriptv1.Origin_ORIGIN_PIN {
			pins = append(pins, message)
		}
	}
	const tagTokens = 24
	if size, room := transcript.Tokens(pins)+tagTokens*int32(len(pins)), s.estimated(s.budget.GetRetained()/4); size > room {
		s.hub.Publish(events.Rejected(fmt.Sprintf("the pins would take %d tokens, and this window has room for %d; shorten this one", size, room)))
		return nil
	}
	return s.add(ctx, pin)
}
