package data_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/gotpu/gotpu/tensorrt/data"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

func ExampleBatches() {
	for x, y := range data.Batches(2, tensor.Arange(5), tensor.Arange(5).Mul(10)) {
		fmt.Println(x.Int64s(), y.Int64s())
	}
	// Output:
	// [0 1] [0 10]
	// [2 3] [20 30]
	// [4] [40]
}

func TestShuffledBatchesHaveEachRowOnceWithItsTarget(t *testing.T) {
	rows := tensor.Arange(50)
	batches := data.ShuffledBatches(8, rows, rows.Neg().To("cpu"))
	epoch := func() (order []int64) {
		for x, y := range batches {
			order = append(order, x.Int64s()...)
			if !slices.Equal(x.Int64s(), y.Neg().Int64s()) {
				t.Errorf("%v came with %v", x, y)
			}
		}
		return order
	}
	tensor.Seed(1)
	first, second := epoch(), epoch()
	tensor.Seed(1)
	if !slices.Equal(first, epoch()) || slices.Equal(first, second) || !slices.Equal(slices.Sorted(slices.Values(first)), rows.Int64s()) {
		t.Errorf("the epochs were %v and %v", first, second)
	}
	for x, y := range data.ShuffledBatches(1<<62, rows, nil) {
		if x.Size(0) != 50 || y != nil {
			t.Errorf("one batch without targets is %v, %v", x, y)
		}
	}
	for want, f := range map[string]func(){
		"cannot be taken 0 rows at a time": func() { data.Batches(0, rows, nil) },
		"differ in their number of rows":   func() { data.Batches(1, rows, tensor.Ones(3)) },
	} {
		if err := tensor.Try(f); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
