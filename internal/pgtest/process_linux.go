package pgtest

import (
	"os"
	"os/exec"
	"syscall"
)

// nobody is the user and group of root's servers, since PostgreSQL refuses to run as root.
const nobody = 65534

func giveToServer(dir string) error {
	if os.Geteuid() != 0 {
		return nil
	}
	return os.Chown(dir, nobody, nobody)
}

// asServer also makes a program end with a test that is killed or panics.
func asServer(command *exec.Cmd) *exec.Cmd {
	command.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGQUIT}
	if os.Geteuid() == 0 {
		command.SysProcAttr.Credential = &syscall.Credential{Uid: nobody, Gid: nobody}
	}
	return command
}
