//go:build !linux && !darwin

package checkpoint

func dropPages([]byte, int64, int64) {}
