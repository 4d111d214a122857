package guard

import (
	"math/rand/v2"
	"reflect"
	"testing"
	"unsafe"

	"github.com/gotpu/gotpu/internal/source"
)

func TestAllocationsContainExactlyTheirRanges(t *testing.T) {
	r, memory := rand.New(rand.NewPCG(1, 1)), make([]byte, 1<<16)
	var a allocations
	// owner numbers the range that each byte is in, from 1.
	owner := make([]int, len(memory))
	for start, n := 0, 1; start < len(memory)-5000; n++ {
		size := 1 + r.IntN(1<<r.IntN(12))
		a.add(unsafe.Pointer(&memory[start]), size)
		for i := range size {
			owner[start+i] = n
		}
		start += size + r.IntN(3)
	}
	for start := range len(memory) - 8 {
		size := 1 + r.IntN(8)
		want := owner[start] != 0 && owner[start] == owner[start+size-1]
		if got := a.contains(unsafe.Pointer(&memory[start]), size); got != want {
			t.Fatalf("that %d bytes from %d are contained is %v", size, start, got)
		}
	}
}

type layer struct {
	training bool
	name     string
	weights  [2]*int
}

func TestOnlyAPointerOutdatesReferences(t *testing.T) {
	layers := make([]layer, 3)
	var s Set
	s.Read(source.Pos{}, unsafe.Pointer(&layers[0]), reflect.TypeFor[layer](), len(layers))
	layers[2].training, layers[1].name = true, "other"
	if s.ValuesHold() || !s.ReferencesHold() {
		t.Error("a flag and a name must change the values, and no reference")
	}
	layers[2].weights[1] = new(int)
	if s.ReferencesHold() {
		t.Error("the references hold, though a weight is new")
	}
}

func TestAWriteThatIsPutBackIsNoChangeUnlessItWasChecked(t *testing.T) {
	for _, checked := range []bool{false, true} {
		var s Set
		rate, line := 1.0, source.Pos{Unit: "[1]", Line: 2}
		s.Write(line, unsafe.Pointer(&rate), reflect.TypeOf(rate), 1)
		rate = 2
		if checked {
			s.CheckWrites()
		}
		rate = 1
		if at, changed := s.Changed(); changed != checked || changed && at != line {
			t.Errorf("with checked %v, it gives %v and %v", checked, at, changed)
		}
	}
}

func TestTooMuchDataIsABreak(t *testing.T) {
	var s Set
	data := make([]byte, maxBytes+1)
	s.Read(source.Pos{}, unsafe.Pointer(&data[0]), reflect.TypeFor[byte](), len(data))
	if s.Recording() || len(s.spans) > 0 {
		t.Error("it is still recording, or has made a copy")
	}
}
