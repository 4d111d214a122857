package ops

// This file has the parts that entries of every family are made from.

import (
	"strings"
)

// wrt is the formula for the gradient with respect to an argument. Reads names the tensors that
// must be saved for it, with spaces between them. One may be "result".
func wrt(of, reads string, fn func(g Tensor, s *Saved) Tensor) Formula {
	return Formula{Of: of, Reads: strings.Fields(reads), Fn: fn}
}

// renamed is the same op under another name.
func renamed(o Op, name string) Op {
	o.Schema = name + o.Schema[strings.Index(o.Schema, "("):]
	return o
}

// variant is another overload with the same code. Each pair of texts is replaced in its schema.
func variant(o Op, pairs ...string) Op {
	o.Schema = strings.NewReplacer(pairs...).Replace(o.Schema)
	o.Aliases = ""
	return o
}
