//go:build unix

package pytorch

import (
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"syscall"

	"golang.org/x/term"
)

// start starts the script, and passes signals on to it until stop is called.
//
// Ctrl-C must reach the script once. At a terminal the script shares gotpu's process group, so that it can read
// there, and the terminal signals both. Elsewhere it has a group of its own, and gets only what gotpu passes on.
func start(cmd *exec.Cmd, messages *os.File) (stop func(), err error) {
	// The pipe's inode tells a process whether the files that it has under these numbers are still these.
	info, err := messages.Stat()
	if err != nil {
		return nil, err
	}
	cmd.Env = append(cmd.Env, fmt.Sprintf("GOTPU_PIPES=3,4,5,%d,%d", info.Sys().(*syscall.Stat_t).Ino, os.Getpid()))
	atTerminal := term.IsTerminal(int(os.Stdin.Fd()))
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: !atTerminal}

	signals := make(chan os.Signal, 4)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM, syscall.SIGQUIT)
	if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
		signal.Notify(signals, syscall.SIGHUP)
	}
	if err := cmd.Start(); err != nil {
		signal.Stop(signals)
		return nil, err
	}
	go func() {
		for received := range signals {
			switch {
			case !atTerminal:
				_ = syscall.Kill(-cmd.Process.Pid, received.(syscall.Signal))
			case received == syscall.SIGTERM || received == syscall.SIGHUP:
				_ = cmd.Process.Signal(received)
			}
		}
	}()
	return func() {
		signal.Stop(signals)
		close(signals)
	}, nil
}

// exitStatus returns the status that a shell would give a process. If a signal other than Ctrl-C's ended it, the error says so.
func exitStatus(state *os.ProcessState) (int, error) {
	status := state.Sys().(syscall.WaitStatus)
	switch {
	case !status.Signaled():
		return status.ExitStatus(), nil
	case status.Signal() == syscall.SIGINT:
		return 128 + int(syscall.SIGINT), nil
	}
	return 128 + int(status.Signal()), fmt.Errorf("the Python process was ended by signal %d (%v)", status.Signal(), status.Signal())
}
