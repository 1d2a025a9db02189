package spec

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/distribution/reference"
	"github.com/tidwall/jsonc"
)

const (
	defaultImage = "oven/bun"
	// maxSettingsBytes bounds the settings files that are read on the host.
	maxSettingsBytes = 1 << 20
)

// languages are tried in order. JavaScript comes last, because projects in other languages often have a package.json too.
var languages = []struct {
	image   string
	markers []string
	// env moves what the image keeps in system folders to HOME, where it is writable and lasts.
	env []string
}{
	{"golang:1", []string{"go.mod", "go.work"}, []string{"GOPATH=" + Home + "/go", "GOBIN=" + Home + "/.local/bin"}},
	{"rust:1", []string{"Cargo.toml"}, []string{"CARGO_HOME=" + Home + "/.cargo", "CARGO_INSTALL_ROOT=" + Home + "/.local"}},
	{"python:3", []string{"pyproject.toml", "requirements.txt", "setup.py", "Pipfile"}, nil},
	{"ruby:3", []string{"Gemfile"}, []string{"GEM_HOME=" + Home + "/.local"}},
	{"maven:3", []string{"pom.xml"}, []string{"MAVEN_CONFIG=" + Home + "/.m2"}},
	{"gradle:jdk21", []string{"build.gradle", "build.gradle.kts"}, []string{"GRADLE_USER_HOME=" + Home + "/.gradle"}},
	{"composer:2", []string{"composer.json"}, []string{"COMPOSER_HOME=" + Home + "/.composer"}},
	{"elixir:1", []string{"mix.exs"}, nil},
	{"denoland/deno", []string{"deno.json", "deno.jsonc"}, []string{"DENO_DIR=" + Home + "/.deno"}},
	{defaultImage, []string{"bun.lock", "bun.lockb", "bunfig.toml"}, []string{"BUN_INSTALL_BIN=" + Home + "/.local/bin"}},
	{"node:lts", []string{"package.json"}, []string{"NPM_CONFIG_PREFIX=" + Home + "/.local"}},
	{"gcc", []string{"configure.ac"}, nil},
}

// ImageEnv gives the variables that one of the languages' images needs.
func ImageEnv(image string) []string {
	for _, language := range languages {
		if language.image == image {
			return language.env
		}
	}
	return nil
}

// Dockerfile is the file to build, without symbolic links. It is empty when the spec names none.
func (p *Plan) Dockerfile() (string, error) {
	name := p.spec.GetDockerfile()
	if name == "" {
		return "", nil
	}
	if p.spec.GetImage() != "" {
		return "", invalid("give an image or a Dockerfile, not both")
	}
	file, err := p.source("Dockerfile", name)
	if err != nil {
		return "", err
	}
	if isFolder(file) {
		return "", invalid("the Dockerfile %q is a folder: name the file in it", name)
	}
	if !p.reaches(filepath.Dir(file)) {
		return "", invalid("this sandboxd may not read the folder of %q: put the Dockerfile in the workspace", name)
	}
	return file, nil
}

// Image chooses the image, and says why. It is empty when a Dockerfile is to be built.
func (p *Plan) Image() (image, reason string, err error) {
	if dockerfile, err := p.Dockerfile(); dockerfile != "" || err != nil {
		return "", "built from " + p.spec.GetDockerfile(), err
	}
	if image = p.spec.GetImage(); image != "" {
		return image, "named by --image", CheckImage(image)
	}
	for _, name := range devcontainerFiles(p.Folder) {
		if !p.reaches(filepath.Join(p.Folder, name)) {
			continue
		}
		image, err := devcontainerImage(p.Folder, name)
		if err != nil {
			return "", "", invalid("cannot take the image from %q (%q): mend the file, or pass --image", name, err.Error())
		}
		if image != "" {
			return image, "named in " + name, nil
		}
	}
	for _, language := range languages {
		for _, marker := range language.markers {
			if _, err := os.Lstat(filepath.Join(p.Folder, marker)); err == nil {
				return language.image, "the workspace has " + marker, nil
			}
		}
	}
	return defaultImage, "the default", nil
}

// CheckImage refuses what is neither an image's name nor its ID.
func CheckImage(image string) error {
	if _, err := reference.ParseAnyReference(image); err != nil {
		return invalid("%q is not an image's name: write it like python:3.13, in lower case", image)
	}
	return nil
}

func devcontainerFiles(folder string) []string {
	variants, _ := fs.Glob(os.DirFS(folder), ".devcontainer/*/devcontainer.json")
	return append([]string{".devcontainer/devcontainer.json", ".devcontainer.json"}, variants...)
}

// devcontainerImage reads the image alone. Nothing in a workspace may set a mount or a host command.
func devcontainerImage(folder, name string) (string, error) {
	data, err := readSmall(filepath.Join(folder, name))
	if errors.Is(err, fs.ErrNotExist) || !isFolder(filepath.Dir(filepath.Join(folder, name))) {
		return "", nil
	}
	if err != nil {
		return "", err
	}
	data = bytes.TrimSpace(jsonc.ToJSON(bytes.TrimPrefix(data, []byte("\ufeff"))))
	if len(data) == 0 {
		return "", nil
	}
	var settings struct{ Image string }
	if err := json.Unmarshal(data, &settings); err != nil {
		return "", err
	}
	if settings.Image != "" && CheckImage(settings.Image) != nil {
		return "", fmt.Errorf("%.100s is not an image's name", settings.Image)
	}
	return settings.Image, nil
}

// readSmall reads a file that a command may have replaced with a pipe, a device or something huge.
func readSmall(name string) ([]byte, error) {
	info, err := os.Stat(name)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() || info.Size() > maxSettingsBytes {
		return nil, errors.New("it is not a regular file of at most 1 MiB")
	}
	return os.ReadFile(name)
}
