package deferfuse

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/gotpu/gotpu/cache"
	"github.com/gotpu/gotpu/internal/backend"
	"github.com/gotpu/gotpu/internal/backend/emulated"
	"github.com/gotpu/gotpu/internal/hbm"
)

func TestAStoredOutlineMayHoldAnything(t *testing.T) {
	e := New(Options{Host: new(host), Emulator: emulated.New(), Chip: hbm.Chips[0]})
	trace := newTrace([]*Value{sample(t, e.tpu)}, true)
	o := e.outline(trace, e.tpu.key(trace.graph, backend.Options{}))
	good, err := json.Marshal(o)
	if err != nil {
		t.Fatal(err)
	}
	stored := []string{`{}`, `{"Steps":[{},{}]}`, `{"Arguments":[{}],"Steps":null}`}
	for _, at := range regexp.MustCompile(`\d+|"[^"]*"|\[[^\[\]]*\]`).FindAllIndex(good, -1) {
		for _, with := range []string{"-4", "0", "255", `"\u001b[2J"`, "[]", "[1,2,3]"} {
			stored = append(stored, string(slices.Concat(good[:at[0]], []byte(with), good[at[1]:])))
		}
	}
	for _, text := range stored {
		for _, key := range []cache.Key{{Structure: o.key.Structure}, {Structure: o.key.Structure, Dims: o.key.Dims}} {
			if old := (&outline{key: key}); json.Unmarshal([]byte(text), old) == nil {
				if d, why := o.distance(old), o.changes(old); !(d > 0) || strings.Contains(why, "\x1b") {
					t.Fatalf("%s is at %v, and gives %q", text, d, why)
				}
			}
		}
	}
}

func TestHistoryIsBounded(t *testing.T) {
	h := newHistory()
	for i := range 50_000 {
		h.remember(&outline{key: cache.Key{Dims: cache.Digest{byte(i), byte(i >> 8)}}, Steps: make([]step, 4)})
	}
	for group, list := range h.alike {
		if len(list) != maxAlike || len(h.byKey) > maxRemembered/12 {
			t.Errorf("%d outlines, and %d to search for %v", len(h.byKey), len(list), group)
		}
	}
}
