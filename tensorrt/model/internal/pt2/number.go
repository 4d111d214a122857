package pt2

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"math/big"
	"strings"
)

// A function is one of Python's on numbers, which are ints, float64s and bools.
type function struct {
	// operands is how many it takes. One that folds takes more, two at a time.
	operands int
	folds    bool
	apply    func(x []any) (any, error)
}

var (
	errOverflow = errors.New("an integer is past 64 bits")
	errZero     = errors.New("division by zero")
)

// functions has each under all its names: a graph's, SymPy's, and that in Python's text.
var functions = map[string]function{}

func init() {
	define := func(names string, f function) {
		for name := range strings.FieldsSeq(names) {
			functions[name] = f
		}
	}
	folding := func(f function) function { f.folds = true; return f }
	define("+ _operator.add Add", folding(arithmetic((*big.Int).Add, func(a, b float64) float64 { return a + b })))
	define("* _operator.mul Mul", folding(arithmetic((*big.Int).Mul, func(a, b float64) float64 { return a * b })))
	define("- _operator.sub", arithmetic((*big.Int).Sub, func(a, b float64) float64 { return a - b }))
	define("/ _operator.truediv Rational IntTrueDiv FloatTrueDiv", dividing(arithmetic(nil, func(a, b float64) float64 { return a / b })))
	define("// _operator.floordiv FloorDiv CleanDiv", dividing(arithmetic(floorDiv, func(a, b float64) float64 { return math.Round((a - floatMod(a, b)) / b) })))
	define("% _operator.mod Mod PythonMod", dividing(arithmetic(floorMod, floatMod)))
	define("** _operator.pow math.pow Pow PowByNatural FloatPow", function{operands: 2, apply: power})
	define("<< _operator.lshift", shift("*"))
	define(">> _operator.rshift", shift("//"))
	define("& _operator.and_ BitwiseFn_bitwise_and", bitwise(func(a, b int) int { return a & b }))
	define("| _operator.or_ BitwiseFn_bitwise_or", bitwise(func(a, b int) int { return a | b }))
	define("^ _operator.xor BitwiseFn_bitwise_xor", bitwise(func(a, b int) int { return a ^ b }))
	define("== _operator.eq Equality Eq", comparison(func(order int) bool { return order == 0 }, false))
	define("!= _operator.ne Unequality Ne", comparison(func(order int) bool { return order != 0 }, true))
	define("< _operator.lt StrictLessThan", comparison(func(order int) bool { return order < 0 }, false))
	define("<= _operator.le LessThan", comparison(func(order int) bool { return order <= 0 }, false))
	define("> _operator.gt StrictGreaterThan", comparison(func(order int) bool { return order > 0 }, false))
	define(">= _operator.ge GreaterThan", comparison(func(order int) bool { return order >= 0 }, false))
	define("max torch.sym_max Max", folding(choice(func(a, b any) bool { return compare(a, b) >= 0 })))
	define("min torch.sym_min Min", folding(choice(func(a, b any) bool { return compare(a, b) <= 0 })))
	define("and And", folding(choice(func(a, _ any) bool { return !Truth(a) })))
	define("or Or", folding(choice(func(a, _ any) bool { return Truth(a) })))
	define("not _operator.not_ torch.sym_not Not", unary(func(x any) (any, error) { return !Truth(x), nil }))
	define("_operator.pos Integer Identity", unary(func(x any) (any, error) { return x, nil }))
	define("_operator.neg", unary(func(x any) (any, error) { return Apply("*", x, -1) }))
	define("abs _operator.abs Abs", unary(func(x any) (any, error) { return Apply("*", x, cmp.Or(compare(x, 0), 1)) }))
	define("float torch.sym_float ToFloat Float", unary(func(x any) (any, error) { return toFloat(x), nil }))
	define("int math.trunc torch.sym_int TruncToInt", rounding(math.Trunc))
	define("math.floor floor FloorToInt", rounding(math.Floor))
	define("math.ceil ceiling CeilToInt", rounding(math.Ceil))
	define("round builtins.round RoundToInt", rounding(math.RoundToEven))
	define("math.sqrt torch.sym_sqrt torch._sym_sqrt OpaqueUnaryFn_sqrt", unary(func(x any) (any, error) { return math.Sqrt(toFloat(x)), nil }))
	define("torch.sym_ite Where", function{operands: 3, apply: func(x []any) (any, error) {
		if Truth(x[0]) {
			return x[1], nil
		}
		return x[2], nil
	}})
}

// IsFunction reports whether Apply knows a name.
func IsFunction(name string) bool { return functions[name].apply != nil }

// Apply calls a function of numbers as Python would, but that an integer has 64 bits.
func Apply(name string, operands ...any) (any, error) {
	f, known := functions[name]
	switch n := len(operands); {
	case !known:
		return nil, fmt.Errorf("the function %q is unknown", name)
	case n != f.operands && (!f.folds || n < f.operands):
		return nil, fmt.Errorf("%s takes %d numbers, not %d", name, f.operands, n)
	}
	for i, x := range operands {
		if !IsNumber(x) {
			return nil, fmt.Errorf("operand %d of %s is not a number", i, name)
		}
	}
	result, err := f.apply(operands[:f.operands])
	for i := f.operands; i < len(operands) && err == nil; i++ {
		result, err = f.apply([]any{result, operands[i]})
	}
	return result, err
}

// IsNumber reports whether x is an int, a float64 or a bool.
func IsNumber(x any) bool {
	_, whole := toInt(x)
	_, real := x.(float64)
	return whole || real
}

// Truth is Python's bool of a number.
func Truth(x any) bool { return toFloat(x) != 0 }

func toInt(x any) (int, bool) {
	if b, ok := x.(bool); ok {
		if b {
			return 1, true
		}
		return 0, true
	}
	n, ok := x.(int)
	return n, ok
}

func toFloat(x any) float64 {
	if f, ok := x.(float64); ok {
		return f
	}
	n, _ := toInt(x)
	return float64(n)
}

func bothInts(x, y any) (a, b int, ok bool) {
	a, first := toInt(x)
	b, second := toInt(y)
	return a, b, first && second
}

func compare(x, y any) int {
	if a, b, ok := bothInts(x, y); ok {
		return cmp.Compare(a, b)
	}
	return cmp.Compare(toFloat(x), toFloat(y))
}

func narrow(n *big.Int) (any, error) {
	if !n.IsInt64() {
		return nil, errOverflow
	}
	return int(n.Int64()), nil
}

func arithmetic(whole func(z, a, b *big.Int) *big.Int, real func(a, b float64) float64) function {
	return function{operands: 2, apply: func(x []any) (any, error) {
		if a, b, ok := bothInts(x[0], x[1]); ok && whole != nil {
			return narrow(whole(new(big.Int), big.NewInt(int64(a)), big.NewInt(int64(b))))
		}
		return real(toFloat(x[0]), toFloat(x[1])), nil
	}}
}

func dividing(f function) function {
	return function{operands: 2, apply: func(x []any) (any, error) {
		if !Truth(x[1]) {
			return nil, errZero
		}
		return f.apply(x)
	}}
}

// floorMod has the sign of the divisor, where big.Int's Mod is never negative.
func floorMod(z, a, b *big.Int) *big.Int {
	z.Mod(a, b)
	if z.Sign() != 0 && b.Sign() < 0 {
		z.Add(z, b)
	}
	return z
}

func floorDiv(z, a, b *big.Int) *big.Int { return z.Quo(z.Sub(a, floorMod(z, a, b)), b) }

func floatMod(a, b float64) float64 {
	rest := math.Mod(a, b)
	if rest != 0 && (rest < 0) != (b < 0) {
		rest += b
	}
	return rest
}

func power(x []any) (any, error) {
	a, b, whole := bothInts(x[0], x[1])
	switch {
	case !Truth(x[0]) && toFloat(x[1]) < 0:
		return nil, errZero
	case !whole || b < 0:
		return math.Pow(toFloat(x[0]), toFloat(x[1])), nil
	case b > 64 && (a < -1 || a > 1):
		return nil, errOverflow
	}
	return narrow(new(big.Int).Exp(big.NewInt(int64(a)), big.NewInt(int64(b)), nil))
}

func shift(by string) function {
	return function{operands: 2, apply: func(x []any) (any, error) {
		a, b, whole := bothInts(x[0], x[1])
		if !whole || b < 0 || b > 62 {
			return nil, errors.New("a shift takes an integer, and a count from 0 to 62")
		}
		return Apply(by, a, 1<<b)
	}}
}

func bitwise(f func(a, b int) int) function {
	return function{operands: 2, apply: func(x []any) (any, error) {
		a, b, whole := bothInts(x[0], x[1])
		_, first := x[0].(bool)
		_, second := x[1].(bool)
		switch {
		case !whole:
			return nil, errors.New("a bitwise operator takes no float")
		case first && second:
			return f(a, b) != 0, nil
		}
		return f(a, b), nil
	}}
}

func comparison(holds func(order int) bool, ofNaN bool) function {
	return function{operands: 2, apply: func(x []any) (any, error) {
		if math.IsNaN(toFloat(x[0])) || math.IsNaN(toFloat(x[1])) {
			return ofNaN, nil
		}
		return holds(compare(x[0], x[1])), nil
	}}
}

func choice(first func(a, b any) bool) function {
	return function{operands: 2, apply: func(x []any) (any, error) {
		if first(x[0], x[1]) {
			return x[0], nil
		}
		return x[1], nil
	}}
}

func unary(f func(x any) (any, error)) function {
	return function{operands: 1, apply: func(x []any) (any, error) { return f(x[0]) }}
}

func rounding(round func(float64) float64) function {
	return unary(func(x any) (any, error) {
		if n, whole := toInt(x); whole {
			return n, nil
		}
		if f := round(toFloat(x)); math.Abs(f) < 1<<63 {
			return int(f), nil
		}
		return nil, errOverflow
	})
}
