//go:build xla

package interp

import (
	"strings"
	"testing"
)

func TestOriginsOnXLAAreThoseThatDebugSaw(t *testing.T) {
	n := open(t, "backend", "xla")
	n.run("data := tensor.From([]float64{1, math.NaN()})\nunseen := tensor.From([]float64{-1}).Log()")
	n.run("%mode debug\nmask := tensor.Full(math.Inf(-1), 2)\nseen := mask.Softmax(0)\nlater := seen.Add(1)")
	n.run("%backend emulated\nbefore := tensor.From([]float64{-1})\n%mode strict\nmoved := before.Sqrt()\n%backend xla")
	for name, want := range map[string]string{
		"data":   "The NaN at [1] came in with the data that was sent from the host at [1]:1.",
		"unseen": "The NaN at [0] has no known origin",
		"seen":   "The NaN at [0] began in aten.softmax.int at [2]:3. The infinity behind it began as a number that aten.full wrote at [2]:2.",
		"later":  "The NaN at [0] probably began in aten.softmax.int at [2]:3.",
		"moved":  "The NaN at [0] began in aten.sqrt at [3]:4, as sqrt(-1).",
	} {
		if got := firstNaN(n, name); !strings.HasPrefix(got, want) {
			t.Errorf("%s: got %s\nwant %s", name, got, want)
		}
	}
}
