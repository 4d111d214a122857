package goid

import (
	"sync"
	"testing"
)

func TestALineageIsInherited(t *testing.T) {
	before, mine := CurrentLineage(), NewLineage()
	if mine == before || mine == NewLineage() || CurrentLineage() != before {
		t.Fatal("a new lineage is not distinct, or making it changed the goroutine's")
	}
	defer mine.Join().Join()
	var grandchild Lineage
	var all sync.WaitGroup
	all.Go(func() {
		all.Go(func() { grandchild = CurrentLineage() })
	})
	all.Wait()
	if grandchild != mine {
		t.Error("a goroutine did not inherit its lineage")
	}
}
