package xla

import (
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
)

func write(t *testing.T, path string, data []byte) string {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, data, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestSignsChooseThePlugin(t *testing.T) {
	const libtpu, cpu = "usr/local/lib/python3.12/dist-packages/libtpu/libtpu.so", "venv/lib/python3.11/site-packages/xla_plugins/xla_cpu_pjrt/xla_cpu_pjrt.so"
	const v6e, network = "sys/bus/pci/devices/a/vendor=0x1ae0 sys/bus/pci/devices/a/device=0x006f", "sys/bus/pci/devices/b/vendor=0x1ae0 sys/bus/pci/devices/b/device=0x0042"
	for _, c := range []struct{ files, variable, auto, explicit string }{
		{"", "", "", "run pip install xla-cpu-pjrt"},
		{network + " dev/accel/accel0 dev/vfio/0 " + libtpu, "TPU_LIBRARY_PATH", "", "has no TPU"},
		{libtpu + " " + cpu, "", "", cpu},
		{cpu, "GOTPU_PJRT_PLUGIN", "", "named.so"},
		{v6e + " " + cpu, "", "", "but no libtpu"},
		{v6e + " " + libtpu + " " + cpu, "", libtpu, libtpu},
		{"dev/accel0 " + libtpu, "TPU_LIBRARY_PATH", "named.so", "named.so"},
		{v6e + " " + libtpu, "GOTPU_PJRT_PLUGIN", "named.so", "named.so"},
	} {
		root := t.TempDir()
		for file := range strings.FieldsSeq(c.files) {
			name, text, _ := strings.Cut(file, "=")
			write(t, filepath.Join(root, name), []byte(text+"\n"))
		}
		for _, name := range []string{"GOTPU_PJRT_PLUGIN", "TPU_LIBRARY_PATH", "CONDA_PREFIX", "PATH", "HOME"} {
			t.Setenv(name, "")
		}
		t.Setenv("VIRTUAL_ENV", filepath.Join(root, "venv"))
		if c.variable != "" {
			t.Setenv(c.variable, "named.so")
		}
		signs := findUnder(root)
		auto, _ := signs.Automatic()
		explicit, err := signs.Explicit()
		if err != nil {
			explicit = err.Error()
		}
		if strings.TrimPrefix(auto, root+"/") != c.auto || !strings.Contains(explicit, c.explicit) {
			t.Errorf("%s, %s: auto gives %q, and xla %q", c.files, c.variable, auto, explicit)
		}
	}
}

func TestABrokenPluginIsAnError(t *testing.T) {
	dir := t.TempDir()
	self, err := os.ReadFile(os.Args[0])
	if err != nil {
		t.Fatal(err)
	}
	cases := map[string]string{filepath.Join(dir, "missing.so"): "missing.so", dir: "cannot be used"}
	if runtime.GOOS == "linux" {
		cases[write(t, filepath.Join(dir, "text.so"), []byte("<html>"))] = "not a whole shared library"
		cases[write(t, filepath.Join(dir, "half.so"), self[:len(self)/2])] = "not a whole shared library"
	}
	for path, want := range cases {
		if _, err := Open(path, 1); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v", path, err)
		}
	}
}
