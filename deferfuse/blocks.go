package deferfuse

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"slices"

	"github.com/gotpu/gotpu/deferfuse/internal/fusion"
	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/ir"
)

var errBlocks = errors.New("a kernel's body is traced once for all its blocks, so it has no values to read")

// NewBlocks returns a device that launches nothing, on which to record a custom kernel's
// body. Its first values are Params of the given types, which the caller must hold.
func (e *Engine) NewBlocks(site *event.Site, params []ir.Type) (*Device, []*Value) {
	d := &Device{name: "vmem", engine: e, blocks: true}
	for _, t := range params {
		d.Record(site, ir.Param, t, 0, nil)
	}
	return d, slices.Clone(d.pending)
}

// Body returns the graph from a device of blocks' Params to some of its values, and its scalars.
func (d *Device) Body(outputs []*Value) (body *ir.Graph, scalars []ir.Number) {
	body, _ = d.Frozen(outputs, &scalars)
	return body, scalars
}

// Frozen is Body with each scalar as a constant, unless it is given a list for them. It also returns each node's op.
func (d *Device) Frozen(outputs []*Value, scalars *[]ir.Number) (body *ir.Graph, sites []*event.Site) {
	// A value that has died has lost its operands, but then no output needs it.
	needed := map[*Value]bool{}
	for _, v := range outputs {
		needed[v] = true
	}
	for _, v := range slices.Backward(d.pending) {
		for _, arg := range v.args {
			needed[arg] = needed[arg] || needed[v]
		}
	}
	body, nodes := new(ir.Graph), map[*Value]int{}
	for _, v := range d.pending {
		if !needed[v] && v.prim != ir.Param {
			continue
		}
		n := ir.Node{Prim: v.prim, Type: v.Type, Attr: v.attr, Lit: v.lit}
		for _, arg := range v.args {
			n.Args = append(n.Args, nodes[arg])
		}
		if v.prim == ir.Scalar && scalars == nil {
			n.Prim, n.Attr = ir.Const, nil
		} else if v.prim == ir.Scalar {
			*scalars = append(*scalars, v.lit)
			n.Lit = 0
		}
		nodes[v] = len(body.Nodes)
		body.Nodes = append(body.Nodes, n)
		sites = append(sites, v.site)
	}
	for _, v := range outputs {
		body.Outputs = append(body.Outputs, nodes[v])
	}
	return body, sites
}

const maxBodies = 1024

// Temporaries returns the most that a body's own results take at once, padded to the chip's tiles.
func (e *Engine) Temporaries(body *ir.Graph) int64 {
	text := []byte(e.chip.Name)
	for _, n := range new(ir.Grid).Attr(body) {
		text = binary.AppendVarint(text, int64(n))
	}
	key := sha256.Sum256(text)
	if _, known := e.bodies[key]; !known {
		if e.bodies == nil || len(e.bodies) == maxBodies {
			e.bodies = map[[sha256.Size]byte]int64{}
		}
		e.bodies[key] = event.NewPlan(fusion.Compile(body), e.chip.RowMajorSize).Peak
	}
	return e.bodies[key]
}
