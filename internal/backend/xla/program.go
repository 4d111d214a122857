package xla

import (
	"errors"
	"fmt"
	"slices"

	"github.com/gotpu/gotpu/internal/backend"
	"github.com/gotpu/gotpu/internal/backend/xla/internal/pjrt"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/stablehlo"
)

// Load implements backend.Backend. XLA takes graphs, and not the emulator's kernels.
func (b *Backend) Load(*ir.Executable) (backend.Program, error) { return nil, errors.ErrUnsupported }

// A program is a graph that XLA has compiled.
type program struct {
	backend *Backend
	// devices lists those that run it.
	devices []*Backend
	x       *pjrt.Executable
	// params is the shape at which it takes each input, and donated lists those that it takes over.
	params  [][]int
	donated []int
	// stored and outputs are the types at which results are made, and their own.
	stored, outputs []ir.Type
	shardings       []*ir.Sharding
	// A module from elsewhere has its own order of arguments and of results, which these give.
	arguments, results []int
	scalars            []ir.DType
	// names is filled in by Kernels.
	names *names
}

func (b *Backend) newProgram(g *ir.Graph, x *pjrt.Executable) (*program, error) {
	p := &program{backend: b, devices: []*Backend{b}, x: x, names: &names{kernels: map[string]int{}}}
	param := make([]int, len(g.Nodes))
	if m := g.Mesh(); m != nil {
		p.devices = b.each[:min(len(m.Devices), len(b.each))]
	}
	for i, n := range g.Nodes {
		switch n.Prim {
		case ir.Param:
			param[i] = len(p.params)
			p.params = append(p.params, n.Sharding.Local(n.Type).Dims)
		case ir.Scalar:
			p.scalars = append(p.scalars, n.Passed())
		}
	}
	p.donated = ir.Pick(param, g.Donated)
	p.arguments = ir.Others(len(p.params), nil)
	p.results = ir.Others(len(g.Outputs), nil)
	count := len(g.Outputs)
	for i, out := range g.Outputs {
		n := g.Nodes[out]
		p.outputs = append(p.outputs, n.Type)
		p.shardings = append(p.shardings, n.Sharding)
		p.stored = append(p.stored, n.Sharding.Local(n.Type))
		if n.Prim == ir.Foreign {
			p.arguments = ir.Pick(param, n.Args)
			p.results[i], count, _ = ir.ForeignOf(n.Attr)
		}
	}
	if x.Outputs != count {
		return nil, fmt.Errorf("XLA's executable has %d results, and not %d", x.Outputs, count)
	}
	return p, nil
}

// Cropped implements backend.Compiled. It costs nothing, since a result stays padded until it is read.
func (p *program) Cropped(outputs []ir.Type) backend.Program {
	cropped := *p
	cropped.outputs = outputs
	return &cropped
}

// Run implements backend.Program.
func (p *program) Run(inputs []backend.Buffer, scalars []ir.Number) ([]backend.Buffer, error) {
	b := p.backend
	if err := b.queue.waitForRoom(); err != nil {
		return nil, err
	}
	handles := make([][]pjrt.Buffer, len(p.devices))
	var kept []int
	given := make([]bool, len(inputs))
	for _, i := range p.donated {
		given[i] = true
	}
	var temporary []*buffer
	defer func() {
		for _, own := range temporary {
			own.Free()
		}
	}()
	for at, i := range p.arguments {
		keep := !given[i]
		for k, device := range p.devices {
			in, copied, err := device.pieceFor(inputs[i], k)
			if copied && err == nil {
				temporary = append(temporary, in)
			}
			if err == nil {
				err = in.storeAs(p.params[i])
			}
			if err != nil {
				return nil, err
			}
			handles[k] = append(handles[k], in.handle)
			keep = keep || in.holds > 1
		}
		if keep {
			kept = append(kept, at)
		}
	}
	b.scalars.trim()
	for t, data := range stablehlo.Pack(p.scalars, scalars) {
		for k, device := range p.devices {
			handle, err := b.scalars.on(device.device, t, data)
			if err != nil {
				return nil, err
			}
			handles[k] = append(handles[k], handle)
		}
	}
	made, done, err := p.x.Execute(b.device, handles, kept)
	if err != nil {
		return nil, explain(err)
	}
	job := b.queue.submit(&done, nil).number
	outputs := make([]backend.Buffer, len(p.outputs))
	for i := range outputs {
		outputs[i] = p.result(i, made, job)
	}
	for i := 0; i < len(made[0]) && len(made[0]) > len(outputs); i++ {
		if !slices.Contains(p.results, i) {
			b.client.Destroy(made[0][i])
		}
	}
	for _, i := range p.donated {
		inputs[i].Free()
	}
	return outputs, nil
}
