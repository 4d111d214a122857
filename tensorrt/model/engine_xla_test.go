//go:build xla

package model_test

import (
	"math"
	"slices"
	"testing"

	"github.com/gotpu/gotpu/profiler"
	"github.com/gotpu/gotpu/tensorrt/dist"
	"github.com/gotpu/gotpu/tensorrt/engine"
	"github.com/gotpu/gotpu/tensorrt/tensor"
)

func TestAnEngineOnXLAGivesTheEmulatorsTokensAndCompilesOnlyAtItsStart(t *testing.T) {
	for _, c := range []struct {
		family  string
		cache   tensor.DType
		devices int
	}{
		{family: "gemma2", cache: tensor.Float8E4M3FN, devices: 1},
		{family: "llama", cache: tensor.Int8, devices: 2},
	} {
		t.Run(c.family, func(t *testing.T) {
			serve := func(backend string) [][]engine.Token {
				newRuntime(t, "backend", backend, "mode", "fuse", "devices", "2")
				m := randomModel(t, tinyConfigs[c.family])
				if c.devices > 1 {
					dist.NewMesh(dist.Axis{Name: "tp", Size: c.devices}).Spread(m)
				}
				e := startEngine(t, m, engine.Options{MaxSequences: 2, MaxLength: 64, CacheTokens: 64, PageSize: 8, ChunkSize: 16, CacheDType: c.cache})
				defer e.Close()
				compiles := profiler.CacheAfterCompiles().Compiles
				tokens, _ := replies(t, e, mixedRequests()...)
				if more, stats := profiler.CacheAfterCompiles().Compiles-compiles, e.Stats(); more != 0 || stats.SetAsides == 0 {
					t.Errorf("on %s serving took %d compiles, and the statistics are %+v", backend, more, stats)
				}
				return tokens
			}
			want := serve("emulated")
			// A key that lies between two codes may round to either.
			isNear := func(a, b engine.Token) bool { return a.ID == b.ID && math.Abs(a.LogProb-b.LogProb) < 0.02 }
			for i, got := range serve("xla") {
				if !slices.EqualFunc(got, want[i], isNear) {
					t.Errorf("request %d gives %v, want %v", i, got, want[i])
				}
			}
		})
	}
}
