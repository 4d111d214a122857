package forecast

// Joining puts the graphs of several launches end to end. A parameter that an earlier one of them makes becomes
// that node, and what no output needs is left out. The result is the graph that a flush in fuse mode would have
// traced, node for node.

import (
	"encoding/binary"
	"slices"

	"github.com/gotpu/gotpu/deferfuse/internal/fusion"
	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/ir"
)

// A plan says how some launches, its members, fit together.
type plan struct {
	launches []int
	// sources has each member's inputs.
	sources [][]source
	// outside has the buffers that no member makes.
	outside []int64
	outputs []*value
	// identity is the same for plans that make the same graph.
	identity []byte
}

// A source is an output of a member or, if member is -1, an index into the plan's outside.
type source struct{ member, index int }

// planOf takes allHeld if the flush computes every value that is held, and not only those that are known to be needed.
func (p *player) planOf(launches []int, allHeld bool) *plan {
	pl := &plan{launches: launches, sources: make([][]source, len(launches))}
	note := func(n int) { pl.identity = binary.AppendVarint(pl.identity, int64(n)) }
	outside, last := map[int64]int{}, int32(launches[len(launches)-1])
	for member, launch := range launches {
		note(int(p.flow.Launches[launch].Program))
		for i, buffer := range p.flow.Inputs(launch) {
			from, inside := source{}, false
			if read := p.reads[launch][i]; read >= 0 {
				from.member, inside = slices.BinarySearch(launches, int(p.values[read].launch))
				from.index = int(p.values[read].output)
			}
			if !inside {
				if _, known := outside[buffer]; !known {
					outside[buffer] = len(pl.outside)
					pl.outside = append(pl.outside, buffer)
				}
				from = source{member: -1, index: outside[buffer]}
			}
			pl.sources[member] = append(pl.sources[member], from)
			note(from.member)
			note(from.index)
		}
		whole := len(launches) == 1 && !event.Eager(p.flow.Reason(launch)) || p.flow.Program(launch).Padded
		for output := range p.flow.Program(launch).Graph.Outputs {
			if v := &p.values[p.firstValue[launch]+output]; whole || v.lastRead > last || !v.released && (v.wanted || allHeld) {
				pl.outputs = append(pl.outputs, v)
				note(output)
			}
		}
		note(-1)
	}
	return pl
}

// A joined is the graph of a plan, compiled.
type joined struct {
	// program is nil if the plan has no outputs.
	program *event.Program
	// params has the index in the plan's outside of each parameter.
	params []int
	// nodeOf gives the node that each of each member's has become, and kernelOf the kernel that computes a node. Either may be -1.
	nodeOf   [][]int32
	kernelOf []int32
}

func (p *player) join(pl *plan) *joined {
	j := &joined{nodeOf: make([][]int32, len(pl.launches))}
	program := p.concatenate(pl, j)
	if len(pl.outputs) == 0 {
		return j
	}
	if first := p.flow.Program(pl.launches[0]); len(pl.launches) == 1 && len(pl.outputs) == len(first.Graph.Outputs) {
		program = j.asLaunched(pl, first)
	} else {
		program.Executable = fusion.Compile(program.Graph.OnOneDevice())
		program.Plan = event.NewPlan(program.Executable, p.chip.Size)
		program.First.Kernels = len(program.Executable.Kernels)
		p.compiled += len(program.Graph.Nodes)
	}
	program.Index = len(p.result.Tallies)
	p.result.Tallies = append(p.result.Tallies, event.Tally{Program: program})
	j.program, j.kernelOf = program, slices.Repeat([]int32{-1}, len(program.Graph.Nodes))
	for k, kernel := range program.Executable.Kernels {
		for _, node := range kernel.Nodes {
			j.kernelOf[node] = int32(k)
		}
	}
	// A node that has a buffer may also be computed again where it is read.
	for k, kernel := range program.Executable.Kernels {
		j.kernelOf[kernel.Nodes[len(kernel.Nodes)-1]] = int32(k)
	}
	return j
}

// asLaunched is for a plan whose one launch would be the same in fuse mode.
func (j *joined) asLaunched(pl *plan, launched *event.Program) *event.Program {
	j.params = j.params[:0]
	for _, from := range pl.sources[0] {
		j.params = append(j.params, from.index)
	}
	for node := range j.nodeOf[0] {
		j.nodeOf[0][node] = int32(node)
	}
	return new(*launched)
}

// needed marks the nodes of each member that lead to an output.
func (p *player) needed(pl *plan) [][]bool {
	needed := make([][]bool, len(pl.launches))
	for member, launch := range pl.launches {
		needed[member] = make([]bool, len(p.flow.Program(launch).Graph.Nodes))
	}
	need := func(member, output int) {
		needed[member][p.flow.Program(pl.launches[member]).Graph.Outputs[output]] = true
	}
	for _, v := range pl.outputs {
		member, _ := slices.BinarySearch(pl.launches, int(v.launch))
		need(member, int(v.output))
	}
	for member, launch := range slices.Backward(pl.launches) {
		param := len(pl.sources[member])
		for i, n := range slices.Backward(p.flow.Program(launch).Graph.Nodes) {
			if n.Prim == ir.Param {
				param--
			}
			if !needed[member][i] {
				continue
			}
			for _, arg := range n.Args {
				needed[member][arg] = true
			}
			if n.Prim == ir.Param && pl.sources[member][param].member >= 0 {
				need(pl.sources[member][param].member, pl.sources[member][param].index)
			}
		}
	}
	return needed
}

// concatenate returns a plan's program, not yet compiled. It fills in j's params and nodeOf.
func (p *player) concatenate(pl *plan, j *joined) *event.Program {
	g, needed := new(ir.Graph), p.needed(pl)
	all := &event.Program{Graph: g}
	add := func(n ir.Node, site *event.Site) int32 {
		g.Nodes = append(g.Nodes, n)
		all.Sites = append(all.Sites, site)
		return int32(len(g.Nodes) - 1)
	}
	outputOf := func(member, output int) int32 {
		return j.nodeOf[member][p.flow.Program(pl.launches[member]).Graph.Outputs[output]]
	}
	paramOf := map[int]int32{}
	for member, launch := range pl.launches {
		own, sources := p.flow.Program(launch), pl.sources[member]
		nodeOf := slices.Repeat([]int32{-1}, len(own.Graph.Nodes))
		j.nodeOf[member] = nodeOf
		// Sites are copied, since ops are told apart by them, and a program may be several members.
		var site, copied *event.Site
		for i, n := range own.Graph.Nodes {
			var from source
			if n.Prim == ir.Param {
				from, sources = sources[0], sources[1:]
			}
			switch {
			case !needed[member][i]:
			case n.Prim != ir.Param:
				if own.Sites[i] != site {
					site, copied = own.Sites[i], new(*own.Sites[i])
					all.First.Ops++
				}
				n.Args = slices.Clone(n.Args)
				for a, arg := range n.Args {
					n.Args[a] = int(nodeOf[arg])
				}
				nodeOf[i] = add(n, copied)
				all.First.At = site.At
			case from.member >= 0:
				nodeOf[i] = outputOf(from.member, from.index)
			default:
				if _, known := paramOf[from.index]; !known {
					paramOf[from.index] = add(n, nil)
					j.params = append(j.params, from.index)
				}
				nodeOf[i] = paramOf[from.index]
			}
		}
		for _, node := range own.Graph.Donated {
			if donated := nodeOf[node]; donated >= 0 && g.Nodes[donated].Prim == ir.Param {
				g.Donated = append(g.Donated, int(donated))
			}
		}
		all.OnHost = own.OnHost
	}
	for _, v := range pl.outputs {
		member, _ := slices.BinarySearch(pl.launches, int(v.launch))
		g.Outputs = append(g.Outputs, int(outputOf(member, int(v.output))))
	}
	all.Names = make([]string, len(g.Nodes))
	return all
}
