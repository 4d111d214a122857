package xla

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/gotpu/gotpu/internal/backend"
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
		{"sys/bus/pci/devices/a/vendor=0x1ae0 sys/bus/pci/devices/a/device=0x007c " + libtpu, "", libtpu, libtpu},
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
		t.Setenv("GOTPU_PJRT_PLUGIN", path)
		if _, err := Reserve(backend.Request{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v", path, err)
		}
	}
}

func TestAPlanFollowsTheMachine(t *testing.T) {
	plugin, err := os.Executable() // which is never loaded
	if err != nil {
		t.Fatal(err)
	}
	laptop, vm := Signs{Libtpu: plugin}, Signs{Libtpu: plugin, Chips: []string{"v5e", "v5e"}}
	for _, c := range []struct {
		signs   Signs
		request backend.Request
		want    string
	}{
		{signs: vm, want: "v5e, offline false"},
		{signs: vm, request: backend.Request{TPU: "1"}, want: "v5e, offline false"},
		{signs: vm, request: backend.Request{TPU: "2"}, want: "there is no TPU chip 2"},
		{signs: vm, request: backend.Request{Topology: "v4:2x2x1"}, want: "v4, offline true"},
		{signs: laptop, request: backend.Request{Topology: "v4:2x2x1"}, want: "v4, offline true"},
		{signs: laptop, want: "has no TPU"},
		{signs: Signs{CPU: plugin}, request: backend.Request{Topology: "v4:2x2x1"}, want: "pip install libtpu"},
	} {
		p, err := c.signs.plan(c.request)
		got := fmt.Sprint(c.signs.expectedChip(c.request), ", offline ", p.environment()["TPU_SKIP_MDS_QUERY"] == "1")
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, c.want) {
			t.Errorf("%+v on %+v: got %s", c.request, c.signs, got)
		}
	}
}
