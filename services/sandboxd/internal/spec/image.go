package spec

import (
	"errors"
	"os"
	"path/filepath"
	"strings"

	"github.com/distribution/reference"

	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	"github.com/longhaul/longhaul/services/sandboxd/internal/devcontainer"
	"github.com/longhaul/longhaul/services/sandboxd/internal/engine"
)

const (
	defaultImage = engine.BunImage
	// maxSettingsBytes bounds the settings files that are read on the host.
	maxSettingsBytes = 1 << 20
)

var (
	bunEnv  = []string{"BUN_INSTALL_BIN=" + Home + "/.local/bin"}
	denoEnv = []string{"DENO_DIR=" + Home + "/.deno", "DENO_INSTALL_ROOT=" + Home + "/.local"}
	// The image sets MAVEN_CONFIG to a folder, which an older mvnw takes for a goal. Java looks for its home in /etc/passwd.
	mavenEnv = []string{"MAVEN_CONFIG=", "MAVEN_OPTS=-Duser.home=" + Home}
)

// languages are tried in order, and each image has git. JavaScript comes last, because projects in other languages often have a package.json too.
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
	{"maven:3", []string{"pom.xml"}, mavenEnv},
	{"gradle:jdk21", []string{"build.gradle", "build.gradle.kts"}, []string{"GRADLE_USER_HOME=" + Home + "/.gradle"}},
	{"composer:2", []string{"composer.json"}, []string{"COMPOSER_HOME=" + Home + "/.composer"}},
	{"elixir:1", []string{"mix.exs"}, nil},
	{engine.DenoImage, []string{"deno.json", "deno.jsonc"}, denoEnv},
	{engine.BunImage, []string{"bun.lock", "bun.lockb", "bunfig.toml"}, bunEnv},
	{"node:lts", []string{"package.json"}, []string{"NPM_CONFIG_PREFIX=" + Home + "/.local"}},
	{"gcc", []string{"configure.ac"}, nil},
	// No workspace chooses these, but stored sessions name them.
	{"oven/bun", nil, bunEnv},
	{"denoland/deno", nil, denoEnv},
}

// ImageEnv gives the variables that one of the languages' images needs.
func ImageEnv(image string) []string {
	// Projects often name a tag for their JDK.
	if name, _, _ := strings.Cut(image, ":"); name == "maven" {
		return mavenEnv
	}
	for _, language := range languages {
		if language.image == image {
			return language.env
		}
	}
	return nil
}

// Choice is where a sandbox's image comes from. It has an Image or a Build.
type Choice struct {
	Image  string
	Build  *engine.Recipe
	Reason string
	// Notices say what devcontainer.json has that is left out.
	Notices []string

	// file is nil without Spec.devcontainer.
	file    *devcontainer.File
	sandbox devcontainer.Sandbox
}

func (c *Choice) made() bool { return c.Image != "" || c.Build != nil }

// Choose goes by the spec, then by devcontainer.json, and then by the workspace's language.
func (p *Plan) Choose() (*Choice, error) {
	c := &Choice{sandbox: p.devcontainerSandbox()}
	var err error
	switch image, dockerfile := p.spec.GetImage(), p.spec.GetDockerfile(); {
	case image != "" && dockerfile != "":
		err = invalid("give an image or a Dockerfile, not both")
	case image != "":
		c.Image, c.Reason, err = image, "the one that was named", CheckImage(image)
	case dockerfile != "":
		c.Reason = "built from " + dockerfile
		c.Build, err = p.dockerfile(dockerfile)
	}
	if err != nil {
		return nil, err
	}
	consult := p.glanceAtDevcontainer
	if p.spec.GetDevcontainer() {
		consult = p.useDevcontainer
	}
	if err := consult(c); err != nil {
		return nil, err
	}
	if !c.made() {
		c.Image, c.Reason = p.languageImage()
	}
	return c, nil
}

// Prepared is the last message of Prepare, for the image that a choice has led to. It asks for that image's variables only if it needs them.
func (p *Plan) Prepared(c *Choice, image string, imageEnv func() ([]string, error)) (*sandboxv1.PrepareResponse, error) {
	var env []string
	var err error
	// Only devcontainer.json can refer to them.
	if p.spec.GetDevcontainer() {
		if env, err = imageEnv(); err != nil {
			return nil, err
		}
	}
	setup, err := c.Setup(image, env)
	if err != nil {
		return nil, err
	}
	access, branch := p.Git()
	return &sandboxv1.PrepareResponse{
		Event: &sandboxv1.PrepareResponse_Image{Image: image}, GitBranch: branch, GitAccess: access,
		HeedsEnvironment: true, Network: p.Network, Built: c.Build != nil,
		Env: setup.Env, Setup: setup.Commands, Notices: c.Notices,
	}, nil
}

func (p *Plan) dockerfile(name string) (*engine.Recipe, error) {
	file, err := p.source("Dockerfile", name)
	if err != nil {
		return nil, err
	}
	if isFolder(file) {
		return nil, invalid("the Dockerfile %q is a folder: name the file in it", name)
	}
	if !p.reaches(filepath.Dir(file)) {
		return nil, invalid("this sandboxd may not read the folder of %q: put the Dockerfile in the workspace", name)
	}
	return &engine.Recipe{Dockerfile: file, Context: filepath.Dir(file), Hidden: p.hidden}, nil
}

func (p *Plan) languageImage() (image, reason string) {
	for _, language := range languages {
		for _, marker := range language.markers {
			if _, err := os.Lstat(filepath.Join(p.Folder, marker)); err == nil {
				return language.image, "the workspace has " + marker
			}
		}
	}
	return defaultImage, "the default"
}

// CheckImage refuses what is neither an image's name nor its ID.
func CheckImage(image string) error {
	if _, err := reference.ParseAnyReference(image); err != nil {
		return invalid("%q is not an image's name: write it like python:3.13, in lower case", image)
	}
	return nil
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
