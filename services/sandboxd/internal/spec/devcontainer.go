package spec

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/longhaul/longhaul/internal/gitfiles"
	"github.com/longhaul/longhaul/services/sandboxd/internal/devcontainer"
	"github.com/longhaul/longhaul/services/sandboxd/internal/engine"
)

// devcontainerFiles lists the ones that the workspace has. The first is the one that Spec.devcontainer takes.
func (p *Plan) devcontainerFiles() []string {
	variants, _ := fs.Glob(os.DirFS(p.Folder), ".devcontainer/*/devcontainer.json")
	return slices.DeleteFunc(append([]string{".devcontainer/devcontainer.json", ".devcontainer.json"}, variants...), func(name string) bool {
		name = filepath.Join(p.Folder, name)
		_, err := os.Stat(name)
		return errors.Is(err, fs.ErrNotExist) || !isFolder(filepath.Dir(name)) || !p.reaches(name)
	})
}

func readDevcontainer(name string) (*devcontainer.File, error) {
	data, err := readSmall(name)
	if err != nil {
		return nil, err
	}
	return devcontainer.Parse(data)
}

// glanceAtDevcontainer is all that happens without Spec.devcontainer: the image is taken, unless one is chosen already.
func (p *Plan) glanceAtDevcontainer(c *Choice) error {
	names := p.devcontainerFiles()
	// Whoever turned it off needs no reminder.
	if len(names) > 0 && p.spec.Devcontainer == nil {
		if file, err := readDevcontainer(filepath.Join(p.Folder, names[0])); err == nil {
			c.Notices = p.notices(names[0], slices.Concat(file.Optional(!c.made()), file.Unsupported(c.sandbox)))
		}
	}
	for _, name := range names {
		if c.made() {
			break
		}
		file, err := readDevcontainer(filepath.Join(p.Folder, name))
		if err == nil {
			err = c.takeImage(file.Image, name)
		}
		if err != nil {
			return invalid("cannot take the image from %q (%q): mend the file, or pass --image", name, err.Error())
		}
	}
	return nil
}

// useDevcontainer finds all that is wrong with the file before anything is pulled or built.
func (p *Plan) useDevcontainer(c *Choice) error {
	names := p.devcontainerFiles()
	if len(names) == 0 {
		return invalid("the workspace has no .devcontainer/devcontainer.json or .devcontainer.json: add one, or turn Spec.devcontainer off")
	}
	name := names[0]
	omitted, err := p.takeDevcontainer(c, name)
	if errors.Is(err, devcontainer.ErrCompose) {
		return invalid("%q describes a Compose service, which Spec.devcontainer does not start: %s instead", name, devcontainer.ByContainer)
	}
	if err != nil {
		return invalid("cannot use %q: %s; mend the file, or turn Spec.devcontainer off", name, err)
	}
	for _, other := range names[1:] {
		omitted = append(omitted, devcontainer.Omission{Name: other, Remedy: devcontainer.ByContainer})
	}
	c.Notices = p.notices(name, omitted)
	return nil
}

func (p *Plan) takeDevcontainer(c *Choice, name string) ([]devcontainer.Omission, error) {
	resolved, err := p.inWorkspace(p.Folder, name)
	if err != nil {
		return nil, err
	}
	if c.file, err = readDevcontainer(resolved); err != nil {
		return nil, err
	}
	setup, err := c.file.Setup(c.sandbox)
	if err != nil {
		return nil, err
	}
	omitted := slices.Concat(c.file.Unsupported(c.sandbox), setup.Omitted)
	if c.made() {
		return omitted, nil
	}
	source, err := c.file.Source(c.sandbox)
	if err != nil {
		return nil, err
	}
	if source.Dockerfile == "" {
		return omitted, c.takeImage(source.Image, name)
	}
	c.Reason = "built as " + devcontainer.Shown(name) + " describes"
	c.Build, err = p.recipe(filepath.Dir(filepath.Join(p.Folder, name)), source)
	return append(omitted, source.Omitted...), err
}

func (c *Choice) takeImage(image, file string) error {
	if image != "" && CheckImage(image) != nil {
		return fmt.Errorf("%s is not an image's name", devcontainer.Shown(image))
	}
	c.Image, c.Reason = image, "named in "+devcontainer.Shown(file)
	return nil
}

func (p *Plan) recipe(folder string, source *devcontainer.Source) (*engine.Recipe, error) {
	dockerfile, err := p.inWorkspace(folder, source.Dockerfile)
	if err != nil {
		return nil, fmt.Errorf("its Dockerfile %w", err)
	}
	context, err := p.inWorkspace(folder, source.Context)
	if err != nil {
		return nil, fmt.Errorf("its context %w", err)
	}
	if isFolder(dockerfile) || !isFolder(context) {
		return nil, fmt.Errorf("its Dockerfile %.200q must be a file, and its context %.200q a folder", source.Dockerfile, source.Context)
	}
	return &engine.Recipe{Dockerfile: dockerfile, Context: context, Hidden: p.hidden, Target: source.Target, Args: source.Args}, nil
}

// inWorkspace resolves a path that the workspace itself names, which may lead only to what a command could read.
// What is missing is refused in the same words, so that the file learns nothing about the machine.
func (p *Plan) inWorkspace(folder, name string) (string, error) {
	resolved := locate(folder, name)
	hidden := slices.ContainsFunc(p.hidden, func(hidden string) bool {
		// An upload lies in the data folder.
		return gitfiles.Within(hidden, resolved) && !gitfiles.Within(hidden, p.Folder)
	})
	if resolved == "" || hidden || !gitfiles.Within(p.Folder, resolved) {
		return "", fmt.Errorf("%.200q is missing, or leads out of the workspace", name)
	}
	return resolved, nil
}

// notices leaves out what the spec makes up for.
func (p *Plan) notices(file string, omitted []devcontainer.Omission) []string {
	omitted = slices.DeleteFunc(omitted, func(o devcontainer.Omission) bool {
		sets := func(pair string) bool { return strings.HasPrefix(pair, o.Name+"=") }
		return o.Remedy == devcontainer.ByEnv && slices.ContainsFunc(p.spec.GetEnv(), sets) ||
			o.Remedy == devcontainer.ByMounts && len(p.spec.GetMounts()) > 0 ||
			o.Remedy == devcontainer.ByPublish && len(p.spec.GetPublish()) > 0
	})
	if notice := devcontainer.Notice(file, omitted); notice != "" {
		return []string{notice}
	}
	return nil
}

func (p *Plan) devcontainerSandbox() devcontainer.Sandbox {
	return devcontainer.Sandbox{Folder: path.Join(Workspace, p.spec.GetBranch().GetSubfolder()), LocalName: filepath.Base(p.spec.GetWorkspace())}
}

// Setup gives the variables and the commands that Spec.devcontainer adds to an image which has the given variables.
func (c *Choice) Setup(image string, imageEnv []string) (*devcontainer.Setup, error) {
	if c.file == nil {
		return &devcontainer.Setup{}, nil
	}
	in := c.sandbox
	in.Env = slices.Concat(imageEnv, []string{"HOME=" + Home}, ImageEnv(image))
	return c.file.Setup(in)
}
