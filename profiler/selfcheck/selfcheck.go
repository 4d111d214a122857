// Package selfcheck runs small programs on the xla backend and on the emulator, and compares them. On
// a TPU that is the only evidence that libtpu and gotpu agree.
package selfcheck

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"os"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// A Check is one computation. None uses the cache's folders, whose entries could hide a fault.
type Check struct {
	Name string

	mode, precision string
	limit           float64
	compute         func() []*tensor.Tensor
	// onMesh has the CPU plugin make several devices. restores has XLA's results come from saved executables.
	onMesh, restores bool
	// examine, if set, follows compute in the same runtime on XLA. It may set a Note or a Problem.
	examine func(*Result)
}

// Result is what came of a Check. Its JSON names are offered to users.
type Result struct {
	Name   string `json:"name"`
	Passed bool   `json:"passed"`
	// Difference is the greatest in any result, as a share of the emulator's greatest element in it.
	Difference float64 `json:"difference"`
	Limit      float64 `json:"limit"`
	// Problem is set if it failed for another reason than Difference.
	Problem string `json:"problem,omitempty"`
	Note    string `json:"note,omitempty"`
	// MeasuredSeconds and ModelledSeconds are set by the check that times a matmul.
	MeasuredSeconds float64 `json:"measured_seconds,omitempty"`
	ModelledSeconds float64 `json:"modelled_seconds,omitempty"`
}

// Run leaves the caller's runtime alone. The chip is the setting "tpu", or "" for the environment's.
func (c Check) Run(chip string) Result {
	r := Result{Name: c.Name, Limit: c.limit}
	var want, got [][]float64
	settings := map[string]string{"mode": c.mode, "precision": c.precision, "tpu": chip, "topology": "none", "devices": "1", "capacity": "auto"}
	err := inRuntime(with(settings, "backend", "emulated"), "", func() { want = c.values() })
	if err == nil {
		got, err = c.onXLA(with(settings, "backend", "xla"), &r)
	}
	if err == nil {
		r.Difference, err = difference(want, got)
	}
	if err != nil {
		r.Problem = err.Error()
	}
	r.Passed = r.Problem == "" && r.Difference <= r.Limit
	return r
}

func with(settings map[string]string, name, value string) map[string]string {
	changed := maps.Clone(settings)
	changed[name] = value
	return changed
}

func inRuntime(settings map[string]string, cacheFolder string, f func()) error {
	rt, err := dispatch.New(dispatch.Options{Settings: settings, Isolated: true, CacheFolder: cacheFolder})
	if err != nil {
		return err
	}
	defer rt.Close()
	defer rt.Bind()()
	rt.BeginCell("check")
	return tensor.Try(f)
}

func (c Check) values() (all [][]float64) {
	for _, t := range c.compute() {
		all = append(all, t.Float64s())
	}
	return all
}

func (c Check) onXLA(settings map[string]string, r *Result) (got [][]float64, err error) {
	folder := ""
	if c.restores {
		if folder, err = os.MkdirTemp("", "gotpu-check"); err != nil {
			return nil, err
		}
		defer os.RemoveAll(folder)
		if err := inRuntime(settings, folder, func() { c.values() }); err != nil {
			return nil, err
		}
	}
	var refused error
	err = inRuntime(settings, folder, func() {
		if c.onMesh && platform() == "cpu" {
			refused = dispatch.Current().Set("devices", "4")
		}
		got = c.values()
		if c.examine != nil {
			c.examine(r)
		}
	})
	return got, cmp.Or(refused, err)
}

// platform opens the device, and returns "cpu", "tpu" or a GPU's.
func platform() string {
	dispatch.OpenDevices("")
	return profiler.GaugesNow().Platform
}

// difference takes two NaNs to be equal, and two infinities of one sign.
func difference(want, got [][]float64) (most float64, err error) {
	for i := range want {
		if len(got[i]) != len(want[i]) {
			return 0, fmt.Errorf("result %d has %d elements, and not %d", i, len(got[i]), len(want[i]))
		}
		scale, gap := float64(math.SmallestNonzeroFloat32), 0.0
		for j, w := range want[i] {
			switch g := got[i][j]; {
			case isFinite(w) && isFinite(g):
				scale, gap = max(scale, math.Abs(w)), max(gap, math.Abs(w-g))
			case w != g && (!math.IsNaN(w) || !math.IsNaN(g)):
				err = cmp.Or(err, fmt.Errorf("it gives %v where the emulator gives %v", g, w))
			}
		}
		most = max(most, gap/scale)
	}
	return most, err
}

func isFinite(x float64) bool { return !math.IsNaN(x) && !math.IsInf(x, 0) }
