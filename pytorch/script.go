package pytorch

// A script is run by an ordinary Python, with the package on its path and three more files open: the pipe
// for messages, the pipe for replies, and a pipe with one byte in it. The script's child processes may inherit
// them. The process that reads the byte has the server, and any other starts a server of its own.

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/gotpu/gotpu/dispatch"
)

// A Script is a Python program, and how to start it.
type Script struct {
	// Args are Python's: the script's path, and then its own arguments.
	Args []string
	// Env adds to the environment, as "NAME=value".
	Env []string
}

// Run runs a script with device "tpu", and returns its exit status.
func (s *Server) Run(script Script) (status int, err error) {
	python, err := exec.LookPath(cmp.Or(os.Getenv("GOTPU_PYTHON"), "python3"))
	if err != nil {
		return 1, fmt.Errorf("a .py file needs Python with PyTorch, as python3 on PATH or in GOTPU_PYTHON: %w", err)
	}
	folder, err := os.MkdirTemp("", "gotpu-python-")
	if err != nil {
		return 1, err
	}
	defer os.RemoveAll(folder)
	if err := writePackage(folder); err != nil {
		return 1, fmt.Errorf("cannot write the Python package: %w", err)
	}
	p, err := openPipes()
	if err != nil {
		return 1, err
	}
	defer closeAll(p.messages, p.replies)

	cmd := exec.Command(python, script.Args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.ExtraFiles = os.Stdin, os.Stdout, os.Stderr, p.inherited
	cmd.Env = append(s.environment(folder), script.Env...)
	stopForwarding, err := start(cmd, p.inherited[0])
	closeAll(p.inherited...)
	if err != nil {
		return 1, fmt.Errorf("cannot start %s: %w", python, err)
	}
	served := make(chan error, 1)
	go func() {
		served <- s.Serve(p.messages, p.replies)
		closeAll(p.messages)
	}()
	_ = cmd.Wait() // ProcessState says how it ended
	stopForwarding()

	status, err = exitStatus(cmd.ProcessState)
	if status != 0 {
		s.runtime.Interrupt()
	}
	untold := s.awaitServer(served, p.messages)
	return status, cmp.Or(err, untold)
}

// awaitServer waits until the server has carried out what a script sent before it ended.
func (s *Server) awaitServer(served <-chan error, messages *os.File) error {
	// A process that the script has left behind may hold the pipe open, so an empty pipe also ends the messages.
	const patience = 200 * time.Millisecond
	for {
		select {
		case err := <-served:
			if errors.Is(err, ErrVanished) { // as after os._exit, and the status has the rest to say
				return nil
			}
			return err
		case <-time.After(patience):
			if s.idle.Load() {
				_ = messages.SetReadDeadline(time.Now())
			}
		}
	}
}

// environment is the script's. A process of the script's that starts its own server gets the same command and settings.
func (s *Server) environment(packageFolder string) []string {
	path := packageFolder
	if given := os.Getenv("PYTHONPATH"); given != "" {
		path += string(os.PathListSeparator) + given
	}
	env := append(os.Environ(), "PYTHONPATH="+path, "TORCH_DEVICE_BACKEND_AUTOLOAD=1")
	if self, err := os.Executable(); err == nil {
		env = append(env, "GOTPU_COMMAND="+self)
	}
	for _, setting := range dispatch.Settings {
		if value := strings.TrimSpace(s.settings[setting.Name]); value != "" {
			env = append(env, setting.Variable()+"="+value)
		}
	}
	return env
}

type pipes struct {
	messages, replies *os.File
	// inherited has the script's ends, in the order of this file's comment.
	inherited []*os.File
}

func openPipes() (p pipes, err error) {
	var reads, writes [3]*os.File
	for i := range reads {
		if reads[i], writes[i], err = os.Pipe(); err != nil {
			closeAll(append(reads[:i:i], writes[:i]...)...)
			return p, err
		}
	}
	_, err = writes[2].Write([]byte{1})
	closeAll(writes[2])
	return pipes{messages: reads[0], replies: writes[1], inherited: []*os.File{writes[0], reads[1], reads[2]}}, err
}

func closeAll(files ...*os.File) {
	for _, f := range files {
		_ = f.Close()
	}
}
