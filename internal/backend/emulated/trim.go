package emulated

// TrimIfIdle returns the memory that no buffer uses to the system, unless that would mean waiting
// for queued work.
func (b *Backend) TrimIfIdle() {
	if b.queue.idle() {
		_ = b.Memory.Trim() // which fails only during an interrupt
	}
}
