package formats_test

import (
	"fmt"
	"testing"

	"github.com/gotpu/gotpu/profiler/formats"
)

// The sample is of testdata/version1-mesh.txt, whose x is 4 × 8 over two devices.
func TestVersion1ListsAShardedTensorWhole(t *testing.T) {
	c, err := formats.OpenCapture("testdata/version1-mesh.gotpu")
	if err != nil {
		t.Fatal(err)
	}
	x := c.Tensors.Tensors[len(c.Tensors.Tensors)-1]
	if got, want := fmt.Sprintln(len(c.Tensors.Tensors), x.Name, x.Shape, x.Dims, x.Where(), x.Bytes), "9 x f32[4,8] [4 8] mesh(data: Shard(0)) 128\n"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
