package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// service is one running binary.
type service struct {
	name    string
	command *exec.Cmd
}

func address(folder, name string) string { return "unix:" + filepath.Join(folder, name+".sock") }

// startServices builds and starts the four binaries. Stop those that it returns, also after an error.
func startServices(ctx context.Context, folder, storage string, o options) (started []service, err error) {
	build := exec.CommandContext(ctx, "go", "build", "-ldflags=-s -w", "-o", folder, "github.com/longhaul/longhaul/services/.../cmd/...")
	if output, err := build.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("building the services: %w\n%s", err, output)
	}
	sandboxd := []string{"--data-dir", filepath.Join(folder, "checkpoints"), "--root", filepath.Join(folder, "work")}
	if o.volume != "" {
		sandboxd = []string{"--data-dir", o.volume, "--kubernetes", "--namespace", "load"}
	}
	for _, args := range [][]string{
		{"store", storage},
		{"compactor"},
		append([]string{"sandboxd", "--max-sandboxes", strconv.Itoa(o.sessions + 1)}, sandboxd...),
		{"orchestrator", "--store-addr", address(folder, "store"), "--compactor-addr", address(folder, "compactor"), "--sandbox-addr", address(folder, "sandboxd")},
	} {
		name := args[0]
		command := exec.Command(filepath.Join(folder, name), append(args[1:], "--listen", address(folder, name), "--log-level", "error")...)
		command.Stderr = os.Stderr
		if err := command.Start(); err != nil {
			return started, err
		}
		started = append(started, service{name, command})
		if err := awaitFile(filepath.Join(folder, name+".sock")); err != nil {
			return started, err
		}
	}
	return started, nil
}

func awaitFile(path string) error {
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(10 * time.Millisecond) {
		if _, err := os.Stat(path); err == nil || time.Now().After(deadline) {
			return err
		}
	}
}

func (s service) stop() {
	_ = s.command.Process.Signal(syscall.SIGTERM)
	_ = s.command.Wait()
}

// use is what a process has taken so far.
type use struct {
	// cpu includes that of the children that have ended.
	cpu time.Duration
	// peakKiB is its largest resident size.
	peakKiB int
}

// tick is the unit of the times in /proc.
const tick = 10 * time.Millisecond

func useOf(pid int) (use, error) {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if err != nil {
		return use{}, fmt.Errorf("this benchmark needs Linux: %w", err)
	}
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if err != nil {
		return use{}, err
	}
	fields := strings.Fields(string(stat))
	u := use{cpu: sumTicks(fields[13:17]...)}
	_, peak, _ := strings.Cut(string(status), "VmHWM:")
	_, err = fmt.Sscan(peak, &u.peakKiB)
	return u, err
}

func cpuWithChildren(pid int) (time.Duration, error) {
	children, err := os.ReadFile(fmt.Sprintf("/proc/%d/task/%[1]d/children", pid))
	if err != nil {
		return 0, err
	}
	total, err := useOf(pid)
	for child := range strings.FieldsSeq(string(children)) {
		pid, _ := strconv.Atoi(child)
		// One that has just ended is left out.
		used, _ := useOf(pid)
		total.cpu += used.cpu
	}
	return total.cpu, err
}

// machineCPU is the time for which all cores together have been busy.
func machineCPU() (time.Duration, error) {
	stat, err := os.ReadFile("/proc/stat")
	if err != nil {
		return 0, err
	}
	fields := strings.Fields(string(stat))
	return sumTicks(fields[1], fields[2], fields[3], fields[6], fields[7]), nil
}

func sumTicks(fields ...string) (sum time.Duration) {
	for _, field := range fields {
		n, _ := strconv.Atoi(field)
		sum += time.Duration(n) * tick
	}
	return sum
}
