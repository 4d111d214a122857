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
	"sync/atomic"
	"time"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/scratch"
)

// packagePrefix begins the name of the temporary folder that has the Python package.
const packagePrefix = "gotpu-python-"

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
	scratch.Sweep(os.TempDir(), packagePrefix)
	folder, err := scratch.New(os.TempDir(), packagePrefix)
	if err != nil {
		return 1, err
	}
	defer folder.Remove()
	if err := writePackage(folder.Path); err != nil {
		return 1, fmt.Errorf("cannot write the Python package: %w", err)
	}
	p, err := openPipes()
	if err != nil {
		return 1, err
	}
	defer closeAll(p.messages, p.replies)

	cmd := exec.Command(python, script.Args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.ExtraFiles = os.Stdin, os.Stdout, os.Stderr, p.inherited
	cmd.Env = append(s.environment(folder.Path), script.Env...)
	stopForwarding, err := start(cmd, p.inherited[0])
	closeAll(p.inherited...)
	if err != nil {
		return 1, fmt.Errorf("cannot start %s: %w", python, err)
	}
	messages, served := &messagePipe{pipe: p.messages}, make(chan error, 1)
	go func() {
		err := s.Serve(messages, p.replies)
		if errors.Is(err, errMalformed) {
			closeAll(p.messages, p.replies) // which ends the script
		}
		served <- err
	}()
	_ = cmd.Wait() // ProcessState says how it ended
	stopForwarding()
	messages.end()

	status, err = exitStatus(cmd.ProcessState)
	if status != 0 {
		s.runtime.Interrupt()
	}
	// After os._exit there is no goodbye, and the status has all that is to be said.
	if untold := <-served; !errors.Is(untold, ErrVanished) {
		err = cmp.Or(err, untold)
	}
	return status, err
}

// A messagePipe reads a script's messages. Once the script has ended it reads only what is in the pipe already,
// since a process that the script has left behind may hold that open.
type messagePipe struct {
	pipe  *os.File
	ended atomic.Bool
}

// patience is how long an empty pipe is then waited on.
const patience = 200 * time.Millisecond

func (r *messagePipe) Read(p []byte) (int, error) {
	if r.ended.Load() {
		r.end()
	}
	return r.pipe.Read(p)
}

func (r *messagePipe) end() {
	r.ended.Store(true)
	_ = r.pipe.SetReadDeadline(time.Now().Add(patience))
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
