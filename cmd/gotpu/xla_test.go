//go:build xla

package main

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/gotpu/gotpu/internal/backend/xla/xlatest"
	"github.com/gotpu/gotpu/profiler"
)

func TestAWarmedTopologyCompilesNothingOnItsSlice(t *testing.T) {
	m := xlatest.Imitate(t, xlatest.Pose{Kind: "TPU v5 lite", Devices: 4, Width: 2})
	u := newUser(t)
	t.Setenv("TPU_SKIP_MDS_QUERY", "0")
	u.write("train.go", `mesh := dist.NewMesh(dist.Axis{Name: "x", Size: dist.Devices()})
x := mesh.Distribute(tensor.From(make([]float32, 4096)), dist.Shard(0))
y := tensor.Compile(func(in []*tensor.Tensor) []*tensor.Tensor { return []*tensor.Tensor{in[0].Add(1).Tanh()} }).Call(x)[0]
z := tensor.Ones(3).To("cpu").Exp()
tpu.Synchronize()
%cache --json`)
	w := report[profiler.Warmed](u, "cache warm --json --topology v5e:2x2 train.go", 0)
	if w.XLA == nil || w.XLA.Topology != "v5e:2x2" || w.Compiles < 3 {
		t.Fatalf("got %+v", w)
	}
	// The largest takes all 16 KiB of x to a shard of 4 KiB.
	if x := w.XLA.Executables[0]; x.ModelledPeakBytes != 20<<10 || x.PeakBytes < 20<<10 || x.Analysis.OutputBytes != 4096 {
		t.Errorf("got %+v", x)
	}
	if got := fmt.Sprint(m.Log("load"), m.Log("client"), m.Log("topology")); got != "[TPU_SKIP_MDS_QUERY=1] [] [v5e:2x2 host=2x2x1 default]" {
		t.Errorf("the plugin saw %s", got)
	}
	before := len(m.Log("compile"))
	if c := report[profiler.Cache](u, "run --backend xla train.go", 0); c.Compiles != 0 || len(m.Log("compile")) != before {
		t.Errorf("the run compiled: %+v", c.Misses)
	}
	if _, errs := u.gotpu("cache warm --xla read.go", 1); !strings.Contains(errs, "compiles for a topology has shapes and no values") {
		t.Error(errs)
	}
}

const tinyGPT2 = `{"model_type": "gpt2", "vocab_size": 3000, "n_embd": 128, "n_layer": 1, "n_head": 2, "n_positions": 32}`

func TestFitAsksTheCompiler(t *testing.T) {
	m := xlatest.Imitate(t, xlatest.Pose{Kind: "TPU v4"})
	u := newUser(t)
	u.write("config.json", tinyGPT2)
	const noKernels = " --kv-length 0 --attention plain" // since the imitation cannot compile Mosaic
	r := report[profiler.Fit](u, "fit config.json --json --xla --chip v5p"+noKernels, 0)
	if r.XLA == nil || r.XLA.Refused != "" {
		t.Fatalf("got %+v", r.XLA)
	}
	last := r.XLA.Stages[len(r.XLA.Stages)-1]
	if last.ModelledPeakBytes != r.PeakBytes || last.PeakBytes < 4*r.Parameters || last.PeakBytes == last.ModelledPeakBytes {
		t.Errorf("got %+v, beside a peak of %d", last, r.PeakBytes)
	}
	if got := fmt.Sprint(m.Log("load"), m.Log("client"), m.Log("topology")); got != "[TPU_SKIP_MDS_QUERY=1] [] [v5:2x2x1 host=2x2x1 megacore]" {
		t.Errorf("the plugin saw %s", got)
	}

	t.Setenv("IMITATE_HBM", "1000")
	out, _ := u.gotpu("fit config.json --topology tpu7x:1x1x1"+noKernels, 0)
	if !strings.Contains(out, "2 v7x devices") || !strings.Contains(out, "did not compile for tpu7x:1x1x1") || !strings.Contains(out, "memory space hbm") {
		t.Error(out)
	}
	for flags, want := range map[string]string{
		"--topology v8t:1x1x1":         "cannot compile for the topology v8t:1x1x1: Invalid TPU external name",
		"--topology v5e:2":             "as in v5e:2x2",
		"--topology v5e:2x2 --chip v4": "give one of them",
	} {
		if _, errs := u.gotpu("fit config.json "+flags, 1); !strings.Contains(errs, want) {
			t.Errorf("%s prints %q", flags, errs)
		}
	}
}

func TestTheCheckOfABusyTPULeavesAFile(t *testing.T) {
	xlatest.Imitate(t, xlatest.Pose{Kind: "TPU v4"}).Occupy()
	u := newUser(t)
	t.Setenv("XLA_FLAGS", "--xla_dump_to="+os.Getenv("HOME")+"/dump")
	u.gotpu("devices --check --output check.json", 1)
	text, err := os.ReadFile("check.json")
	var file checkFile
	if err == nil {
		err = json.Unmarshal(text, &file)
	}
	if err != nil || !strings.Contains(file.Devices.Problem, "the TPU is busy") || file.Unfinished != "" || file.Environment["XLA_FLAGS"] != "--xla_dump_to=~/dump" {
		t.Errorf("%v in %s", err, text)
	}
	if r := report[deviceReport](u, "devices --json --tpu 1", 0); !r.XLA.Shardy || !r.XLA.Profiler {
		t.Errorf("got %+v", r.XLA)
	}
}
