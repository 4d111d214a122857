package registry

import (
	"testing"

	"github.com/gotpu/gotpu/internal/backend"
	"github.com/gotpu/gotpu/internal/backend/dry"
)

func TestAutoChoosesAnAcceleratorOrSaysWhyNot(t *testing.T) {
	for _, c := range []struct {
		found                  bool
		problem, want, warning string
	}{
		{want: "emulated"},
		{found: true, want: "dry"},
		{problem: "it has no driver", want: "emulated", warning: "the TPU is emulated: it has no driver"},
	} {
		s := New()
		// The table's other rows would look at this machine.
		s.drivers = []backend.Driver{s.drivers[0], {Name: dry.Name, Open: dry.Open, Detect: func() (bool, string) { return c.found, c.problem }}}
		b, warning, err := s.Open(Auto, backend.Request{})
		if err != nil || b.Name() != c.want || warning != c.warning {
			t.Errorf("%+v: got %v, %q, %v", c, b, warning, err)
		}
	}
}
