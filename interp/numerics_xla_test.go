//go:build xla

package interp

import (
	"os"
	"strings"
	"testing"
)

func init() {
	// LLVM's passes take most of a compile, and have no part in what a module means.
	_ = os.Setenv("XLA_FLAGS", "--xla_backend_optimization_level=0")
}

func TestNumericsOnXLA(t *testing.T) {
	const loop = "for range 3 { fmt.Println(step(tokens).Item()) }"
	const shorter = "net.blocks = net.blocks[:1]\n"
	want := testNoResultChanges(t, shorter+loop, "precision", "highest")
	for name, c := range map[string]struct{ mode, loop, devices string }{
		"strict":    {mode: "strict", loop: loop, devices: "1"},
		"fuse":      {mode: "fuse", loop: loop, devices: "1"},
		"on a mesh": {mode: "fuse", loop: strings.Replace(onAMesh, "train(5)", loop, 1), devices: "4"},
	} {
		t.Run(name, func(t *testing.T) {
			got := testNoResultChanges(t, shorter+c.loop, "backend", "xla", "mode", c.mode, "devices", c.devices, "precision", "highest")
			sameStatistics(t, got, want, 0.02)
		})
	}
}

func TestNumericsNameFaultsOnXLA(t *testing.T) {
	n := open(t, "backend", "xla")
	n.run(plantable + plantExplosion + plantDeath + "%numerics on 100")
	n.run("train(2)\n" + plantNaN + "train(1)") // in a step that is only checked
	n.wantFaults("explodes net.blocks.0.linear2 Linear at 1", "dead net.blocks.1.linear1 Linear at 1", "non-finite net.after.2 Planted at 3")
}
