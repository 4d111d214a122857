package deferfuse

import "github.com/gotpu/gotpu/internal/event"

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

// noteUse catches the roles that an owner has lost by then.
func (b *buffer) noteUse() {
	if o := b.value.owner; o != nil && (o.Saved > 0 && b.role.Kind < event.Saved || o.GradientOf != nil && b.role.Kind < event.Gradient) {
		b.noteRole()
	}
}

func (b *buffer) lastRole() event.Role {
	now := b.value.owner.role()
	switch {
	case now.Kind == event.Temporary && b.value.owner != nil && b.value.owner.FormerName != "" && b.role.Kind < event.Variable:
		return event.Role{Name: b.value.owner.FormerName, Kind: event.Variable}
	case now.Kind < b.role.Kind:
		return b.role
	}
	return now
}

func (b *buffer) describe(role event.Role) event.Buffer {
	return event.Buffer{ID: int64(b.order), Role: role, Type: b.typ, Padded: max(b.account.Size, b.typ.Bytes()), Site: b.site, Key: b.key, Node: b.node}
}

// logFreed is called once b's account is closed.
func (b *buffer) logFreed() {
	e := b.device.engine
	if from, to := b.account.Steps(); !e.unrecorded && b.device == e.tpu && b.device.ledger.MayShow(from) {
		e.freed.Add(event.Lifetime{Buffer: b.describe(b.role), From: from, To: to, ToNode: b.until}, b.device.ledger)
	}
}
