package core_test

import (
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/core"
	"github.com/gotpu/gotpu/dispatch/dispatchtest"
	"github.com/gotpu/gotpu/dispatch/ops"
	"github.com/gotpu/gotpu/internal/cachetest"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

func TestMain(m *testing.M) { cachetest.Main(m) }

// inUnit calls f as the body of an op, with some tensors stored.
func inUnit(f func(c *core.Call, stored []*core.Tensor), given ...*tensor.Tensor) {
	dispatch.With("test", func(l *dispatch.Locked) {
		var stored []*core.Tensor
		for _, x := range given {
			stored = append(stored, l.Tensor((*dispatch.Handle)(x)))
		}
		l.Unit = core.Unit{Site: l.NewSite("test"), Device: l.UsualDevice()}
		defer l.CloseUnit()
		f(l.NewCall(l.UsualDevice(), core.Arguments{}), stored)
	})
}

// The ops are compared with PyTorch, so here they are the judge of the primitives that the same methods record.
func TestAMethodMeansTheSameLoweredAndStored(t *testing.T) {
	t.Parallel()
	type T = *core.Tensor
	for name, f := range map[string]func(x, y T) T{
		"arithmetic":   func(x, y T) T { return x.Add(y).Mul(2).Sub(y.Div(x)).RSub(y).Fmod(3.0) },
		"one minus":    func(x, _ T) T { return x.OneMinus().Neg().Square() },
		"broadcast":    func(x, y T) T { return y.Sub(x) },
		"comparisons":  func(x, y T) T { return x.Lt(y).Or(x.Ge(4)).And(x.Ne(-2)).Or(y.Gt(x).Not()).Or(x.Le(y).Eq(x.Eq(y))) },
		"extremes":     func(x, y T) T { return x.Maximum(y).Minimum(y.Abs()) },
		"where":        func(x, y T) T { return x.Gt(0).Where(x, 7).Add(x.Lt(0).Where(1.5, y)) },
		"exponentials": func(x, _ T) T { return x.Sigmoid().Log1p().Exp().Expm1().Log() },
		"roots":        func(x, y T) T { return x.Abs().Sqrt().Rsqrt().Reciprocal().Pow(y) },
		"angles":       func(x, y T) T { return x.Sin().Atan2(y.Cos()).Tan().Tanh().Sinh().Cosh().Hypot(x) },
		"errors":       func(x, _ T) T { return x.Div(8).Erf().ErfInv().Erfc() },
		"rounding":     func(x, _ T) T { return x.Floor().Add(x.Round()).To(ir.Int32) },
		"signs":        func(x, y T) T { return y.Abs().Expand(x.Dims).SignedLike(x) },
		"non-finite":   func(x, _ T) T { return x.Log().IsNaN().Or(x.Mul(30).Exp().IsInf()) },
		"arranging":    func(x, _ T) T { return x.Permute(1, 0).Flatten().SplitDim(0, 1, 6).Expand([]int{2, 1, 6}).Rows() },
		"gathering":    func(x, y T) T { return x.IndexSelect(1, y.Gt(1).To(ir.Int64)) },
		"complex":      func(x, _ T) T { return x.Reshape([]int{3, 2}).ViewAsComplex().Square().Exp().Abs() },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dispatchtest.Bind(t, "mode", "fuse")
			inUnit(func(c *core.Call, in []T) {
				lowered := f(c.Read(in[0]), c.Read(in[1]))
				if !lowered.IsLowered() {
					t.Fatal("the result of lowered tensors is stored")
				}
				got, expected := lowered.Stored(), f(in[0], in[1])
				same := slices.EqualFunc(core.ToHost[float64](got), core.ToHost[float64](expected), func(a, b float64) bool {
					return math.Abs(a-b) <= 1e-6*math.Abs(b)
				})
				if !same || !got.Equal(expected.Type) {
					t.Errorf("got %v %v, want %v %v", got.Type, core.ToHost[float64](got), expected.Type, core.ToHost[float64](expected))
				}
			}, tensor.From([][]float32{{0.5, -2, 1.25}, {4, -0.75, 2.5}}), tensor.From([]float32{2, -2, 0.25}))
		})
	}
}

// The vocabulary names ops by strings, which the compiler cannot check.
func TestEveryOpThatTheVocabularyNamesIsInTheTable(t *testing.T) {
	t.Parallel()
	paths, err := filepath.Glob("*.go")
	if err != nil {
		t.Fatal(err)
	}
	call := regexp.MustCompile(`\.(?:Call|CallAll|unary|binary|reversed)\((?:ir\.\w+, )?(Private ?\+ ?)?"([^"]+)"`)
	count := 0
	for _, path := range slices.DeleteFunc(paths, func(path string) bool { return strings.HasSuffix(path, "_test.go") }) {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		for _, match := range call.FindAllStringSubmatch(string(text), -1) {
			name := match[2]
			if match[1] != "" {
				name = core.Private + name
			}
			if ops.Named(name) == nil {
				t.Errorf("%s calls %s, which is no op", path, name)
			}
			count++
		}
	}
	if count < 100 {
		t.Errorf("only %d calls were found", count)
	}
}

func TestArgumentsAreBoundAsTheSchemaSays(t *testing.T) {
	t.Parallel()
	dispatchtest.Bind(t)
	var bound []any
	op := &core.Op{Schema: "f(int[] dims, float eps=1e-05, *, str mode='a', bool? keep=None)", Shares: true}
	op.Several = func(c *core.Call) []*core.Tensor {
		bound = []any{c.Ints("dims"), c.Real("eps"), c.Choice("mode", "a", "b"), c.Has("keep")}
		return nil
	}
	op.Parse()
	apply := func(args ...any) func() {
		return func() { dispatch.With("f", func(l *dispatch.Locked) { l.Apply(op, args...) }) }
	}
	apply(int8(3))()
	dispatchtest.Want(t, bound, "[[3] 1e-05 a false]")
	apply([2]uint{1, 2}, 4, core.Keywords{"mode": "b", "keep": false})()
	dispatchtest.Want(t, bound, "[[1 2] 4 b true]")
	dispatchtest.WantError(t, apply(), "dims is missing")
	dispatchtest.WantError(t, apply(1.5), "dims must be an []int, not a value of type float64")
	dispatchtest.WantError(t, apply(1, 1, "b"), "too many arguments")
	dispatchtest.WantError(t, apply(1, core.Keywords{"dims": 1}), `"dims" is unknown or repeated`)
	dispatchtest.WantError(t, apply(1, core.Keywords{"mode": "c"}), `mode must be one of a, b, not "c"`)
}

func TestAChainOfViewsIsFolded(t *testing.T) {
	t.Parallel()
	dispatchtest.Bind(t)
	inUnit(func(_ *core.Call, in []*core.Tensor) {
		x := in[0]
		for range 10 {
			x = x.Slice(0, 1, x.Dims[0]).Transposed().Transposed()
		}
		if len(x.Views) > 3 {
			t.Errorf("30 views are kept as %d steps", len(x.Views))
		}
		dispatchtest.Want(t, core.ToHost[int64](x), "[20 21 22 23]")
	}, tensor.Arange(24).Reshape(12, 2).Clone())
}
