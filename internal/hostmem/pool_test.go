package hostmem

import (
	"errors"
	"testing"
)

func TestPoolReusesAndKeepsToItsBudget(t *testing.T) {
	trims := 0
	p := Pool{Budget: 1 << 20, Quiesce: func() error { trims++; return nil }}
	first, err := p.Get(600 << 10)
	if err != nil {
		t.Fatal(err)
	}
	var refusal *Error
	if _, err := p.Get(600 << 10); !errors.As(err, &refusal) || refusal.Free != 1<<20-int64(len(first)) {
		t.Fatalf("past the budget: %v", err)
	}
	p.Put(first[:10])
	second, _ := p.Get(590 << 10)
	if &second[0] != &first[0] || trims != 0 {
		t.Error("a warm block of the right size was not reused")
	}
	p.Put(second)
	if _, err := p.Get(900 << 10); err != nil || trims != 1 {
		t.Errorf("idle blocks did not make way: %v, %d trims", err, trims)
	}
}

func TestAReclaimedBlockIsNotHandedOut(t *testing.T) {
	p := Pool{Budget: 1 << 20}
	first, _ := p.Get(100)
	p.Put(first)
	p.Reclaim(first[:10])
	if second, _ := p.Get(100); &second[0] == &first[0] || p.Free() != 1<<20-2*BlockSize(100) {
		t.Errorf("the block was shared, or is not counted: %d bytes are free", p.Free())
	}
}
