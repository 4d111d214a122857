package xspace

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
)

// A TPU's form of trace is met in package xla's tests, from the imitation.
func TestXLAsOwnTraceReadsAsJaxlibReadsIt(t *testing.T) {
	space, err1 := os.ReadFile("testdata/cpu.xplane.pb")
	want, err2 := os.ReadFile("testdata/cpu.txt")
	ops, err3 := Ops(space)
	if err := errors.Join(err1, err2, err3); err != nil {
		t.Fatal(err)
	}
	var got strings.Builder
	for _, op := range ops {
		fmt.Fprintln(&got, op.Module, op.Name, int64(op.End-op.Start))
	}
	if len(ops) == 0 || got.String() != string(want) {
		t.Errorf("got\n%swant\n%s", &got, want)
	}
	if _, err := Ops(space[:len(space)/2]); err == nil {
		t.Error("half of it was read")
	}
}
