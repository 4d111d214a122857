package ops

// This file has the parts that entries of every family are made from: gradient formulas, and ways to
// derive one overload's entry from another's.

import (
	"strings"

	"github.com/gotpu/gotpu/dispatch/core"
)

// wrt is the formula for the gradient with respect to an argument, from the result's cotangent g.
// The tensors that must be saved for it are named in reads, with spaces between them. One may be "result".
func wrt(of, reads string, fn func(g Tensor, s *Saved) Tensor) Formula {
	return Formula{Of: of, Reads: strings.Fields(reads), Fn: fn}
}

// unchanged is the gradient of the identity.
func unchanged(g Tensor, _ *Saved) Tensor { return g }

// zeroGrad is the gradient of a piecewise constant function.
func zeroGrad(g Tensor, _ *Saved) Tensor { return g.Zeros(g.Dims) }

// firstResult is the composition that gives only the first of several results.
func firstResult(several func(*Call) []Tensor) func(*Call) Tensor {
	return func(c *Call) Tensor { return several(c)[0] }
}

// paramsOf returns the parameters of a schema.
func paramsOf(schema string) []core.Param {
	o := Op{Schema: schema}
	o.Parse()
	return o.Params
}

// renamed is the same op under another name.
func renamed(o Op, name string) Op {
	o.Schema = name + o.Schema[strings.Index(o.Schema, "("):]
	return o
}

// variant is another overload with the same code, and without the aliases. In its schema, the first
// text of each pair is replaced by the second.
func variant(o Op, pairs ...string) Op {
	o.Schema = strings.NewReplacer(pairs...).Replace(o.Schema)
	o.Aliases = ""
	return o
}

// withSchema is another overload with the same code, and without the aliases.
func withSchema(o Op, schema string) Op {
	o.Schema = schema
	o.Aliases = ""
	return o
}

// scalarVariant turns the overload .Tensor into .Scalar, which takes a Scalar as other.
func scalarVariant(o Op) Op {
	return variant(o, ".Tensor", ".Scalar", "Tensor other", "Scalar other", "*, Scalar alpha", "Scalar alpha")
}

// withScalarVariants returns the ops, each followed by its scalarVariant.
func withScalarVariants(ops ...Op) (all []Op) {
	for _, o := range ops {
		all = append(all, o, scalarVariant(o))
	}
	return all
}

// withAliases is o with other names too, which have spaces between them.
func withAliases(o Op, names string) Op {
	o.Aliases = names
	return o
}

// notInPlace is o without its in-place form.
func notInPlace(o Op) Op {
	o.InPlace = false
	return o
}
