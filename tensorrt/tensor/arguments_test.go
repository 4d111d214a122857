package tensor_test

import (
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"github.com/gotpu/gotpu/dispatch/ops"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

var tries = flag.Int("tries", 60, "random calls of each op")

// A caller makes up arguments of the kinds that a schema asks for, and now and then of others.
type caller struct {
	*rand.Rand
	// wild is how many in a hundred choices pay no heed to what might work.
	wild  int
	shape []int
}

func oneOf[T any](c *caller, choices ...T) T { return choices[c.IntN(len(choices))] }

func (c *caller) isWild() bool { return c.IntN(100) < c.wild }

func (c *caller) number() int {
	if c.isWild() {
		return oneOf(c, 0, -1, -2, -3, 7, 1<<31, 1<<40, math.MaxInt, math.MinInt)
	}
	return oneOf(c, 0, 1, 1, 1, 2, 2)
}

func (c *caller) tensor(name string) *tensor.Tensor {
	shape, dtype := c.shape, tensor.Float32
	if c.IntN(3) == 0 {
		shape = shape[c.IntN(len(shape)+1):]
	}
	switch {
	case c.isWild():
		shape, dtype = oneOf(c, []int{}, []int{0}, []int{1}, []int{3, 0}, []int{0, 2, 2}, []int{1, 3, 2}, []int{2, 2, 0, 2}), tensor.Bool+tensor.DType(c.IntN(14))
	case strings.Contains(name, "ind") || slices.Contains([]string{"offsets", "repeats", "targets", "sorter"}, name) || c.IntN(8) == 0:
		return tensor.RandInt(-1, 3, shape...)
	case name == "mask" || name == "condition":
		dtype = tensor.Bool
	}
	x := tensor.Randn(shape...).Cast(dtype)
	if dtype >= tensor.Float16 && c.IntN(2) == 0 {
		return x.RequireGrad().Clone()
	}
	return x
}

func (c *caller) argument(kind, name string) any {
	kind, optional := strings.CutSuffix(kind, "?")
	if optional && c.IntN(2) == 0 {
		return nil
	}
	if c.isWild() && c.IntN(4) == 0 {
		return oneOf[any](c, nil, "x", 1.5, 2, true, 1i, c.tensor(""), tensor.DType(99), []any{nil, 1}, []*tensor.Tensor{nil}, tensor.Kw{})
	}
	switch kind {
	case "Tensor":
		return c.tensor(name)
	case "Tensor[]", "Tensor?[]":
		return []*tensor.Tensor{c.tensor(name), c.tensor(name)}[c.IntN(3):]
	case "Scalar", "float":
		return oneOf[any](c, c.number(), c.number(), 0.5, math.NaN(), math.Inf(1), true)
	case "int":
		return c.number()
	case "int[]":
		return oneOf(c, []int{c.number(), c.number(), c.number(), c.number()}[c.IntN(5):], []int{c.number()}, c.shape[c.IntN(len(c.shape)+1):])
	case "float[]":
		return []float64{2, oneOf(c, 0.5, 0, -1, 1e30, math.NaN()), 1.5}[c.IntN(4):]
	case "bool":
		return c.IntN(2) == 0
	case "bool[]":
		return []bool{true, c.IntN(2) == 0, true}[c.IntN(5)/4:]
	case "str":
		return oneOf(c, "same", "floor", "tanh", "sum", "prod", "mean", "amax", "add", "reflect", "circular", "xy", "ortho", "ij,jk", "...i,...i->...", "ii", "i...->")
	case "ScalarType":
		return tensor.Bool + tensor.DType(c.IntN(14))
	case "MemoryFormat":
		return "channels_last"
	}
	return nil
}

// Whatever the arguments, an op and its gradients give a result or an *Error, and no other panic.
func TestWrongArgumentsNeverCrash(t *testing.T) {
	start(t, "capacity", "16MiB")
	for i, overload := range ops.Overloads() {
		name, params, _ := strings.Cut(strings.TrimSuffix(overload.Schema, ")"), "(")
		c := &caller{Rand: rand.New(rand.NewPCG(uint64(i), 1))}
		for try := 0; try < *tries && !crashes(t, name, func() tensor.Kw {
			c.wild, c.shape = oneOf(c, 0, 10, 40), slices.Repeat([]int{2}, c.IntN(6))
			kw := tensor.Kw{}
			for p := range strings.SplitSeq(strings.Replace(params, "*, ", "", 1), ", ") {
				p, _, hasDefault := strings.Cut(p, "=")
				if kind, name, _ := strings.Cut(p, " "); !hasDefault || c.IntN(2) == 0 {
					kw[name] = c.argument(kind, name)
				}
			}
			return kw
		}); try++ {
		}
	}
}

func crashes(t *testing.T, name string, arguments func() tensor.Kw) (crashed bool) {
	tensor.Scope(func() {
		kw := arguments()
		report := func(what any) {
			shown := map[string]any{}
			for name, arg := range kw {
				shown[name] = arg
				if fmt.Sprintf("%T", arg) == "*tensor.Tensor" {
					shown[name] = fmt.Sprint(arg.(*tensor.Tensor).DType(), arg.(*tensor.Tensor).Shape())
				}
			}
			t.Errorf("%s %v: %v", name, shown, what)
			crashed = true
		}
		defer func() {
			if crash := recover(); crash != nil {
				report(fmt.Sprint(crash, "\n", string(debug.Stack())))
			}
		}()
		err := tensor.Try(func() {
			if results := tensor.Call(name, kw); len(results) > 0 && results[0] != nil {
				results[0].Clone().Complex128s()
				results[0].Abs().Sum().Backward()
			}
		})
		if err != nil && (strings.Contains(err.Error(), "bug in gotpu") || strings.Contains(err.Error(), "not valid")) {
			report(err)
		}
	})
	return crashed
}
