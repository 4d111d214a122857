package vector

import (
	"slices"
	"testing"
)

// Package simd runs assembled code, and compares its results with the portable routines'.

func TestEachValueIsComputedAsSeldomAsItCanBe(t *testing.T) {
	var p Program
	uniform := p.do(Sqrt, p.Emit(Uniform, InputOf(0, 4)))
	perRow := p.do(Div, uniform, p.Emit(PerRow, InputOf(1, 4)))
	unused := p.do(Sqrt, p.Emit(Input, InputOf(2, 4)))
	result := p.do(Mul, perRow, p.Emit(Input, InputOf(3, 4)))

	a := &assembler{program: p, homes: make([]operand, len(p))}
	streams := a.schedule()
	got := []int{a.when[uniform], a.when[perRow], a.when[unused], a.when[result]}
	if want := []int{atStart, eachRow, never, eachElement}; !slices.Equal(got, want) {
		t.Errorf("they are computed at %v, want %v", got, want)
	}
	if !slices.Equal(streams, []int{0, 1, 2, 4}) {
		t.Errorf("the streams are %v, want all but the unused input's", streams)
	}
}

func TestAProgramThatOutgrowsItsFrameIsRefused(t *testing.T) {
	lastStream := func(input int) Program {
		var p Program
		p.Emit(Input, InputOf(input, 4))
		return p
	}
	// All of so many roots are live at once, for four vectors.
	live := func(count int) Program {
		var p Program
		roots := []Value{p.Emit(Input, InputOf(0, 4))}
		for range count {
			roots = append(roots, p.do(Sqrt, roots[len(roots)-1]))
		}
		for _, root := range roots {
			p.do(Add, Value(len(p)-1), root)
		}
		return p
	}
	if Assemble(lastStream(MaxStreams-2), Stored, 4) == nil || Assemble(live(maxSlots/8), Stored, 4) == nil {
		t.Error("a program that fits was refused")
	}
	if Assemble(lastStream(MaxStreams-1), Stored, 4) != nil || Assemble(live(maxSlots/2), Stored, 4) != nil {
		t.Error("a program that does not fit was assembled")
	}
}
