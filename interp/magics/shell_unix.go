//go:build unix

package magics

import (
	"context"
	"os/exec"
	"syscall"
	"time"
)

// shell returns a command that ctx ends with all that it has started. At a terminal it stays in
// the foreground group, so that it can read, and there Ctrl-C reaches its children by itself.
func shell(ctx context.Context, line string, atTerminal bool) *exec.Cmd {
	c := exec.CommandContext(ctx, "/bin/sh", "-c", line)
	c.SysProcAttr = &syscall.SysProcAttr{Setpgid: !atTerminal}
	c.WaitDelay = grace
	c.Cancel = func() error {
		if atTerminal {
			return c.Process.Signal(syscall.SIGINT)
		}
		// A shell's background jobs ignore SIGINT.
		group := -c.Process.Pid
		err := syscall.Kill(group, syscall.SIGINT)
		for deadline := time.Now().Add(grace); time.Now().Before(deadline); time.Sleep(5 * time.Millisecond) {
			if syscall.Kill(group, 0) != nil {
				return err
			}
		}
		return syscall.Kill(group, syscall.SIGKILL)
	}
	return c
}
