package xla

import (
	"cmp"
	"debug/elf"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/gotpu/gotpu/internal/backend"
	"github.com/gotpu/gotpu/internal/hbm"
)

// Signs is what this machine's files and variables say. Finding them loads nothing, and uses no network.
type Signs struct {
	// Chips lists the TPUs on the PCI bus, and Files the device files of those that lack an entry there.
	Chips []string `json:"chips"`
	Files []string `json:"device_files"`
	// Named is the plugin in GOTPU_PJRT_PLUGIN. Libtpu and CPU are the ones that are installed. Each may be "".
	Named  string `json:"named_plugin"`
	Libtpu string `json:"libtpu"`
	CPU    string `json:"cpu_plugin"`
}

// googleTPUs is by PCI device ID, under vendor 0x1ae0, as JAX lists them.
var googleTPUs = map[string]string{
	"0x0027": "v2 or v3", "0x0056": "plc", "0x005e": "v4", "0x0062": "v5p", "0x0063": "v5e", "0x006f": "v6e", "0x0076": "v7x", "0x0083": "v8i", "0x007c": "v8t",
}

const cpuPluginFile = "xla_cpu_pjrt.so"

// Find looks at this machine.
func Find() Signs { return findUnder("/") }

func findUnder(root string) Signs {
	glob := func(pattern string) []string {
		found, _ := filepath.Glob(pattern)
		return found
	}
	read := func(dir, name string) string {
		text, _ := os.ReadFile(filepath.Join(dir, name))
		return strings.TrimSpace(string(text))
	}
	// Other makers' accelerators are in the folder /dev/accel, which this does not match.
	s := Signs{Chips: []string{}, Files: append([]string{}, glob(filepath.Join(root, "dev/accel[0-9]*"))...), Named: os.Getenv("GOTPU_PJRT_PLUGIN")}
	for _, dir := range glob(filepath.Join(root, "sys/bus/pci/devices/*")) {
		if read(dir, "vendor") == "0x1ae0" && googleTPUs[read(dir, "device")] != "" {
			s.Chips = append(s.Chips, googleTPUs[read(dir, "device")])
		}
	}
	home, _ := os.UserHomeDir()
	prefixes := []string{os.Getenv("VIRTUAL_ENV"), os.Getenv("CONDA_PREFIX")}
	if python, err := exec.LookPath("python3"); err == nil {
		prefixes = append(prefixes, filepath.Dir(filepath.Dir(python)))
	}
	prefixes = append(prefixes, filepath.Join(home, ".local"), filepath.Join(root, "usr/local"), filepath.Join(root, "usr"))
	installed := func(file string) string {
		for _, prefix := range prefixes {
			if found := glob(filepath.Join(prefix, "lib/python3*/*-packages", file)); filepath.IsAbs(prefix) && len(found) > 0 {
				return found[len(found)-1]
			}
		}
		return ""
	}
	s.CPU = installed("xla_plugins/xla_cpu_pjrt/" + cpuPluginFile)
	for _, path := range append([]string{os.Getenv("TPU_LIBRARY_PATH"), installed("libtpu/libtpu.so")}, glob(filepath.Join(root, "lib/libtpu.so"))...) {
		if s.Libtpu == "" {
			s.Libtpu = path
		}
	}
	return s
}

// HasTPU reports whether there is one to open.
func (s Signs) HasTPU() bool { return len(s.Chips)+len(s.Files) > 0 }

// Automatic returns the plugin for the backend "auto", or "" for the emulator, and the reason.
func (s Signs) Automatic() (plugin, why string) {
	switch {
	case !s.HasTPU():
		return "", "this machine has no TPU on its PCI bus, and no /dev/accel file"
	case s.Named != "":
		return s.Named, "this machine has a TPU, and GOTPU_PJRT_PLUGIN names a plugin"
	case s.Libtpu != "":
		return s.Libtpu, "this machine has a TPU, and libtpu"
	}
	return "", "this machine has a TPU, but no libtpu; run pip install libtpu, or set TPU_LIBRARY_PATH"
}

// Explicit returns the plugin for the backend "xla". Without a TPU, libtpu has nothing to run on.
func (s Signs) Explicit() (string, error) {
	plugin, why := s.Automatic()
	switch {
	case s.Named != "":
		return s.Named, nil
	case plugin != "":
		return plugin, nil
	case s.HasTPU():
		return "", errors.New("the xla backend has no plugin: " + why)
	case s.CPU != "":
		return s.CPU, nil
	}
	return "", errors.New("the xla backend has no plugin: " + why + "; for XLA on the CPU, run pip install xla-cpu-pjrt, or set GOTPU_PJRT_PLUGIN")
}

// ForTopology returns the plugin that compiles for a TPU that need not be here.
func (s Signs) ForTopology() (string, error) {
	if plugin := cmp.Or(s.Named, s.Libtpu); plugin != "" {
		return plugin, nil
	}
	return "", errors.New("compiling for a topology needs libtpu, though no TPU; run pip install libtpu, or set TPU_LIBRARY_PATH")
}

// expectedChip is the one that a request will find, as far as can be told without a plugin.
func (s Signs) expectedChip(r backend.Request) string {
	if r.Topology != "" {
		chip, _, _ := hbm.ParseTopology(r.Topology)
		return chip.Name
	}
	if len(s.Chips) == 0 {
		return ""
	}
	return hbm.Named(s.Chips[0]).Name
}

// checkLibrary refuses a file that has been cut short, which the system's loader would map and then fault on.
func checkLibrary(path string) error {
	if runtime.GOOS != "linux" {
		return nil
	}
	file, err := os.Stat(path)
	if err != nil || !file.Mode().IsRegular() {
		return errors.New("it is not a file")
	}
	library, err := elf.Open(path)
	if err != nil {
		return fmt.Errorf("it is not a whole shared library: %w", err)
	}
	defer library.Close()
	for _, segment := range library.Progs {
		if segment.Off+segment.Filesz > uint64(file.Size()) {
			return errors.New("it has been cut short")
		}
	}
	return nil
}
