package simd

import (
	"math"
	"slices"
	"sync"
	"unsafe"

	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/simd/internal/vector"
)

// Expression is elementwise primitives on their way to one loop of machine code, which keeps
// what passes between them in registers. It gives the bits that their routines would, but for
// the payloads of NaNs.
type Expression struct{ program vector.Program }

// Term is a value of an Expression.
type Term = vector.Value

// Fuses reports whether an Expression takes a primitive on this machine.
func Fuses(p ir.Prim) bool {
	return best.fuses && (p == ir.Copy || slices.Contains(vector.Primitives, p))
}

// Pace is how often an input moves on to its next element.
type Pace = vector.Op

// The paces.
const Each, PerRow, Uniform = vector.Input, vector.PerRow, vector.Uniform

// Input returns the elements of the nth input, which is a Frame's stream n + 1.
func (e *Expression) Input(n int, pace Pace, d ir.DType) Term {
	p := &e.program
	switch x := p.Emit(pace, vector.InputOf(n, d.Size())); d {
	case ir.BFloat16:
		return p.Emit(vector.ShiftLeft, 16, x)
	case ir.Bool:
		return p.Emit(vector.ToFloat, 0, p.Emit(vector.And, 0, x, p.Emit(vector.Const, 0xff)))
	default:
		return x
	}
}

// Takes reports whether a Loop can read and store a dtype.
func Takes(d ir.DType) bool { return d == ir.Float32 || d == ir.BFloat16 || d == ir.Bool }

// Apply takes a primitive that Fuses.
func (e *Expression) Apply(p ir.Prim, operands ...Term) Term {
	if p == ir.Copy {
		return operands[0]
	}
	return e.program.Primitive(p, operands...)
}

// Number returns a constant.
func (e *Expression) Number(x float32) Term { return e.program.Number(float64(x)) }

// RoundBF16 rounds to the nearest bfloat16.
func (e *Expression) RoundBF16(x Term) Term { return e.program.RoundBF16(x) }

// A Loop is machine code. One of its inputs may be where it stores.
type Loop struct{ code *byte }

// Frame tells a Loop where its rows are.
type Frame = vector.Frame

// NewFrame returns a Frame that starts on a cache line.
func NewFrame() *Frame {
	return (*Frame)(unsafe.Pointer(&Aligned[byte](int(unsafe.Sizeof(Frame{})))[0]))
}

// MaxStreams bounds a Frame's.
const MaxStreams = vector.MaxStreams

// Run goes over some rows of a Frame, which must then be set again. For each element, it prefetches four bytes from ahead on, if that is not nil.
// It returns how many elements it has done. That is all of them, unless it is guarded and has stopped.
func (l *Loop) Run(f *Frame, rows, cols int, ahead []byte) (done int) {
	f.Rows, f.Cols, f.Ahead = rows, cols, math.MinInt
	if ahead != nil {
		f.Ahead = int(uintptr(unsafe.Pointer(unsafe.SliceData(ahead))))
	}
	enter(l.code, f)
	if f.Rows > 0 {
		return (rows-f.Rows)*cols + f.Stopped
	}
	return rows * cols
}

// Bounds on one loop's steps, and on the loops that a process keeps, for good. Each takes a page or more.
const (
	maxSteps = 1024
	maxLoops = 4096
)

var loops struct {
	sync.Mutex
	byProgram map[string]*Loop
}

// Store returns the code that stores a term, or nil if there cannot be any: the expression may
// be too large, or the system may forbid it.
func (e *Expression) Store(result Term, d ir.DType) *Loop {
	if d == ir.Bool {
		result = e.program.Emit(vector.ToInt, 0, result)
	}
	return e.loop(vector.Stored, result, d.Size())
}

// StoreGuarded is Store for floats. Its code stops at most 32 elements before one that its Frame does not Tolerate.
func (e *Expression) StoreGuarded(result Term, d ir.DType) *Loop {
	return e.loop(vector.Guarded, result, d.Size())
}

// Fold is the same for code that stores each row's Sum for ir.Add, or its Extreme.
func (e *Expression) Fold(p ir.Prim, result Term) *Loop {
	return e.loop(map[ir.Prim]vector.Op{ir.Add: vector.Add, ir.Max: vector.Max, ir.Min: vector.Min}[p], result, 4)
}

func (e *Expression) loop(fold vector.Op, result Term, size int) *Loop {
	p := e.program[:result+1]
	if len(p) > maxSteps {
		return nil
	}
	key := append(make([]byte, 0, 2+11*len(p)), byte(fold), byte(size))
	for _, in := range p {
		key = append(key, byte(in.Op), byte(in.Imm), byte(in.Imm>>8), byte(in.Imm>>16), byte(in.Imm>>24))
		for _, arg := range in.Args {
			key = append(key, byte(arg), byte(arg>>8))
		}
	}
	loops.Lock()
	defer loops.Unlock()
	loop, known := loops.byProgram[string(key)]
	if known || len(loops.byProgram) == maxLoops {
		return loop
	}
	if code := vector.Assemble(p, fold, size); code != nil {
		if installed := install(code); installed != nil {
			loop = &Loop{installed}
		}
	}
	if loops.byProgram == nil {
		loops.byProgram = map[string]*Loop{}
	}
	loops.byProgram[string(key)] = loop
	return loop
}
