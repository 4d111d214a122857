package hbm

import "sort"

// Ledger counts the bytes in use on a device, now and over time.
//
// Some buffers are only found dead by the garbage collector, long after their
// last use. So that no figure depends on when that happens, the ledger refunds
// such a buffer from its last use on: see history.go.
//
// The zero Ledger is empty. It is not safe for concurrent use.
type Ledger struct {
	live     int64
	now      int64
	accounts []*Account
	history  []Point
	// starts holds the first step of each period.
	starts []int64
	// compacted is how long the history was after its last compaction.
	compacted int
	// record is the latest step that was higher than all before it in its square of the grid.
	record struct{ step, square, high int64 }
}

// Account is one buffer's entry in a Ledger.
type Account struct {
	Size int64
	// Of is the buffer, for whoever lists the accounts.
	Of any

	opened, lastUse int64
	index           int
}

// Steps returns the step that made the buffer, and the last that used it.
func (a *Account) Steps() (opened, lastUse int64) { return a.opened, a.lastUse }

// Live is the number of bytes in use.
func (l *Ledger) Live() int64 { return l.live }

// Now is the latest step. They count from 1.
func (l *Ledger) Now() int64 { return l.now }

// Accounts lists those that are open, until the ledger next changes.
func (l *Ledger) Accounts() []*Account { return l.accounts }

// Step records a moment at which extra bytes are in use beyond the open
// accounts. The accounts that are then touched or opened were in use during it.
func (l *Ledger) Step(extra int64, cause Cause) {
	if len(l.history) > l.roomFor() {
		l.compact()
	}
	l.now++
	if len(l.starts) == 0 {
		l.starts = append(l.starts, l.now)
	}
	l.history = append(l.history, Point{Step: l.now, Last: l.now, High: l.live + extra, Low: l.live, Cause: cause})
	l.noteRecord(l.live + extra)
}

// Open charges a buffer that the latest Step made.
func (l *Ledger) Open(a *Account, size int64) {
	a.Size = size
	a.opened = l.now
	a.lastUse = l.now
	a.index = len(l.accounts)
	l.accounts = append(l.accounts, a)
	l.live += size
}

// Touch notes that a buffer was in use at the latest Step.
func (l *Ledger) Touch(a *Account) { a.lastUse = l.now }

// Close stops charging a buffer from now on.
func (l *Ledger) Close(a *Account) {
	last := l.accounts[len(l.accounts)-1]
	l.accounts[a.index], last.index = last, a.index
	l.accounts[len(l.accounts)-1] = nil
	l.accounts = l.accounts[:len(l.accounts)-1]
	l.live -= a.Size
	a.lastUse = l.now
}

// Refund closes accounts as of their last use.
func (l *Ledger) Refund(dead []*Account) {
	refunds := make([]int64, len(l.history)+1)
	for _, a := range dead {
		lastUse := a.lastUse
		l.Close(a)
		a.lastUse = lastUse
		refunds[sort.Search(len(l.history), func(i int) bool { return l.history[i].Last > lastUse })] += a.Size
	}
	l.record.high = -1
	var total int64
	for i := range l.history {
		total += refunds[i]
		l.history[i].High -= total
		l.history[i].Low -= total
	}
}

// Resize changes what a buffer is charged, from the next Step on. That counts as a use,
// since a refund of the new size must not reach back to steps that had the old.
func (l *Ledger) Resize(a *Account, size int64) {
	if size != a.Size {
		l.live += size - a.Size
		a.Size, a.lastUse = size, l.now
	}
}
