//go:build !(amd64 || arm64)

package forge

import "unsafe"

func firstStub() unsafe.Pointer { return nil }
