package deferfuse

// Reports list the buffers of any moment, so the engine records when each was in use, and what it was
// to the user. Within a cell a buffer has one role, the most telling that it was seen in. That role is
// fixed when the cell is settled. If it has another in a later cell, it gets a second lifetime.

import (
	"github.com/gotpu/gotpu/internal/event"
	"github.com/gotpu/gotpu/internal/ir"
)

// A settledRole is what a buffer was from some step, until the last that has been settled.
type settledRole struct {
	event.Role
	from int64
}

// noteRole remembers what a buffer was to its owner, as that lets go.
func (b *buffer) noteRole() {
	e, o := b.device.engine, b.value.owner
	if e.unrecorded {
		return
	}
	if o != nil && o.Mutated && o.storage == 0 {
		e.storages++
		o.storage = e.storages
	}
	b.role = b.lastRole()
}

// noteDrop is called as the owner lets go. A buffer that had a name, and that recipes still read, is an old value from then on.
func (b *buffer) noteDrop() {
	b.noteRole()
	if b.value.users > 0 && b.role.Kind >= event.Variable && b.device.ledger != nil {
		b.orphaned = true
		b.afterBacklog(0, func(b *buffer) { b.orphanedAt = b.device.ledger.Now() })
	}
}

// noteUse catches the roles that an owner has lost by then.
func (b *buffer) noteUse() {
	if o := b.value.owner; o != nil && (o.Saved > 0 && b.role.Kind < event.Saved || o.GradientOf != nil && b.role.Kind < event.Gradient) {
		b.noteRole()
	}
}

// lastRole is the buffer's role now, unless it has had a more telling one in this cell.
func (b *buffer) lastRole() event.Role {
	now := b.value.owner.role()
	switch {
	case now.Kind == event.Temporary && b.value.owner != nil && b.value.owner.FormerName != "" && b.role.Kind < event.Variable:
		return event.Role{Name: b.value.owner.FormerName, Kind: event.Variable}
	case now.Kind < b.role.Kind, now.Kind == b.role.Kind && now.Name == "" && b.role.Name != "":
		return b.role
	}
	return now
}

// roleNow is for a list of what is in HBM. A buffer that only pending work reads has no owner, so it is
// listed as what it was: the old weights, for one, of a step that has yet to be launched.
func (b *buffer) roleNow() event.Role {
	if o := b.value.owner; o != nil {
		return o.role()
	}
	role := b.role
	role.Replaced = role.Kind >= event.Variable
	return role
}

func (b *buffer) describe(role event.Role) event.Buffer {
	return event.Buffer{ID: int64(b.order), Role: role, Type: b.typ, Padded: max(b.account.Size, b.typ.Bytes()), Site: b.site, Key: b.key, Node: b.node}
}

// lifetimes calls add with the buffer's use up to a kernel of a step, once for each role that is not yet in the log.
func (b *buffer) lifetimes(role event.Role, to int64, toNode int, add func(event.Lifetime)) {
	if b.typ.Space != ir.InHBM {
		return
	}
	from, _ := b.account.Steps()
	if past, settled := b.settled, b.device.engine.settledStep; past != nil {
		from = past.from
		if to <= settled {
			role = past.Role
		} else if !past.ReadsAs(role) {
			add(b.lifetime(past.Role, from, settled, event.Forever))
			from = settled + 1
		}
	}
	// The next launch is the one that replaces the value, so the buffer is old only if it outlasts that.
	if replaced := b.orphanedAt + 1; b.orphaned && b.orphanedAt > 0 && to > replaced {
		if from <= replaced {
			add(b.lifetime(role, from, replaced, event.Forever))
			from = replaced + 1
		}
		role.Replaced = true
	}
	add(b.lifetime(role, from, to, toNode))
}

func (b *buffer) lifetime(role event.Role, from, to int64, toNode int) event.Lifetime {
	l := event.Lifetime{Buffer: b.describe(role), From: from, To: to, ToNode: toNode}
	if opened, _ := b.account.Steps(); from == opened {
		l.FromNode = b.node
	}
	return l
}

// logFreed is called once b's account is closed.
func (b *buffer) logFreed() {
	e := b.device.engine
	if from, to := b.account.Steps(); !e.unrecorded && b.device == e.tpu && b.device.ledger.MayShow(from) {
		b.lifetimes(b.role, to, b.until, e.logLifetime)
	}
}

func (e *Engine) logLifetime(l event.Lifetime) { e.freed.Add(l, e.tpu.ledger) }

// settleRole fixes what the buffer was during the steps that are being settled.
func (b *buffer) settleRole() {
	e, now := b.device.engine, b.value.owner.role()
	role := now
	if b.value.owner == nil || b.settled == nil && now.Kind == event.Temporary {
		role = b.lastRole()
	}
	switch past := b.settled; {
	case past == nil:
		opened, _ := b.account.Steps()
		b.settled = &settledRole{Role: role, from: opened}
	case !past.ReadsAs(role) && e.tpu.ledger.Now() > e.settledStep:
		e.logLifetime(b.lifetime(past.Role, past.from, e.settledStep, event.Forever))
		*past = settledRole{Role: role, from: e.settledStep + 1}
	}
	if b.value.owner != nil {
		b.role = now
	}
}

// nameByStorage gives the unsettled lifetimes that have no name the role of their storage, if that has
// one now. An optimiser's state is first named when its cell ends, after most of its buffers have gone.
func (e *Engine) nameByStorage(lifetimes []event.Lifetime) {
	named := map[int32]event.Role{}
	for _, a := range e.tpu.ledger.Accounts() {
		if role := a.Of.(*buffer).lastRole(); role.Storage != 0 && role.Name != "" {
			named[role.Storage] = role
		}
	}
	for i := 0; i < len(lifetimes) && len(named) > 0; i++ {
		l := &lifetimes[i]
		if l.Name != "" || l.To <= e.settledStep {
			continue
		}
		if role, known := named[l.Storage]; known {
			role.Replaced = l.Replaced
			l.Role = role
		}
	}
}
