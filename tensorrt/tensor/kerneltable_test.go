package tensor_test

import (
	"fmt"
	"testing"

	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// segmentSums adds up blocks of 8 rows. A row of its table has a block of the result, a block of the input and a factor.
func segmentSums(table *tensor.Table, batched int) tensor.Kernel {
	block := func(column int) tensor.Block { return tensor.Block{Shape: []int{8, 128}, Columns: []int{column, -1}} }
	return tensor.Kernel{
		Name: "sums", Batched: batched, Table: table,
		In:   []tensor.Block{block(1)},
		Out:  []tensor.Output{{Shape: []int{24, 128}, Block: block(0)}},
		Body: func(s tensor.Step) { s.Out[0].AddInPlace(s.In[0].Mul(s.At[2])) },
	}
}

func TestAKernelTakesItsStepsFromATable(t *testing.T) {
	inEachMode(t, func(t *testing.T) {
		x, count := smallIntegers(2, 40, 128), 0
		sums := tensor.Compile(func(in []*tensor.Tensor) []*tensor.Tensor {
			return segmentSums(&tensor.Table{Rows: in[0], Count: func() int { return count }}, 1).Call(x)
		})
		tables := [][][]int{{{2, 4, 1}, {2, 0, 3}, {0, 4, -1}, {1, 1, 1}}, {{0, 99, 2}, {1, -5, 1}, {1, 3, 1}, {7, 2, 5}}}
		compiles := 0
		for call, n := range []int{4, 3, 0, 1, 2, 9, -1, 3} {
			rows := tables[call%2]
			count = n
			got := sums.Call(tensor.FromAs(tensor.Int32, rows))[0].Float64s()
			values, expected := x.Float64s(), make([]float64, len(got))
			for _, row := range rows[:min(max(n, 0), 4)] {
				to, from := min(row[0], 2), min(max(row[1], 0), 4)
				for i := range 2 * 1024 {
					expected[(i/1024*3+to)*1024+i%1024] += float64(row[2]) * values[(i/1024*5+from)*1024+i%1024]
				}
			}
			if fmt.Sprint(got) != fmt.Sprint(expected) {
				t.Errorf("the sums of %d rows of %v are wrong", n, rows)
			}
			if now := profiler.CacheAfterCompiles().Compiles; call == 0 {
				compiles = now
			} else if now != compiles {
				t.Errorf("call %d has compiled", call)
			}
		}
	})
}

func TestAKernelWithATableIsChargedForTheRowsThatItTakes(t *testing.T) {
	start(t, "backend", "dry")
	x, rows := tensor.Zeros(8000, 128), tensor.FromAs(tensor.Int32, make([][3]int, 1000))
	for _, count := range []int{10, 500, 90} {
		segmentSums(&tensor.Table{Rows: rows, Count: func() int { return count }}, 0).Call(x)
	}
	for _, k := range profiler.ProfileOfRun(0, 0).Kernels {
		if k.Name == "sums" {
			// Each launch also stores the three blocks of its result.
			want(t, k.Bytes/(8*128*4), "609")
			return
		}
	}
	t.Error("the profile has no such kernel")
}

func TestBadTablesAreRefused(t *testing.T) {
	start(t)
	x, rows := tensor.Zeros(40, 128), tensor.FromAs(tensor.Int32, [][]int{{0, 0, 0}})
	for message, change := range map[string]func(k *tensor.Kernel){
		"has no Rows":                      func(k *tensor.Kernel) { k.Table.Rows = nil },
		"must be Int32":                    func(k *tensor.Kernel) { k.Table.Rows = x },
		"has no Grid":                      func(k *tensor.Kernel) { k.Grid = []int{1} },
		"has no Index":                     func(k *tensor.Kernel) { k.In[0].Index = func(at []int) []int { return at } },
		"2 Columns, each from -1 to 2":     func(k *tensor.Kernel) { k.In[0].Columns = []int{3, -1} },
		"Columns, and the kernel has no T": func(k *tensor.Kernel) { k.Table = nil },
	} {
		k := segmentSums(&tensor.Table{Rows: rows}, 0)
		change(&k)
		wantError(t, func() { k.Call(x) }, message)
	}
}
