package sandbox

import (
	"cmp"
	"math"
	"slices"
	"strings"

	"github.com/ardanlabs/jinja"
)

func (r *run) operate(a Value, operator string, b Value) Value {
	isSequence := func(v Value) bool { return v.IsString() || v.IsList() }
	switch {
	case operator == "~" || operator == "+" && a.IsString() && b.IsString():
		left, right := r.str(a), r.str(b)
		checkTextSize(len(left) + len(right))
		return r.newText(left + right)
	case isNumber(a) && isNumber(b):
		return calculate(a, operator, b)
	case operator == "+" && a.IsList() && b.IsList() && r.isTuple(a) == r.isTuple(b):
		return r.like(a, slices.Concat(r.items(a), r.items(b)))
	case operator == "*" && isSequence(a) && isInteger(b):
		return r.repeat(a, integer(b))
	case operator == "*" && isInteger(a) && isSequence(b):
		return r.repeat(b, integer(a))
	case operator == "%" && a.IsString() && r.isTuple(b):
		return r.printf(r.text(a), r.items(b))
	case operator == "%" && a.IsString():
		return r.printf(r.text(a), []Value{b})
	}
	failf("%s cannot be applied to %s and %s", operator, r.kind(a), r.kind(b))
	return undefined
}

func (r *run) repeat(v Value, count int) Value {
	count = max(count, 0)
	if v.IsList() {
		r.build(count, v.AsList().Len()*itemBytes)
		if v.AsList().Len() == 0 {
			return v
		}
		return r.like(v, slices.Repeat(v.AsList().Items, count))
	}
	checkTextSize(len(v.AsString()) * min(count, maxTextBytes+1))
	return r.newText(strings.Repeat(v.AsString(), count))
}

func calculate(a Value, operator string, b Value) Value {
	x, y := float(a), float(b)
	if y == 0 && (operator == "/" || operator == "//" || operator == "%") {
		failf("division by zero")
	}
	var result float64
	switch operator {
	case "+":
		result = x + y
	case "-":
		result = x - y
	case "*":
		result = x * y
	case "/":
		return jinja.NewFloat(x / y)
	case "//":
		result = math.Floor(x / y)
	case "%":
		result = x - y*math.Floor(x/y)
	case "**":
		result = math.Pow(x, y)
	}
	if a.IsFloat() || b.IsFloat() || operator == "**" && y < 0 {
		return jinja.NewFloat(result)
	}
	// Floats hold the integers below 2^53 exactly.
	if max(math.Abs(x), math.Abs(y), math.Abs(result)) >= 1<<53 {
		failf("arithmetic on integers of over 53 bits is not supported")
	}
	return number(int(result))
}

// compareChain takes operands with an operator between each two, as in 0 <= i < n.
func (r *run) compareChain(chain []Value) Value {
	for ; len(chain) > 1; chain = chain[2:] {
		if !r.compare(chain[0], chain[1].AsString(), chain[2]) {
			return boolean(false)
		}
	}
	return boolean(true)
}

func (r *run) compare(a Value, operator string, b Value) bool {
	switch operator {
	case "==":
		return r.equal(a, b, 0)
	case "!=":
		return !r.equal(a, b, 0)
	case "in":
		return r.contains(b, a)
	case "not in":
		return !r.contains(b, a)
	case "<":
		return r.order(a, b, 0) < 0
	case "<=":
		return r.order(a, b, 0) <= 0
	case ">":
		return r.order(a, b, 0) > 0
	}
	return r.order(a, b, 0) >= 0
}

func (r *run) equal(a, b Value, depth int) bool {
	r.step(1)
	checkDepth(depth, "values")
	same := func(a, b Value) bool { return r.equal(a, b, depth+1) }
	switch {
	case a.IsInt() && b.IsInt():
		return a.AsInt() == b.AsInt()
	case isNumber(a) && isNumber(b):
		return float(a) == float(b)
	case a.IsString() && b.IsString():
		return len(a.AsString()) == len(b.AsString()) && r.text(a) == b.AsString()
	case a.IsList() && b.IsList():
		return r.isTuple(a) == r.isTuple(b) && slices.EqualFunc(a.AsList().Items, b.AsList().Items, same)
	case a.IsDict() && b.IsDict():
		return a.AsDict().Len() == b.AsDict().Len() && !slices.ContainsFunc(a.AsDict().Keys, func(key string) bool {
			other, found := b.AsDict().Get(r.read(key))
			return !found || !same(a.AsDict().Data[key], other)
		})
	}
	return a.IsNone() && b.IsNone() || a.IsUndefined() && b.IsUndefined()
}

func (r *run) order(a, b Value, depth int) int {
	r.step(1)
	checkDepth(depth, "values")
	switch {
	case isNumber(a) && isNumber(b):
		return cmp.Compare(float(a), float(b))
	case a.IsString() && b.IsString():
		return strings.Compare(r.text(a), b.AsString())
	case a.IsList() && b.IsList():
		return slices.CompareFunc(a.AsList().Items, b.AsList().Items, func(a, b Value) int { return r.order(a, b, depth+1) })
	}
	failf("%s and %s have no order", r.kind(a), r.kind(b))
	return 0
}

func (r *run) contains(container, v Value) bool {
	switch {
	case container.IsString():
		return strings.Contains(r.text(container), r.text(v))
	case container.IsDict():
		return container.AsDict().Has(r.key(v))
	}
	return slices.ContainsFunc(r.items(container), func(item Value) bool { return r.equal(item, v, 0) })
}

// comparisons gives the operator for each test that is one.
var comparisons = map[string]string{
	"eq": "==", "equalto": "==", "==": "==", "ne": "!=", "!=": "!=", "in": "in",
	"lt": "<", "lessthan": "<", "<": "<", "le": "<=", "<=": "<=",
	"gt": ">", "greaterthan": ">", ">": ">", "ge": ">=", ">=": ">=",
}

// test is what follows "is".
func (r *run) test(name string, v Value, args []Value) bool {
	if len(args) == 1 {
		return r.testAgainst(name, v, args[0])
	}
	switch name {
	case "defined":
		return !v.IsUndefined()
	case "undefined":
		return v.IsUndefined()
	case "none":
		return v.IsNone()
	case "boolean":
		return v.IsBool()
	case "true", "false":
		return v.IsBool() && v.AsBool() == (name == "true")
	case "integer":
		return v.IsInt()
	case "float":
		return v.IsFloat()
	case "number":
		return isNumber(v)
	case "string":
		return v.IsString()
	case "mapping":
		return v.IsDict() && !r.isNamespace(v)
	case "iterable", "sequence":
		return v.IsString() || v.IsList() || v.IsUndefined() || v.IsDict() && !r.isNamespace(v)
	case "callable":
		return v.IsCallable() || v.IsUndefined()
	case "odd", "even":
		return (integer(v)%2 == 0) == (name == "even")
	case "lower", "upper":
		return r.call(r.method(jinja.NewString(r.str(v)), "is"+name), name, nil, nil).AsBool()
	}
	failf("the test %.40q with %d arguments is not supported", name, len(args))
	return false
}

func (r *run) testAgainst(name string, v, other Value) bool {
	switch {
	case comparisons[name] != "":
		return r.compare(v, comparisons[name], other)
	case name == "divisibleby":
		return !r.operate(v, "%", other).IsTruthy()
	case name == "sameas" && (v.IsList() || v.IsDict()):
		return v == other
	case name == "sameas":
		return v.IsBool() == other.IsBool() && v.IsFloat() == other.IsFloat() && r.equal(v, other, 0)
	}
	failf("the test %.40q with an argument is not supported", name)
	return false
}
