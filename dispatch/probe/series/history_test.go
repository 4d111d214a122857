package series

import (
	"fmt"
	"math"
	"slices"
	"testing"
)

// uniform describes 100 elements of one size.
func uniform(size float64) Stats {
	if math.IsNaN(size) {
		return Stats{Count: 100, NonFinite: 100}
	}
	s := Stats{Count: 100, Largest: size, Squares: 100 * size * size}
	if size == 0 {
		s.Zeros = 100
	}
	return s
}

// chain is a sampled step of a Sequential whose input has a size of 1, with the sizes of its modules' outputs and their gradients.
func chain(number int, loss float64, outputs, gradients []float64) Step {
	s := Step{Number: number, Cell: "[1]", Sampled: true}
	add := func(path string, q Quantity, stats Stats) {
		s.Readings = append(s.Readings, Reading{Subject: &Subject{Module: Module{Path: path}, Quantity: q, Caller: Module{Path: "net"}}, Stats: stats})
	}
	input := 1.0
	add("net", ModelInput, uniform(input))
	for i, output := range outputs {
		add(fmt.Sprint("net.", i), Input, uniform(input))
		add(fmt.Sprint("net.", i), Activation, uniform(output))
		input = output
	}
	add("", Loss, Stats{Count: 1, Value: loss})
	for i, gradient := range slices.Backward(gradients) {
		add(fmt.Sprint("net.", i), Gradient, uniform(gradient))
	}
	return s
}

func faultsOf(h *History) (all []string) {
	for _, f := range h.Snapshot().Faults {
		all = append(all, fmt.Sprintf("%s %s %d-%d over=%v", f.Kind, f.Module, f.Step, f.Last, f.Over))
	}
	return all
}

func TestEachFaultIsAtTheFirstModuleThatShowsIt(t *testing.T) {
	nan, inf := math.NaN(), math.Inf(1)
	for name, c := range map[string]struct {
		loss               float64
		outputs, gradients []float64
		want               string
	}{
		"sound":                   {loss: 1, outputs: []float64{0.5, 3, 20, 1}, gradients: []float64{0.01, 3, 1, 1}},
		"a mask":                  {loss: 1, outputs: []float64{1, 1, nan}},
		"large results":           {loss: 1, outputs: []float64{1, 1, 300}},
		"one step up":             {loss: 1, outputs: []float64{1, 500, 9e5, 1}, want: "explodes net.1"},
		"gradual growth":          {loss: 1, outputs: []float64{9, 80, 700, 6000, 5e4, 1}, want: "explodes net.3"},
		"gradual decay":           {loss: 1, outputs: []float64{1e-2, 1e-4, 1e-6, 1e-8, 1}, want: "vanishes net.2"},
		"zeros":                   {loss: 1, outputs: []float64{1, 0, 0, 1}, gradients: []float64{0, 1, 1, 1}, want: "dead net.1"},
		"a NaN":                   {loss: nan, outputs: []float64{1, nan, nan}, gradients: []float64{nan, nan, nan}, want: "non-finite net.1"},
		"only the loss":           {loss: inf, outputs: []float64{1, 1}, gradients: []float64{nan, nan}, want: "non-finite "},
		"a NaN going backward":    {loss: 1, outputs: []float64{1, 1, 1, 1}, gradients: []float64{nan, nan, 1, 1}, want: "non-finite net.2"},
		"a gradient that fades":   {loss: 1, outputs: []float64{1, 1, 1, 1}, gradients: []float64{1e-9, 1e-6, 1e-3, 1}, want: "vanishes net.1"},
		"a gradient that grows":   {loss: 1, outputs: []float64{1, 1, 1, 1}, gradients: []float64{1e9, 1e6, 1, 1}, want: "explodes net.2"},
		"a loss that is scaled":   {loss: 65536, outputs: []float64{1, 1, 1}, gradients: []float64{2e4, 3e4, 6e4}},
		"a loss that is near nil": {loss: 1e-9, outputs: []float64{1, 1, 1}, gradients: []float64{2e-10, 3e-10, 6e-10}},
	} {
		var h History
		h.Add(chain(1, c.loss, c.outputs, c.gradients))
		var want []string
		if c.want != "" {
			want = []string{c.want + " 1-1 over=false"}
		}
		if got := faultsOf(&h); !slices.Equal(got, want) {
			t.Errorf("%s: the faults are %q, want %q", name, got, want)
		}
	}
}

func TestAFaultStaysWhereItBeganUntilItIsOver(t *testing.T) {
	var h History
	nan := math.NaN()
	h.Add(chain(1, 1, []float64{1, 0, 1}, nil))
	h.Add(chain(2, 1, []float64{1, 1, 1}, nil))
	h.Add(chain(3, nan, []float64{1, 1, nan}, nil))
	h.Add(chain(4, nan, []float64{nan, nan, nan}, nil))
	if got, want := faultsOf(&h), []string{"dead net.1 1-1 over=true", "non-finite net.2 3-4 over=false"}; !slices.Equal(got, want) {
		t.Errorf("the faults are %q, want %q", got, want)
	}
}

func TestALongRunIsBoundedAndEvenlyThinned(t *testing.T) {
	const steps = 20_000
	var h History
	for i := 1; i <= steps; i++ {
		outputs := []float64{1, 1, 1}
		if i == 777 || i > 10_000 && i%100 == 0 {
			outputs[1] = 0
		}
		h.Add(chain(i, float64(i), outputs, nil))
	}
	s := h.Snapshot()
	if len(s.Columns) > maxColumns || len(s.Losses) > maxLosses || len(s.Losses) < maxLosses/2 || len(s.Faults) > maxFaults {
		t.Fatalf("it has %d columns, %d losses and %d faults", len(s.Columns), len(s.Losses), len(s.Faults))
	}
	var kept []int
	for i, c := range s.Columns {
		kept = append(kept, c.Step)
		if i > 0 && c.Step-kept[i-1] > steps/20 {
			t.Errorf("no step is kept between %d and %d", kept[i-1], c.Step)
		}
	}
	if kept[0] != 1 || kept[len(kept)-1] != steps || !slices.Contains(kept, 777) {
		t.Errorf("it keeps %v", kept)
	}
	if first, last := s.Losses[0], s.Losses[len(s.Losses)-1]; first.Loss != 1 || last.Loss != steps {
		t.Errorf("the losses go from %v to %v", first, last)
	}
}
