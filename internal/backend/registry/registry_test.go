package registry_test

import (
	"errors"
	"slices"
	"testing"

	"github.com/gotpu/gotpu/internal/backend"
	"github.com/gotpu/gotpu/internal/backend/backendtest"
	"github.com/gotpu/gotpu/internal/backend/registry"
	"github.com/gotpu/gotpu/internal/ir/irtest"
)

func TestOnlyAModelOrRealHardwareHasManyDevices(t *testing.T) {
	accelerated := new(tiny).driver()
	accelerated.Detect = func() (bool, string) { return true, "" }
	for name, allowed := range map[string]bool{"emulated": false, "dry": true, "tiny": true} {
		if _, _, err := registry.New(accelerated).Open(name, backend.Request{Devices: registry.MaxEmulated + 1}); (err == nil) != allowed {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestOpenNeverFallsBack(t *testing.T) {
	broken := errors.New("no such device")
	s := registry.New(backend.Driver{
		Name: "broken",
		Open: func(backend.Request) (backend.Backend, error) { return nil, broken },
	})
	if _, _, err := s.Open("broken", backend.Request{}); !errors.Is(err, broken) {
		t.Errorf("got %v", err)
	}
	if _, _, err := s.Open("unknown", backend.Request{}); err == nil {
		t.Error("a backend that has no row was opened")
	}
}

func TestTwoSetsShareNothing(t *testing.T) {
	first, second := registry.New(new(tiny).driver()), registry.New()
	first.Interrupt()
	if _, err := first.Host().Write(irtest.F32(), func([]byte) {}); !errors.Is(err, backend.ErrInterrupted) {
		t.Errorf("a write to the interrupted set gave %v", err)
	}
	backendtest.Write(t, second.Host(), irtest.F32(), nil, []float64{1})
	if pool := first.HostMemory(); pool.Free() != pool.Budget || slices.Contains(second.Names(), "tiny") {
		t.Errorf("the first set has %d bytes in use, and the second offers %v", pool.Budget-pool.Free(), second.Names())
	}
	if second.Resume() || !first.Resume() {
		t.Error("the interrupt was not the first set's alone")
	}
}
