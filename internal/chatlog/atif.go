package chatlog

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/longhaul/longhaul/internal/atif"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

func (im *importer) readATIF(data []byte) error {
	trajectory, err := document[struct {
		atif.Trajectory
		// A step is large in memory however short its JSON, so each is decoded in its turn.
		Steps []json.RawMessage `json:"steps"`
	}](data)
	if err != nil {
		return err
	}
	if !strings.HasPrefix(trajectory.SchemaVersion, "ATIF-v1.") {
		return fmt.Errorf("its version is %.40q, and only ATIF-v1.x can be read", trajectory.SchemaVersion)
	}
	if trajectory.ContinuedIn != "" {
		im.mended["later files in which the run goes on, not read"]++
	}
	switch trajectory.Agent.Name {
	case "longhaul":
		im.dialect, im.ours = dialect{}, true
	case "claude-code":
		im.dialect = claudeDialect
	case "codex":
		im.dialect = codexDialect
	}
	im.workIn(trajectory.Agent.Extra.Cwd)
	for i, text := range trajectory.Steps {
		im.line = i + 1
		if err := im.atifStep(text); err != nil {
			return fmt.Errorf("step %d: %w", im.line, err)
		}
	}
	return nil
}

func (im *importer) atifStep(text []byte) error {
	if gjson.GetBytes(text, "message.#").Int() > maxParts {
		return errTooManyParts
	}
	var step atif.Step
	if err := unmarshal(text, &step); err != nil || step.Extra.IsSidechain {
		return err
	}
	im.workIn(step.Extra.Cwd)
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
			im.user(atifBlocks(result.Content), byAgent)
		} else {
			im.toolResult(id, im.atifStatus(result.Extra), atifBlocks(result.Content))
		}
	}
	return nil
}

func (im *importer) atifStatus(extra atif.Extra) transcriptv1.ToolStatus {
	switch status := extra.Longhaul.Status; {
	case extra.IsError || status == atif.StatusError:
		return failed
	case status == atif.StatusInterrupted:
		return interrupted
	case im.ours:
		return succeeded
	}
	return unmarked
}

// atifBlocks keeps an image only if it is a data URL: the files beside a trajectory are not sent with it.
func atifBlocks(parts atif.Content) (all blocks) {
	for _, part := range parts {
		_, data, _ := strings.Cut(part.Source.Path, ";base64,")
		all = append(all, block{Type: string(part.Type), Text: part.Text, Data: data})
	}
	return all
}
