package hostmem

import (
	"unsafe"

	"golang.org/x/sys/windows"
)

func preferHugePages([]byte) {}

func available() int64 {
	var status struct { // MEMORYSTATUSEX
		length, load uint32
		total, free  uint64
		_            [5]uint64
	}
	status.length = uint32(unsafe.Sizeof(status))
	query := windows.NewLazySystemDLL("kernel32.dll").NewProc("GlobalMemoryStatusEx")
	if ok, _, _ := query.Call(uintptr(unsafe.Pointer(&status))); ok == 0 {
		return fallbackMemory
	}
	return int64(status.free)
}
