package deferfuse

import (
	"cmp"
	"slices"

	"github.com/gotpu/gotpu/deferfuse/internal/padding"
	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/origin"
)

// Value is an immutable array. It is pending until its epoch is flushed; then it
// has a buffer, or was fused away and keeps its recipe: its primitive and
// operands. It dies when no Owner holds it and no recipe reads it.
type Value struct {
	ir.Type
	Device *Device
	// Sharding is set if it is on a mesh, and its Device is then the first.
	Sharding *ir.Sharding
	// Finite caches Debug mode's finding that no element is a NaN or an infinity.
	Finite bool

	prim ir.Prim
	args []*Value
	attr []int
	lit  ir.Number
	site *event.Site
	// terms, if not 0, is a narrower dtype from which each term of a partial sum has been widened.
	terms ir.DType

	// formerName labels an input that a variable held when its readers were recorded.
	formerName string

	// marks, if not nil, says how launches pad each of its dimensions.
	marks []padding.Mark

	// origins is what is known of its NaNs and infinities without a backend's Tracker: see origins.go.
	origins *origin.Map

	buffer *buffer
	owner  *Owner
	users  int
	// backups counts weak references: see backup.go.
	backups  int
	stranded *stranded
	dead     bool
	wanted   bool

	order, epoch int
	place        uint64 // where it stood in the graph that fused it away
	// slot and dropped are scratch space for one flush.
	slot, dropped int
	output        bool
}

// Termwise is the Attr of an elementwise primitive that is linear in its first operand, which may be a partial sum.
// The result lies as that does. The caller has placed any other operand alike, but replicated where that is partial.
var Termwise = []int{-1}

// Record adds a primitive to the pending graph. The result lasts until the next
// flush unless it is held, or read by a value that lasts.
func (d *Device) Record(site *event.Site, p ir.Prim, t ir.Type, lit ir.Number, attr []int, args ...*Value) *Value {
	n, onMesh := ir.Node{Prim: p, Type: t, Attr: attr, Lit: lit}, p == ir.Reshard
	if p == ir.Transfer || p.IsElementwise() && slices.Equal(attr, Termwise) { // each device works on what it has
		n.Sharding = args[0].Sharding
		return d.add(site, n, args)
	}
	for _, arg := range args {
		onMesh = onMesh || arg.Sharding != nil
	}
	if onMesh {
		return d.recordOnMesh(site, n, args)
	}
	return d.add(site, n, args)
}

func (d *Device) add(site *event.Site, n ir.Node, args []*Value) *Value {
	d.engine.recorded++
	v := &Value{Type: n.Type, Device: d, Sharding: n.Sharding, prim: n.Prim, args: args, attr: n.Attr, lit: n.Lit, site: site, order: d.engine.recorded, epoch: d.epoch}
	for _, arg := range args {
		arg.users++
		arg.Want()
	}
	d.pending = append(d.pending, v)
	return v
}

// Want has the next flush compute v, if an earlier one fused it away.
func (v *Value) Want() {
	if v.buffer == nil && v.epoch != v.Device.epoch && !v.wanted {
		v.wanted = true
		v.Device.wanted = append(v.Device.wanted, v)
	}
}

// Dead reports whether v has been freed.
func (v *Value) Dead() bool { return v.dead }

// Held reports whether v has an owner.
func (v *Value) Held() bool { return v.owner != nil }

// Hold gives v its one owner.
func (v *Value) Hold(o *Owner) {
	v.owner = o
	if v.buffer != nil {
		v.buffer.orphaned = false
	}
}

// Drop undoes Hold.
func (v *Value) Drop() {
	if v.users > 0 {
		v.formerName = cmp.Or(v.owner.name(), v.owner.FormerName)
	}
	if v.buffer != nil {
		v.buffer.noteDrop()
		v.buffer.logRelease()
	}
	v.owner = nil
	v.freeIfUnused()
}

// freeIfUnused frees v if nothing needs it any more, and so on up its recipe.
func (v *Value) freeIfUnused() {
	if v.buffer != nil {
		v.buffer.touch()
	}
	if v.dead || v.owner != nil || v.users > 0 {
		return
	}
	v.dead = true
	if v.backups > 0 {
		v.setAside()
		return
	}
	v.freeBuffer()
	v.dropRecipe()
}

func (v *Value) freeBuffer() {
	if v.buffer != nil {
		v.buffer.afterBacklog(0, (*buffer).free)
		v.Device.engine.forget(v.buffer)
		v.buffer = nil
	}
}

func (v *Value) dropRecipe() {
	v.unstrand()
	args := v.args
	v.args = nil
	for _, arg := range args {
		arg.Unkeep()
	}
}
