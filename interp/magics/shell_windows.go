package magics

import (
	"cmp"
	"context"
	"os"
	"os/exec"
	"strconv"
	"syscall"
)

// shell returns a command that ctx ends with all that it has started.
func shell(ctx context.Context, line string, _ bool) *exec.Cmd {
	c := exec.CommandContext(ctx, cmp.Or(os.Getenv("ComSpec"), "cmd.exe"))
	// cmd.exe does not read the quoting that os/exec gives an argument.
	c.SysProcAttr = &syscall.SysProcAttr{CmdLine: syscall.EscapeArg(c.Path) + ` /d /s /c "` + line + `"`}
	c.WaitDelay = grace
	c.Cancel = func() error { return exec.Command("taskkill", "/t", "/f", "/pid", strconv.Itoa(c.Process.Pid)).Run() }
	return c
}
