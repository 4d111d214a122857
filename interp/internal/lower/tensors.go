package lower

import (
	"go/types"
	"math/big"
	"slices"

	"github.com/gotpu/gotpu/interp/internal/code"
)

// countReferences frees each tensor when the code is done with it, by these rules. A call's
// result comes with a reference. A variable holds one from when it is set until it is last
// read. Passing a tensor as an argument takes none. Storing it anywhere else takes one for
// good, which leaves it to the garbage collector, except that a variable on the heap or in
// the session gives up its reference when it is overwritten. A slice of results that stays
// in its variable holds one to each.
func countReferences(r *rewriter) {
	c := counter{rewriter: r, counted: map[*code.Var]int{}}
	c.choose()
	c.findLiveness()
	for _, v := range r.Params {
		if c.liveAt(0, v) {
			r.do(code.Retain, v)
		}
	}
	for i, in := range r.all {
		if in.Op == code.If {
			c.branch(i, in)
		} else {
			c.instruction(i, in)
		}
	}
}

type counter struct {
	*rewriter
	// every lists the variables that hold a reference, and counted gives their indices.
	every   []*code.Var
	counted map[*code.Var]int
	// live has a bit for each that may be read from an instruction on.
	live   []big.Int
	labels map[*code.Label]int
}

func (c *counter) count(v *code.Var) {
	if !c.isCounted(v) {
		c.counted[v], c.every = len(c.every), append(c.every, v)
	}
}

func (c *counter) liveAt(i int, v *code.Var) bool {
	return c.isCounted(v) && c.live[i].Bit(c.counted[v]) == 1
}

func (c *counter) choose() {
	for _, v := range c.Params {
		if code.IsTensor(v.T) {
			c.count(v)
		}
	}
	lastRead := map[*code.Var]int{}
	for i, in := range c.old {
		for v := range variables(in) {
			lastRead[v] = i
		}
	}
	// A value that is read and used before anything could release it needs no reference.
	disturbs := func(in *code.Instr) bool {
		return in.Op == code.Call || in.Op == code.Store || in.Op == code.Move || in.Op == code.Place || in.Op == code.Select || in.Op == code.If
	}
	// Reading a variable on the heap, or a slice of results, may be what ends it.
	lists := ownedLists(c.old)
	fromVariable := func(load *code.Instr) bool {
		v, ok := load.In[0].(*code.Var)
		return ok && (c.isCounted(v) && v.Holds != nil || lists[v])
	}
	for i, in := range c.old {
		for _, v := range in.Out {
			borrowed := in.Op == code.Load && !v.Named && !fromVariable(in) && !slices.ContainsFunc(c.old[i+1:max(lastRead[v], i+1)], disturbs)
			ownsVariable := in.Op == code.New && v.Holds != nil && code.IsTensor(v.Holds.T) && !v.Holds.Escapes
			if code.IsTensor(v.T) && !borrowed || ownsVariable || lists[v] {
				c.count(v)
			}
		}
	}
}

func (c *counter) isCounted(v *code.Var) bool {
	_, ok := c.counted[v]
	return ok
}

func (c *counter) findLiveness() {
	if len(c.counted) == 0 {
		return
	}
	c.live, c.labels = make([]big.Int, len(c.old)+1), places(c.old)
	for changed := true; changed; {
		changed = false
		for i, in := range slices.Backward(c.old) {
			live := new(big.Int)
			if in.Op != code.Jump && in.Op != code.Return {
				live.Set(&c.live[i+1])
			}
			if jumps(in) {
				live.Or(live, &c.live[c.labels[in.Label]])
			}
			for _, v := range in.Out {
				if c.isCounted(v) {
					live.SetBit(live, c.counted[v], 0)
				}
			}
			for v := range variables(in) {
				if c.isCounted(v) {
					live.SetBit(live, c.counted[v], 1)
				}
			}
			changed = changed || live.Cmp(&c.live[i]) != 0
			c.live[i].Set(live)
		}
	}
}

// dying returns the variables that are live at one instruction and not at another.
func (c *counter) dying(from, to int) (dead []*code.Var) {
	if c.live == nil {
		return nil
	}
	for bits := new(big.Int).AndNot(&c.live[from], &c.live[to]); bits.Sign() != 0; {
		i := int(bits.TrailingZeroBits())
		dead = append(dead, c.every[i])
		bits.SetBit(bits, i, 0)
	}
	return dead
}

func (c *counter) release(dead ...*code.Var) {
	for _, v := range dead {
		if v.Holds != nil {
			c.do(code.Release, c.load(v))
		} else {
			c.do(code.Release, v)
		}
	}
}

func (c *counter) branch(i int, in *code.Instr) {
	c.emit(in)
	if dying := c.dying(i, c.labels[in.Label]); len(dying) > 0 {
		target := in.Label
		in.Label, in.Variant = &code.Label{Owner: c.Func}, !in.Variant
		c.release(dying...)
		c.do(code.Jump).Label = target
		c.place(in.Label)
	}
	c.release(c.dying(i, i+1)...)
}

// keeps reports whether an instruction puts its input number i somewhere that outlasts it.
func keeps(in *code.Instr, i int) bool {
	switch in.Op {
	case code.Call, code.Binary, code.Load, code.Addr, code.Lookup, code.Delete, code.Print:
		return false
	case code.Store:
		return i == len(in.In)-1
	}
	return !in.Lent
}

func (c *counter) instruction(i int, in *code.Instr) {
	var dead []*code.Var
	if in.Op == code.Return {
		dead = c.dying(i, len(c.old))
	} else if in.Op != code.Jump {
		dead = c.dying(i, i+1)
	}
	for j, value := range in.In {
		v, _ := value.(*code.Var)
		handsOn := in.Op == code.Move && c.isCounted(v) && code.Is[*types.Slice](v.T)
		if v == nil || !code.IsTensor(v.T) && !handsOn || !keeps(in, j) || in.Op == code.Move && in.Out[0] == v {
			continue
		}
		if k := slices.Index(dead, v); k >= 0 {
			dead = slices.Delete(dead, k, k+1) // its reference goes with it
		} else {
			c.do(code.Retain, v)
		}
	}
	if in.Op == code.Return {
		c.release(dead...)
		c.emit(in)
		return
	}
	c.assignment(in)
	for _, v := range in.Out {
		owned := in.Op == code.Call || in.Op == code.Move || in.Op == code.New
		if live := c.liveAt(i+1, v); c.isCounted(v) && live && !owned {
			c.do(code.Retain, v)
		} else if c.isCounted(v) && !live && owned && !slices.Contains(dead, v) {
			dead = append(dead, v)
		}
	}
	c.release(dead...)
}

// assignment emits an instruction, with what it takes to overwrite a whole variable.
func (c *counter) assignment(in *code.Instr) {
	if in.Op != code.Store || len(in.Path) != 1 || in.Path[0].Kind != code.Deref {
		c.emit(in)
		return
	}
	global, _ := in.In[0].(*code.Global)
	local, _ := in.In[0].(*code.Var)
	switch t := in.Path[0].T; {
	case code.IsTensor(t) && global != nil && global.Entity != nil:
		c.do(code.Rebind, global, in.In[1])
	case code.IsTensor(t) && local != nil && local.Holds != nil:
		c.release(local)
	case global != nil && global.InSession() && (code.Is[*types.Pointer](t) || types.IsInterface(t) && t.String() != "error"):
		defer c.do(code.Assigned, global) // it may be a model, whose tensors want names
	}
	c.emit(in)
}
