package pods

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"github.com/longhaul/longhaul/internal/shellquote"
	"github.com/longhaul/longhaul/services/sandboxd/internal/box"
)

const (
	sharedMemory = "/dev/shm"
	// readScript is all that the cluster sees of a process. Its arguments and variables may be secrets, which
	// a pod's spec would put into etcd and a request into the audit log, so they come as a line of its input.
	readScript = `read -r lh_line && ` + runScript
	// readScriptFile is for a terminal, which would echo the line and cut it short.
	readScriptFile = `read -r lh_line <"$0" && command -p rm "$0" && ` + runScript
	runScript      = `eval "$(printf %b "$lh_line")"`
)

var exportable = regexp.MustCompile(`^[A-Za-z_]\w*=`)

// scriptLine is for readScript. It is plain ASCII, as some shells' `read` changes other bytes.
func scriptLine(argv, env []string) []byte {
	var script strings.Builder
	for _, pair := range env {
		// Any other is the image's, and is inherited.
		if exportable.MatchString(pair) {
			// By itself, export would end a shell that has the variable as read-only.
			script.WriteString("command export " + shellquote.Quote(pair) + " 2>/dev/null;")
		}
	}
	script.WriteString("exec")
	for _, word := range argv {
		script.WriteString(" " + shellquote.Quote(word))
	}
	var line []byte
	for _, char := range []byte(script.String()) {
		if char < ' ' || char > '~' || char == '\\' {
			line = fmt.Appendf(line, `\0%03o`, char)
		} else {
			line = append(line, char)
		}
	}
	return append(line, '\n')
}

// Spawn implements box.Container.
func (p *pod) Spawn(ctx context.Context, command box.Command) (box.Process, error) {
	if err := checkNames(command.Env); err != nil {
		return nil, err
	}
	line := scriptLine(command.Argv, slices.Concat(p.env, command.Env))
	if command.Terminal != nil {
		return p.spawnOnTerminal(ctx, line, *command.Terminal)
	}
	process, err := p.cluster.open(ctx, p.name, []string{box.ShellPath, "-c", readScript}, false)
	if err != nil {
		return nil, err
	}
	// After a failure the output ends too.
	_, _ = process.Write(line)
	return process, nil
}

func (p *pod) spawnOnTerminal(ctx context.Context, line []byte, size box.Size) (box.Process, error) {
	file := sharedMemory + "/.longhaul-" + rand.Text()
	if _, err := p.run(ctx, line, `command -p cat >"$0"`, file); err != nil {
		return nil, err
	}
	process, err := p.cluster.open(ctx, p.name, []string{box.ShellPath, "-c", readScriptFile, file}, true)
	if err != nil {
		return nil, err
	}
	process.Resize(ctx, size)
	return process, nil
}

// run runs a script that holds no secret, with the image's variables, and gives what it printed.
func (p *pod) run(ctx context.Context, input []byte, script string, args ...string) (string, error) {
	// The last word keeps the shell, which holds the streams open.
	process, err := p.cluster.open(ctx, p.name, append([]string{box.ShellPath, "-c", script + "; exit"}, args...), false)
	if err != nil {
		return "", err
	}
	defer process.Close()
	defer context.AfterFunc(ctx, process.Close)()
	go func() {
		_, _ = process.Write(input)
		process.CloseInput()
	}()
	stdout, stderr := &boundedText{}, &boundedText{}
	if err := process.Output(stdout, stderr); err != nil {
		return "", err
	}
	code, err := process.ExitCode(ctx)
	if err == nil && code != 0 {
		err = fmt.Errorf("exit status %d: %.300q", code, stderr.text)
	}
	return string(stdout.text), err
}

// boundedText holds more than any environment, since the image chooses what its programs print.
type boundedText struct{ text []byte }

func (b *boundedText) Write(data []byte) (int, error) {
	if len(b.text) > 8<<20 {
		return 0, io.ErrShortBuffer
	}
	b.text = append(b.text, data...)
	return len(data), nil
}

// environ gives the variables of the container's first process: the image's at first, and the sandbox's once it has read its script.
func (p *pod) environ(ctx context.Context) ([]string, error) {
	text, err := p.run(ctx, nil, "command -p cat /proc/1/environ")
	return strings.FieldsFunc(text, func(char rune) bool { return char == 0 }), err
}
