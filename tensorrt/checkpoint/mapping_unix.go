//go:build linux || darwin

package checkpoint

import "golang.org/x/sys/unix"

// dropPages gives back pages that have been copied, or the process would seem to
// hold a checkpoint twice. It does so as a reader passes each multiple of a stretch.
func dropPages(data []byte, from, to int64) {
	const stretch = 4 << 20
	from, to = from/stretch*stretch, to/stretch*stretch
	if from < to {
		_ = unix.Madvise(data[from:to], unix.MADV_DONTNEED)
	}
}
