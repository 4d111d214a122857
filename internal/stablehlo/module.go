package stablehlo

import (
	"cmp"
	"fmt"
	"iter"
	"slices"
	"strconv"
	"strings"

	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/ir"
)

// Version changes whenever a graph would be printed as a module that means something else.
const Version = 5

// Options say how a module is printed.
type Options struct {
	// Sites, if not nil, gives each node's op, which its location then names.
	Sites []*event.Site
	// Packed passes the Scalars after the Params, in the vectors of Pack, and not one by one.
	Packed bool
	// Donate offers donated Params to the results.
	Donate bool
	// TPU says that the module is for a TPU, whose matrix unit makes the passes of a product.
	TPU bool
	// Loops keeps custom kernels and ragged products as loops even for a TPU, so that any other device can run the module too.
	Loops bool
	// GPU has the passes of a product multiply in bf16.
	GPU bool
	// Shardy gives shardings in that partitioner's dialect, and not in GSPMD's.
	Shardy bool
}

// Print returns a module whose function main takes the graph's Params and Scalars, in
// the order of its nodes, and returns its outputs. A Foreign graph's is its own.
func Print(g *ir.Graph, o Options) string {
	if last := g.Nodes[len(g.Nodes)-1]; last.Prim == ir.Foreign {
		_, _, module := ir.ForeignOf(last.Attr)
		return module
	}
	p := &printer{Options: o, graph: g, mesh: g.Mesh()}
	if p.mesh != nil {
		p.partitions = len(p.mesh.Devices)
	}
	var declared []string
	declare := func(t ir.Type, s *ir.Sharding, attribute string) value {
		v := value{name: fmt.Sprint("%arg", len(declared)), Type: p.atBoundary(t, s)}
		declared = append(declared, v.name+": "+typeOf(v.Type)+annotations(cmp.Or(attribute, p.memoryKind(t)), p.sharding(t, s)))
		return p.fromBoundary(v, t, s)
	}
	var params, scalars []value
	var packed []ir.DType
	aliases := p.aliases()
	for i, n := range g.Nodes {
		switch result, donated := aliases[i]; {
		case donated:
			params = append(params, declare(n.Type, n.Sharding, fmt.Sprintf("tf.aliasing_output = %d : i32", result)))
		case n.Prim == ir.Param:
			params = append(params, declare(n.Type, n.Sharding, ""))
		case n.Prim == ir.Scalar && o.Packed:
			packed = append(packed, n.Passed())
		case n.Prim == ir.Scalar:
			scalars = append(scalars, declare(ir.Type{DType: n.Type.DType}, nil, ""))
		}
	}
	vectors, used := map[ir.DType]value{}, map[ir.DType]int{}
	for t := range Pack(packed, make([]ir.Number, len(packed))) {
		vectors[t.DType] = declare(t, nil, "")
	}
	for _, d := range packed {
		if d == 0 { // it is printed as a constant
			scalars = append(scalars, value{})
			continue
		}
		x := p.reshape(p.lastSlice(vectors[carrier(d)], used[carrier(d)], 1), nil)
		used[carrier(d)]++
		if d == ir.Float64 {
			x = p.emit("bitcast_convert", ir.Type{DType: d}, "", x)
		}
		scalars = append(scalars, p.convert(x, d))
	}
	outputs := p.inline(g, params, scalars)
	results, partitions := make([]string, len(g.Outputs)), ""
	for i, out := range g.Outputs {
		n := g.Nodes[out]
		outputs[i] = p.toBoundary(outputs[i], n.Sharding)
		results[i] = typeOf(outputs[i].Type) + annotations(p.memoryKind(n.Type), p.sharding(n.Type, n.Sharding))
	}
	names, types := list(outputs)
	if p.partitions > 0 {
		partitions = fmt.Sprintf(" attributes {mhlo.num_partitions = %d : i32, mhlo.num_replicas = 1 : i32}", p.partitions)
	}
	return fmt.Sprintf("module @gotpu%s {\n%s  func.func public @main(%s) -> (%s) {\n%s    return %s : %s\n  }\n}\n",
		partitions, p.declareMeshes(), strings.Join(declared, ", "), strings.Join(results, ", "), p.body.String(), names, types)
}

// Arguments counts the Params that a graph's module takes, and one more if it has scalars.
func Arguments(g *ir.Graph) int {
	params, scalars := 0, 0
	for i := range g.Nodes {
		switch g.Nodes[i].Prim {
		case ir.Param:
			params++
		case ir.Scalar:
			scalars = 1
		}
	}
	return params + scalars
}

func (p *printer) convert(x value, d ir.DType) value {
	if x.DType == d {
		return x
	}
	return p.emit("convert", ir.Type{DType: d, Dims: x.Dims}, "", x)
}

// carrier is the dtype of the vector that a scalar is passed in, or 0 for one that is not passed.
func carrier(d ir.DType) ir.DType {
	switch {
	case d == 0:
		return 0
	case d.Size() < 8 && d.IsFloat():
		return ir.Float32
	case d.Size() < 8:
		return ir.Int32
	}
	return ir.Int64
}

// Pack gives the type and the bytes of each vector in which a Packed module takes scalars of some dtypes.
func Pack(dtypes []ir.DType, scalars []ir.Number) iter.Seq2[ir.Type, []byte] {
	return func(yield func(ir.Type, []byte) bool) {
		for _, d := range []ir.DType{ir.Float32, ir.Int32, ir.Int64} {
			if !slices.ContainsFunc(dtypes, func(own ir.DType) bool { return carrier(own) == d }) {
				continue
			}
			data, count := make([]byte, 8*len(dtypes)+16), 0
			for i, own := range dtypes {
				if carrier(own) != d {
					continue
				}
				count++
				switch d {
				case ir.Float32:
					ir.As[float32](data)[count-1] = float32(scalars[i].Float(own))
				case ir.Int32:
					ir.As[int32](data)[count-1] = int32(scalars[i])
				default:
					ir.As[int64](data)[count-1] = int64(scalars[i])
				}
			}
			if !yield(ir.Type{DType: d, Dims: []int{count}}, data[:count*d.Size()]) {
				return
			}
		}
	}
}

// aliases gives the result that takes the place of a donated Param: one that is made
// from it element by element, as an update is. For any other, XLA might have to copy.
func (p *printer) aliases() map[int]int {
	g, aliases := p.graph, map[int]int{}
	if !p.Donate {
		return aliases
	}
	free, origins := map[int]bool{}, make([]int, len(g.Nodes))
	for _, node := range g.Donated {
		free[node] = true
	}
	for i, n := range g.Nodes {
		from := slices.IndexFunc(n.Args, func(arg int) bool { return free[origins[arg]] })
		origins[i] = i
		if from >= 0 && (n.Prim.IsElementwise() || from == 0 && (n.Prim == ir.Reshape || n.Prim == ir.UpdateSlice || n.Prim.IsScatter())) {
			origins[i] = origins[n.Args[from]]
		}
	}
	for result, out := range g.Outputs {
		if node := origins[out]; free[node] && g.Nodes[node].Type.Equal(g.Nodes[out].Type) && g.Nodes[node].Sharding.Equal(g.Nodes[out].Sharding) {
			aliases[node], free[node] = result, false
		}
	}
	return aliases
}

// locate names the next ops "add#12", for node 12, at its line.
func (p *printer) locate(node int) {
	p.location = ""
	if p.Sites == nil || p.Sites[node] == nil {
		return
	}
	site := p.Sites[node]
	name := strings.TrimPrefix(site.Module+"/"+site.Op, "/")
	if site.Backward {
		name += "_backward"
	}
	p.location = fmt.Sprintf(" loc(%s(%s:%d:0))", quote(name+"#"+strconv.Itoa(node)), quote(site.At.Unit), site.At.Line)
}

// NodeOf undoes locate, for a name that XLA may have added to.
func NodeOf(name string) (node int, ok bool) {
	_, err := fmt.Sscanf(name[strings.LastIndexByte(name, '#')+1:], "%d", &node)
	return node, err == nil && node >= 0 && strings.Contains(name, "#")
}

// quote writes a string as MLIR reads it, whatever is in it.
func quote(text string) string {
	var b strings.Builder
	for _, c := range []byte(strings.ToValidUTF8(text, "?")) {
		if c < ' ' || c > '~' || c == '"' || c == '\\' {
			fmt.Fprintf(&b, `\%02X`, c)
		} else {
			b.WriteByte(c)
		}
	}
	return `"` + b.String() + `"`
}
