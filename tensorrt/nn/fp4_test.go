package nn_test

import (
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/gotpu/gotpu/tensorrt/checkpoint"
	"github.com/gotpu/gotpu/tensorrt/nn"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

// The expected numbers follow the OCP's specification of microscaling formats: e2m1's eight sizes, ties to even, and saturation.
func TestFP4RoundsAsItsSpecificationSays(t *testing.T) {
	given := []float64{0.25, 0.26, 0.75, 1.25, 1.75, 2.5, 3.5, 5, 5.1, -0.5, -1.4, -3, -6, 6, 0, 4}
	rounded := []float64{0, 0.5, 1, 1, 2, 2, 4, 4, 6, -0.5, -1.5, -3, -6, 6, 0, 4}
	rows := func(block []float64) (all [][]float64) {
		for _, scale := range []float64{448, 0.5, 0} {
			row := slices.Concat(block, block)
			for i := range row {
				row[i] *= scale / 64
			}
			all = append(all, row)
		}
		return all
	}
	inEachMode(t, func(t *testing.T) {
		for _, transposed := range []bool{false, true} {
			for _, format := range []nn.FP4Format{nn.MXFP4, nn.NVFP4} {
				first := 0
				if format == nn.MXFP4 { // which has no scale of 7
					first = 1
				}
				layer := &nn.Linear{Weight: tensor.FromAs(tensor.Float32, rows(given)[first:]), Transposed: transposed}
				expected := tensor.FromAs(tensor.Float32, rows(rounded)[first:])
				if transposed {
					layer.Weight, expected = layer.Weight.T().Clone(), expected.T()
				}
				if count := nn.QuantizeFP4(layer, format); count != 1 || !checkpoint.IsPacked(layer.Weight) || !layer.Weight.AllClose(expected, 0, 0) {
					t.Errorf("%v gives %v, and not %v", format, layer.Weight.Float64s(), expected.Float64s())
				}
			}
		}
	})
}

func TestMXFP4SaturatesAndNeedsWholeBlocks(t *testing.T) {
	start(t, "mode", "fuse")
	justUnder8 := math.Nextafter32(8, 0)
	layer := &nn.Linear{Weight: tensor.From([][]float32{slices.Repeat([]float32{justUnder8, 1}, 16), slices.Repeat([]float32{8, 1}, 16)})}
	nn.QuantizeFP4(layer, nn.MXFP4)
	want(t, "[6 1 8 1]", layer.Weight.Narrow(1, 0, 2).Float64s())

	both := nn.Sequential{nn.NewLinear(32, 48), nn.NewLinear(48, 2)}
	err := tensor.Try(func() { nn.QuantizeFP4(both, nn.MXFP4) })
	if err == nil || !strings.Contains(err.Error(), "48 input features") || len(nn.Parameters(both)) != 4 {
		t.Errorf("it gives %v, and leaves %d parameters", err, len(nn.Parameters(both)))
	}
}
