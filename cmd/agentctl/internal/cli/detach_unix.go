//go:build unix

package cli

import "syscall"

func withoutTerminal() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setsid: true}
}
