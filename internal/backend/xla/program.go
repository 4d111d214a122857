package xla

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"

	"golang.org/x/sys/cpu"

	"github.com/gotpu/gotpu/internal/backend"
	"github.com/gotpu/gotpu/internal/backend/xla/internal/pjrt"
	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/stablehlo"
)

var options = pjrt.Options{Flags: map[string]bool{
	// XLA may otherwise skip the rounding of a narrow float between two fused ops.
	"xla_allow_excess_precision": false,
	// On a CPU, the maximum and the minimum would otherwise drop a NaN.
	"xla_cpu_enable_fast_min_max": false,
}}

// fingerprint names all that an executable depends on besides its graph. The CPU plugin's
// version is only "cpu", so its file counts too, and so do the instructions that it may use.
func (b *Backend) fingerprint(file os.FileInfo) string {
	c := b.client
	host := ""
	if c.Platform == "cpu" {
		host = fmt.Sprint(runtime.GOARCH, cpu.X86, cpu.ARM64)
	}
	sum := sha256.Sum256(fmt.Append(nil, c.Major, c.Minor, c.Version, len(c.All), file.Size(), host, stablehlo.Version, options, os.Getenv("XLA_FLAGS"), os.Getenv("LIBTPU_INIT_ARGS")))
	return fmt.Sprintf("xla %s %x", b.device.Kind, sum[:8])
}

// Target implements backend.Compiler.
func (b *Backend) Target() string {
	if b.index > 0 {
		return fmt.Sprint(b.target, " tpu:", b.index)
	}
	return b.target
}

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
}

// Module returns the text that XLA is given for a graph.
func (b *Backend) Module(g *ir.Graph, sites []*event.Site) string {
	return stablehlo.Print(g, stablehlo.Options{Sites: sites, Packed: true, Donate: true, MatrixUnit: b.client.Platform == "tpu"})
}

// Compile implements backend.Compiler.
func (b *Backend) Compile(g *ir.Graph, sites []*event.Site) (backend.Compiled, []byte, error) {
	o, err := b.optionsFor(g)
	if err != nil {
		return nil, nil, err
	}
	x, err := b.client.Compile([]byte(b.Module(g, sites)), o)
	if err != nil {
		return nil, nil, explain(err)
	}
	data, err := x.Serialize()
	if err != nil { // which only keeps it from the folders
		data = nil
	}
	p, err := b.newProgram(g, x)
	return p, data, err
}

// Restore implements backend.Compiler.
func (b *Backend) Restore(g *ir.Graph, data []byte) (backend.Compiled, error) {
	if len(data) == 0 {
		return nil, errors.New("the plugin cannot save executables")
	}
	o, err := b.optionsFor(g)
	if err != nil {
		return nil, err
	}
	x, err := b.client.Deserialize(data, o)
	if err != nil {
		return nil, explain(err)
	}
	return b.newProgram(g, x)
}

func (b *Backend) newProgram(g *ir.Graph, x *pjrt.Executable) (*program, error) {
	p := &program{backend: b, devices: []*Backend{b}, x: x}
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
			p.scalars = append(p.scalars, n.Type.DType)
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
	for t, data := range stablehlo.Pack(p.scalars, scalars) {
		for k, device := range p.devices {
			handle, _, err := device.upload(t, data)
			if err != nil {
				return nil, err
			}
			handles[k] = append(handles[k], handle)
			temporary = append(temporary, &buffer{backend: device, handle: handle, holds: 1})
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
