package deferfuse

// An in-place write can be undone for as long as the value that it replaced can be had
// again. A value is kept for that in one of two ways.
//
// Keep is an ordinary reference. The value stays alive, and no launch takes over its buffer.
//
// Backup is a weak reference, which changes no graph, key or donation. The value dies when it
// would have died anyway, but its buffer or its recipe is set aside instead of freed. The next
// launch that is accepted frees those buffers first, so they never make a launch too large.
// If that launch is refused, Restore brings the value back.

import "github.com/gotpu/gotpu/internal/ir"

// Keep stops v from dying until Unkeep.
func (v *Value) Keep() { v.users++ }

// Unkeep undoes Keep.
func (v *Value) Unkeep() {
	v.users--
	v.freeIfUnused()
}

// Backup lets Restore revive v. The host must call Unbackup by the end of the device's next flush.
func (v *Value) Backup() { v.backups++ }

// Unbackup undoes Backup.
func (v *Value) Unbackup() {
	v.backups--
	if v.backups > 0 || !v.dead {
		return
	}
	v.freeBuffer()
	args := v.args
	v.args = nil
	for _, arg := range args {
		arg.Unbackup()
	}
}

// Restore gives an owner to a value that is alive or has a Backup.
func (v *Value) Restore(o *Owner) {
	v.revive()
	v.Hold(o)
}

// setAside turns the references of a value that has just died into backups.
func (v *Value) setAside() {
	v.unstrand()
	if v.buffer != nil {
		v.Device.aside = append(v.Device.aside, v)
	}
	for _, arg := range v.args {
		arg.Backup()
		arg.Unkeep()
	}
}

// revive undoes setAside.
func (v *Value) revive() {
	if !v.dead {
		return
	}
	v.dead = false
	for _, arg := range v.args {
		arg.revive()
		arg.Keep()
		arg.Unbackup()
	}
}

// reclaimable lists the dead values whose buffers a launch on d may free.
func (d *Device) reclaimable() (values []*Value) {
	seen := map[*Value]bool{}
	for _, v := range d.aside {
		if v.dead && v.buffer != nil && !seen[v] {
			seen[v] = true
			values = append(values, v)
		}
	}
	return values
}

// freedOnEach returns the HBM that freeing the values gives back on every device of a mesh, or
// with no mesh, on their own device.
func freedOnEach(values []*Value, m *ir.Mesh) (bytes int64) {
	for _, v := range values {
		if m == nil || v.Sharding != nil {
			bytes += v.Size()
		}
	}
	return bytes
}

// reclaim frees the buffers that were set aside, once the launch can no longer be refused.
func (l *launch) reclaim() {
	for _, v := range l.reclaims {
		v.freeBuffer()
	}
	l.reclaims = nil
}
