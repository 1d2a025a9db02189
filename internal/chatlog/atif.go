package chatlog

import (
	"fmt"
	"slices"
	"strings"

	"github.com/longhaul/longhaul/internal/atif"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

func (im *importer) readATIF(data []byte) error {
	trajectory, err := document[atif.Trajectory](data)
	if err != nil {
		return err
	}
	if !strings.HasPrefix(trajectory.SchemaVersion, "ATIF-v1.") {
		return fmt.Errorf("its version is %.40q, and only ATIF-v1.x can be read", trajectory.SchemaVersion)
	}
	if trajectory.ContinuedIn != "" {
		im.mended["later files in which the run goes on, not read"]++
	}
	im.workIn(trajectory.Agent.Extra.Cwd)
	for i, step := range trajectory.Steps {
		im.line = i + 1
		if step.Extra.IsSidechain {
			continue
		}
		im.workIn(step.Extra.Cwd)
		if err := im.atifStep(step); err != nil {
			return fmt.Errorf("step %d: %w", im.line, err)
		}
	}
	return nil
}

func (im *importer) atifStep(step atif.Step) error {
	message, results := atifBlocks(step.Message), step.Observation.Results
	switch kind := step.Extra.Longhaul.Kind; {
	case step.Extra.ContextManagement != nil:
		// Nothing is lost without it: the steps that it stood for are all here.
		im.mended["compactions, undone"]++
		return nil
	case kind == atif.KindPin || kind == atif.KindNotice:
		added := im.message(message.parts(), true)
		if added.Origin = transcriptv1.Origin_ORIGIN_NOTICE; kind == atif.KindPin {
			added.Origin = transcriptv1.Origin_ORIGIN_PIN
		}
		im.add(added)
	case step.Source == atif.SourceAgent:
		var calls []call
		for _, made := range step.ToolCalls {
			calls = append(calls, newCall(made.ToolCallID, made.FunctionName, made.Arguments))
		}
		if err := im.reply(message, calls); err != nil {
			return err
		}
	case step.Source == atif.SourceUser || step.Source == atif.SourceSystem:
		if err := im.item(item{Role: string(step.Source), Content: message}); err != nil {
			return err
		}
	default:
		return fmt.Errorf(`the source is %.40q; it must be "user", "agent" or "system"`, step.Source)
	}

	// Some agents do not say which call a result answers, or give one for all.
	named := map[string]bool{}
	for _, result := range results {
		named[result.SourceCallID] = true
	}
	unnamed := slices.DeleteFunc(slices.Clone(step.ToolCalls), func(made atif.ToolCall) bool { return named[made.ToolCallID] })
	for _, result := range results {
		id := result.SourceCallID
		if id == "" && len(unnamed) > 0 {
			id, unnamed = unnamed[0].ToolCallID, unnamed[1:]
		}
		if id == "" {
			im.user(atifBlocks(result.Content), false)
		} else {
			im.toolResult(id, atifStatus(result.Extra), atifBlocks(result.Content))
		}
	}
	return nil
}

func atifStatus(extra atif.Extra) transcriptv1.ToolStatus {
	if extra.IsError {
		return failed
	}
	return map[atif.Status]transcriptv1.ToolStatus{atif.StatusError: failed, atif.StatusInterrupted: interrupted}[extra.Longhaul.Status]
}

// atifBlocks keeps an image only if it is a data URL: the files beside a trajectory are not sent with it.
func atifBlocks(parts atif.Content) (all blocks) {
	for _, part := range parts {
		_, data, _ := strings.Cut(part.Source.Path, ";base64,")
		all = append(all, block{Type: string(part.Type), Text: part.Text, Data: data})
	}
	return all
}
