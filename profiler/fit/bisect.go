package fit

import (
	"math"

	"github.com/gotpu/gotpu/profiler"
)

// A point is the peak that a trial had at some size.
type point struct {
	size int
	peak int64
}

// largest finds a size from least to most that fits, and after which the next does not.
// Peaks lie near a line, so it tries where the last two point to. That only chooses what is
// tried: the answer and its successor have both been run.
func largest(known point, least, most int, capacity int64, measure func(size int) (int64, error)) (found profiler.Limit) {
	const guesses, leap = 6, 256
	low, high := least-1, most+1 // all up to low fit, and none from high on
	before, last := known, known
	for tries := 0; ; tries++ {
		if last.peak > capacity {
			high, found.Stopped = last.size, ""
		} else if last.size > low {
			low, found.Value, found.PeakBytes = last.size, last.size, last.peak
		}
		if high-low <= 1 {
			return found
		}
		next := math.Sqrt(float64(max(low, 1)) * float64(high))
		switch slope := float64(last.peak-before.peak) / float64(last.size-before.size); {
		case tries == 0 && last.peak > capacity:
			next = float64(least)
		case tries == 0:
			next = math.Ceil(float64(last.size) * float64(capacity) / float64(max(last.peak, 1)))
		case slope > 0 && (tries < guesses || tries%2 == 0) && found.Stopped == "":
			next = float64(last.size) + float64(capacity-last.peak)/slope
		}
		size := int(max(min(next, float64(high-1), leap*float64(max(low, least))), float64(low+1)))
		if peak, err := measure(size); err != nil {
			high, found.Stopped = size, err.Error()
			last = point{size: low, peak: found.PeakBytes}
		} else {
			before, last = last, point{size: size, peak: peak}
		}
	}
}

// firstThat is sort.Search for a test that is costly, and an answer that is likely beside a guess.
// It goes on to the far end, in case there is none.
func firstThat(guess, n int, holds func(int) bool) int {
	low, high := -1, n // it fails up to low, and holds from high on
	for tries := 0; high-low > 1; tries++ {
		if tries > 2 && high < n {
			guess = (low + high) / 2
		} else if tries > 2 {
			guess = n - 1
		}
		guess = max(low+1, min(guess, high-1))
		if holds(guess) {
			high = guess
		} else {
			low = guess
		}
	}
	return high
}
