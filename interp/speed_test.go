package interp

import (
	"fmt"
	"slices"
	"testing"
	"time"
)

// Each of the 2,000 cells declares something, uses an earlier declaration, and shows a value.
// The figures are medians of the first and the last hundred.
func BenchmarkSmallCells(b *testing.B) {
	var first, last []time.Duration
	for b.Loop() {
		n := open(b)
		n.run("v0 := 1\nfunc f0(x int) int { return x }")
		for i := 1; i <= 2000; i++ {
			text := fmt.Sprintf("v%d := v%d*3%%7 + 1\nfunc f%[1]d(x int) int { return x + v%[1]d }\nf%[2]d(v%[1]d)", i, i-1)
			start := time.Now()
			n.run(text)
			if i <= 100 {
				first = append(first, time.Since(start))
			} else if i > 1900 {
				last = append(last, time.Since(start))
			}
		}
	}
	median := func(all []time.Duration) float64 { return slices.Sorted(slices.Values(all))[len(all)/2].Seconds() }
	b.ReportMetric(1e3*median(first), "ms/first-cell")
	b.ReportMetric(1e3*median(last), "ms/2000th-cell")
	b.ReportMetric(median(last)/median(first), "2000th:first")
}

func BenchmarkInterpreter(b *testing.B) {
	for name, text := range map[string]string{
		"calls": "func fib(n int) int { if n < 2 { return n }; return fib(n-1) + fib(n-2) }\nfib(24)",
		"loops": "s := make([]int, 1000)\nfor k := range 500 { for i := range s { s[i] += i * k } }",
		"maps":  "m := map[int]int{}\nvar a []int\nfor i := range 100_000 { m[i%1000]++; a = append(a, i) }",
	} {
		b.Run(name, func(b *testing.B) {
			n := open(b)
			for b.Loop() {
				n.run(text)
			}
		})
	}
}

// These are for profiling the host's part of an op. test/benchmark.py holds the targets.
func BenchmarkTinyOps(b *testing.B) {
	for name, body := range map[string]string{
		"loop":       "x = x.Mul(0.5).Add(step)",
		"round trip": "y = step.Sum(0); tpu.Synchronize(); y = step.Sum(0); tpu.Synchronize()",
	} {
		for _, mode := range []string{"strict", "fuse"} {
			b.Run(name+"/"+mode, func(b *testing.B) {
				n := open(b, "mode", mode)
				n.run("var y *tensor.Tensor\nfunc work(step *tensor.Tensor) { x := step.Clone(); for range 5000 { " + body + " }; y = x }")
				for b.Loop() {
					n.run("work(tensor.Randn(8))")
				}
				b.ReportMetric(b.Elapsed().Seconds()*1e6/float64(10_000*b.N), "µs/tensor-op")
			})
		}
	}
}
