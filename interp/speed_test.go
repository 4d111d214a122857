package interp

import "testing"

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
