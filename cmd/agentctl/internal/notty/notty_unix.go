//go:build unix

// Package notty starts a process apart from the terminal, where neither Ctrl-C nor a signal to agentctl's process group reaches it.
package notty

import "syscall"

// Attributes is for exec.Cmd.SysProcAttr.
func Attributes() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setsid: true} }
