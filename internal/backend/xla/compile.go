package xla

// This file decides what XLA is given for a graph, and what that depends on.

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"os"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sys/cpu"

	"github.com/gotpu/gotpu/internal/backend"
	"github.com/gotpu/gotpu/internal/backend/xla/internal/pjrt"
	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/stablehlo"
)

func (p *plugin) isTPU() bool { return p.client.Platform == "tpu" }

func (p *plugin) isGPU() bool {
	return slices.Contains([]string{"cuda", "rocm", "gpu"}, p.client.Platform)
}

// defaultFlags returns a new map.
func (p *plugin) defaultFlags() map[string]string {
	// XLA may otherwise skip the rounding of a narrow float between two fused ops.
	flags := map[string]string{"xla_allow_excess_precision": "false"}
	if p.client.Platform == "cpu" { // whose maximum and minimum would otherwise drop a NaN
		flags["xla_cpu_enable_fast_min_max"] = "false"
	}
	return flags
}

// fingerprint names all that an executable depends on besides its graph and options. The CPU
// plugin's version is only "cpu", so its file counts too, and so do the instructions that it may use.
func (p *plugin) fingerprint(file os.FileInfo) string {
	c, sum := p.client, sha256.New()
	fmt.Fprintln(sum, c.Major, c.Minor, c.CompilerVersion(), file.Size(), stablehlo.Version, p.defaultFlags())
	fmt.Fprintf(sum, "%q %q\n", os.Getenv("XLA_FLAGS"), os.Getenv("LIBTPU_INIT_ARGS"))
	if c.Platform == "cpu" {
		fmt.Fprintln(sum, runtime.GOARCH, cpu.X86, cpu.ARM64)
	}
	for _, d := range p.all { // the topology
		fmt.Fprintln(sum, d.ID, d.Kind, d.Process, d.Coordinates, d.Core)
	}
	return fmt.Sprintf("xla %s %x", p.all[0].Kind, sum.Sum(nil)[:8])
}

// compilesQuickly reports whether a graph is optimised less, as TorchTPU's eager ones are.
func (p *plugin) compilesQuickly(o backend.Options) bool { return o.Eager && p.isTPU() }

// Target implements backend.Compiler.
func (b *Backend) Target(o backend.Options) string {
	target := b.target
	if b.index > 0 {
		target = fmt.Sprint(target, " tpu:", b.index)
	}
	if b.compilesQuickly(o) {
		target += " eager"
	}
	if o.Flags != "" {
		target += fmt.Sprintf(" %q", string(o.Flags))
	}
	return target
}

// tuning translates the options that do not depend on the graph. Two names are TorchTPU's, and not XLA's flags.
func (p *plugin) tuning(given backend.Options) (pjrt.Options, error) {
	o := pjrt.Options{Flags: p.defaultFlags()}
	if p.compilesQuickly(given) {
		o.Optimization = pjrt.Efforts["O1"]
	}
	maps.Copy(o.Flags, given.Flags.Map())
	for name, effort := range map[string]*pjrt.Effort{"xla_optimization_level": &o.Optimization, "xla_memory_fitting_level": &o.MemoryFitting} {
		level, set := o.Flags[name]
		if !set {
			continue
		}
		delete(o.Flags, name)
		*effort = pjrt.Efforts[level]
		if *effort == 0 {
			return o, fmt.Errorf("%s is %.40q; choose O0, O1, O2 or O3", name, level)
		}
	}
	return o, nil
}

// maxSeparate is the most arguments that JAX passes to a TPU one by one.
const maxSeparate = 2000

// optionsFor has XLA partition a graph that has a mesh, and lets one that has none run on b's device.
func (b *Backend) optionsFor(g *ir.Graph, given backend.Options) (pjrt.Options, error) {
	o, err := b.tuning(given)
	if err != nil {
		return o, err
	}
	o.Tupled = b.isTPU() && stablehlo.Arguments(g) > maxSeparate
	m := g.Mesh()
	if m == nil {
		return b.onOneDevice(o), nil
	}
	for _, n := range g.Nodes {
		if n.Sharding != nil && len(m.Devices)%len(n.Sharding.Mesh.Devices) != 0 {
			return o, fmt.Errorf("XLA cannot launch work on the meshes %v and %v at once; call tpu.Synchronize between them", m, n.Sharding.Mesh)
		}
	}
	o.Partitioned, o.Shardy = true, b.hasShardy()
	for _, d := range b.all[:len(m.Devices)] {
		o.Devices = append(o.Devices, d.ID)
	}
	return o, nil
}

func (b *Backend) onOneDevice(o pjrt.Options) pjrt.Options {
	o.Portable = b.device.ID != b.client.Devices[0].ID || len(b.all) > len(b.own)
	if !o.Portable && b.client.CompileOnly() { // which has no default
		o.Devices = []int{b.device.ID}
	}
	return o
}

// emptyModule is for probing the compiler. It takes any declarations, and the attributes of its argument.
const emptyModule = `module {
  %s
  func.func public @main(%%x: tensor<f32>%s) -> tensor<f32> {
    return %%x : tensor<f32>
  }
}`

// probeShardy asks by compiling, since a plugin does not list its partitioners.
func (b *Backend) probeShardy() bool {
	module := fmt.Sprintf(emptyModule, `sdy.mesh @mesh = <["a"=1]>`, ` {sdy.sharding = #sdy.sharding<@mesh, []>}`)
	return b.client.Accepts([]byte(module), pjrt.Options{Devices: []int{b.device.ID}, Partitioned: true, Shardy: true}) == nil
}

// CheckOptions implements backend.Compiler.
func (b *Backend) CheckOptions(given backend.Options) error {
	if _, passed := b.goodFlags.Load(given.Flags); passed {
		return nil
	}
	o, err := b.tuning(given)
	if err != nil {
		return err
	}
	if err := b.client.Accepts(fmt.Appendf(nil, emptyModule, "", ""), b.onOneDevice(o)); err != nil {
		return explain(err)
	}
	b.goodFlags.Store(given.Flags, nil)
	return nil
}

// Module returns the text that XLA is given for a graph. Its name is a hash, by which a profile tells it from others.
func (b *Backend) Module(g *ir.Graph, sites []*event.Site) string {
	text := stablehlo.Print(g, stablehlo.Options{
		Sites: sites, Packed: true, Donate: true, TPU: b.isTPU(), GPU: b.isGPU(), Shardy: g.Mesh() != nil && b.hasShardy(),
	})
	rest, isOurs := strings.CutPrefix(text, "module @gotpu ")
	if !isOurs {
		return text
	}
	sum := sha256.Sum256(fmt.Append(nil, b.index, rest))
	return fmt.Sprintf("module @gotpu_%x %s", sum[:6], rest)
}

// Compile implements backend.Compiler.
func (b *Backend) Compile(g *ir.Graph, sites []*event.Site, given backend.Options) (backend.Compiled, []byte, error) {
	if b.isTPU() {
		if err := stablehlo.CheckForTPU(g, sites); err != nil {
			return nil, nil, err
		}
	}
	o, err := b.optionsFor(g, given)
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
func (b *Backend) Restore(g *ir.Graph, data []byte, given backend.Options) (backend.Compiled, error) {
	if len(data) == 0 {
		return nil, errors.New("the plugin cannot save executables")
	}
	o, err := b.optionsFor(g, given)
	if err != nil {
		return nil, err
	}
	x, err := b.client.Deserialize(data, o)
	if err != nil {
		return nil, explain(err)
	}
	return b.newProgram(g, x)
}
