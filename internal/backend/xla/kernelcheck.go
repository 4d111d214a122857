package xla

import (
	"github.com/gotpu/gotpu/internal/backend"
	"github.com/gotpu/gotpu/internal/backend/xla/internal/kernelcheck"
)

// verdicts lasts as long as the process, as its clients do.
var verdicts kernelcheck.Verdicts

// KernelCheck is what came of comparing a custom kernel's Mosaic form with its plain loop.
type KernelCheck = kernelcheck.Verdict

// KernelChecks lists those that this process has made, in order. Only a TPU has any.
func KernelChecks() []KernelCheck { return verdicts.List() }

// checkingKernels returns the backend's compiler. A TPU's trusts no Mosaic kernel before it has checked it.
func (b *Backend) checkingKernels() backend.Compiler {
	if !b.isTPU() {
		return b
	}
	return &kernelcheck.Compiler{Compiler: b, Device: b, Verdicts: &verdicts}
}
