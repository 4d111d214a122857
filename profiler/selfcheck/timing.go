package selfcheck

import (
	"fmt"
	"time"

	"github.com/gotpu/gotpu/deferfuse/snapshot"
	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/internal/units"
	"github.com/gotpu/gotpu/profiler/cost"
	"github.com/gotpu/gotpu/tensorrt/tensor"
	"github.com/gotpu/gotpu/tensorrt/tpu"
)

// The matrices double in side until one product takes long enough to hide the cost of its launch.
const (
	leastSide, mostSide = 256, 8192
	longEnough          = 5 * time.Millisecond
	repeats             = 8
)

// slowest is how many times the model's time a TPU may take.
const slowest = 3

func timeMatMul(r *Result) {
	side := leastSide
	took := timeOfProduct(side)
	for side < mostSide && took < longEnough {
		side *= 2
		took = timeOfProduct(side)
	}
	s := dispatch.StateNow(snapshot.Query{})
	roof := cost.RooflineOf(s.Chip)
	atPeak := 2 * float64(side) * float64(side) * float64(side) / roof.PeakFLOPs
	r.MeasuredSeconds, r.ModelledSeconds = took.Seconds(), atPeak/roof.ComputeEfficiency
	r.Note = fmt.Sprintf("bf16[%d,%[1]d] took %s, and is modelled at %s on a %s",
		side, units.Duration(r.MeasuredSeconds), units.Duration(r.ModelledSeconds), s.Chip.Name)
	if s.Backend.Hardware.Chip == "" {
		r.Note += ", which this device is not"
		return
	}
	r.Problem = judgeTime(r.MeasuredSeconds, atPeak, r.ModelledSeconds)
}

// judgeTime returns "" for a time that the chip could have taken.
func judgeTime(measured, atPeak, modelled float64) string {
	switch {
	case measured < 0.9*atPeak:
		return "that is faster than the chip's peak, so a wait for the device may end too soon"
	case measured > slowest*modelled:
		return fmt.Sprintf("that is more than %d times the model's time", slowest)
	}
	return ""
}

// timeOfProduct is the best of three means, after a run that compiles. Compile gets it XLA's best effort.
func timeOfProduct(side int) time.Duration {
	multiply := tensor.Compile(func(in []*tensor.Tensor) []*tensor.Tensor { return list(in[0].MatMul(in[1])) })
	// Every element is 1/side, and stays so.
	x := tensor.Call("full", []int{side, side}, 1/float64(side))[0].Cast(tensor.BFloat16)
	mean := func(count int) time.Duration {
		start := time.Now()
		tensor.Scope(func() {
			y := x
			for range count {
				y = multiply.Call(y, x)[0]
			}
			tpu.Synchronize()
		})
		return time.Since(start) / time.Duration(count)
	}
	mean(2)
	return min(mean(repeats), mean(repeats), mean(repeats))
}
