package session

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net/http"
	"slices"
	"strings"

	"github.com/longhaul/longhaul/internal/chatlog"
	"github.com/longhaul/longhaul/internal/workspace"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

const (
	maxPromptBytes      = 8 << 20
	maxImages           = 8
	maxInstructionBytes = 256 << 10
	maxSkills           = 200
	maxIDBytes          = 64
)

// checkRequest refuses what is wrong whatever the state of the session.
func checkRequest(request *orchestratorv1.SessionRequest) error {
	var err error
	switch request := request.GetRequest().(type) {
	case *orchestratorv1.SessionRequest_Prompt:
		err = cmp.Or(checkText("prompt", request.Prompt.GetText()), checkImages(request.Prompt.GetImages()))
		if request.Prompt.GetPlan() && request.Prompt.GetApprovesPlan() {
			err = errors.New("a prompt cannot both plan and approve a plan")
		}
	case *orchestratorv1.SessionRequest_Command:
		err = checkText("command", request.Command.GetText())
	case *orchestratorv1.SessionRequest_Pin:
		err = checkText("pin", request.Pin.GetText())
	case *orchestratorv1.SessionRequest_Configure:
		err = checkOptions(request.Configure)
	case *orchestratorv1.SessionRequest_Open:
		err = errors.New("the session is open already; use another stream for another session")
	case nil:
		err = errors.New("the request is empty, or of a kind that this orchestrator is too old to know")
	}
	return cmp.Or(checkID(request), err)
}

func checkID(request *orchestratorv1.SessionRequest) error {
	if len(request.GetId()) > maxIDBytes {
		return fmt.Errorf("the request's ID has %d bytes, and the limit is %d", len(request.GetId()), maxIDBytes)
	}
	return nil
}

func checkOptions(options *orchestratorv1.Options) error {
	instructions := 0
	for _, file := range options.GetInstructions() {
		instructions += len(file.GetText())
	}
	switch cost := options.GetMaxCostUsd(); {
	case options.GetMaxSteps() < 0:
		return errors.New("Options.max_steps cannot be negative; give 0 for no limit")
	case cost < 0 || math.IsNaN(cost):
		return errors.New("Options.max_cost_usd must be an amount of dollars; give 0 for no limit")
	case options.GetMaxTime() != nil && (!options.GetMaxTime().IsValid() || options.GetMaxTime().AsDuration() <= 0):
		return errors.New("Options.max_time must be above zero; leave it out for no limit")
	case instructions > maxInstructionBytes:
		return fmt.Errorf("the instruction files have %d bytes, and the limit is 256 KiB; move some of their text into skills", instructions)
	case len(options.GetSkills()) > maxSkills:
		return fmt.Errorf("there are %d skills, and the limit is %d; remove some", len(options.GetSkills()), maxSkills)
	}
	return workspace.CheckPatterns(options.GetProtect())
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
