//go:build !linux

package pgtest

import "os/exec"

func giveToServer(string) error { return nil }

func asServer(command *exec.Cmd) *exec.Cmd { return command }
