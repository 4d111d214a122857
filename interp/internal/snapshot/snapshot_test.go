package snapshot

import (
	"bytes"
	"os"
	"reflect"
	"strings"
	"sync"
	"testing"

	"github.com/gotpu/gotpu/tensorrt/tensor"
)

func take(t *testing.T, pointers ...any) *Snapshot {
	t.Helper()
	var values []reflect.Value
	for _, p := range pointers {
		values = append(values, reflect.ValueOf(p))
	}
	s, err := Take(values, 1<<20)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

// node has no name of its own, since the types of gotpu's packages are not plain data.
type node = struct {
	next   any
	counts map[string][]int
	held   any
}

func TestRestoreWritesBackInPlace(t *testing.T) {
	number, list := 1, []int{1, 2}
	ring := &node{counts: map[string][]int{"kept": list}, held: &number}
	ring.next = ring
	counts := ring.counts
	s := take(t, &ring)
	for range 2 {
		number, list[0] = 9, 9
		delete(counts, "kept")
		counts["new"] = nil
		ring.next, ring.held, ring.counts = nil, nil, nil
		ring = nil

		s.Restore()
		if ring == nil || ring.next != ring || ring.held != &number {
			t.Fatalf("the pointers are %+v", ring)
		}
		if number != 1 || list[0] != 1 || len(counts) != 1 || &counts["kept"][0] != &list[0] {
			t.Errorf("the data is %d, %v and %v", number, list, counts)
		}
	}
}

func TestOnlyPlainDataIsRestored(t *testing.T) {
	buffer, lock := bytes.NewBufferString("before"), new(sync.Mutex)
	s := take(t, &buffer, &lock)
	buffer.WriteString(" and after")
	lock.Lock()
	s.Restore()
	if buffer.String() != "before" || lock.TryLock() {
		t.Errorf("the buffer holds %q, or the lock was released", buffer)
	}
	if Plain(reflect.TypeFor[os.File]()) {
		t.Error("a file counts as plain data")
	}
}

func TestEachTensorIsListedOnce(t *testing.T) {
	a, b := new(tensor.Tensor), new(tensor.Tensor)
	held := []any{a, map[int]*tensor.Tensor{0: b, 1: a}, (*tensor.Tensor)(nil)}
	if s := take(t, &held); len(s.Tensors) != 2 {
		t.Errorf("%d tensors are listed, want 2", len(s.Tensors))
	}
}

func TestTakeRefusesMoreThanItsLimit(t *testing.T) {
	large := make([]byte, 2<<20)
	if _, err := Take([]reflect.Value{reflect.ValueOf(&large)}, 1<<20); err == nil || !strings.Contains(err.Error(), "limit of 1.0 MiB") {
		t.Errorf("got %v", err)
	}
}
