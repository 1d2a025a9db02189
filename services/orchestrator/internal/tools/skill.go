package tools

import (
	"context"
	"fmt"
	"io/fs"
	"maps"
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/longhaul/longhaul/internal/transcript"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
)

const maxDescriptionBytes = 1024

// Skills is the tool that lists skills by description, and loads one.
func Skills(skills []*orchestratorv1.Skill) Tool {
	byName := map[string]*orchestratorv1.Skill{}
	for _, skill := range skills {
		byName[skill.GetName()] = skill
	}
	names := slices.Sorted(maps.Keys(byName))
	var description strings.Builder
	description.WriteString("Load a skill's instructions before you do work that it covers. They then stay in view. The skills:")
	for _, name := range names {
		fmt.Fprintf(&description, "\n- %s: %s", name, transcript.Line(byName[name].GetDescription(), maxDescriptionBytes))
	}
	type arguments struct {
		Name string `json:"name"`
	}
	return Define(transcript.ToolSkill, transcript.Clean(description.String()),
		`{"type":"object","properties":{"name":{"type":"string"}},"required":["name"]}`,
		func(ctx context.Context, call Call, args arguments) (Result, error) {
			skill := byName[args.Name]
			if skill == nil {
				return Failure(fmt.Sprintf("there is no skill %q; use one of %s", args.Name, strings.Join(names, ", "))), nil
			}
			folder, err := call.install(ctx, skill)
			if folder == "" || err != nil {
				return Result{Text: skill.GetText()}, err
			}
			return Result{Text: WithLine(skill.GetText(), fmt.Sprintf("[this skill's files are in %s]", folder))}, nil
		})
}

// install copies a skill's files into the sandbox, unless they are there, and gives their folder.
func (c Call) install(ctx context.Context, skill *orchestratorv1.Skill) (string, error) {
	if len(skill.GetFiles()) == 0 {
		return skill.GetFolder(), nil
	}
	// The skill's text outlasts the container, so its files must too.
	folder := "~/.skills/skill-" + url.PathEscape(skill.GetName())
	var script string
	for _, file := range skill.GetFiles() {
		if !fs.ValidPath(file.GetPath()) {
			continue
		}
		target := path.Join(folder, file.GetPath())
		if _, err := c.write(ctx, target, file.GetContent()); err != nil {
			return "", err
		}
		if file.GetExecutable() {
			script += "chmod +x " + shellPath(target) + " && "
		}
	}
	// Only the sandbox knows where its HOME is.
	return c.runQuietly(ctx, script+"printf %s "+shellPath(folder))
}
