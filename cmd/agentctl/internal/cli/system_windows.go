package cli

import (
	"os"
	"syscall"
)

func withoutTerminal() *syscall.SysProcAttr {
	const detachedProcess = 0x8
	return &syscall.SysProcAttr{CreationFlags: detachedProcess | syscall.CREATE_NEW_PROCESS_GROUP}
}

// hasInput takes any pipe to have some, since Windows cannot poll one.
func hasInput(*os.File) bool { return true }
