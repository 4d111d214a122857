// Package period says where fuse mode cuts a graph whose ops repeat.
//
// In fuse mode a loop must be cut into equal graphs, or each would be compiled anew. Each op adds
// a hash to a history. When the newest p hashes equal the p before them, the graph is cut, and it
// is cut again after each further p. Prefix sums of a rolling hash compare any two runs in constant time.
package period

import "github.com/gotpu/gotpu/internal/ir"

// MaxPending is the size, in primitives, at which a graph is cut although it has no period.
const MaxPending = 4096

// A graph is cut when its newest ops repeat those before them, if there are minPeriod
// of them. A shorter loop is cut only every shortPeriod or so, since it fuses well.
const (
	minPeriod   = 10
	shortPeriod = 64
	maxPeriod   = 1 << 16
	// maxTries bounds the earlier places that one op is compared with.
	maxTries = 2 * shortPeriod
)

// A Finder watches ops for a period. The zero Finder has seen none.
type Finder struct {
	// sums[i] is a polynomial hash of the first i ops, so that any two runs compare in one step.
	sums, powers []uint64
	hashes       []uint64
	// previous links each op to the last one that has its hash, and latest leads into those chains.
	previous []int
	latest   map[uint64]int
	period   int
}

func (r *Finder) reset(keep int) {
	kept := r.hashes[len(r.hashes)-keep:]
	r.sums, r.hashes, r.previous = r.sums[:0], r.hashes[:0], r.previous[:0]
	clear(r.latest)
	for _, hash := range kept { // which add overwrites no faster than this reads
		r.add(hash)
	}
	r.period = 0
}

func (r *Finder) add(hash uint64) {
	const base = ir.SplitMixGamma
	if r.latest == nil {
		r.latest, r.powers = map[uint64]int{}, []uint64{1}
	}
	n := len(r.hashes)
	if n == 0 {
		r.sums = append(r.sums, 0)
	}
	if len(r.powers) <= n+1 {
		r.powers = append(r.powers, r.powers[n]*base)
	}
	r.hashes = append(r.hashes, hash)
	r.sums = append(r.sums, r.sums[n]*base+hash)
	r.previous = append(r.previous, r.latest[hash]-1)
	r.latest[hash] = n + 1
}

// find returns the shortest period that is worth a cut, or 0.
func (r *Finder) find() int {
	n, least := len(r.hashes), minPeriod
	sum := func(lo, hi int) uint64 { return r.sums[hi] - r.sums[lo]*r.powers[hi-lo] }
	// Each earlier op that has the newest one's hash suggests a period.
	at := r.previous[n-1]
	for tries := 0; at >= 0 && 2*(n-1-at) <= n && tries < maxTries; tries++ {
		switch p := n - 1 - at; {
		case sum(n-p, n) != sum(n-2*p, n-p):
		case p >= least:
			return p
		case p < minPeriod && 2*minPeriod <= n && sum(n-2*minPeriod+p, n) == sum(n-2*minPeriod, n-p):
			least = shortPeriod // since the period is only a multiple of a short loop's
		}
		at = r.previous[at]
	}
	return 0
}

// Add is told of each op, by a hash of its primitives and shapes.
func (r *Finder) Add(hash uint64) {
	if len(r.hashes) == 2*maxPeriod {
		r.reset(maxPeriod)
	}
	r.add(hash)
	r.period = r.find()
}

// Cut reports whether the graph is to be cut before the next op. If so the period stays in
// mind, so that the next cut comes after one more.
func (r *Finder) Cut() bool {
	if r.period == 0 {
		return false
	}
	r.reset(r.period)
	return true
}

// Reset forgets all ops.
func (r *Finder) Reset() { r.reset(0) }
