package notty

import "syscall"

// Attributes is for exec.Cmd.SysProcAttr.
func Attributes() *syscall.SysProcAttr {
	const detachedProcess = 0x8
	return &syscall.SysProcAttr{CreationFlags: detachedProcess | syscall.CREATE_NEW_PROCESS_GROUP}
}
