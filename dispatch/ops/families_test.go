package ops_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gotpu/gotpu/dispatch"
	"github.com/gotpu/gotpu/dispatch/ops"
)

func TestMain(m *testing.M) {
	for _, tier := range []string{"GOTPU_CACHE_SHARED", "GOTPU_CACHE_REMOTE"} {
		if err := os.Setenv(tier, "off"); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

// TestFamilies holds each overload to what PyTorch gave. One whose elements PyTorch does not
// decide, such as a random op, must have a property as well.
func TestFamilies(t *testing.T) {
	for family, names := range overloadsByFamily() {
		t.Run(fileName(family), func(t *testing.T) {
			t.Parallel()
			rt, err := dispatch.New(dispatch.Options{
				Settings: map[string]string{"backend": "emulated", "mode": "fuse", "precision": "highest"},
			})
			if err != nil {
				t.Fatal(err)
			}
			defer rt.Close()
			defer rt.Bind()()

			recorded := readRecording(t, filepath.Join("testdata", fileName(family)+".txt"))
			compared := map[string]bool{}
			for _, c := range recorded.cases {
				recorded.run(t, c)
				compared[c.op] = compared[c.op] || c.checksElements()
			}
			for _, name := range names {
				if check := properties[name]; check != nil {
					check.run(t, name)
				} else if !compared[name] {
					t.Errorf("%s has no case; run python test/record_ops.py, or give it a property", name)
				}
			}
		})
	}
}

func TestEachPropertyIsOfAnOp(t *testing.T) {
	for name := range properties {
		if ops.Named(name) == nil {
			t.Errorf("there is no op %s", name)
		}
	}
}

func overloadsByFamily() map[string][]string {
	names := map[string][]string{}
	for _, o := range ops.Overloads() {
		name, _, _ := strings.Cut(o.Schema, "(")
		names[o.Family] = append(names[o.Family], name)
	}
	return names
}

func fileName(family string) string { return strings.ToLower(strings.ReplaceAll(family, " ", "-")) }
