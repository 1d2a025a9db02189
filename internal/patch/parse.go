// Package patch reads and applies the patch format that OpenAI's models are trained on.
package patch

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
)

// Action is what a patch does to a file.
type Action string

// The actions, as a patch spells them.
const (
	Add    Action = "Add"
	Update Action = "Update"
	Delete Action = "Delete"
)

// File is one file's part of a patch.
type File struct {
	Action Action
	Path   string
	// Content is an added file's.
	Content string
	// MoveTo and Hunks are an updated file's. One of them may be empty.
	MoveTo string
	Hunks  []Hunk
}

// Hunk is one run of changed lines.
type Hunk struct {
	// Anchors are lines that come before it, in order, such as the heads of a class and a method.
	Anchors []string
	// Lines each start with ' ', '-' or '+'.
	Lines []string
	// AtEnd says that it is at the end of the file.
	AtEnd bool
}

const begin, end = "*** Begin Patch", "*** End Patch"

var (
	fileHeader = regexp.MustCompile(`^\*\*\* (Add|Update|Delete) File: *(.+)$`)
	// lineNumbers is the head of a unified diff's hunk, which models slip into.
	lineNumbers = regexp.MustCompile(`^-\d+(,\d+)? \+\d+(,\d+)?( @@|$)`)
)

// Parse reads a patch. Its errors are for the model.
func Parse(text string) ([]File, error) {
	lines := strings.Split(strings.TrimSpace(strings.ReplaceAll(text, "\r\n", "\n")), "\n")
	if wrapped := strings.Contains(lines[0], "<<") || strings.HasPrefix(lines[0], "```"); wrapped && len(lines) > 2 {
		lines = lines[1 : len(lines)-1]
	}
	if strings.TrimSpace(lines[0]) != begin || strings.TrimSpace(lines[len(lines)-1]) != end {
		return nil, fmt.Errorf("a patch starts with the line %q, and ends with the line %q", begin, end)
	}
	var files []File
	for at := 1; at < len(lines); {
		line := strings.TrimSpace(lines[at])
		if at++; line == "" || line == begin || line == end {
			continue
		}
		header := fileHeader.FindStringSubmatch(line)
		if header == nil {
			return nil, fmt.Errorf(`line %d of the patch is %.80q, where "*** Update File: PATH", "*** Add File: PATH" or "*** Delete File: PATH" should be`, at, line)
		}
		file := File{Action: Action(header[1]), Path: header[2]}
		body := file.body(lines[at : len(lines)-1])
		if err := file.read(body); err != nil {
			return nil, fmt.Errorf("%s: %w", file.Path, err)
		}
		files, at = append(files, file), at+len(body)
	}
	if len(files) == 0 {
		return nil, errors.New("the patch names no file")
	}
	return files, nil
}

// body is the lines up to the next file's, without blank ones at the end.
func (f *File) body(lines []string) []string {
	length := 0
	for i, line := range lines {
		// In an update, an indented marker is a line of context.
		if f.Action != Update {
			line = strings.TrimSpace(line)
		}
		if marker := strings.TrimRight(line, " \t"); marker == begin || marker == end || fileHeader.MatchString(marker) {
			break
		}
		if line != "" {
			length = i + 1
		}
	}
	return lines[:length]
}

func (f *File) read(body []string) error {
	if f.Action == Update {
		return f.readHunks(body)
	}
	var content strings.Builder
	for _, line := range body {
		text, added := strings.CutPrefix(line, "+")
		if f.Action == Delete {
			return fmt.Errorf("a deleted file takes no lines, but %.80q follows it", line)
		}
		if !added && line != "" {
			return fmt.Errorf(`each line of an added file starts with "+", but %.80q does not`, line)
		}
		content.WriteString(text + "\n")
	}
	f.Content = content.String()
	return nil
}

func (f *File) readHunks(body []string) error {
	var hunk Hunk
	finish := func() {
		if len(hunk.Lines) > 0 {
			f.Hunks, hunk = append(f.Hunks, hunk), Hunk{}
		}
	}
	for _, line := range body {
		switch {
		case strings.HasPrefix(line, "*** Move to:"):
			f.MoveTo = strings.TrimSpace(strings.TrimPrefix(line, "*** Move to:"))
		case strings.TrimRight(line, " \t") == "*** End of File":
			hunk.AtEnd = len(hunk.Lines) > 0
			finish()
		case strings.HasPrefix(line, "@@"):
			finish()
			anchor := strings.TrimPrefix(line[2:], " ")
			if !lineNumbers.MatchString(anchor) && strings.Trim(anchor, "@ \t") != "" {
				hunk.Anchors = append(hunk.Anchors, strings.TrimSuffix(anchor, " @@"))
			}
		case line == "":
			if len(hunk.Lines) > 0 {
				hunk.Lines = append(hunk.Lines, " ")
			}
		case strings.ContainsAny(line[:1], " -+"):
			hunk.Lines = append(hunk.Lines, line)
		default:
			return fmt.Errorf(`each line of a hunk starts with " ", "-" or "+", but %.80q does not`, line)
		}
	}
	if finish(); len(f.Hunks) == 0 && f.MoveTo == "" {
		return errors.New("the update has no lines")
	}
	return nil
}
