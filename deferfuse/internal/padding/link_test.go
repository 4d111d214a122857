package padding

import (
	"testing"

	"github.com/gotpu/gotpu/deferfuse/internal/fusion"
	"github.com/gotpu/gotpu/internal/golden"
	"github.com/gotpu/gotpu/internal/ir"
	"github.com/gotpu/gotpu/internal/ir/irtest"
)

func TestLinkCopiesOnlyWhatIsPadded(t *testing.T) {
	var b irtest.Builder
	x, bias := b.Donate(f32(3, 2)), b.Param(f32(2))
	g := b.Return(t, b.Map(ir.Add, x, b.Broadcast(bias, []int{3, 2}, 1)), b.Map(ir.Neg, bias))
	padded := Pad(g, nil, markFirst(0, 8))
	cached := fusion.Compile(padded.Graph)
	before := irtest.FormatExecutable(cached)

	linked := padded.Link(cached)
	if err := linked.Check(); err != nil {
		t.Error(err)
	}
	if after := irtest.FormatExecutable(cached); after != before {
		t.Errorf("linking changed the cache's executable to\n%s", after)
	}
	golden.Check(t, "linked.txt", irtest.FormatExecutable(linked))
}
