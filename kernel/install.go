package kernel

import (
	"cmp"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/gotpu/gotpu/internal/atomicfile"
)

//go:embed logo.svg
var logo []byte

// Install registers the kernelspec "gotpu" for this user, or under a prefix such
// as a virtual environment's, and returns its folder.
func Install(prefix string) (string, error) {
	dir, err := dataDir(prefix, runtime.GOOS, os.Getenv)
	if err != nil {
		return "", err
	}
	if dir, err = filepath.Abs(filepath.Join(dir, "kernels", "gotpu")); err != nil {
		return "", err
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", err
	}
	program, err := lastingProgram(dir)
	if err != nil {
		return "", err
	}
	spec, err := json.MarshalIndent(object{
		"argv": []string{program, "kernel", "-f", "{connection_file}"}, "display_name": "Go (gotpu)",
		"language": "go", "interrupt_mode": "message", "metadata": object{"debugger": false},
	}, "", "  ")
	if err != nil {
		return "", err
	}
	if err := atomicfile.Write(filepath.Join(dir, "logo-svg.svg"), writing(logo)); err != nil {
		return "", err
	}
	return dir, atomicfile.Write(filepath.Join(dir, "kernel.json"), writing(append(spec, '\n')))
}

// ActiveEnvironment returns the prefix of the virtual or conda environment that the shell has activated.
func ActiveEnvironment() (string, error) {
	if prefix := cmp.Or(os.Getenv("VIRTUAL_ENV"), os.Getenv("CONDA_PREFIX")); prefix != "" {
		return prefix, nil
	}
	return "", errors.New("no environment is active, since neither VIRTUAL_ENV nor CONDA_PREFIX is set; activate one, or name it with --prefix")
}

// dataDir follows jupyter_core's rules for a system.
func dataDir(prefix, system string, env func(string) string) (string, error) {
	if prefix != "" {
		return filepath.Join(prefix, "share", "jupyter"), nil
	}
	under := func(variable string, path ...string) (string, error) {
		if env(variable) == "" {
			return "", fmt.Errorf("%s is not set, so this user's folder is unknown; name one with --prefix", variable)
		}
		return filepath.Join(append([]string{env(variable)}, path...)...), nil
	}
	platformDirs := !slices.Contains([]string{"", "no", "n", "false", "off", "0", "0.0"}, strings.ToLower(env("JUPYTER_PLATFORM_DIRS")))
	switch {
	case env("JUPYTER_DATA_DIR") != "":
		return under("JUPYTER_DATA_DIR")
	case system == "darwin" && platformDirs:
		return under("HOME", "Library", "Application Support", "Jupyter")
	case system == "darwin":
		return under("HOME", "Library", "Jupyter")
	case system == "windows" && platformDirs:
		return under("LOCALAPPDATA", "Jupyter")
	case system == "windows" && env("APPDATA") != "":
		return under("APPDATA", "jupyter")
	case system == "windows" && env("JUPYTER_CONFIG_DIR") != "":
		return under("JUPYTER_CONFIG_DIR", "data")
	case system == "windows":
		return under("USERPROFILE", ".jupyter", "data")
	case env("XDG_DATA_HOME") != "":
		return under("XDG_DATA_HOME", "jupyter")
	}
	return under("HOME", ".local", "share", "jupyter")
}

// lastingProgram returns this program's path. If that is one which will be cleaned
// away, as go run's are, it copies the program into dir.
func lastingProgram(dir string) (string, error) {
	path, err := os.Executable()
	if err != nil {
		return "", err
	}
	folder := filepath.Dir(path)
	inBuildCache := strings.HasSuffix(folder, "-d") || strings.Contains(folder, "go-build")
	if !inBuildCache && !strings.HasPrefix(path, filepath.Clean(os.TempDir())+string(filepath.Separator)) {
		return path, nil
	}
	program, err := os.ReadFile(path)
	if err != nil {
		return "", err
	}
	kept := filepath.Join(dir, filepath.Base(path))
	// Replacing the file, rather than writing into it, leaves a kernel that is running unharmed.
	return kept, atomicfile.WriteProgram(kept, writing(program))
}

// writing returns a function that writes some bytes, for package atomicfile.
func writing(content []byte) func(io.Writer) error {
	return func(w io.Writer) error {
		_, err := w.Write(content)
		return err
	}
}
