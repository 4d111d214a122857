//go:build !unix

package pytorch

import (
	"errors"
	"os"
	"os/exec"
)

func start(*exec.Cmd, *os.File) (stop func(), err error) {
	return nil, errors.New("the device for PyTorch needs Linux or macOS; on Windows, use WSL")
}

func exitStatus(state *os.ProcessState) (int, error) { return state.ExitCode(), nil }
