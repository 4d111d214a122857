//go:build !linux && !darwin

package pjrt

import (
	"errors"
	"unsafe"
)

func open(string, string) (uintptr, error) {
	return 0, errors.New("gotpu loads PJRT plugins only on Linux and macOS")
}

func invoke(uintptr, unsafe.Pointer) uintptr { panic("pjrt: no plugin can have been loaded") }

func keepSignals() (release func()) { return func() {} }
